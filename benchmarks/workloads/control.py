"""langevin and simulate."""

from functools import partial

import peers
from timing import best_time

from . import Solve, Workload

ITERATIONS = 50
SEARCH = {"iterations": ITERATIONS, "eval_paths": 2048}


def iteration_time(solve: Solve) -> float:
    """What more iterations add to a solve: the gradient, the optimiser's step and its share of the checks."""
    short, long = (best_time(partial(solve, iterations=count), 2) for count in (ITERATIONS, 3 * ITERATIONS))
    return (long - short) / (2 * ITERATIONS)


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
        flops=2 * (6 * 64 * 100 + 2 * 100 * 100) * 20 * 2048,
    ),
    Workload("heston", "simulate", "heston", 2, "65,536 paths of 250 steps", partial(peers.fastest, "heston")),
]
