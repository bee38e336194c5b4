"""Polynomial bases of rising degree, whose differences show the error that a basis leaves."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..run import Run
from .galerkin import Modes, Projection

_RUNG = 2  # degrees, because a symmetric problem may have no use for the very next one
_MOST_INFLATION = 30  # a function that the basis misses also adds noise, so an eigenvalue without noise is exact
_GOOD_ENOUGH = 2e-3  # relative error


class Ladder:
    def __init__(self, run: Run, projection: Projection) -> None:
        self._projection, self._written = projection, run.facts["basis written"]
        degrees = projection.features.degrees
        self._degrees = list(range(degrees.max() if degrees.all() else 0, 1, -_RUNG))[: 3 if self._written else None]
        self._spans = [np.eye(projection.rank + 1), *map(projection.span, self._degrees[1:])]

    def modes(self, wanted: int) -> Modes:
        """Those of the spec's basis, or else of the degree that has the least error in the first `wanted`."""
        rungs = [self._projection.modes(span) for span in self._spans]  # the highest degree first
        if self._written:
            if len(rungs) < 3:
                return rungs[0]
            # Errors fall geometrically with the degree.
            last, before = _changes(rungs[0], rungs[1]), _changes(rungs[0], rungs[2])
            modes = _inflated(rungs[0], last * np.minimum(1, 2 * last / (before + 1e-300)))
            return replace(modes, bias=np.sqrt(modes.stderr**2 - rungs[0].stderr ** 2))
        rungs = self._square_integrable(rungs)
        # The rung that is chosen may agree with the one below by luck, so the one above has a say too.
        compared = [
            _inflated(own, np.maximum(_changes(own, below), _changes(own, above) / 2))
            for above, own, below in zip([rungs[0], *rungs], rungs, rungs[1:], strict=False)
        ]
        able = [modes for modes in reversed(compared) if len(modes.values) >= wanted]
        return min(able, key=lambda modes: _score(modes, wanted)) if able else rungs[0]

    def _square_integrable(self, rungs: list[Modes]) -> list[Modes]:
        """A polynomial that surely grows has no mean, so those of half its degree or more have no variance."""
        growing = [
            degree
            for degree, modes in zip(self._degrees, rungs, strict=False)
            if modes.values[0].real > 100 * modes.stderr[0]
        ]
        if not growing:
            return rungs
        return [
            modes for degree, modes in zip(self._degrees, rungs, strict=False) if 2 * degree < min(growing)
        ] or rungs


def _changes(modes: Modes, other: Modes) -> np.ndarray:
    return np.abs(modes.values[:, None] - other.values).min(axis=1)


def _inflated(modes: Modes, errors: np.ndarray) -> Modes:
    return replace(modes, stderr=np.hypot(modes.stderr, np.minimum(errors, _MOST_INFLATION * modes.stderr)))


def _score(modes: Modes, wanted: int) -> float:
    errors = np.where(modes.values.real < 0, modes.stderr / -modes.values.real, 1)[:wanted]
    logs = np.log(np.clip(errors, _GOOD_ENOUGH / 10, 1) + _GOOD_ENOUGH)
    return float(logs.sum() + logs[0])
