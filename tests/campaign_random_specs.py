"""Tries random specs for some minutes of processor time, and prints those that fail.

    python tests/campaign_random_specs.py --minutes 10 --seed 1

Every spec runs on the interpreter of loop trees, unrolled and looped. Some also run on each back end.
"""

import argparse
import os
import tempfile
import traceback
from collections import Counter

from hypothesis import HealthCheck, Phase, given, seed, settings
from random_specs import LARGE, SMALL, specs
from spec_trials import try_spec

_EVERY = {"torch": 2, "numba": 12, "cuda on the host": 30}


def batch(number):
    """Some specs, without the trivial ones that hypothesis starts from."""
    found = []

    @seed(number)
    @settings(max_examples=12, database=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(specs(SMALL, 3 + number % 2) if number % 5 else specs(LARGE, 2))
    def collect(source):
        found.append(source)

    collect()
    return list(dict.fromkeys(found))[2:]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=1)
    arguments, counts, number = parser.parse_args(), Counter(), 0
    while sum(os.times()[:4]) < 60 * arguments.minutes:
        number += 1
        for source in batch(10_000 * arguments.seed + number):
            counts["specs"] += 1
            unrolled = 3 if number % 5 and counts["specs"] % 7 else 8
            devices = [device for device, every in _EVERY.items() if counts["specs"] % every == 0]
            counts.update(devices)
            ways = [("loops", 8), ("loops", 3), *((device, unrolled) for device in devices)]
            try:
                try_spec(source, ways)
            except Exception:
                counts["failures"] += 1
                print(f"===== failure\n{source}\n-----\n{traceback.format_exc(-3)}", flush=True)
        print("=====", dict(counts), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["CTLC_CACHE_DIR"]:
        main()
