"""Fits the cost to go to samples of its gradient, the adjoint. The sums over paths come from a kernel."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..device import Paths
from ..model import Values
from ..numpy_ops import Tensor
from ..run import Run
from .exponential import exponential
from .kinks import bends, candidates
from .least_squares import FewStates, Goal, ManyStates, on_basis
from .samples import DESIGN_SAMPLES, Samples

_CLOSE_ENOUGH = 1e-7  # the share of the adjoint's variance that may go unexplained
_NEARLY_AFFINE = 1e-3
_CHOICES = 8  # the fewest times in a sweep that kinks are chosen
_WORSE = 1.5  # they are also chosen again once this many times as much goes unexplained
_WAVERING = 1.2  # more is allowed where they served in the last sweep, or noise alone would have them chosen again


@dataclass(frozen=True)
class Fit:
    buffers: Values
    features: int = 0
    size: float = 0.0  # how much the cost to go varies over the samples
    quadratic: bool = False  # whether a plain quadratic explains all but a trace of the adjoint


def nothing(run: Run, size: int) -> Fit:
    """A cost to go of zero."""
    if run.facts["basis"]:
        return Fit({"value weights": np.zeros(run.facts["basis"][0])}, quadratic=True)
    zeros: dict[str, int | tuple[int, int]] = {
        "knee": size,
        "centre": size,
        "inverse scale": size,
        "slope": size,
        "half curvature": (size, size),
    }
    zeros |= {"directions": (0, size), "offsets": 0, "weights": 0}
    return Fit({f"value {name}": np.zeros(shape) for name, shape in zeros.items()}, quadratic=True)


class Targets(NamedTuple):
    """Points (d, paths) on the host, and on the device what was found at the arrivals (d, sides, paths) from them."""

    points: np.ndarray
    arrivals: Tensor
    adjoints: Tensor
    values: Tensor  # up to a constant, in units of `unit`
    unit: float


class _Fitted(NamedTuple):
    fit: Fit
    unexplained: float = 0.0
    useful: np.ndarray = np.zeros(0)


@dataclass
class Choice:
    """Kinks, in units of the samples' spread. Choosing costs far more than fitting, so many fits share a choice."""

    kinks: Values
    warped: bool  # whether states that have a knee are on a logarithmic scale
    uploaded: dict[str, Tensor]
    solver: FewStates | ManyStates
    bearable: float = 0.0  # the share of the variance that it may leave unexplained, beyond what is close enough


class Regression:
    """The fits of one backward sweep. It tries the choices of an `earlier` sweep, by time, before it makes any."""

    def __init__(self, run: Run, samples: Samples, precision: str, earlier: Mapping[int, Choice]) -> None:
        self._run, self._samples, self._precision, self._earlier = run, samples, precision, earlier
        self._rounding, self.choices = float(np.finfo(precision).eps), dict[int, Choice]()
        self._choice = self._chosen(np.zeros((0, len(samples.knees))), np.zeros(0), warped=False)
        self._uses = 0  # that the present choice has left
        self._may_grow = run.facts["grows"]

    def _chosen(self, directions: np.ndarray, offsets: np.ndarray, warped: bool) -> Choice:
        facts, kinks = self._run.facts, {"value directions": directions, "value offsets": offsets}
        solver = (
            FewStates(directions, self._rounding, facts["noisy states"])
            if facts["dense fit"]
            else ManyStates(directions, self._rounding)
        )
        return Choice(kinks, warped, self._run.upload(kinks, self._precision), solver)

    def fit(self, time: int, targets: Targets) -> Fit | None:
        """It is None if too few of the targets are finite."""
        if self._may_grow and (grown := self._exponential(time, targets)):
            return grown
        lasting = None if self._choice.bearable else self._choice  # while one is close enough, none can be better
        choice = self._choice if self._uses else self._earlier.get(time, lasting)
        found = self._fitted(time, targets, choice, False) if choice else None
        slack = _WAVERING if choice is self._earlier.get(time) else 1
        if choice and found and found.unexplained <= slack * choice.bearable:
            self._choice, self._uses = choice, max(self._uses - 1, 0)
        elif self._run.facts["basis"] or not (choice := self._proposed(time, targets)):
            return None
        elif found := self._fitted(time, targets, choice, True):
            directions, offsets = (each[found.useful != 0] for each in choice.kinks.values())
            self._choice = self._chosen(directions, offsets, choice.warped)
            self._choice.bearable, self._uses = _WORSE * found.unexplained, max(self._run.steps // _CHOICES - 1, 0)
        self.choices[time] = self._choice
        return found.fit if found else None

    def _exponential(self, time: int, targets: Targets) -> Fit | None:
        """It is tried from the last step back, until it first fails."""
        warped = bool(self._samples.knees.any())
        z, slopes = self._standardised(time, targets, warped, targets.points.shape[1])
        if not slopes.any():
            return None
        self._may_grow = (found := exponential(z, slopes)) is not None
        if not found:
            return None
        own = {"value of exponential": np.array(found[0]), "value rates": found[1]}
        buffers = nothing(self._run, len(z)).buffers | self._samples.frames(warped)[time].buffers | own
        return Fit(buffers, 0, math.sqrt(np.square(slopes).sum(axis=0).mean()))

    def _standardised(self, time: int, targets: Targets, warped: bool, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The sound ones of the first `count` points and their adjoints, in units of the samples' spread."""
        samples, points = self._samples, targets.points[:, :count].astype(float)
        adjoints = self._run.device.to_numpy(targets.adjoints[..., :count]).mean(axis=1)
        kept = samples.near(time, points) & np.isfinite(adjoints).all(axis=0)
        points, adjoints = points[:, kept], adjoints[:, kept]
        frame, knees = samples.frames(warped)[time], samples.knees[:, None]
        scale = 1 / frame.buffers["value inverse scale"][:, None]
        stretch = np.where(knees > 0, np.hypot(points, knees), 1) if warped else 1
        centred = (samples.warped(points) if warped else points) - frame.buffers["value centre"][:, None]
        return centred / scale, adjoints * stretch * scale

    def _proposed(self, time: int, targets: Targets) -> Choice | None:
        """All kinks that may serve. States with a knee go on a logarithmic scale, unless a quadratic fits."""
        z, slopes = self._standardised(time, targets, warped := False, DESIGN_SAMPLES)
        if not z.size:
            return None
        if self._samples.knees.any() and np.trace(bends(z, slopes)) > _NEARLY_AFFINE * slopes.var(axis=1).sum():
            z, slopes = self._standardised(time, targets, warped := True, DESIGN_SAMPLES)
        return self._chosen(*candidates(z, slopes, targets.points.shape[1]), warped)

    def _sums(self, time: int, targets: Targets, choice: Choice) -> Values:
        run, frame = self._run, self._samples.frames(choice.warped)[time]
        if not math.isfinite(level := float(targets.values[0, frame.middle])):
            values = run.device.to_numpy(targets.values)
            level = float(np.median(np.append(values[np.isfinite(values)], 0)))
        own = {"sample frame": frame.limits, "landing point": targets.points, "value gauge": (targets.unit, level)}
        inputs = run.upload(frame.buffers | own, self._precision) | choice.uploaded
        inputs["sample arrivals"], inputs["adjoint samples"] = targets.arrivals, targets.adjoints
        inputs["value samples"] = targets.values
        sides, count = targets.values.shape
        sizes = {"features": len(choice.kinks["value offsets"]), "sides": sides}
        sums = run.launch("moments", self._precision, Paths(count, 0, 0), inputs, sizes)
        on_host = isinstance(sums["tally sum"], np.ndarray)  # in any precision
        return sums if on_host else {name: run.device.to_numpy(each) for name, each in sums.items()}

    def _fitted(self, time: int, targets: Targets, choice: Choice, selects: bool) -> _Fitted | None:
        sums = self._sums(time, targets, choice)
        near, count, squares, *slopes = sums["tally sum"].tolist()
        if not (count > 0.2 * near and math.isfinite(squares)):
            return None
        size = math.sqrt(squares / count)
        if self._run.facts["basis"]:
            finite = np.isfinite(sums["gram sum"]).all() and np.isfinite(sums["cross sum"]).all()
            return _Fitted(Fit({"value weights": on_basis(sums, self._rounding)}, 0, size)) if finite else None
        variance = squares - sum(each * each / count for each in slopes)
        enough = max(_CLOSE_ENOUGH * variance, 1e3 * self._rounding * squares, 1e-300)
        slope, half, weights, rest, useful = choice.solver.solve(sums, Goal(count, enough, selects))
        if not math.isfinite(rest):
            return None
        kinks, frame = choice.kinks, self._samples.frames(choice.warped)[time]
        if np.count_nonzero(weights) < len(weights):
            kinks, weights = {name: each[weights != 0] for name, each in kinks.items()}, weights[weights != 0]
        found = {"value slope": slope, "value half curvature": half, "value weights": weights}
        quadratic = not (len(weights) or choice.warped) and rest <= _NEARLY_AFFINE * squares
        fit = Fit(frame.buffers | kinks | found, len(weights), size, quadratic)
        return _Fitted(fit, rest / max(variance, enough) if rest > enough else 0.0, useful)
