"""langevin and simulate."""

from functools import partial

import peers
from timing import best_time

from . import Solve, Workload

ITERATIONS = 100
SEARCH = {"iterations": ITERATIONS, "eval_paths": 2048}


def iteration_time(solve: Solve) -> float:
    """A whole solve over its iterations, so the probes, the checks and the final estimate are all charged."""
    return best_time(solve, 2) / ITERATIONS


WORKLOADS = [
    Workload(
        "pendulum",
        "langevin",
        "pendulum",
        2,
        "an iteration: 8,192 paths, 50 steps, 64 particles",
        partial(peers.fastest, "pendulum"),
        SEARCH,
        timed=iteration_time,
    ),
    Workload(
        "dense",
        "langevin",
        "dense",
        100,
        "an iteration: 2,048 paths, 20 steps, 64 particles",
        partial(peers.fastest, "dense"),
        SEARCH,
        timed=iteration_time,
    ),
    Workload("heston", "simulate", "heston", 2, "65,536 paths of 250 steps", partial(peers.fastest, "heston")),
]
