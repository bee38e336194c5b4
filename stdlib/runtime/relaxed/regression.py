"""Fits the cost to go to samples of its gradient, the adjoint. The sums over paths come from a kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..device import Paths
from ..model import Values
from ..numpy_ops import Tensor
from ..run import Run
from .kinks import bends, candidates
from .least_squares import FewStates, Goal, ManyStates, on_basis
from .samples import DESIGN_SAMPLES, Samples

_CLOSE_ENOUGH = 1e-7  # the share of the adjoint's variance that may go unexplained
_NEARLY_AFFINE = 1e-3
_CHOICES = 8  # the fewest times in a sweep that kinks are chosen
_WORSE = 1.5  # they are also chosen again once this many times as much goes unexplained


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


class Regression:
    """The fits of one backward sweep, with each state in units of its spread. A fit is None if too little is finite.

    Choosing kinks costs far more than fitting a few, so neighbouring steps share a choice.
    """

    def __init__(self, run: Run, samples: Samples, precision: str) -> None:
        self._run, self._samples, self._precision = run, samples, precision
        self._rounding = float(np.finfo(precision).eps)
        size = len(samples.knees)
        self._use(np.zeros((0, size)), np.zeros(0), warped=False)
        self._unexplained = self._bearable = 0.0  # shares of the variance, where 0 is close enough
        self._uses = 0  # that the present choice has left

    def _use(self, directions: np.ndarray, offsets: np.ndarray, warped: bool) -> None:
        facts, self._warped, self._frames = self._run.facts, warped, self._samples.frames(warped)
        self._kinks = {"value directions": directions, "value offsets": offsets}
        self._knees = {"value knee": self._samples.knees * warped}
        self._uploaded = self._run.upload(self._kinks | self._knees, self._precision)
        self._solver = (
            FewStates(directions, self._rounding, facts["noisy states"])
            if facts["dense fit"]
            else ManyStates(directions, self._rounding)
        )

    def fit(self, time: int, targets: Targets) -> Fit | None:
        if self._uses or not self._unexplained:
            fit = self._fitted(time, targets, selects=False)
            if fit and self._unexplained <= (self._bearable if self._uses else 0):
                self._uses = max(self._uses - 1, 0)
                return fit
        if self._run.facts["basis"] or not self._propose(time, targets):
            return None
        fit = self._fitted(time, targets, selects=True)
        self._bearable, self._uses = _WORSE * self._unexplained, max(self._run.steps // _CHOICES - 1, 0)
        return fit

    def _propose(self, time: int, targets: Targets) -> bool:
        """Takes up all kinks that may serve. States with a knee go on a logarithmic scale, unless a quadratic fits."""
        samples, points = self._samples, targets.points[:, :DESIGN_SAMPLES].astype(float)
        adjoints = self._run.device.to_numpy(targets.adjoints[..., :DESIGN_SAMPLES]).mean(axis=1)
        if not (kept := samples.near(time, points) & np.isfinite(adjoints).all(axis=0)).any():
            return False
        points, adjoints = points[:, kept], adjoints[:, kept]

        def standardised(warped: bool) -> tuple[np.ndarray, np.ndarray]:
            frame, knees = samples.frames(warped)[time], samples.knees[:, None]
            scale = 1 / frame.buffers["value inverse scale"][:, None]
            stretch = np.where(knees > 0, np.hypot(points, knees), 1) if warped else 1
            centred = (samples.warped(points) if warped else points) - frame.buffers["value centre"][:, None]
            return centred / scale, adjoints * stretch * scale

        z, slopes = standardised(warped := False)
        if samples.knees.any() and np.trace(bends(z, slopes)) > _NEARLY_AFFINE * slopes.var(axis=1).sum():
            z, slopes = standardised(warped := True)
        self._use(*candidates(z, slopes, targets.points.shape[1]), warped)
        return True

    def _sums(self, time: int, targets: Targets) -> Values:
        run, frame = self._run, self._frames[time]
        if not math.isfinite(level := float(targets.values[0, frame.middle])):
            values = run.device.to_numpy(targets.values)
            level = float(np.median(np.append(values[np.isfinite(values)], 0)))
        own = {"sample frame": frame.limits, "landing point": targets.points, "value gauge": (targets.unit, level)}
        inputs = run.upload(frame.buffers | own, self._precision) | self._uploaded
        inputs["sample arrivals"], inputs["adjoint samples"] = targets.arrivals, targets.adjoints
        inputs["value samples"] = targets.values
        sides, count = targets.values.shape
        sizes = {"features": len(self._kinks["value offsets"]), "sides": sides}
        sums = run.launch("moments", self._precision, Paths(count, 0, 0), inputs, sizes)
        return {name: run.device.to_numpy(each) for name, each in sums.items()}

    def _fitted(self, time: int, targets: Targets, selects: bool) -> Fit | None:
        sums = self._sums(time, targets)
        count, squares, *slopes = sums["tally sum"].tolist()
        if not (count > 0.2 * float(sums["near sum"]) and math.isfinite(squares)):
            return None
        size = math.sqrt(squares / count)
        if self._run.facts["basis"]:
            finite = np.isfinite(sums["gram sum"]).all() and np.isfinite(sums["cross sum"]).all()
            return Fit({"value weights": on_basis(sums, self._rounding)}, 0, size) if finite else None
        variance = squares - sum(each * each / count for each in slopes)
        enough = max(_CLOSE_ENOUGH * variance, 1e3 * self._rounding * squares, 1e-300)
        slope, half, weights, rest, useful = self._solver.solve(sums, Goal(count, enough, selects))
        if not math.isfinite(rest):
            return None
        self._unexplained, kinks = rest / max(variance, enough) if rest > enough else 0.0, self._kinks
        if selects:
            self._use(*(each[useful != 0] for each in kinks.values()), self._warped)
        if np.count_nonzero(weights) < len(weights):
            kinks, weights = {name: each[weights != 0] for name, each in kinks.items()}, weights[weights != 0]
        found = {"value slope": slope, "value half curvature": half, "value weights": weights}
        quadratic = not (len(weights) or self._warped) and rest <= _NEARLY_AFFINE * squares
        return Fit(self._frames[time].buffers | self._knees | kinks | found, len(weights), size, quadratic)
