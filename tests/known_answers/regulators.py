"""riccati, and the bound of convex problems."""

import numpy as np

from . import Known, scaled

UNITS = "param X = 1\nparam U = 1\nparam T = 1\nparam C = 1\nparam ORIGIN = 0\n"
SOFT = f"""{UNITS}
state x ~ normal(ORIGIN + X, 0.5 * X)
control u
noise W
entropy 0.5 * C / T
reference u ~ normal(0, U)
let y = (x - ORIGIN) / X
dx = X * u / U / T dt + X / sqrt(T) dW
solve riccati
"""
FINITE = SOFT + "horizon T steps 50\ncost running = C / T * (u / U)^2\ncost terminal = C * y^2"
ENDLESS = SOFT + "discount rate 0.4 / T\ncost running = C / T * (y^2 + (u / U)^2)\nhorizon inf"
PRICE = 1.25  # of u^2, with what the reference law adds
SPREAD = -0.25 * np.log(0.2)  # what the best variance of the action costs in a unit of time, with its entropy


def finite_objective(*_):
    curvatures = 1 / (1 + np.arange(51) / 50 / PRICE)
    return 1.25 * curvatures[50] + curvatures[:50].mean() + SPREAD


def instant_objective(*_):
    curvature = np.roots([1 / PRICE, 0.4, -1]).max()
    return 1.25 * curvature + (curvature + SPREAD) / 0.4


def stepped_objective(*_):
    """P = h + a P - (a P h)^2 / (PRICE h + a P h^2), with the step h and the discount a."""
    h, a = 0.1, np.exp(-0.04)
    curvature = np.roots([a * h, PRICE * (1 - a) - a * h * h, -h * PRICE]).max()
    return 1.25 * curvature + h * (a * curvature + SPREAD) / (1 - a)


def objective(result, units):
    return scaled(result.objective, units["C"])


# The terminal cost makes one gain the best at all steps: P = 1 + P - P^2 / (1 + P).
GOLDEN = (1 + 5**0.5) / 2
REGULATOR = f"""{UNITS.replace("param T = 1", "")}
state x = ORIGIN + X
control u
noise N ~ normal(0, 1)
learn k = 0.3
horizon 6
let y = (x - ORIGIN) / X
policy u = -U * k * y
next x = x + X * (u / U + N)
cost running = C * (y^2 + (u / U)^2)
cost terminal = C * {GOLDEN} * y^2
"""
# The best policy orders up to the 80% quantile of demand, at a cost of 0.4 a month.
STOCK = f"""{UNITS.replace("param T = 1", "")}
state x = ORIGIN
control u in [0, 2 * U]
noise demand ~ uniform(0, 1)
learn k = 0.5
horizon 4
let y = (x - ORIGIN) / X
let left = y + u / U - demand
policy u = U * (k - y)
next x = ORIGIN + X * left
cost running = C * (max(left, 0) + 4 * max(-left, 0))
"""


def bounded(name, spec, optimum, gap, **quick):
    """Only a bound above the optimum errs. One far below it fails to be the `best`."""

    def bound(result, units):
        return scaled(result.bound, units["C"])

    def exact(result, units):
        return min(bound(result, units).mean, optimum)

    return Known(name, spec, bound, exact, optimum, gap, {"iterations": 20, "eval_paths": 1 << 14} | quick, seeds=10)


KNOWN = [
    Known("soft_regulator", FINITE, objective, finite_objective, seeds=1),
    Known("soft_endless", ENDLESS, objective, instant_objective, seeds=1),
    Known("soft_endless_steps", ENDLESS + " step 0.1 * T", objective, stepped_objective, seeds=1),
    bounded("bound_regulator", REGULATOR, 7 * GOLDEN, 0.03),
    bounded("bound_stock", STOCK, 1.6, 0.06),
]
