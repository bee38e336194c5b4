"""Measures the rates of episodic learning and draws docs/regret.png. Run: python benchmarks/regret.py

It needs matplotlib.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import ctlc

ROOT = Path(__file__).parent.parent
EPISODES = np.arange(1, 2**14 + 1)
ERRORS = 0.16 * 2.0 ** -np.arange(4)
SCALAR = """
param B = 1.5
param guess = 0
param doubt = 1
unknown B ~ normal(guess, doubt)
state x = 1
noise W
horizon 1 steps 25
"""
QUADRATIC = "control a\ndx = (0.5 * x + B * a) dt + dW\ncost running = x^2 + a^2"
ENTROPY = """
control a[2] in simplex
dx = B * (a[0] - a[1]) dt + dW
cost running = sum(a * log(a))
cost terminal = 2 * sqrt(1 + x^2)
"""


def slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def draw_band(axes, x, regret, label):
    axes.plot(x, regret.mean, label=label)
    axes.fill_between(x, regret.mean - 2 * regret.stderr, regret.mean + 2 * regret.stderr, alpha=0.25)


def counter_example(axes):
    solver = ctlc.compile(ROOT / "specs" / "hidden_actuator.ctl")
    for algorithm in ("greedy", "epsilon_greedy", "pege", "thompson"):
        regret = solver.solve(algorithm, episodes=len(EPISODES), replicas=128).regret
        rate = slope(EPISODES[1023:], regret.mean[1023:])
        print(f"{algorithm}: regret {regret.mean[-1]:.1f} ± {regret.stderr[-1]:.1f}, exponent {rate:.2f}")
        draw_band(axes, EPISODES, regret, f"{algorithm}: $N^{{{rate:.2f}}}$")
    axes.set(xscale="log", yscale="log", xlabel="episodes N", ylabel="regret", title="A hidden actuator")


def self_exploration(axes):
    solver, squares = ctlc.compile(source=SCALAR + QUADRATIC), np.log(EPISODES) ** 2
    for schedule in ("power", "doubling"):
        regret = solver.solve("pege", episodes=len(EPISODES), replicas=512, schedule=schedule).regret
        ratios = ", ".join(f"{regret.mean[n] / squares[n]:.3f}" for n in (255, 1023, 4095, 16383))
        print(f"{schedule}: regret {regret.mean[-1]:.1f} ± {regret.stderr[-1]:.1f}, over (log N)^2: {ratios}")
        draw_band(axes, squares, regret, f"pege, {schedule}")
    axes.set(xlabel="$(\\log N)^2$", ylabel="regret", title="Self-exploration")


def performance_gap(axes):
    """A learner that is certain of a wrong value loses the gap in each episode."""
    for name, lines in (("quadratic cost", QUADRATIC), ("entropy on the simplex", ENTROPY)):
        solver, options = ctlc.compile(source=SCALAR + lines), {"episodes": 1, "replicas": 4, "paths": 2**15}
        gaps = [solver.solve("greedy", params={"guess": 1.5 + e, "doubt": 0}, **options).regret.mean[0] for e in ERRORS]
        print(f"{name}: gaps {np.round(gaps, 7)}, exponent {slope(ERRORS, gaps):.2f}")
        axes.loglog(ERRORS, gaps, "o-", label=f"{name}: slope {slope(ERRORS, gaps):.2f}")
    axes.set(xlabel="error in B", ylabel="extra cost an episode", title="Performance gap")
    axes.set_xticks(ERRORS, map(str, ERRORS))
    axes.set_xticks([], minor=True)


def main():
    figure, panels = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    for draw, axes in zip((counter_example, self_exploration, performance_gap), panels, strict=True):
        draw(axes)
        axes.legend(frameon=False, loc="lower right" if draw is performance_gap else "upper left")
    figure.savefig(ROOT / "docs" / "regret.png", dpi=90, metadata={"Software": None})


if __name__ == "__main__":
    main()
