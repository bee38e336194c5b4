"""riccati with 4 and with 100 states: the gains, the value, the baseline and the step bias, always in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from timing import SPECS, best_time

import ctlc

from . import Solve, Workload

HORIZON, SIGMA, PRICE = 2, 0.3, 0.1
SIZES = [("riccati_4", 4, 100, 100), ("riccati_long", 4, 10000, 5), ("riccati_100", 100, 100, 5)]  # last, the repeats


@functools.partial(jax.jit, static_argnums=(0, 1))
def regulate(by_cholesky, steps, a, b):
    p, eye, dt = b.shape[1], jnp.eye(len(a)), HORIZON / steps
    move, push = eye + dt * (a - eye), dt * b

    def improve(carry, _):
        value, constant = carry
        pushed = push.T @ value
        curvature, slopes = dt * PRICE * jnp.eye(p) + pushed @ push, pushed @ move
        gain = jax.scipy.linalg.solve(curvature, slopes, assume_a="pos" if by_cholesky else "gen")
        least = dt * eye + move.T @ value @ move - slopes.T @ gain
        return ((least + least.T) / 2, constant + SIGMA**2 * dt * jnp.trace(value)), gain

    def follow(carry, cost, motion, dt):
        value, constant = carry
        return dt * cost + motion.T @ value @ motion, constant + SIGMA**2 * dt * jnp.trace(value)

    def two_halves(carry, gain):
        stage = eye + PRICE * gain.T @ gain, eye + dt / 2 * (a - eye - b @ gain), dt / 2
        return follow(follow(carry, *stage), *stage), None

    best, gains = jax.lax.scan(improve, (eye, 0.0), length=steps, reverse=True)
    idle = jax.lax.fori_loop(0, steps, lambda _, carry: follow(carry, eye, move, dt), (eye, 0.0))
    fine = jax.lax.scan(two_halves, (eye, 0.0), gains, reverse=True)[0]
    return gains, [value.sum() + constant for value, constant in (best, idle, fine)]


def replanning_time(repeats: int, solve: Solve) -> float:
    """As in model-predictive control, each solve has other dynamics than the last."""
    a = solve().params["A"]
    changed = iter([{"A": a * (1 + n / 1e4)} for n in range(1 + repeats)])
    return best_time(lambda: solve(params=next(changed)), repeats)


def jax_time(d: int, steps: int, repeats: int) -> float:
    ours = ctlc.compile(SPECS / "regulated_chain.ctl", consts={"d": d, "n": steps}).solve()
    with jax.enable_x64(True):
        a, b = (jnp.asarray(ours.params[name]) for name in "AB")
        runs = [lambda way=way: jax.block_until_ready(regulate(way, steps, a, b)) for way in (True, False)]
        expected = [ours.value.mean, ours.baseline.mean, ours.value.mean + ours.step_bias.mean]
        assert np.allclose(runs[0]()[1], expected, rtol=1e-9), "the two sides must solve the same problem"
        return min(best_time(run, repeats) for run in runs)


WORKLOADS = [
    Workload(
        name,
        "riccati",
        "regulated_chain",
        d,
        f"{steps:,} steps, in float64 on both sides",
        functools.partial(jax_time, d, steps, repeats),
        consts={"d": d, "n": steps},
        timed=functools.partial(replanning_time, repeats),
    )
    for name, d, steps, repeats in SIZES
]
