"""One step of calibrating a neural local volatility to 104 option prices."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from timing import best_time

from . import Solve, Workload

PATHS, PARTICLES, KNOTS, STEPS, DATES, STRIKES = 2048, 64, 100, 700, 8, 13
ITERATIONS = 50


def jax_step(remat: bool, chunk: int):
    """The same unbiased gradient: prices from one set of paths, and their slopes from another."""
    dt, strikes = 2 / STEPS, jnp.linspace(0.7, 1.3, STRIKES)
    ends = [STEPS * (n + 1) ** 2 // DATES**2 for n in range(DATES)]

    def prices(weights, key):
        def step(x, inputs):
            w, t, k = inputs
            vol = 0.4 * jax.nn.softplus(
                w[2] @ jnp.tanh(w[0, :, None] * (x / jnp.sqrt(t + 0.02)) + w[1, :, None]) / PARTICLES
            )
            return x - vol * vol / 2 * dt + vol * dt**0.5 * jax.random.normal(k, x.shape), None

        x, inputs, found = (
            jnp.zeros(chunk),
            (weights.repeat(STEPS // KNOTS, 0), jnp.arange(STEPS) * dt, jax.random.split(key, STEPS)),
            [],
        )
        for start, end in itertools.pairwise([0, *ends]):
            x = jax.lax.scan(jax.checkpoint(step) if remat else step, x, [each[start:end] for each in inputs])[0]
            found.append(jnp.maximum(jnp.exp(x) - strikes[:, None], 0).mean(1))
        return jnp.stack(found)

    @jax.jit
    def gradient(weights, key):
        first, second = jax.random.split(key, (2, PATHS // chunk))
        errors = jax.lax.map(lambda k: prices(weights, k), first).mean(0) - 0.1
        return jax.lax.map(lambda k: jax.grad(lambda w: 2e4 * (errors * prices(w, k)).sum())(weights), second).mean(0)

    weights = jnp.array(np.random.default_rng(0).normal(size=(KNOTS, 3, PARTICLES)))
    return lambda: gradient(weights, jax.random.key(0)).block_until_ready()


def jax_time() -> float:
    return min(best_time(jax_step(remat, chunk), 2) for remat in (True, False) for chunk in (512, PATHS))


def step_time(solve: Solve) -> float:
    short, long = (best_time(partial(solve, iterations=count), 1) for count in (ITERATIONS, 2 * ITERATIONS))
    return (long - short) / ITERATIONS


OPTIONS = {"paths": PATHS, "particles": PARTICLES, "eval_paths": 256, "iterations": ITERATIONS}
WORKLOADS = [
    Workload(
        "calibration",
        "langevin",
        "calibration",
        1,
        "an iteration: 104 options, 700 steps",
        jax_time,
        OPTIONS,
        timed=step_time,
    )
]
