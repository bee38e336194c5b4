"""pege on three_states.

The JAX version is the same algorithm, written for this problem alone and compiled as one function.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from timing import best_time

from . import Workload

EPISODES, REPLICAS, STEPS, DT, SIGMA = 4096, 32, 75, 0.02, 0.5
TRUTH = np.concatenate([[[1, 0.5, 0], [0, 1, 0.5], [0.2, 0, 1]], np.eye(3)], axis=1)
COST = DT * np.diag([0.1] * 3 + [1.0] * 3)
# The episodes that run side by side, whether sums of products are unrolled or left to einsum, and the generator.
VARIANTS = [(n, True, "threefry2x32") for n in (1, 2, 4, 8)] + [(4, False, "threefry2x32"), (4, True, "rbg")]


def times(a, b):
    """Products of small matrices with the replica last, which XLA fuses better than it does batched matmul."""
    return (a[:, :, None] * b[None]).sum(1)


def inverse(m):
    rows = jnp.stack([jnp.cross(m[(i + 1) % 3], m[(i + 2) % 3], axis=0) for i in range(3)])
    return rows / (rows[0] * m[0]).sum(0)


def plan(theta):
    """The gains for each estimate (3, 6, replicas), the dither, and the true costs without and with it."""
    eye, true_move = jnp.eye(3, 6)[..., None], (np.eye(3, 6) + DT * TRUTH)[..., None]

    def whole(value, move):
        return COST[..., None] + times(move.swapaxes(0, 1), times(value, move))

    def step(values, _):
        believed, true = whole(values[0], eye + DT * theta), whole(values[1], true_move)
        gain = -times(inverse(believed[3:, 3:]), believed[3:, :3])
        lift = jnp.concatenate([jnp.broadcast_to(eye[:, :3], gain.shape), gain])
        after = believed[:3, :3] + times(believed[:3, 3:], gain), times(lift.swapaxes(0, 1), times(true, lift))
        noise = [SIGMA**2 * DT * jnp.trace(value) for value in values]
        return after, (gain, noise, [jnp.diagonal(each)[:, 3:].T for each in (believed, true)])

    zero = jnp.zeros((3, 3, theta.shape[-1]))
    gains, noise, curvature = jax.lax.scan(step, (zero, zero), length=STEPS, reverse=True)[1]
    variance = noise[0].sum(0) / 3 / curvature[0].sum(0)
    return gains, jnp.sqrt(variance), noise[1].sum(0), noise[1].sum(0) + (variance * curvature[1].sum(0)).sum(0)


def episodes(key, gains, dither, count):
    """The states, actions and steps, and the cost, of `count` episodes a replica."""

    def step(x, inputs):
        gain, noise, extra = inputs
        a = (gain[:, :, None] * x[None]).sum(1) + extra
        z = jnp.concatenate([x, a])
        change = DT * (TRUTH[..., None, None] * z[None]).sum(1) + SIGMA * DT**0.5 * noise
        return x + change, jnp.concatenate([z, change])

    keys, shape = jax.random.split(key), (STEPS, 3, count, REPLICAS)
    extra = jnp.zeros((STEPS, 3, 1, 1)) if dither is None else dither[:, None] * jax.random.normal(keys[1], shape)
    tape = jax.lax.scan(step, jnp.zeros(shape[1:]), (gains, jax.random.normal(keys[0], shape), extra))[1]
    cost = (np.diag(COST)[:, None, None] * tape[:, :6] ** 2).sum((0, 1))
    return tape, cost


def products(tape, weights, unrolled):
    if unrolled:
        return jnp.stack([((tape * tape[:, j : j + 1]).sum(0) * weights[:, None]).sum(1) for j in range(6)], axis=1)
    return jnp.einsum("kier,kjer->ijr", tape * weights[:, None], tape[:, :6])


@functools.partial(jax.jit, static_argnums=(1, 2))
def pege(key, chunk, unrolled):
    """The means of the expected and of the pathwise regret after the last episode."""
    cycles = int(np.searchsorted(np.cumsum(np.arange(1, EPISODES)), EPISODES)) + 1
    best = plan(jnp.asarray(TRUTH)[..., None])[2]

    def cycle(carry, inputs):
        (sums, done, regret, spent), (greedy, key) = carry, inputs
        precision = jnp.eye(6) + DT / SIGMA**2 * jnp.moveaxis(sums[:6], -1, 0)
        theta = jnp.linalg.solve(precision, sums[6:].T / SIGMA**2).T
        gains, dither, plain, dithered = plan(theta)
        count = jnp.minimum(greedy, EPISODES - done)

        def add(totals, key, dither, weights):
            tape, cost = episodes(key, gains, dither, len(weights))
            return totals[0] + products(tape, weights, unrolled), totals[1] + weights @ cost

        def batch(n, totals):
            return add(totals, jax.random.fold_in(key, n + 1), None, 1.0 * (n * chunk + jnp.arange(chunk) < count))

        explores = 1.0 * (done + count < EPISODES)
        totals = jax.lax.fori_loop(0, -(-count // chunk), batch, (sums, spent))
        sums, spent = add(totals, jax.random.fold_in(key, 0), dither, explores[None])
        return (sums, done + count + 1, regret + count * (plain - best) + explores * (dithered - best), spent), None

    start = (jnp.zeros((9, 6, REPLICAS)), 0, jnp.zeros(REPLICAS), jnp.zeros(REPLICAS))
    _, _, regret, spent = jax.lax.scan(cycle, start, (jnp.arange(cycles), jax.random.split(key, cycles)))[0]
    return regret.mean(), spent.mean() - EPISODES * best[0]


def rival(chunk, unrolled, generator):
    return jax.block_until_ready(pege(jax.random.key(0, impl=generator), chunk, unrolled))


def jax_time() -> float:
    return min(best_time(functools.partial(rival, *variant), 2) for variant in VARIANTS)


WORKLOADS = [Workload("three_states", "pege", "three_states", 3, "4,096 episodes in each of 32 replicas", jax_time)]
