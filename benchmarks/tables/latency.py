"""The microseconds that a policy takes to answer one state, which is the same on every back end."""

import functools
import runpy
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from timing import SPECS, best_time

import ctlc

from . import Row, Settings

REGULATOR = """
const d = 4
state x[d] = 1
control u[d]
noise W[d]
horizon 1 steps 20
dx = u dt + 0.5 dW
cost running = x @ x + u @ u
"""
COUPLED = """
const d = 10
const p = 6
param B = [[(i == j) + 0.4 * sin(1 + i * (j + 2)) for j in range(p)] for i in range(d)]
param M = [[(i == j) + 0.5 * cos(2 + j * (i + 3)) for j in range(p)] for i in range(p)]
state x[d] = 1
control u[p] in [-1, 1]
noise W[d]
entropy 0.2
horizon 1 steps 10
dx = B @ u dt + 0.5 dW
cost running = x @ x + (M @ u) @ (M @ u)
cost terminal = x @ x
"""
BRIEFLY = {"iterations": 12, "paths": 64, "eval_paths": 64}  # the time does not depend on the coefficients


def microseconds(call: Callable[[], object]) -> float:
    number = 1 + int(0.01 / best_time(call, 2))
    return min(timeit.repeat(call, number=number, repeat=7)) / number * 1e6


def exported(policy: Any) -> Callable[..., np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        policy.export_numpy(file := Path(folder, "exported.py"))
        return runpy.run_path(str(file))["policy"]


def in_jax(policy: Any, x: np.ndarray) -> Callable[[], np.ndarray]:
    """The default network of one step, with its coefficients compiled in, from numpy to numpy."""
    names = ("centre", "scale", "offset", "gain", "w", "b", "c")
    centre, scale, offset, gain, w, b, c = (jnp.array(policy.buffers[f"policy {name}"][0]) for name in names)

    @jax.jit
    def act(x: jax.Array) -> jax.Array:
        z = (x - centre) * scale
        return offset + gain @ z + jnp.tanh(w @ z + b) @ c / len(b)

    assert np.allclose(act(x), policy(0, x))
    return lambda: np.asarray(act(x))


def results() -> Iterator[tuple[str, ctlc.Result]]:
    gallery, large = SPECS.parents[1] / "specs", ctlc.compile(source=REGULATOR, consts={"d": 100})
    soft = REGULATOR + "entropy 0.2\n"
    unknown = REGULATOR.replace("u dt", "b * u dt") + "param b = 1\nunknown b ~ normal(0.5, 1)\n"
    endless = REGULATOR.replace("1 steps 20", "inf\ndiscount rate 1") + "basis polynomial(x, 2)\n"
    relaxed, few, two = BRIEFLY | {"iterations": 2, "paths": 512}, {"episodes": 3, "replicas": 1}, {"d": 2}
    yield "network, 2 states", ctlc.compile(gallery / "pendulum.ctl").solve(**BRIEFLY)
    yield "network, 100 states", large.solve("langevin", bound_paths=0, **BRIEFLY)
    yield "policy line, 100 states", ctlc.compile(SPECS / "dense.ctl").solve(**BRIEFLY)
    yield "riccati, 4 states", ctlc.compile(source=REGULATOR).solve("riccati")
    yield "riccati, 100 states", large.solve("riccati")
    yield "relaxed, Gaussian, 4 states", ctlc.compile(source=soft).solve("relaxed", **relaxed)
    yield "relaxed, two modes", ctlc.compile(gallery / "two_gears.ctl").solve("relaxed", **relaxed)
    ball = ctlc.compile(source=soft.replace("u[d]", "u[d] in ball(1)"), consts={"d": 3})
    yield "relaxed, a ball of 3 actions", ball.solve("relaxed", **relaxed)
    simplex = ctlc.compile(
        source=COUPLED.replace("[-1, 1]", "simplex").replace("0.2", "0.003"), consts={"d": 2, "p": 4}
    )
    yield "relaxed, a simplex of 4, little entropy", simplex.solve("relaxed", **relaxed)
    yield "relaxed, a box of 6 coupled actions, 10 states", ctlc.compile(source=COUPLED).solve("relaxed", **relaxed)
    yield "learner, quadratic, 4 states", ctlc.compile(source=unknown).solve("greedy", **few)
    convex = ctlc.compile(source=unknown + "cost running = sum(u^4)", consts=two)
    yield "learner, convex, 2 states", convex.solve("greedy", **few)
    yield "policy_iteration, no step", ctlc.compile(source=endless, consts=two).solve("policy_iteration", iterations=2)


def rows(settings: Settings) -> Iterator[Row]:
    jax.config.update("jax_enable_x64", True)
    for name, result in results():
        policy: Any = result.policy
        x = np.full(policy.size, 0.3)
        ours, plain = (microseconds(functools.partial(each, 0.5, x)) for each in (policy, exported(policy)))
        rival = f"{microseconds(in_jax(policy, x)):.1f}" if name.startswith("network") else ""
        yield {"Policy": name, "`result.policy`": f"{ours:.1f}", "Numpy file": f"{plain:.0f}", "`jax.jit`": rival}
