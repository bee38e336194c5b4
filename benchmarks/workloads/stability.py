"""Lyapunov exponents and eigenvalues. ctlc's time also covers its pilot run, its checks and the standard errors."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp

from . import Workload
from .value import fastest_agreeing, monomials, scanned


def gram_schmidt(frame):
    """Of (vectors, states, chains), with the log of each length."""

    def stage(frame, n):
        length = jnp.sqrt((frame[n] ** 2).sum(0))
        unit = frame[n] / length
        shares = (frame * unit).sum(1, keepdims=True) * (jnp.arange(len(frame)) > n)[:, None, None]
        return (frame - shares * unit).at[n].set(unit), jnp.log(length)

    return jax.lax.scan(stage, frame, jnp.arange(len(frame)), unroll=len(frame) < 4)


def householder(frame):
    q, r = jnp.linalg.qr(frame.T)
    return q.T, jnp.log(jnp.abs(jnp.diagonal(r, axis1=1, axis2=2))).T


def exponents(move, x, orthonormalise, every: int, burn_in: int, length: int):
    """Per step, for states of shape (states, chains)."""

    def step(carry, _):
        after, push = jax.linearize(move, carry[0])
        return (after, jax.vmap(push)(carry[1])), None

    def stretch(carry, _):
        x, frame = jax.lax.scan(step, carry, length=every)[0]
        frame, logs = orthonormalise(frame)
        return (x, frame), logs.mean(-1)

    frame = jnp.eye(len(x))[..., None] * jnp.ones(x.shape[1])
    logs = jax.lax.scan(stretch, (x, frame), length=(burn_in + length) // every)[1]
    return logs[burn_in // every :].mean(0) / every


def ikeda(key, every: int):
    def move(state):
        x, y = state
        phase = 0.4 - 6 / (1 + x * x + y * y)
        c, s = jnp.cos(phase), jnp.sin(phase)
        return jnp.stack([1 + 0.9 * (x * c - y * s), 0.9 * (x * s + y * c)])

    return exponents(move, 0.1 * jax.random.uniform(key, (2, 1024)), gram_schmidt, every, 100, 8000)


def lorenz96(key, orthonormalise, chunk: int, dt=0.005):
    """ctlc also runs half the step, to tell what the step costs, and so does this."""

    def at_step(dt, x):
        def move(x):
            return x + dt * ((jnp.roll(x, -1, 0) - jnp.roll(x, 2, 0)) * jnp.roll(x, 1, 0) - x + 8)

        return exponents(move, x, orthonormalise, 40, 1000, 4000) / dt

    starts = 2 + 3 * jax.random.normal(key, (2 * 256 // chunk, 20, chunk))
    found = jax.lax.map(lambda each: at_step(*each), (jnp.array([dt, dt / 2]).repeat(256 // chunk), starts))
    return found.reshape(2, -1, 20).mean(1)[0]


def channel(key, draws_ahead: bool, paths=4096, length=8000, burn_in=1000, spacing=47, dt=0.02):
    """The states are read as often as ctlc reads them."""

    def drift(x, y):
        return x - x**3 + x * (y - x * x / 2), x * x / 2 - y

    def shaken(state, noise):
        return state + dt * jnp.stack(drift(*state)) + dt**0.5 * noise

    def move(state, key):
        return shaken(state, jax.random.normal(key, state.shape))

    def derivative(function, direction):
        return lambda state: jax.jvp(function, (state,), (direction,))[1]

    def basis(state):
        # Scaled by hand, which float32 needs at this degree.
        return jnp.concatenate([jnp.ones((1, paths)), monomials((state[0] / 1.5, (state[1] - 0.6) / 1.5), 7)])

    def look(carry, key):
        if draws_ahead:
            noise = jax.random.normal(key, (spacing, 2, paths))
            state = jax.lax.scan(lambda x, each: (shaken(x, each), None), carry[0], noise)[0]
        else:
            state = scanned(move, carry[0], key, spacing)
        at, generated = tuple(state), derivative(basis, drift(*state))(tuple(state))
        for unit in itertools.permutations((jnp.ones(paths), jnp.zeros(paths))):
            generated += derivative(derivative(basis, unit), unit)(at) / 2
        return state, carry[1] + basis(at) @ jnp.concatenate([basis(at), generated]).T

    first, second = jax.random.split(key)
    state = scanned(move, jnp.array([[1.0], [0.5]]) * jnp.ones(paths), first, burn_in)
    sums = scanned(look, (state, jnp.zeros((36, 72))), second, length // spacing)[1]
    return jnp.sort(jnp.linalg.eigvals(jnp.linalg.solve(sums[:, :36], sums[:, 36:])).real)[:-4:-1]


def rival(function, field: str, tolerance: float, *variants):
    return lambda: fastest_agreeing(
        [partial(function, **each) for each in variants], function.__name__, field, tolerance
    )


WORKLOADS = [
    Workload(
        "ikeda",
        "lyapunov",
        "ikeda",
        2,
        "1,024 chains of 8,000 steps",
        rival(ikeda, "exponents", 1e-3, {"every": 4}, {"every": 10}),
    ),
    Workload(
        "lorenz96",
        "lyapunov",
        "lorenz96",
        20,
        "20 exponents: 256 chains of 5,000 steps, at two step sizes",
        rival(
            lorenz96,
            "exponents",
            0.05,
            {"orthonormalise": gram_schmidt, "chunk": 64},
            {"orthonormalise": householder, "chunk": 256},
        ),
    ),
    Workload(
        "channel",
        "spectrum",
        "channel",
        2,
        "4,096 chains of 9,000 steps, 35 features",
        rival(channel, "eigenvalues", 5e-3, {"draws_ahead": False}, {"draws_ahead": True}),
    ),
]
