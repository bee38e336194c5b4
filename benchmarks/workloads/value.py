"""Value functions and policy iteration. ctlc's time also covers its pilot run, checks, standard errors and value."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import peers
from timing import SPECS, best_time

import ctlc

from . import Solve, Workload


def fastest_agreeing(variants, spec: str, field: str, tolerance: float, **options) -> float:
    """Seconds of the fastest variant. Each must give ctlc's answer, to within chance and `tolerance`."""
    ours = getattr(ctlc.compile(SPECS / f"{spec}.ctl").solve(**options), field)

    def run(variant) -> None:
        answer = np.array(variant(jax.random.key(0)))
        assert (np.abs(answer - ours.mean) < 7 * ours.stderr + tolerance).all(), (answer, ours)

    return min(best_time(partial(run, jax.jit(variant)), 2) for variant in variants)


def scanned(step, start, key, steps: int):
    """The carry after so many steps, each of which takes the carry and a key."""
    return jax.lax.scan(lambda carry, k: (step(carry, k), None), start, jax.random.split(key, steps))[0]


def monomials(x, degree: int):
    """In the order of `polynomial`, for states in rows."""
    terms = (itertools.combinations_with_replacement(range(len(x)), n) for n in range(1, degree + 1))
    return jnp.stack([_product(x, factors) for factors in itertools.chain(*terms)])


def _product(x, factors):
    return x[factors[0]] if len(factors) == 1 else _product(x, factors[:-1]) * x[factors[-1]]


def tandem(key, per_chain: bool, paths=4096, length=2000, burn_in=200):
    def move(q, key):
        u = jax.random.uniform(key, (4, paths))
        served = jnp.minimum(q, 4 * u[1:])
        return q - served + jnp.concatenate([-jnp.log1p(-u[:1]), served[:2]])

    def features(q):
        return jnp.concatenate([monomials(q, 2), jnp.ones((1, paths))])

    def step(carry, key):
        q, now, sums = carry
        ahead = features(after := move(q, key))
        right = jnp.concatenate([now - 0.9 * ahead, (q + 0.1 * q * q).sum(0, keepdims=True)])
        return after, ahead, sums + (now[:, None] * right if per_chain else now @ right.T)

    first, second = jax.random.split(key)
    q = scanned(move, jnp.ones((3, paths)), first, burn_in)
    sums = scanned(step, (q, features(q), jnp.zeros((10, 11, paths)[: 2 + per_chain])), second, length)[2]
    sums = sums.sum(-1) if per_chain else sums
    return jnp.linalg.solve(sums[:, :-1], sums[:, -1])[:-1]


def reservoir(key, chunk: int, d=24, paths=1024, length=1000, burn_in=100, overlap=28):
    """By adjoints, as ctlc does, which is many times faster than a trace. The matrix has a 2 by 2 block a state."""
    i = np.arange(d)[:, None]
    weights = jnp.array(0.2 * np.cos(i * i.T + i))

    def move(x, key):
        return weights @ jnp.tanh(x) + 0.5 * jax.random.normal(key, x.shape) + 0.2

    def back(carry, inputs):
        (adjoint, sums), (x, counts) = carry, inputs
        adjoint = 2 * x + 0.9 * (1 - jnp.tanh(x) ** 2) * (weights.T @ adjoint)
        return (adjoint, [sums[n] + counts * term for n, term in enumerate((adjoint, adjoint * x, x, x * x))]), None

    def sums(key):
        first, second = jax.random.split(key)
        x = scanned(move, zeros := jnp.zeros((d, chunk)), first, burn_in)
        tape = jax.lax.scan(lambda x, k: (move(x, k), x), x, jax.random.split(second, length + overlap))[1]
        counts = (jnp.arange(length + overlap) < length) / length
        return jnp.stack(jax.lax.scan(back, (zeros, [zeros] * 4), (tape, counts), reverse=True)[0][1]).mean(-1)

    p, px, x, xx = jax.lax.map(sums, jax.random.split(key, paths // chunk)).mean(0)
    slope = (px - p * x) / (xx - x * x)
    return jnp.concatenate([p - slope * x, slope / 2])


ITERATIONS = 10


def duffing(key, chunk: int, paths=32768, length=80, dt=0.05):
    """The greedy action has a closed form here, which spares JAX the search for it that ctlc makes."""
    alpha = np.exp(-0.5 * dt)

    def slope(theta, x, along):
        return jax.jvp(lambda x: sum(theta[k] * each for k, each in enumerate(monomials(x, 4))), (x,), (along,))[1]

    def units(x):
        return [(x[0] * 0 + 1 - n, x[0] * 0 + n) for n in range(2)]

    def move(theta, x, noise):
        q, p = x
        coasted = (q + dt * p, p - dt * (2 * jnp.tanh(q) + 0.2 * p))
        u = -alpha * slope(theta, coasted, units(x)[1]) / (1 + 2 * alpha * dt * theta[4])
        return (coasted[0], coasted[1] + dt * u + 0.5 * dt**0.5 * noise), dt * (q * q + 0.5 * p * p + 0.5 * u * u)

    def episodes(theta, x, key):
        def step(carry, key):
            x, rows, gradient = carry
            (after, _), push = jax.linearize(partial(move, theta, noise=jax.random.normal(key, (chunk,))), x)
            rows, costs = zip(*map(push, rows), strict=True)
            return after, [(alpha * q, alpha * p) for q, p in rows], [gradient[n] + costs[n] for n in range(2)]

        end, rows, gradient = scanned(step, (x, units(x), [x[0] * 0] * 2), key, length)
        gradient = jnp.stack([gradient[n] + slope(theta, end, rows[n]) for n in range(2)])
        slopes = jnp.stack([jax.jvp(partial(monomials, degree=4), (x,), (unit,))[1] for unit in units(x)])
        return jnp.einsum("ikn,iln->kl", slopes, slopes), jnp.einsum("ikn,in->k", slopes, gradient), end

    def iterate(carry, key):
        theta, x = carry
        keys = jax.random.split(key, paths // chunk)
        matrices, rights, ends = jax.lax.map(lambda each: episodes(theta, *each), (x, keys))
        return jnp.linalg.solve(matrices.sum(0), rights.sum(0)), ends

    first, second = jax.random.split(key)
    starts = tuple(0.3 * jax.random.normal(first, (2, paths // chunk, chunk)))
    return scanned(iterate, (jnp.zeros(14), starts), second, ITERATIONS)[0]


def rival(function, spec: str, tolerance: float, *variants, **options):
    return lambda: fastest_agreeing(
        [partial(function, **each) for each in variants], spec, "theta", tolerance, **options
    )


def iterations_time(solve: Solve) -> float:
    """Of the iterations alone, without the evaluation of the last policy."""
    short, long = (best_time(partial(solve, iterations=count), 2) for count in (ITERATIONS, 2 * ITERATIONS))
    return long - short


WORKLOADS = [
    Workload(
        "chain", "grad_lstd", "chain", 2, "4,096 chains of 2,000 steps, 9 features", partial(peers.fastest, "chain")
    ),
    Workload(
        "reservoir",
        "grad_lstd",
        "reservoir",
        24,
        "1,024 chains of 1,000 steps, 48 features",
        rival(reservoir, "reservoir", 0, {"chunk": 128}, {"chunk": 1024}),
    ),
    Workload(
        "tandem",
        "lstd",
        "tandem",
        3,
        "4,096 chains of 2,000 steps, 9 features",
        rival(tandem, "tandem", 0, {"per_chain": False}, {"per_chain": True}),
    ),
    Workload(
        "duffing",
        "policy_iteration",
        "duffing",
        2,
        "10 iterations of 32,768 episodes of 80 steps, 14 features",
        rival(duffing, "duffing", 0.1, {"chunk": 4096}, {"chunk": 32768}, iterations=ITERATIONS),
        {"iterations": ITERATIONS},
        timed=iterations_time,
    ),
]
