"""One iteration of relaxed.

Both sides run paths forward under the Gibbs law and then renew it backwards, by regression of the adjoint on a
quadratic and 16 kinks. The JAX version is told the effort that ctlc has to find, and pays for no tuning or checks.
"""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from timing import SPECS, best_time

import ctlc

from . import Solve, Workload

STEPS, PARTICLES, ROUNDS, KINKS = 50, 48, 2, 16
DT, TAU, SIGMA = 1 / STEPS, 0.25, 0.5
ANGLES = np.linspace(-1, 1, PARTICLES) * np.arcsinh(8 / 1.5)
OFFSETS = 1.5 * np.sinh(ANGLES)
VOLUMES = np.log(1.5 * (ANGLES[1] - ANGLES[0]) * np.cosh(ANGLES) / np.sqrt(2 * np.pi))


def features(x, fit):
    """The features (n, paths) and their slopes."""
    centre, scale, knots, sharpness, _ = fit
    z = (x - centre) / scale
    u = sharpness[:, None] * (z - knots[:, None])
    root, ones = jnp.sqrt(1 + u * u), jnp.ones_like(z)
    values = jnp.concatenate([jnp.stack([ones, z, z * z]), root])
    return values, jnp.concatenate([jnp.stack([0 * z, ones, 2 * z]), sharpness[:, None] * u / root]) / scale


def cost_to_go(x, fit):
    centre, scale, knots, sharpness, weights = fit
    z = (x - centre) / scale
    value, slope = weights[1] * z + weights[2] * z * z, weights[1] + 2 * weights[2] * z
    for n in range(KINKS):  # unrolled, so that XLA fuses it into one pass
        u = sharpness[n] * (z - knots[n])
        root = jnp.sqrt(1 + u * u)
        value, slope = value + weights[3 + n] * root, slope + weights[3 + n] * sharpness[n] * u / root
    return value, slope / scale


def weighed(price, axis):
    """The mean action and the free energy at a price. `axis` is that of the particles, None to unroll."""
    energies = (OFFSETS**2 - 1) ** 2 + TAU * (OFFSETS**2 / 2 - VOLUMES)
    if axis is None:
        logs = [-(float(e) + price * float(a)) / TAU for e, a in zip(energies, OFFSETS, strict=True)]
        top = functools.reduce(jnp.maximum, logs)
        weights = [jnp.exp(log - top) for log in logs]
        mass, moment = sum(weights), sum(w * float(a) for w, a in zip(weights, OFFSETS, strict=True))
    else:
        own, actions = (jnp.expand_dims(jnp.asarray(each), 1 - axis) for each in (energies, OFFSETS))
        logs = -(own + jnp.expand_dims(price, axis) * actions) / TAU
        top = logs.max(axis)
        weights = jnp.exp(logs - jnp.expand_dims(top, axis))
        mass, moment = weights.sum(axis), (weights * actions).sum(axis)
    return moment / mass, -TAU * (top + jnp.log(mass))


def gibbs(x, fit, axis):
    """Where the drift lands, and the running cost with entropy."""
    mean = price = jnp.zeros_like(x)
    for round_ in range(ROUNDS):
        price += (0.9 if round_ else 1) * (cost_to_go(x + mean * DT, fit)[1] - price)
        mean, free = weighed(price, axis)
    return x + mean * DT, x * x + free - price * mean


def regress(points, values, adjoints):
    centre, scale = points.mean(), points.std()
    dense = jnp.quantile((points[:512] - centre) / scale, jnp.linspace(0.01, 0.99, KINKS))
    knots = (dense + jnp.linspace(dense[0], dense[-1], KINKS)) / 2
    design = (centre, scale, knots, 1 / (1.5 * jnp.gradient(knots)))
    levels, slopes = features(points, (*design, None))
    gram = 2.8 * levels @ levels.T + scale**2 * slopes @ slopes.T
    cross = 2.8 * levels @ (values - values.mean()) + scale**2 * slopes @ adjoints
    return (*design, jnp.linalg.solve(gram + 1e-5 * jnp.diag(jnp.diag(gram)), cross))


@functools.partial(jax.jit, static_argnums=(2, 3))
def iteration(fits, key, paths, axis):
    """The next fits, and the objective under the given ones."""
    kicks = 0.2 * (jnp.arange(paths) % 2)

    def forward(carry, inputs):
        (x, cost), (fit, key, kick) = carry, inputs
        normals = jax.random.normal(key, (2, paths))
        landing, running = gibbs(x + kick * kicks * normals[0], fit, axis)
        shock = SIGMA * DT**0.5 * normals[1]
        luck = (cost_to_go(landing + shock, fit)[0] - cost_to_go(landing - shock, fit)[0]) / 2
        return (landing + shock, cost + running * DT - luck), (landing, shock)

    def fitted(landing, shock, values, adjoints):
        hessian = (adjoints[:paths] - adjoints[paths:]) @ shock / (2 * shock @ shock)
        level = (values[:paths] + values[paths:] - hessian * shock**2) / 2
        return regress(landing, level, (adjoints[:paths] + adjoints[paths:]) / 2)

    def backward(fit, inputs):
        x = jnp.concatenate([inputs[0] + inputs[1], inputs[0] - inputs[1]])
        landing, running = gibbs(x, fit, axis)
        value, slope = cost_to_go(landing, fit)
        return (fitted(*inputs, running * DT + value, 2 * x * DT + slope),) * 2

    inputs = (fits, jax.random.split(key, STEPS), jnp.full(STEPS, DT**0.5).at[0].set(1))
    (x, cost), (landings, shocks) = jax.lax.scan(forward, (jnp.full(paths, 0.5), jnp.zeros(paths)), inputs)
    ends = jnp.concatenate([landings[-1] + shocks[-1], landings[-1] - shocks[-1]])
    last = fitted(landings[-1], shocks[-1], ends * ends, 2 * ends)
    _, earlier = jax.lax.scan(backward, last, (landings[:-1], shocks[:-1]), reverse=True)
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]]), earlier, last), (cost + x * x)[::2].mean()


def jax_time(paths: int, objective: float) -> float:
    starts = [((), 0.0), ((), 1.0), ((KINKS,), 0.0), ((KINKS,), 1.0), ((3 + KINKS,), 0.0)]
    fits, times = tuple(jnp.full((STEPS, *shape), value) for shape, value in starts), []
    for _ in range(3):
        fits, found = iteration(fits, jax.random.key(0), 4096, 0)
    assert abs(found / objective - 1) < 0.02, "the two sides must solve the same problem"
    for axis in (0, 1, None) if paths < 10**4 else (None,):  # arrays of particles then overflow the cache
        run = functools.partial(iteration, fits, jax.random.key(0), paths, axis)
        times.append(best_time(lambda run=run: jax.block_until_ready(run()), 5 if paths < 10**4 else 2))
    return min(times)


def iteration_time(solve: Solve) -> float:
    """The mean of the second to the fourth, in the quickest of a few solves."""

    def three_iterations() -> float:
        ends = []
        solve(iterations=4, callback=lambda told: ends.append(time.perf_counter()) if told.phase == "solving" else None)
        return ends[3] - ends[0]

    return min(three_iterations() for _ in range(6)) / 3


def gears(name: str, paths: int) -> Workload:
    def rival() -> float:
        return jax_time(paths, ctlc.compile(SPECS / "gears.ctl").solve(paths=4096).objective.mean)

    options = {"paths": paths, "particles": PARTICLES, "eval_paths": 2048}
    work = f"an iteration: {paths:,} paths, 50 steps, 48 particles"
    return Workload(name, "relaxed", "gears", 1, work, rival, options, timed=iteration_time)


WORKLOADS = [gears("gears", 4096), gears("gears_large", 65536)]
