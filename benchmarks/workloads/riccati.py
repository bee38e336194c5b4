"""riccati with 4 and with 100 states: the gains, the value, the baseline and the step bias, always in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from timing import SPECS, best_time

import ctlc

from . import Workload

STEPS, DT, SIGMA, PRICE = 100, 0.02, 0.3, 0.1


@functools.partial(jax.jit, static_argnums=0)
def regulate(by_cholesky, a, b):
    p, eye = b.shape[1], jnp.eye(len(a))
    move, push = eye + DT * (a - eye), DT * b

    def improve(carry, _):
        value, constant = carry
        pushed = push.T @ value
        curvature, slopes = DT * PRICE * jnp.eye(p) + pushed @ push, pushed @ move
        gain = jax.scipy.linalg.solve(curvature, slopes, assume_a="pos" if by_cholesky else "gen")
        least = DT * eye + move.T @ value @ move - slopes.T @ gain
        return ((least + least.T) / 2, constant + SIGMA**2 * DT * jnp.trace(value)), gain

    def follow(carry, cost, motion, dt):
        value, constant = carry
        return dt * cost + motion.T @ value @ motion, constant + SIGMA**2 * dt * jnp.trace(value)

    def two_halves(carry, gain):
        stage = eye + PRICE * gain.T @ gain, eye + DT / 2 * (a - eye - b @ gain), DT / 2
        return follow(follow(carry, *stage), *stage), None

    best, gains = jax.lax.scan(improve, (eye, 0.0), length=STEPS, reverse=True)
    idle = jax.lax.fori_loop(0, STEPS, lambda _, carry: follow(carry, eye, move, DT), (eye, 0.0))
    fine = jax.lax.scan(two_halves, (eye, 0.0), gains, reverse=True)[0]
    return gains, [value.sum() + constant for value, constant in (best, idle, fine)]


def jax_time(d: int) -> float:
    ours = ctlc.compile(SPECS / "regulated_chain.ctl", consts={"d": d}).solve()
    with jax.enable_x64(True):
        a, b = (jnp.asarray(ours.params[name]) for name in "AB")
        runs = [lambda way=way: jax.block_until_ready(regulate(way, a, b)) for way in (True, False)]
        expected = [ours.value.mean, ours.baseline.mean, ours.value.mean + ours.step_bias.mean]
        assert np.allclose(runs[0]()[1], expected, rtol=1e-9), "the two sides must solve the same problem"
        return min(map(best_time, runs))


WORKLOADS = [
    Workload(
        f"riccati_{d}",
        "riccati",
        "regulated_chain",
        d,
        "100 steps, in float64 on both sides",
        functools.partial(jax_time, d),
        consts={"d": d},
    )
    for d in (4, 100)
]
