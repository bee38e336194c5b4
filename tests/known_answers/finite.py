"""simulate and langevin."""

import numpy as np
from scipy.stats import norm

from . import Known, scaled

UNITS = """
param X = 1
param T = 1
param C = 1
param ORIGIN = 0
let z = (x - ORIGIN) / X
noise W
"""

DECAY = f"""{UNITS}
state x = ORIGIN + X
horizon T steps 10
dx = -X * z / T dt + X / sqrt(T) dW
cost terminal = C * z^2
report cube = X * z^3
"""

# A call that one path in 45 exercises.
FAR_CALL = f"""{UNITS}
param start = ORIGIN
state x = start
horizon T steps 8
dx = 0.3 * X / sqrt(T) dW
reward terminal = C * max(exp(z) - exp(0.6), 0)
"""

BARRIER = f"""{UNITS}
state x = ORIGIN
horizon T steps 8
dx = 0.5 * X / T dt + X / sqrt(T) dW
stop when x >= ORIGIN + X
cost terminal = C * (x >= ORIGIN + X and x < ORIGIN + 1.5 * X)
"""

CROWD = f"""{UNITS}
state x = ORIGIN + X
horizon T steps 20
dx = (2 * (E(x) - x) - X * z) / T dt + X / sqrt(T) dW
cost terminal = C * (z^2 + ((E(x) - ORIGIN) / X)^2)
"""

STEPS, SHOCK = 5, 0.5
STEERED = f"""{UNITS}
param U = 1
state x = ORIGIN + X
control u
horizon T steps {STEPS}
dx = X * u / U / T dt + {SHOCK} * X / sqrt(T) dW
cost running = C * (u / U)^2 / T
"""
REGULATOR = STEERED + "cost terminal = C * z^2"
GAIN = REGULATOR + "\nlearn k = 0\npolicy u = -k * (x - ORIGIN)"
GOAL = STEERED + "constraint terminal x >= ORIGIN + 2 * X"
MEAN_FIELD = STEERED + "cost terminal = C * ((x - E(x))^2 + 3 * (E(x) - ORIGIN)^2) / X^2"

GIBBS = f"""{UNITS}
param U = 1
state x = ORIGIN + X
weights a
reference a ~ normal(0, U)
entropy 0.5 * C / T
horizon T steps 4
dx = X * avg(a) / U / T dt + 0.5 * X / sqrt(T) dW
cost running = C * avg((a / U)^2) / 2 / T
cost terminal = C * z^2
"""


def value(result, units):
    return scaled(result.value, units["C"])


def fixed(answer):
    return lambda *_: answer


def decayed(steps):
    """The mean and the variance of DECAY at its horizon."""
    kept = 1 - 1 / steps
    return kept**steps, (1 - kept ** (2 * steps)) / (1 - kept**2) / steps


def decayed_square(steps):
    return decayed(steps)[0] ** 2 + decayed(steps)[1]


def true_cost(terminal):
    """Of a result's policy for STEERED, by carrying the state's law along a grid. `terminal` takes its moments."""

    def cost(result, units):
        grid, points, chances, total = np.linspace(-4, 6, 201), np.ones(1), np.ones(1), 0.0
        for step in range(STEPS):
            states = units["ORIGIN"] + units["X"] * points[:, None]
            actions = result.policy(units["T"] * step / STEPS, states)[:, 0] / units["U"]
            total += chances @ actions**2 / STEPS
            chances = np.exp(-STEPS / 2 * ((grid[:, None] - points - actions / STEPS) / SHOCK) ** 2) @ chances
            points, chances = grid, chances / chances.sum()
        return total + terminal(chances @ grid, chances @ (grid - chances @ grid) ** 2)

    return cost


def best_gain():
    gains = np.linspace(0, 2, 2001)
    square, total = 1.0, 0.0
    for _ in range(STEPS):
        total, square = total + gains**2 * square / STEPS, (1 - gains / STEPS) ** 2 * square + SHOCK**2 / STEPS
    return (total + square).min()


SQUARE = true_cost(lambda mean, variance: mean**2 + variance)
LEAST_NOISE = sum(SHOCK**2 / STEPS / (1 + left / STEPS) for left in range(STEPS))  # that feedback leaves of z^2
FAR_DELTA = np.exp(0.045) * norm.cdf(-1.7)
FEW = {"paths": 4096}
SHORT = {"iterations": 60, "eval_paths": 4096, "bound_paths": 0}

KNOWN = [
    Known("decay", DECAY, value, fixed(decayed_square(10)), quick=FEW, seeds=200),
    Known(
        "decay_report",
        DECAY,
        lambda result, units: scaled(result.reports["cube"], units["X"]),
        fixed(decayed(10)[0] ** 3 + 3 * np.prod(decayed(10))),
        quick=FEW,
        seeds=100,
    ),
    Known(
        "decay_step_bias",
        DECAY,
        lambda result, units: scaled(result.step_bias, units["C"]),
        fixed(decayed_square(20) - decayed_square(10)),
        quick=FEW,
        seeds=100,
    ),
    Known("far_call", FAR_CALL, value, fixed(FAR_DELTA - np.exp(0.6) * norm.cdf(-2)), seeds=10),
    Known(
        "far_delta",
        FAR_CALL + 'solve simulate(sensitivities = ["start"])',
        lambda result, units: scaled(result.sensitivities["start"], units["C"] / units["X"]),
        fixed(FAR_DELTA),
        quick={"paths": 20_000},
        seeds=40,
    ),
    Known("barrier", BARRIER, value, fixed(norm.cdf(-0.5) + np.e * norm.cdf(-1.5)), quick=FEW, seeds=100),
    Known(
        "crowd",
        CROWD,
        value,
        fixed(2 * 0.95**40 + 0.05 * (1 - 0.85**40) / (1 - 0.85**2)),
        quick={"paths": 2048},
        seeds=10,
    ),
    Known("regulator", REGULATOR, value, SQUARE, 1 / 2 + LEAST_NOISE, quick=SHORT, seeds=10),
    Known("gain", GAIN, value, SQUARE, best_gain(), quick=SHORT, seeds=10),
    Known("goal", GOAL, value, true_cost(fixed(0)), 1.0, gap=0.03, quick=SHORT, seeds=5),
    Known(
        "mean_field",
        MEAN_FIELD,
        value,
        true_cost(lambda mean, variance: variance + 3 * mean**2),
        3 / 4 + LEAST_NOISE,
        quick=SHORT,
        seeds=5,
    ),
    Known(
        "gibbs",
        GIBBS,
        lambda result, units: scaled(result.objective, units["C"]),
        fixed(1.5 / 3.5 + np.log(3) / 4 + 0.25),
        quick={"iterations": 200, "eval_paths": 4096},
        seeds=5,
    ),
]
