"""relaxed. Its laws are so near the best that the optimum stands for their true cost."""

import functools

import numpy as np
from scipy import interpolate, special

from . import Known, scaled

UNITS = """
param X = 1
param U = 1
param T = 1
param C = 1
param ORIGIN = 0
control u
noise W
let y = (x - ORIGIN) / X
let a = u / U
solve relaxed
"""
REGULATOR = f"""{UNITS}
state x = ORIGIN + X
reference u ~ normal(0, U)
entropy 0.5 * C / T
horizon T steps 10
dx = X * (a / T dt + dW / sqrt(T))
cost running = C / T * a^2
cost terminal = C * y^2
"""
GEARS = f"""{UNITS}
state x = ORIGIN + 0.3 * X
reference u ~ gibbs(a^2 / 2)
entropy 0.2 * C / T
horizon T steps 10
dx = X * (a / T dt + 0.5 dW / sqrt(T))
cost running = C / T * (y^2 + (a^2 - 1)^2)
cost terminal = C * y^2
"""
STORE = f"""{UNITS.replace("param T = 1", "").replace("noise W", "noise W ~ uniform(-1, 1)")}
state x = ORIGIN + X
reference u ~ normal(0, U)
entropy 0.5 * C
horizon 4
next x = x + X * (a + W)
cost running = C * a^2
cost terminal = C * y^2
"""


def regulator(steps, dt, variance, drawn):
    """The soft Riccati recursion. A drawn action adds its own variance to the state's."""
    curvature, constant = 1.0, 0.0
    for _ in range(steps):
        constant += curvature * variance + dt * 0.25 * np.log(5 + 4 * curvature * drawn)
        curvature /= 1 + dt * curvature / 1.25
    return curvature + constant


@functools.cache
def gears_on_a_grid():
    """Soft dynamic programming: the optimum, and the chance of moving forward from a state near 0, with that state.

    The adjoint at each point is found by iteration, which contracts here.
    """
    x, u, dt, tau = np.linspace(-4, 4, 161), np.linspace(-3, 3, 241), 0.1, 0.2
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    logs = -((u**2 - 1) ** 2) / tau - u**2 / 2 + np.log((u[1] - u[0]) / np.sqrt(2 * np.pi))
    value = x**2
    for _ in range(10):
        later = interpolate.CubicSpline(x, value)(x[:, None] + 0.5 * dt**0.5 * nodes) @ weights / weights.sum()
        later, y = interpolate.CubicSpline(x, later), np.zeros_like(x)
        for _ in range(60):
            law = special.softmax(logs - np.outer(y, u) / tau, axis=1)
            y += 0.3 * (later(x + dt * law @ u, 1) - y)
        free = -tau * special.logsumexp(logs - np.outer(y, u) / tau, axis=1)
        value = dt * (x**2 + free - y * (law @ u)) + later(x + dt * law @ u)
    return np.interp(0.3, x, value), law[82] @ (u > 0), x[82]


def objective(result, units):
    return scaled(result.objective, units["C"])


QUICK = {"paths": 1024, "eval_paths": 2048}
KNOWN = [
    Known("gibbs_scalar", REGULATOR, objective, lambda *_: regulator(10, 0.1, 0.1, False), quick=QUICK, seeds=40),
    Known("gibbs_store", STORE, objective, lambda *_: regulator(4, 1, 1 / 3, True), quick=QUICK, seeds=40),
    Known("gibbs_gears", GEARS, objective, lambda *_: gears_on_a_grid()[0], quick=QUICK),
]
