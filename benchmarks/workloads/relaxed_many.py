"""One iteration of relaxed with 20 states and 20 actions.

As in ctlc, the fit is a quadratic, eliminated in closed form, plus six kinks along each state and along three learnt
directions. The JAX version is told the effort, and pays for no tuning, choice of kinks or checks.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from timing import SPECS, best_time

import ctlc

from . import Workload
from .relaxed import PARTICLES, SIGMA, iteration_time, weighed

STATES, STEPS, PATHS, ROUNDS, KINKS, LEARNT = 20, 20, 2048, 3, 6, 3
DT = 1 / STEPS
A = 0.1 * np.cos(np.outer(np.arange(STATES), np.arange(1, STATES + 1)))


def kinks(z, learnt, knots, sharpness):
    """The kinks (directions, each, paths) and their slopes along their own directions."""
    u = sharpness[..., None] * (jnp.concatenate([z, learnt @ z])[:, None] - knots[..., None])
    root = jnp.sqrt(1 + u * u)
    return root, sharpness[..., None] * u / root


def cost_to_go(x, fit):
    centre, scale, learnt, knots, sharpness, slope, curvature, weights = fit
    z = (x - centre) / scale
    (roots, slopes), bent = kinks(z, learnt, knots, sharpness), curvature @ z
    levels, along = (sum(weights[:, n, None] * each[:, n] for n in range(KINKS)) for each in (roots, slopes))
    gradient = slope + bent + along[:STATES] + learnt.T @ along[STATES:]
    return ((slope + bent / 2) * z).sum(0) + levels.sum(0), gradient / scale


def gibbs(x, fit, axis):
    """Where the drift lands, and the running cost with entropy."""
    idle = x + DT * A @ x

    def settle(damping, known):
        price = known[0] + damping * (cost_to_go(idle + DT * known[1], fit)[1] - known[0])
        return price, *jax.lax.map(functools.partial(weighed, axis=axis), price)  # quicker than all actions at once

    start = (jnp.zeros_like(x),) * 3
    price, mean, free = jax.lax.fori_loop(0, ROUNDS, lambda n, known: settle(jnp.where(n, 0.8, 1), known), start)
    return idle + DT * mean, (x * x + free - price * mean).sum(0)


def regress(points, adjoints):
    centre, scale = points.mean(1, keepdims=True), points.std(1, keepdims=True)
    z, mean = (points - centre) / scale, (adjoints * scale).mean(1, keepdims=True)
    y = adjoints * scale - mean
    variances, axes = jnp.linalg.eigh(z @ z.T / PATHS)
    leaning, pairs = y @ z.T @ axes / PATHS, variances + variances[:, None]
    learnt = jnp.linalg.eigh(y @ y.T / PATHS - leaning / variances @ leaning.T)[1].T[-LEARNT:]
    directions = jnp.repeat(jnp.concatenate([jnp.eye(STATES), learnt]), KINKS, axis=0)
    dense = jnp.quantile(directions[::KINKS] @ z[:, :512], jnp.linspace(0.01, 0.99, KINKS), axis=1).T
    knots = (dense + jnp.linspace(dense[:, 0], dense[:, -1], KINKS, axis=1)) / 2
    design = learnt, knots, 1 / (1.5 * jnp.gradient(knots, axis=1))
    g = kinks(z, *design)[1].reshape(-1, PATHS)
    g -= (g_mean := g.mean(1, keepdims=True))

    def halves(cross):
        return (cross + cross.mT) / jnp.sqrt(2 * pairs)

    explained = halves(axes.T @ leaning).ravel()
    taken = halves((directions @ axes)[:, :, None] * (g @ z.T @ axes / PATHS)[:, None]).reshape(len(g), -1)
    gram = g @ g.T / PATHS * (directions @ directions.T)
    cross = (g @ y.T * directions).sum(1) / PATHS - taken @ explained
    weights = jnp.linalg.solve(gram + 1e-4 * jnp.diag(jnp.diag(gram)) - taken @ taken.T, cross)
    curvature = axes @ ((explained - weights @ taken).reshape(pairs.shape) * jnp.sqrt(2 / pairs)) @ axes.T
    slope = mean - directions.T @ (weights[:, None] * g_mean)
    return centre, scale, *design, slope, curvature, weights.reshape(knots.shape)


@functools.partial(jax.jit, static_argnums=2)
def iteration(fits, key, axis):
    """The next fits, and the objective under the given ones."""
    kicks = 0.2 * (jnp.arange(PATHS) % 2)

    def forward(carry, inputs):
        (x, cost), (fit, key, kick) = carry, inputs
        normals = jax.random.normal(key, (2, *x.shape))
        landing, running = gibbs(x + kick * kicks * normals[0], fit, axis)
        shock = SIGMA * DT**0.5 * normals[1]
        luck = (cost_to_go(landing + shock, fit)[0] - cost_to_go(landing - shock, fit)[0]) / 2
        return (landing + shock, cost + running * DT - luck), (landing, shock)

    def backward(fit, inputs):
        x = jnp.concatenate([inputs[0] + inputs[1], inputs[0] - inputs[1]], axis=1)
        slope = cost_to_go(gibbs(x, fit, axis)[0], fit)[1]
        slope = (slope[:, :PATHS] + slope[:, PATHS:]) / 2
        return (regress(inputs[0], 2 * DT * inputs[0] + slope + DT * A.T @ slope),) * 2

    inputs = (fits, jax.random.split(key, STEPS), jnp.full(STEPS, DT**0.5).at[0].set(1))
    (x, cost), (landings, shocks) = jax.lax.scan(forward, (jnp.full((STATES, PATHS), 0.5), jnp.zeros(PATHS)), inputs)
    last = regress(landings[-1], 2 * landings[-1])
    _, earlier = jax.lax.scan(backward, last, (landings[:-1], shocks[:-1]), reverse=True)
    fits = jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]]), earlier, last)
    return fits, (cost + (x * x).sum(0))[::2].mean()


def jax_time() -> float:
    objective = ctlc.compile(SPECS / "gearbox.ctl").solve(iterations=1, **OPTIONS).objective.mean
    shapes = jax.eval_shape(regress, *[jnp.zeros((STATES, PATHS))] * 2)
    fits, times = tuple(jnp.full((STEPS, *each.shape), float(n == 1)) for n, each in enumerate(shapes)), []
    for axis in (1, None):
        fits, _ = iteration(fits, jax.random.key(0), axis)
        run = functools.partial(iteration, fits, jax.random.key(0), axis)
        assert abs(run()[1] / objective - 1) < 0.02, "the two sides must solve the same problem"
        times.append(best_time(lambda run=run: jax.block_until_ready(run()), 1))
    return min(times)


OPTIONS = {"paths": PATHS, "particles": PARTICLES, "eval_paths": 256}
WORK = f"an iteration: {PATHS:,} paths, 20 steps, 48 particles for each of 20 actions"
WORKLOADS = [Workload("gearbox", "relaxed", "gearbox", STATES, WORK, jax_time, OPTIONS, timed=iteration_time)]
