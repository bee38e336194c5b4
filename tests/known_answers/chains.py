"""grad_lstd, lstd, policy_iteration, lyapunov and spectrum."""

import math

import numpy as np
from scipy import linalg, optimize

import ctlc

from . import NATURAL, Known


def spec(lines, units):
    """With `z`, the natural form of the state x."""
    params = [f"param {name} = {NATURAL[name]}" for name in units.split()]
    return "\n".join([*params, "let z = (x - ORIGIN) / X", *lines.replace("; ", "\n").splitlines()])


def reader(field, entry=(), **powers):
    """Reads one entry of a field, whose unit is the product of these powers of the units."""

    def read(result, units):
        unit, estimate = math.prod(units[name] ** power for name, power in powers.items()), getattr(result, field)
        return ctlc.Estimate(np.array(estimate.mean).real[entry] / unit, np.array(estimate.stderr)[entry] / unit)

    return read


def constant(number):
    return lambda *_: number


# Only x changes its unit, so that the two states differ in size.
PAIR = """
state x = ORIGIN + X; state y = 0; noise N[2] ~ normal(0, 1); horizon inf; discount factor 0.9
next x = ORIGIN + X * (0.7 * z + 0.5 * y + N[0]); next y = 0.3 * y - 0.2 * z + N[1]
cost running = C * (z^2 + y^2)
"""
PAIR_FORM = linalg.solve_discrete_lyapunov(0.9**0.5 * np.array([[0.7, 0.5], [-0.2, 0.3]]).T, np.eye(2))
PAIR_VALUE = PAIR_FORM[0, 0] + 9 * np.trace(PAIR_FORM)
SMALL_PAIR = spec(PAIR + "basis polynomial([x, y], 2); solve grad_lstd", "X C ORIGIN")
LARGE_PAIR = spec(PAIR + "basis polynomial([x, y], 5); solve grad_lstd", "X C ORIGIN")

# The drift has no slope at the start, so that tells nothing of the time scale.
QUARTIC = "state x = ORIGIN; noise W; horizon inf; dx = -X * z^3 / T dt + X * sqrt(2 / T) dW; "
QUARTIC_COST = spec(QUARTIC + "cost running = C * z^2; solve grad_lstd", "X T C ORIGIN")
QUARTIC_MEAN = 2 * math.gamma(3 / 4) / math.gamma(1 / 4)

STEPPED = spec(
    """state x = ORIGIN + 3 * X; noise W; horizon inf step 0.1 * T; dx = -X * z / T dt + X / sqrt(T) dW
    cost running = C * z^2; basis polynomial(x, 2); solve lstd""",
    "X T C ORIGIN",
)

REGULATOR = spec(
    """state x = ORIGIN + X; control u; noise N ~ normal(0, 1); horizon inf; discount factor 0.9
    next x = ORIGIN + X * (1.1 * z + u / U + N); cost running = C * (z^2 + (u / U)^2)
    basis polynomial(x, 2); solve policy_iteration""",
    "X U C ORIGIN",
)
CURVATURE = linalg.solve_discrete_are(1.1 * 0.9**0.5, 0.9**0.5, 1, 1).item()


def regulator_cost(result, units):
    """Of the policy returned, from Bellman's equation on a grid."""
    z, spacing = np.linspace(-10, 10, 201, retstep=True)
    u = result.policy(0, units["ORIGIN"] + units["X"] * z[:, None])[:, 0] / units["U"]
    moves = np.exp(-np.square(z - (1.1 * z + u)[:, None]) / 2) * spacing / np.sqrt(2 * np.pi)
    return np.linalg.solve(np.eye(len(z)) - 0.9 * moves, z**2 + u**2)[110]


# Samuelson's saver, with no basis and no bound on what is eaten or invested.
SAVER = """
param X = 1
param C = 1
state wealth = X
control eaten in [0, inf]
control invested
noise R ~ uniform(0.75, 1.35)
horizon inf
discount factor 0.8
next wealth = wealth - eaten + invested * (R - 1)
reward running = -C * X / eaten
solve policy_iteration
"""


def saver_reward(eaten, invested):
    """From a wealth of 1, if these shares of it are kept up."""
    growth = np.log((1 - eaten + 0.35 * invested) / (1 - eaten - 0.25 * invested)) / (0.6 * invested)  # of 1 / wealth
    return -1 / eaten / (1 - 0.8 * growth)


BEST_SAVER = -optimize.minimize(lambda shares: -saver_reward(*shares), [0.1, 0.7], method="Nelder-Mead").fun


def saver_value(result, units):
    return saver_reward(*result.policy(0, [units["X"]]) / units["X"])


PRODUCT = spec(
    """state x = ORIGIN + X; noise N ~ uniform(0.5, 1.2); horizon inf; next x = ORIGIN + X * (N * z + 1)
    solve lyapunov(p = 2)""",
    "X ORIGIN",
)
# In log(z) the noise is additive. Its stationary mean of z is 1 - 1/8, and the exponent is minus that.
LOGISTIC = spec(
    """state x = ORIGIN + X; noise W; horizon inf; dx = X * z * (1 - z) / T dt + 0.5 * X * z / sqrt(T) dW
    solve lyapunov""",
    "X T ORIGIN",
)

QUARTIC_SPECTRUM = spec(QUARTIC + "solve spectrum", "X T ORIGIN")
AUTOREGRESSION = spec(
    """state x = ORIGIN; noise N ~ normal(0, 1); horizon inf; next x = ORIGIN + X * (0.7 * z + N)
    basis polynomial(x, 3); solve spectrum""",
    "X ORIGIN",
)


def quartic_gap():
    """From the Schrödinger operator to which the generator is similar, with the grid's error extrapolated away."""

    def on_grid(points):
        x, h = np.linspace(-5, 5, points, retstep=True)
        diagonal = x**6 / 4 - 1.5 * x**2 + 2 / h**2
        return linalg.eigvalsh_tridiagonal(diagonal, np.full(points - 1, -1 / h**2), "i", (1, 1))[0]

    return (4 * on_grid(2001) - on_grid(1001)) / 3


SHORT, FEW = {"paths": 512, "length": 200}, {"paths": 1024}
VALUE = reader("value", C=1)
KNOWN = [
    Known("pair-value", SMALL_PAIR, VALUE, constant(PAIR_VALUE), quick=SHORT),
    Known("pair-theta", SMALL_PAIR, reader("theta", 4, C=1), constant(PAIR_FORM[1, 1]), quick=SHORT),
    Known("large-basis-theta", LARGE_PAIR, reader("theta", 19, C=1), constant(0.0), quick=SHORT),
    Known("quartic-value", QUARTIC_COST, VALUE, constant(QUARTIC_MEAN), quick={"paths": 256, "length": 2000}, seeds=10),
    Known("stepped-value", STEPPED, VALUE, constant(1 / 1.9), quick=SHORT),
    Known("stepped-theta", STEPPED, reader("theta", 1, C=1, T=1, X=-2), constant(1 / 1.9), quick=SHORT),
    Known("regulator-value", REGULATOR, VALUE, regulator_cost, best=10 * CURVATURE, gap=1e-3, quick=FEW, seeds=5),
    Known("regulator-theta", REGULATOR, reader("theta", 1, C=1, X=-2), constant(CURVATURE), quick=FEW, seeds=5),
    Known("saver-value", SAVER, VALUE, saver_value, best=BEST_SAVER, gap=1e-3, quick=FEW, seeds=3),
    Known(
        "product-exponent",
        PRODUCT,
        reader("exponents", 0),
        constant((1.2 * math.log(1.2) - 0.5 * math.log(0.5)) / 0.7 - 1),
        quick={"length": 40},
    ),
    Known(
        "product-moment",
        PRODUCT,
        reader("moment_exponents", 0),
        constant(math.log((1.2**3 - 0.5**3) / 2.1)),
        quick={"length": 40},
    ),
    Known("logistic-exponent", LOGISTIC, reader("exponents", 0, T=-1), constant(-7 / 8), quick={"length": 2000}),
    Known("quartic-eigenvalue", QUARTIC_SPECTRUM, reader("eigenvalues", 1, T=-1), constant(-quartic_gap()), quick=FEW),
    Known("autoregression-eigenvalue", AUTOREGRESSION, reader("eigenvalues", 2), constant(-0.51), quick=SHORT),
]
