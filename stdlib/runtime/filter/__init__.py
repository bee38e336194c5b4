"""The driver of filter."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..endless.chains import states_argument
from ..errors import SolveError, located
from ..numerics.replicas import replica_mean
from ..options import Rule, one_of, whole
from ..result import Estimate, Result
from ..run import Run
from .choice import REPLICAS, Choice
from .gain import gains_at
from .tracks import Track
from .world import World, columns, pieces


def _increments(value: Any) -> np.ndarray:
    try:
        array = np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2) or not np.isfinite(array).all():
        raise ValueError("the increments dZ, all finite: a number or a row of numbers for each step")
    return array.astype(float)


_GAIN_PARTICLES = 8192  # of each replica
_PARTICLES = whole(64, 1 << 24)
OPTIONS: dict[str, Rule] = {
    "particles": _PARTICLES,
    "paths": _PARTICLES,
    "observations": _increments,
    "method": one_of("auto", "feedback", "weighted"),
}


@dataclass(frozen=True, repr=False)
class FilterResult(Result):
    mean_stderr: np.ndarray | None = None
    covariance_stderr: np.ndarray | None = None
    method: str | None = None  # "feedback" or "weighted"


def solve(run: Run) -> Result:
    world = World(run)
    particles = run.options.get("particles") or run.options.get("paths") or REPLICAS * max(1024, 32 * world.size)
    choice = Choice(world, particles)
    method, track = choice.track(run.options.get("method", "auto"))
    unused = run.facts["basis"] and f"{run.facts['basis']}: filter chooses its own basis, and ignores this one"
    reports = _reports(world, track)
    if choice.check and choice.check is not track:  # as for the moments, the errors take in that of the gain
        for name, other in _reports(world, choice.check).items():
            mean, stderr = reports[name].mean, reports[name].stderr
            reports[name] = Estimate(mean, np.maximum(stderr, np.abs(mean - other.mean)))
    kept = track.cloud[..., : -(-particles // len(track.cloud))]
    return FilterResult(
        "filter",
        run.seed,
        paths=len(track.cloud) * track.cloud.shape[-1],
        reports=reports or None,
        particles={name: each[None] for name, _, each in pieces(run.facts["states"], columns(kept))},
        mean=track.mean,
        covariance=track.covariance,
        truth=world.truth,
        observations=world.increments,
        warnings=[text for text in (*choice.warnings, track.misfit(), unused) if text],
        gain=functools.partial(
            _gain, world, columns((choice.check or track).cloud[..., :_GAIN_PARTICLES])[None], choice.constant
        ),
        mean_stderr=track.mean_stderr,
        covariance_stderr=track.covariance_stderr,
        method=method,
    )


def _reports(world: World, track: Track) -> dict[str, Estimate]:
    values, reports = world.call("reports", columns(track.cloud), world.steps), {}
    for name, shape, place in world.run.facts["reports"]:
        means = values[name].reshape(*shape, len(track.cloud), -1).mean(axis=-1)
        if not np.isfinite(means).all():
            raise SolveError(located(place, f"the report {name} is not finite under the posterior"))
        reports[name] = replica_mean(means)
    return reports


def _gain(world: World, cloud: np.ndarray, constant: bool, x: Any) -> Any:
    """The gain on dZ at the horizon: (d,) at a point, (d, m) for m > 1 observations, and one for each row of (n, d)."""
    states, batch = states_argument(world.run, x, "the gain")
    with np.errstate(all="ignore"):
        gains = gains_at(world, cloud[0], constant, states)
    gains = gains[..., 0] if gains.shape[-1] == 1 else gains
    return world.run.device.like(gains if batch else gains[0], x)
