"""filter, against Kalman's filter and against Bayes' rule on a grid. C is the unit of the observations."""

import numpy as np
from scipy import stats

import ctlc

from . import Known, scaled

STEPS, DT = 25, 0.04
HIDDEN = f"""
param X = 1
param T = 1
param C = 1
param ORIGIN = 0
state x ~ normal(ORIGIN + 0.3 * X, X)
noise W
noise V
horizon T steps {STEPS}
let y = (x - ORIGIN) / X
observe dZ = C * y / T dt + 0.5 * C / sqrt(T) dV
report square = y^2
"""
LINEAR = HIDDEN + "state v ~ normal(0, 1)\ndx = X * v / T dt\ndv = -y / T dt + 1 / sqrt(T) dW"
WELLS = HIDDEN + "dx = X * (2 * tanh(2 * y) - y) / T dt + 0.7 * X / sqrt(T) dW"
GRID = np.linspace(-6, 6, 301)


def kalman(result, units):
    mean, covariance, step = np.array([0.3, 0]), np.eye(2), np.array([[1, DT], [-DT, 1]])
    for increment in result.observations[:, 0] / units["C"]:
        gain = covariance[0] / (covariance[0, 0] + 0.25 / DT)
        mean = step @ (mean + gain * (increment / DT - mean[0]))
        covariance = step @ (covariance - np.outer(gain, covariance[0])) @ step.T + np.diag([0, DT])
    return mean[0], covariance[0, 0]


def bayes(result, units):
    law = stats.norm.pdf(GRID, 0.3)
    moves = stats.norm.pdf(GRID[:, None], GRID + DT * (2 * np.tanh(2 * GRID) - GRID), 0.7 * DT**0.5)
    for increment in result.observations[:, 0] / units["C"]:
        law = moves @ (law * np.exp(-((increment - GRID * DT) ** 2) / (0.5 * DT)))
        law /= law.sum()
    return law @ GRID, law @ GRID**2 - (law @ GRID) ** 2


def mean(result, units):
    return scaled(ctlc.Estimate(result.mean[-1, 0], result.mean_stderr[-1, 0]), units["X"], units["ORIGIN"])


def variance(result, units):
    return scaled(ctlc.Estimate(result.covariance[-1, 0, 0], result.covariance_stderr[-1, 0, 0]), units["X"] ** 2)


def known(name, spec, moments, seeds, quick):
    def square(*given):
        return moments(*given)[0] ** 2 + moments(*given)[1]

    return [
        Known(f"{name}_mean", spec, mean, lambda *given: moments(*given)[0], quick=quick, seeds=seeds),
        Known(f"{name}_variance", spec, variance, lambda *given: moments(*given)[1], quick=quick, seeds=seeds),
        Known(f"{name}_report", spec, lambda result, _: result.reports["square"], square, quick=quick, seeds=seeds),
    ]


KNOWN = known("kalman", LINEAR, kalman, 100, {"particles": 2048}) + known("wells", WELLS, bayes, 20, {})
