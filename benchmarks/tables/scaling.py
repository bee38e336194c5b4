"""What ten times the paths, steps or particles costs in time, and a forward run in memory."""

import re
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

from timing import SPECS, best_time, duration

import ctlc

from . import Row, Settings

_SEARCH = {"iterations": 20, "eval_paths": 256}
# The spec, its options, and the one size that grows.
_GROWING = [
    ("heston", {"paths": 65536}, "paths"),
    ("heston", {"paths": 65536}, "steps"),
    ("pendulum", _SEARCH | {"paths": 4096}, "paths"),
    ("pendulum", _SEARCH | {"paths": 4096}, "steps"),
    ("pendulum", _SEARCH | {"paths": 4096, "particles": 64}, "particles"),
    ("gears", {"iterations": 2, "eval_paths": 256, "paths": 4096, "particles": 48}, "paths"),
    ("gears", {"iterations": 2, "eval_paths": 256, "paths": 4096, "particles": 48}, "particles"),
    ("chain", {"paths": 4096}, "paths"),
    ("chain", {"length": 2000}, "length"),
    ("three_states", {"episodes": 1024}, "episodes"),
]


def _peak_memory(solve: Callable[[], object]) -> str:
    """Of what numpy and Python allocate."""
    tracemalloc.start()
    solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.1f} MB"


def _grown(spec: str, options: dict[str, int], size: str, factor: int) -> tuple[str, dict[str, int]]:
    source = (SPECS / f"{spec}.ctl").read_text()
    if size == "steps":
        return re.sub(r"steps (\d+)", lambda steps: f"steps {int(steps[1]) * factor}", source), options
    return source, options | {size: options[size] * factor}


def rows(settings: Settings) -> Iterator[Row]:
    for spec, options, size in _GROWING:
        times, megabytes = [], []
        for source, grown in (_grown(spec, options, size, factor) for factor in (1, 10)):
            solver = ctlc.compile(source=source, backend=settings.backend)
            solve = partial(solver.solve, device=settings.device, **grown)
            times.append(best_time(solve, 1))
            megabytes += [_peak_memory(solve)] if spec == "heston" and settings.backend == "numba" else []
        growth = f"{times[1] / times[0]:.1f} times {duration(times[0])}"
        yield {"Spec": spec, "Ten times the": size, "Time": growth, "Memory": " to ".join(megabytes)}
