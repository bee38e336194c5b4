"""What logged episodes say about the unknowns, and about the model."""

from __future__ import annotations

import math

import numpy as np

from ..device import Paths
from ..errors import SpecError, located
from ..model import Values
from ..numpy_ops import Tensor
from ..riccati.recursions import are_finite
from ..run import Run
from .logs import Logs
from .posterior import Posterior, believing, by_name, labels

_NUMBERS_AT_ONCE = 1 << 26  # well within a kernel's 32-bit indices
_ABREAST, _FEWEST_PATHS, _MOST_TURNS = 32, 4096, 128
_ROUNDING = 1e-12


def add_logs(run: Run, logs: Logs, posterior: Posterior) -> Values:
    """Returns the statistics. The run must believe the prior mean."""
    found = _statistics(run, logs)
    posterior.add(found["gram"][None], found["cross"][None], posterior.prior_mean)
    return found


def misfits(run: Run, logs: Logs, found: Values, posterior: Posterior, mean: np.ndarray) -> list[str]:
    """Warnings about states whose steps are further from the posterior mean's system than its noise explains."""
    if run.facts["fixed noise"]:
        squares = (1 - _ROUNDING) * found["squares"] - posterior.explained(found["gram"], found["cross"], mean)
    else:
        squares = _statistics(believing(run, mean), logs)["squares"]
    count = len(logs.states) * run.steps
    return [
        f"the logged steps of {label} stray {math.sqrt(square):.3g} times as far as its noise explains, so the "
        "posterior is too narrow; check the noise, the drift and the time step"
        for label, square in zip(labels(run.facts["observed"]), squares / count, strict=True)
        if square > 1.5 + 6 * math.sqrt(2 / count)
    ]


def _statistics(run: Run, logs: Logs) -> Values:
    most, totals = max(1, _NUMBERS_AT_ONCE // (logs.states[0].size + logs.actions[0].size)), dict[str, np.ndarray]()
    for first in range(0, len(logs.states), most):
        found = _launch(run, logs.states[first : first + most], logs.actions[first : first + most])
        totals = {name: totals.get(name, 0) + run.device.to_numpy(each) for name, each in found.items()}
    if not are_finite(*totals.values()):
        logs.require_finite(run)
        _require_defined(run, logs)
    gram = totals["gram"]
    return totals | {"gram": np.where(np.tri(len(gram), dtype=bool), gram.T, gram)}


def _launch(run: Run, states: np.ndarray, actions: np.ndarray) -> dict[str, Tensor]:
    """Each group of `_ABREAST` paths goes through its own stretch of the steps, in as many turns as the others."""
    count, points = len(states) * run.steps, len(states) * (run.steps + 1)
    turns = min(1 + count // _FEWEST_PATHS, _MOST_TURNS)
    firsts = (np.arange(0.0, count, turns * _ABREAST)[:, None] + np.arange(_ABREAST)).ravel()
    inputs = {"logged states": states.reshape(points, -1), "logged actions": actions.reshape(count, actions.shape[-1])}
    sizes = {"transitions": count, "points": points, "steps": run.steps, "turns": turns, "abreast": _ABREAST}
    given = run.upload(inputs | {"first transition": firsts}, "float64")
    return run.launch("logged", "float64", Paths(len(firsts), 0, 0), given, sizes)


def _require_defined(run: Run, logs: Logs) -> None:
    facts = run.facts
    for step in range(run.steps):
        buffers = by_name(facts["states"], logs.states[:, step].T) | by_name(facts["controls"], logs.actions[:, step].T)
        buffers |= {f"{name} after": x for name, x in by_name(facts["states"], logs.states[:, step + 1].T).items()}
        found = run.call("transition", buffers, {"step": step, "paths": len(logs.states)})
        finite = np.isfinite(found["whitened"]).all(axis=0) & np.isfinite(found["features"]).all(axis=(0, 1))
        if not finite.all():
            message = f"the dynamics are undefined at t = {step * run.dt:g} of logged episode {finite.argmin()}"
            raise SpecError(located(facts["observed"][0][2], message, "look for a log or root of a negative number"))
