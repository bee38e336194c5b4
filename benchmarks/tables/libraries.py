"""The main job in other libraries: a gradient in torchsde and diffrax, and a problem without noise in CasADi."""

from collections.abc import Callable, Iterator
from functools import partial

import casadi
import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import peers
import torch
import torchsde
from timing import SPECS, best_time, duration
from workloads.control import WORKLOADS

from . import Row, Settings

_PATHS, _STEPS, _HORIZON, _PARTICLES = 8192, 50, 2.0, 64
_DT, _NOISE = _HORIZON / _STEPS, (0.05, 0.3, 0.0)
_WEIGHTS = np.random.default_rng(0).normal(size=(_STEPS, _PARTICLES, 4)).astype(np.float32)


def _drift(xp, w, y):
    """Of the pendulum, with its cost so far as a third state. The path is the first dimension."""
    q, p = y[:, 0], y[:, 1]
    u = xp.tanh(y[:, :2] @ w[:, :2].T + w[:, 2]) @ w[:, 3] / _PARTICLES
    return xp.stack([p, xp.sin(q) - 0.1 * p + u, 2 * (1 - xp.cos(q)) + 0.1 * p * p + 0.1 * u * u], 1)


def _total(y):
    return (y[:, 0] ** 2 + y[:, 1] ** 2 + y[:, 2]).mean()


def _torchsde_time() -> float:
    weights, noise = torch.tensor(_WEIGHTS, requires_grad=True), torch.tensor(_NOISE)

    class Pendulum:
        noise_type, sde_type = "diagonal", "ito"

        def f(self, t, y):
            return _drift(torch, weights[min(round(float(t) / _DT), _STEPS - 1)], y)

        def g(self, t, y):
            return noise.expand_as(y)

    def sweep() -> None:
        start, times = torch.tensor([1.0, 0, 0]).repeat(_PATHS, 1), torch.tensor([0, _HORIZON])
        motion = torchsde.BrownianInterval(0.0, _HORIZON, start.shape, dt=_DT)
        _total(torchsde.sdeint(Pendulum(), start, times, motion, "euler", _DT)[-1]).backward()

    return best_time(sweep, 3)


def _diffrax_time() -> float:
    def loss(adjoint, weights, key, paths):
        def drift(t, y, weights):
            return _drift(jnp, weights[jnp.round(t / _DT).astype(int)], y)

        class Kicks(diffrax.ControlTerm):
            def prod(self, noise, increment):
                return noise * increment

        # A path that is drawn beforehand is quicker than diffrax's own, and suits every adjoint.
        steps = jax.random.normal(key, (_STEPS, paths, 3)) * _DT**0.5
        noise = Kicks(lambda *_: jnp.array(_NOISE), lambda t, _: steps[jnp.round(t / _DT).astype(int)])
        terms, start = diffrax.MultiTerm(diffrax.ODETerm(drift), noise), jnp.tile(jnp.eye(1, 3), (paths, 1))
        options = {"adjoint": adjoint, "max_steps": _STEPS}
        return _total(diffrax.diffeqsolve(terms, diffrax.Euler(), 0, _HORIZON, _DT, start, weights, **options).ys[0])

    adjoints = [diffrax.RecursiveCheckpointAdjoint(_STEPS), diffrax.DirectAdjoint()]
    weights = jnp.array(_WEIGHTS)
    sweeps = [
        peers.gradient(partial(loss, each), weights, _PATHS, chunk) for each in adjoints for chunk in (512, _PATHS)
    ]
    return peers.best_of(sweeps, 3)


def _ipopt() -> Callable[[], float]:
    """Multiple shooting on the Euler steps of calm_oscillator.ctl, with exact second derivatives."""
    steps, dt = 80, 4 / 80
    x, u = casadi.SX.sym("x", 2, steps + 1), casadi.SX.sym("u", 1, steps)
    q, p = x[0, :-1], x[1, :-1]
    gaps = x[:, 1:] - x[:, :-1] - dt * casadi.vertcat(p, (1 - q**2) * p - q + u)
    programme = {
        "x": casadi.veccat(x, u),
        "f": dt * casadi.sum2(q**2 + p**2 + u**2),
        "g": casadi.veccat(x[:, 0] - [2, 0], gaps),
    }
    solver = casadi.nlpsol("ipopt", "ipopt", programme, {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}})
    return lambda: float(solver(lbg=0, ubg=0)["f"])


def _row(library: str, work: str, ours: float, theirs: float) -> Row:
    times = {"ctlc": duration(ours), "It takes": duration(theirs), "Ratio": f"{theirs / ours:.2g}"}
    return {"Library": library, "Work": work, **times}


def rows(settings: Settings) -> Iterator[Row]:
    jax.config.update("jax_enable_x64", False)
    pendulum = WORKLOADS[0]
    ours = pendulum.timed(partial(settings.solve_workload(pendulum), precision="float32"))
    yield _row("torchsde", "pendulum, float32", ours, _torchsde_time())
    yield _row("diffrax", "pendulum, float32", ours, _diffrax_time())
    solve, rival = settings.solve(SPECS / "calm_oscillator.ctl"), _ipopt()
    work = f"an oscillator without noise, to {solve().value.mean:.6f} and {rival():.6f}"
    yield _row("CasADi with IPOPT", work, best_time(solve), best_time(rival))
