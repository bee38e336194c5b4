"""langevin and simulate against tuned JAX. Run: python benchmarks/control.py [--float64] [workload...]"""

import sys

import jax
import peers
from timing import SPECS, best_time, report

import ctlc

ITERATIONS = 100


def iteration_time(name: str, precision: str) -> float:
    """A whole solve over its iterations, so the probes, the checks and the final estimate are all charged."""
    solver = ctlc.compile(SPECS / f"{name}.ctl")
    return best_time(lambda: solver.solve(iterations=ITERATIONS, eval_paths=2048, precision=precision), 2) / ITERATIONS


def simulation_time(name: str, precision: str) -> float:
    solver = ctlc.compile(SPECS / f"{name}.ctl")
    return best_time(lambda: solver.solve(precision=precision))


WORKLOADS = {"pendulum": iteration_time, "dense": iteration_time, "heston": simulation_time}


def main(arguments: list[str]) -> None:
    precision = "float64" if "--float64" in arguments else "float32"
    jax.config.update("jax_enable_x64", precision == "float64")
    for name in [each for each in arguments if each in WORKLOADS] or WORKLOADS:
        report(name, precision, WORKLOADS[name](name, precision), peers.fastest(name))


if __name__ == "__main__":
    main(sys.argv[1:])
