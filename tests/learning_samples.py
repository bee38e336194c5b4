"""Specs with unknowns, and plain numpy versions of what the learners must find."""

import functools

import numpy as np

import ctlc

TRAP = """
param guess = [1, 0]
param doubt = 1
param B = [1, 1]
unknown B ~ normal(guess, doubt)
param count = 10
state x = 0
control a[2]
noise W
horizon 1 steps count
dx = B @ a dt + dW
cost running = a @ a
cost terminal = x^2
"""


@functools.cache
def solver_of(source, backend="numba"):
    return ctlc.compile(source=source, backend=backend)


def trap_cost(believed, truth=(1, 1), steps=10):
    """The expected cost in TRAP of the best policy for a belief, and that policy's gains."""
    believed, dt, best, value, noise, gains = np.array(believed, float), 1 / steps, 1.0, 1.0, 0.0, []
    for _ in range(steps):
        best /= 1 + dt * best * believed @ believed
        gains.insert(0, -best * believed)
        noise += value * dt
        value = dt * gains[0] @ gains[0] + value * (1 + dt * gains[0] @ truth) ** 2
    return noise, np.array(gains)


def trap_episode(policy, rng, steps=10):
    states, actions = [np.zeros(1)], []
    for step in range(steps):
        actions.append(policy(step / steps, states[-1]))
        states.append(states[-1] + actions[-1].sum() / steps + rng.normal() / steps**0.5)
    return np.array(states), np.array(actions)


def exact_posterior(mean, covariance, steps):
    """Conditions on each (regressors, observed, noise covariance) in turn, as a Kalman filter does."""
    mean, covariance = np.array(mean, float), np.array(covariance, float)
    for regressors, observed, noise in steps:
        gain = covariance @ regressors.T @ np.linalg.pinv(regressors @ covariance @ regressors.T + noise, rcond=1e-11)
        mean, covariance = mean + gain @ (observed - regressors @ mean), covariance - gain @ regressors @ covariance
    return mean, covariance
