"""What users write today: a network trained by Adam through a simulation in JAX.

Run: python adam.py PROBLEM RATE PATHS ITERATIONS EVAL_PATHS, which prints the cost of the trained policy.
"""

import functools
import sys
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

NEURONS = 32


class Problem(NamedTuple):
    """States and controls have the path as their last dimension."""

    start: list[float]
    controls: int
    horizon: float
    steps: int
    noise: list[float]
    drift: Callable
    running: Callable
    terminal: Callable = lambda x: 0.0


PROBLEMS = {
    "upright": Problem(
        [1, 0], 1, 2, 50, [0.05, 0.3],
        lambda x, u: jnp.stack([x[1], jnp.sin(x[0]) - 0.1 * x[1] + u[0]]),
        lambda x, u: 2 * (1 - jnp.cos(x[0])) + 0.1 * x[1] ** 2 + 0.1 * u[0] ** 2,
        lambda x: (x * x).sum(0),
    ),
    "oscillator": Problem(
        [2, 0], 1, 4, 80, [0, 0.4],
        lambda x, u: jnp.stack([x[1], (1 - x[0] ** 2) * x[1] - x[0] + u[0]]),
        lambda x, u: (x * x).sum(0) + u[0] ** 2,
    ),
    "free_wells": Problem(
        list(np.cos(np.arange(10))), 10, 1, 25, [0.4] * 10,
        lambda x, u: x - x**3 + 0.5 * (x.mean(0) - x) + u,
        lambda x, u: (x * x + u * u).sum(0),
    ),
}  # fmt: skip


def first_weights(problem: Problem) -> list[np.ndarray]:
    """Of a network of the state and the time, with a gain beside it that is linear in time."""
    rng, d = np.random.default_rng(0), len(problem.start)
    hidden = rng.normal(size=(NEURONS, d + 2)) / (d + 2) ** 0.5
    return [each.astype(np.float32) for each in (hidden, np.zeros((problem.controls, NEURONS + 2 * d)))]


def cost(problem: Problem, weights: list, normals: jax.Array) -> jax.Array:
    dt, noise = problem.horizon / problem.steps, np.array(problem.noise, np.float32)[:, None]

    def step(carry, inputs):
        (x, total), (t, normal) = carry, inputs
        hidden = jnp.tanh(weights[0][:, 2:] @ x + weights[0][:, :1] * t + weights[0][:, 1:2])
        u = weights[1] @ jnp.concatenate([hidden, x, t * x])
        return (x + problem.drift(x, u) * dt + noise * dt**0.5 * normal, total + problem.running(x, u) * dt), None

    start = np.array(problem.start, np.float32)[:, None] * jnp.ones_like(normals[0])
    times = np.linspace(-1, 1, problem.steps, dtype=np.float32)
    x, total = jax.lax.scan(step, (start, jnp.zeros_like(start[0])), (times, normals))[0]
    return (total + problem.terminal(x)).mean()


@functools.partial(jax.jit, static_argnums=0)
def update(name: str, state: tuple, half: jax.Array, rate: float, n: int) -> tuple:
    """One step on mirrored paths, whose normals come from numpy since JAX's generator is slow to compile."""
    weights, means, squares = state
    value, slopes = jax.value_and_grad(cost, 1)(PROBLEMS[name], weights, jnp.concatenate([half, -half], axis=-1))
    means = [0.8 * m + 0.2 * g for m, g in zip(means, slopes, strict=True)]
    squares = [0.95 * s + 0.05 * g * g for s, g in zip(squares, slopes, strict=True)]
    step = rate * jnp.sqrt(1 - 0.95**n) / (1 - 0.8**n)
    weights = [w - step * m / (jnp.sqrt(s) + 1e-8) for w, m, s in zip(weights, means, squares, strict=True)]
    return (weights, means, squares), value


def solve(name: str, rate: float, paths: int, iterations: int, eval_paths: int) -> tuple[list, float]:
    """The trained weights, and their cost. That is estimated by steps of no length, which spares a compilation."""
    problem, rng = PROBLEMS[name], np.random.default_rng(1)
    weights, values = first_weights(problem), []
    state = (weights, *[[np.zeros_like(each) for each in weights]] * 2)
    for n in range(iterations + eval_paths // paths):
        half = rng.standard_normal((problem.steps, len(problem.start), paths // 2), np.float32)
        state, value = update(name, state, half, rate * max(1 - n / iterations, 0.0), float(n + 1))
        values.append(value)
    return state[0], float(np.mean(values[iterations:]))


if __name__ == "__main__":
    print(solve(sys.argv[1], float(sys.argv[2]), *map(int, sys.argv[3:]))[1])
