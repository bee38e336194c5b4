"""Coverage over many seeds. Run: python tests/campaign_error_bars.py [--seeds N] [--defaults] [problem...]"""

import argparse
import sys

import numpy as np
from known_answers import every_known, misses

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("problems", nargs="*")
parser.add_argument("--seeds", type=int, default=200)
parser.add_argument("--defaults", action="store_true", help="solve with no options, which is slower")
arguments = parser.parse_args()

honest = True
for known in every_known():
    if known.name in (arguments.problems or [known.name]):
        errors = [known.trial(1000 + seed, quick=not arguments.defaults)[0] for seed in range(arguments.seeds)]
        missed, most = misses(errors)
        honest &= missed <= most
        spread = f"errors of {np.mean(errors):+.2f} ± {np.std(errors):.2f} standard errors"
        print(f"{known.name:<24}covered {1 - missed / len(errors):.1%} of {len(errors)}, {spread}", flush=True)
sys.exit(not honest)
