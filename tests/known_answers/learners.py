"""The regret of episodic learners on a problem of one step, and posteriors against a truth drawn from the prior."""

from dataclasses import dataclass

import numpy as np
import scipy.stats

import ctlc

from . import NATURAL, Known, scaled

# In natural units x moves from 1 to 1 + b a + 0.5 N, and the cost is a^2 + x^2.
ONE_STEP = """
param X = 1
param U = 1
param T = 1
param C = 1
param ORIGIN = 0
param truth = 1.5
param STEPS = 1
param b = truth * X / U / T
unknown b ~ normal(0.7 * X / U / T, 0.5 * X / U / T)
state x = ORIGIN + X
noise W
horizon T steps STEPS
dx = b * a dt + 0.5 * X / sqrt(T) dW
cost running = C / T * (a / U)^2
cost terminal = C * ((x - ORIGIN) / X)^2
"""
FREE, LIMITED = ONE_STEP + "control a\n", ONE_STEP + "control a in [-0.48 * U, U]\n"
NORMAL = scipy.stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)
FIRST = -0.7 / 1.49  # the best action for the prior mean


def gap(estimate, limit=np.inf):
    """The regret of an episode that is planned for an estimate. The best action is within the limit."""
    return 3.25 * (np.maximum(-estimate / (1 + estimate**2), -limit) + 1.5 / 3.25) ** 2


def greedy_regret(*_):
    """Of two episodes."""
    return gap(0.7) + gap((0.7 + FIRST * (1.5 * FIRST + 0.5 * NORMAL)) / (1 + FIRST**2)).mean()


def regret(result, units):
    return scaled(ctlc.Estimate(result.regret.mean[-1], result.regret.stderr[-1]), units["C"])


DITHER = 3.25 * 0.25 / 1.49  # what exploring adds: the learner sizes it to cost as much as the noise


@dataclass(frozen=True)
class Calibrated(Known):
    """The truth is drawn from the prior, so its distance from the posterior mean is normal."""

    def trial(self, seed, change=None, quick=True):
        random, params = np.random.default_rng(seed), dict([change]) if change else {}
        truth, units = random.normal(0.7, 0.5), NATURAL | params
        params |= {"truth": truth, "STEPS": 10}
        posterior = self.solver.solve(seed=seed, params=params, **self.read(random, truth, units)).posterior
        unit = units["X"] / units["U"] / units["T"]
        return (posterior["mean"].item() - truth * unit) / posterior["covariance"].item() ** 0.5, truth


def logs(random, truth, units):
    actions = random.normal(size=(3, 10))
    steps = truth * actions / 10 + 0.5 * random.normal(size=(3, 10)) / 10**0.5
    states = 1 + np.insert(steps, 0, 0, axis=1).cumsum(axis=1)
    return {"states": units["ORIGIN"] + units["X"] * states, "actions": units["U"] * actions}


def one_learner(*_):
    return {"episodes": 6, "replicas": 1}


KNOWN = [
    Known("greedy", FREE + "solve greedy(episodes = 2)", regret, greedy_regret, seeds=200),
    Known(
        "thompson", FREE + "solve thompson(episodes = 1)", regret, lambda *_: gap(0.7 + 0.5 * NORMAL).mean(), seeds=200
    ),
    Known(
        "epsilon_greedy",
        FREE + "solve epsilon_greedy(episodes = 1, epsilon = 0.3)",
        regret,
        lambda *_: gap(0.7) + 0.3 * DITHER,
        seeds=200,
    ),
    Known("pege", FREE + "solve pege(episodes = 1)", regret, lambda *_: gap(0.7) + DITHER, seeds=1),
    Known(
        "thompson_limited",
        LIMITED + "solve thompson(episodes = 1)",
        regret,
        lambda *_: gap(0.7 + 0.5 * NORMAL, 0.48).mean(),
        seeds=10,
    ),
    Calibrated("pege_posterior", FREE + "solve pege", one_learner, None, seeds=100),
    Calibrated("fit_posterior", FREE + "solve fit", logs, None, seeds=100),
]
