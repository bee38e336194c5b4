"""One step of calibrating a neural local volatility to 104 option prices, against tuned JAX.

Run: python benchmarks/law.py [--float64]
"""

import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
from timing import SPECS, best_time, report

import ctlc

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


def main(arguments: list[str]) -> None:
    precision = "float64" if "--float64" in arguments else "float32"
    jax.config.update("jax_enable_x64", precision == "float64")
    solver = ctlc.compile(SPECS / "calibration.ctl")

    def ours(iterations: int) -> float:
        options = {"paths": PATHS, "particles": PARTICLES, "eval_paths": 256, "precision": precision}
        return best_time(lambda: solver.solve(iterations=iterations, **options), 1)

    theirs = min(best_time(jax_step(remat, chunk), 2) for remat in (True, False) for chunk in (512, PATHS))
    report("calibration step", precision, (ours(2 * ITERATIONS) - ours(ITERATIONS)) / ITERATIONS, theirs)


if __name__ == "__main__":
    main(sys.argv[1:])
