"""Differential LSTD through `solve`, against the same workload in tuned JAX. Run: python value.py [--float64]

ctlc's time also covers its pilot run, its checks, the standard errors and the value, none of which JAX computes.
"""

import sys
import time

import jax
from peers import fastest

import ctlc

CHAIN = """
state x[2] = 0
noise N[2] ~ normal(0, 1)
horizon inf
discount factor 0.9
next x = [0.7 * x[0] + 0.3 * sin(x[1]), -0.2 * x[0] + 0.6 * x[1]] + 0.5 * N
cost running = x[0]^2 + 0.5 * x[1]^2 + 0.1 * x[0]^4
basis polynomial(x, 3)
solve grad_lstd(paths = 4096, length = 2000, burn_in = 0)
"""


def best_of_ctlc(precision, repeats=5):
    """Seconds of the best solve, compilation left out."""
    solver, times = ctlc.compile(source=CHAIN), []
    for seed in range(repeats + 1):
        start = time.perf_counter()
        solver.solve(seed=seed, precision=precision)
        times.append(time.perf_counter() - start)
    return min(times[1:])


if __name__ == "__main__":
    precision = "float64" if "--float64" in sys.argv else "float32"
    jax.config.update("jax_enable_x64", precision == "float64")
    ours, theirs = best_of_ctlc(precision), fastest("chain")
    print(f"chain, {precision}: ctlc {ours * 1e3:.1f} ms, JAX {theirs * 1e3:.0f} ms, {theirs / ours:.1f} times faster")
