"""The variance of theta from differential LSTD beside that from LSTD. Run: python benchmarks/value_variance.py

Each figure is the variance over independent seeds, with the same chains and length for both methods.
"""

from pathlib import Path

import numpy as np

import ctlc

SPECS = Path(__file__).parent.parent / "specs"
SEEDS, SIZES = 400, {"paths": 128, "length": 1000}


def compare(spec, traces):
    solver = ctlc.compile(SPECS / spec)

    def thetas(algorithm, trace):
        return np.array([solver.solve(algorithm, seed=n, trace=trace, **SIZES).theta.mean for n in range(SEEDS)])

    ours = thetas("grad_lstd", 1)
    print(f"{spec}\n  grad_lstd: mean {ours.mean(axis=0)}, variance {ours.var(axis=0)}")
    for trace in traces:
        theirs = thetas("lstd", trace)
        print(f"  lstd, trace {trace}: mean {theirs.mean(axis=0)}, {theirs.var(axis=0) / ours.var(axis=0)} times that")


if __name__ == "__main__":
    np.set_printoptions(precision=3)
    compare("autoregression.ctl", (1, 0))
    compare("speed_scaling.ctl", (0.99, 0.9, 0))
