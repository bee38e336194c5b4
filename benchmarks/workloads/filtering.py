"""filter: feedback with a constant gain and with Galerkin's, and the weighted filter that checks it.

Each JAX version runs 8 replicas as one compiled function, and returns their means and covariances at every time.
A cloud is (replicas, d, particles), and innovations are in deviations of a step's noise.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from timing import SPECS, best_time

import ctlc

from . import Workload

REPLICAS = 8


@dataclass(frozen=True, eq=False)
class Model:
    spec: str
    mean: np.ndarray  # at the start
    deviation: float
    dt: float
    sensor_noise: float
    advance: Callable  # (cloud, key) -> cloud
    sense: Callable

    def innovations(self, cloud, increment):
        return (self.sense(cloud) * self.dt - increment[:, None]) / (self.sensor_noise * self.dt**0.5)


def products(a, b, by_matmul):
    return a @ b.mT if by_matmul else (a[:, :, None] * b[:, None]).sum(-1)


def applied(matrix, cloud, by_matmul):
    return matrix @ cloud if by_matmul else sum(matrix[..., k, None] * cloud[:, None, k] for k in range(cloud.shape[1]))


def moments(cloud, by_matmul, weights=None):
    weights = 1 / cloud.shape[-1] if weights is None else weights[:, None]
    mean = (cloud * weights).sum(-1, keepdims=True)
    return mean, products((cloud - mean) * weights, cloud - mean, by_matmul)


def constant(model, by_matmul, cloud, logs, increment, key):
    d, innovations = cloud.shape[1], model.innovations(cloud, increment)
    mean, spread = moments(jnp.concatenate([cloud, innovations], axis=1), by_matmul)
    own = spread[:, d:, d:]
    variances, axes = jnp.linalg.eigh(own) if own.shape[-1] > 1 else (own[:, 0], jnp.ones((1, 1)))
    cross, total = spread[:, :d, d:] @ axes, 1 + variances[:, None]
    gain = cross / (total + jnp.sqrt(total)) @ axes.mT
    shift = (gain - cross / total @ axes.mT) @ mean[:, d:]
    return cloud + shift - applied(gain, innovations, by_matmul), logs, (mean[:, :d], spread[:, :d, :d])


def galerkin(model, by_matmul, cloud, logs, increment, key):
    """For two states: linear and quadratic terms and 25 bumps, in midpoint substeps of a limited length."""
    centres = np.array(list(itertools.product(np.linspace(-2, 2, 5), repeat=2))).T[..., None]
    ridge, found = np.diag([1e-5] * 5 + [1e-3] * 25), moments(cloud, False)

    def substep(state):
        cloud, left = state
        mean, spread = moments(cloud, False)
        root = jnp.linalg.cholesky(spread)

        def velocity(points):
            z = applied(jnp.linalg.inv(root), points - mean, False)
            x, y, gaps = z[:, :1], z[:, 1:], centres - z[:, :, None]
            bumps, one = jnp.exp(jnp.maximum(-0.5 * (gaps[:, 0] ** 2 + gaps[:, 1] ** 2), -30)), jnp.ones_like(x)
            values = jnp.concatenate([x, y, x * x, x * y, y * y, bumps], axis=1)
            along_x = jnp.concatenate([one, 0 * one, 2 * x, y, 0 * one, gaps[:, 0] * bumps], axis=1)
            along_y = jnp.concatenate([0 * one, one, 0 * one, x, 2 * y, gaps[:, 1] * bumps], axis=1)
            source = -0.5 * jnp.square(model.innovations(points, increment)).sum(1, keepdims=True)
            gram = (along_x @ along_x.mT + along_y @ along_y.mT) / z.shape[-1] + ridge
            right = products(values, source - source.mean(-1, keepdims=True), by_matmul) / z.shape[-1]
            theta = jnp.linalg.solve(gram, right)
            return jnp.stack([(theta * along_x).sum(1), (theta * along_y).sum(1)], axis=1)

        first = velocity(cloud)
        shift = first.mean(-1, keepdims=True)
        share = jnp.minimum(left, 1 / jnp.maximum(jnp.abs(first - shift).max() / 0.2, jnp.abs(shift).max() / 0.5))
        return cloud + share * applied(
            root, velocity(cloud + share / 2 * applied(root, first, False)), False
        ), left - share

    return jax.lax.while_loop(lambda state: state[1] > 0, substep, (cloud, 1.0))[0], logs, found


def weighted(model, by_matmul, cloud, logs, increment, key):
    count, found = cloud.shape[-1], moments(cloud, by_matmul, jnp.exp(logs))
    logs = jax.nn.log_softmax(logs - 0.5 * jnp.square(model.innovations(cloud, increment)).sum(1))
    weights = jnp.exp(logs)
    worn = count * jnp.square(weights).sum(-1, keepdims=True) > 2

    def resampled():
        edges = (jnp.cumsum(weights, -1) * count + jax.random.uniform(key, (REPLICAS, 1))).astype(jnp.int32)
        parents = jax.vmap(lambda each: jnp.zeros(count, jnp.int32).at[each].add(1, mode="drop").cumsum())(edges)
        chosen = jnp.take_along_axis(cloud, parents[:, None], -1, mode="clip")
        return jnp.where(worn[..., None], chosen, cloud), jnp.where(worn, -np.log(count), logs)

    return *jax.lax.cond(worn.any(), resampled, lambda: (cloud, logs)), found


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def track(model, update, by_matmul, count, increments, key):
    def step(carry, inputs):
        cloud, logs, found = update(model, by_matmul, *carry, inputs[0], inputs[1][0])
        return (model.advance(cloud, inputs[1][1]), logs), found

    keys = jax.random.split(key, (len(increments) + 1, 2))
    cloud = model.mean[:, None] + model.deviation * jax.random.normal(keys[0, 0], (REPLICAS, len(model.mean), count))
    return jax.lax.scan(step, (cloud, jnp.zeros((REPLICAS, count)) - np.log(count)), (increments, keys[1:]))


def jax_time(model, update, options, consts) -> float:
    ours = ctlc.compile(SPECS / f"{model.spec}.ctl", consts=consts).solve(**options)
    arguments = ours.paths // REPLICAS, jnp.asarray(ours.observations), jax.random.key(0)
    runs = [lambda way=way: jax.block_until_ready(track(model, update, way, *arguments)) for way in (True, False)]
    gaps = np.asarray(runs[0]()[1][0]).mean(1)[..., 0] - ours.mean[:-1]
    deviations = np.sqrt(np.diagonal(ours.covariance[:-1], axis1=1, axis2=2))
    assert np.abs(gaps / deviations).mean() < 0.05, "the two sides must solve the same problem"
    return min(best_time(run, 1) for run in runs)


def swing(cloud, key):
    q, p = cloud[:, 0], cloud[:, 1]
    kick = 0.4 * 0.02**0.5 * jax.random.normal(key, p.shape)
    return jnp.stack([q + 0.02 * p, p + 0.02 * (-2 * jnp.sin(q) - 0.2 * p) + kick], axis=1)


def conduct(cloud, key):
    padded = jnp.pad(cloud, ((0, 0), (1, 1), (0, 0)))
    return cloud + 0.05 * (padded[:, :-2] - 2 * cloud + padded[:, 2:]) + 0.05 * jax.random.normal(key, cloud.shape)


def workload(name, model, update, work, options, **consts):
    rival = functools.partial(jax_time, model, update, options, consts)
    return Workload(name, "filter", model.spec, len(model.mean), work, rival, options, consts)


SWING = Model("swing", np.array([1.0, 0]), 0.5, 0.02, 0.2, swing, lambda cloud: jnp.sin(cloud[:, :1]))
RODS = {d: Model("rod", np.zeros(d), 1, 0.01, 0.3, conduct, lambda cloud: cloud[:, ::4]) for d in (4, 24)}
WORKLOADS = [
    *(workload(f"filter_{d}", RODS[d], constant, "a constant gain: 8,192 particles, 200 steps", {}, d=d) for d in RODS),
    workload("filter_galerkin", SWING, galerkin, "8,192 particles, 200 steps", {"method": "feedback"}),
    workload(
        "filter_weighted", SWING, weighted, "32,768 particles, 200 steps", {"method": "weighted", "particles": 32768}
    ),
]
