"""The feedback particle filter: particles keep equal weights, and each observation moves them."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable

import numpy as np

from ..numpy_ops import Tensor
from .clouds import Cloud, Mover, Outputs
from .gain import Equation, whitening
from .tracks import Track
from .world import FEEDBACK, World

_LONGEST_MOVE = 0.2  # of any particle in one substep beside the move of all, in standard deviations
_LONGEST_SHIFT = 0.5  # of all particles together
_MOST_INFORMATION = 0.5  # that a substep of the constant gain takes on, as a share of what is known already
_STALE = 0.3  # how far the whitened mean and covariance may stray before the basis is placed anew
_SUBSTEPS_TO_SPARE, _SUBSTEPS_A_STEP = 500, 8


class Lost(Exception):
    """The gain does not carry the particles to the posterior."""


class Feedback(abc.ABC):
    """An observation acts in substeps. Each takes on a share of its log-likelihood, and finds the gain afresh."""

    kernel: str

    def __init__(self, world: World, replicas: int, count: int) -> None:
        self._world, self._count, self._mover = world, count, Mover(world, self.kernel, FEEDBACK, replicas, count)
        self._replicas, self._information, self._unexplained = replicas, 0.0, 0.0

    @property
    def nonlinearity(self) -> float:
        """The share of the observations' signal that the constant gain has missed, as not linear in the states."""
        return self._unexplained / self._information if self._information else 0.0

    def track(self, still_right: Callable[[Track, slice], bool] = lambda *_: True, most: float = np.inf) -> Track:
        """Raises `Lost` after `most` substeps, or as soon as some rows of the track are not `still_right`."""
        world, track, used = self._world, Track(self._world), 0
        track.record(cloud := self._start())
        for step in range(world.steps):
            left = 1.0
            while left:
                cloud, share = self._substep(cloud, left)
                left, used = left - share, used + 1
                if used > min(most, _SUBSTEPS_TO_SPARE + _SUBSTEPS_A_STEP * step) or not share > 0:
                    raise Lost
            if (rows := track.record(cloud)) and not still_right(track, rows):
                raise Lost
            world.tell("filtering", step + 1)
        track.cloud = world.run.device.to_numpy(cloud.states)
        return track

    @abc.abstractmethod
    def _start(self) -> Cloud: ...

    @abc.abstractmethod
    def _substep(self, cloud: Cloud, left: float) -> tuple[Cloud, float]:
        """The cloud after a share of the observation, and that share. If it is all that is `left`, time moves on."""


class ConstantFeedback(Feedback):
    """Integrated exactly over a substep, as if h were linear. It is Bayes' rule for a linear Gaussian model."""

    kernel = "constant"

    def _start(self) -> Cloud:
        zeros, d, m = self._mover.zeros, self._world.size, self._world.increments.shape[1]
        return self._mover.start({"offset": zeros(m), "gain": zeros(d, m), "innovations": zeros(m, 1)})

    def _substep(self, cloud: Cloud, left: float) -> tuple[Cloud, float]:
        world, d, share = self._world, self._world.size, left
        cross, own = cloud.spread[:, :d, d:], cloud.spread[:, d:, d:]
        variances, axes = np.linalg.eigh(own) if own.shape[-1] > 1 else (own, None)
        if not world.run.facts["linear"]:
            share = min(left, _MOST_INFORMATION / max(variances.max(), 1e-300))
            explained = np.square(whitening(cloud.mean[:, :d], cloud.spread[:, :d, :d])[0] @ cross).sum()
            self._information += share * variances.sum()
            self._unexplained += share * (variances.sum() - explained)
        weight = share * self._count / (self._count - 1)
        total = np.maximum(variances, 0) * weight + 1
        root, miss = np.sqrt(total), cloud.mean[:, d:]
        # With this offset the mean moves by Kalman's gain.
        if axes is None:
            gain, offset = cross * (weight / (total + root)), miss / root[:, 0]
        else:
            gain = cross @ (axes * (weight / (total + root))[:, None] @ axes.mT)
            offset = (miss[:, None] @ axes / root[:, None] @ axes.mT)[:, 0]
        inputs = {"offset": world.upload(offset), "gain": world.upload(gain)}
        return self._mover.move(cloud, inputs | {"innovations": cloud.outputs["new innovations"]}, share == left), share


class GalerkinFeedback(Feedback):
    """The midpoint rule, because the feedback is a Stratonovich integral."""

    kernel = "galerkin"

    def _start(self) -> Cloud:
        zeros, d = self._mover.zeros, self._world.size
        self._equation = Equation(d, self._replicas, self._count)
        self._inputs = self._world.run.upload(self._equation.inputs, self._world.precision)
        self._inputs |= {"whitening": zeros(d, d), "colouring": zeros(d, d), "frame centre": zeros(d)}
        self._inputs |= {"field": zeros(self._equation.size), "mean move": zeros(d)}
        self._frame: tuple[np.ndarray, np.ndarray] | None = None  # the centre and the whitening
        return self._mover.start(self._inputs | {"probe": zeros(d, 1)})

    def _substep(self, cloud: Cloud, left: float) -> tuple[Cloud, float]:
        cloud = self._framed(cloud)
        field, shift = self._field(cloud.outputs)
        share = min(left, _LONGEST_SHIFT / max(np.abs(shift).max(), _LONGEST_SHIFT))
        inputs = self._along(cloud.outputs, share / 2 * field) | {"mean move": self._world.upload(share / 2 * shift)}
        middle = self._mover.probe(cloud, inputs)
        if (excess := 2 * self._world.run.device.to_numpy(middle["farthest move"]).max() / _LONGEST_MOVE) > 1:
            share /= excess
            middle = self._mover.probe(cloud, self._along(cloud.outputs, share / 2 * field))
        return self._mover.move(cloud, self._along(middle, share * self._field(middle)[0]), share == left), share

    def _framed(self, cloud: Cloud) -> Cloud:
        """The cloud with its sums on a basis that lies where the particles are."""
        d = self._world.size
        mean, spread = cloud.mean[:, :d], cloud.spread[:, :d, :d]
        if self._frame:
            centre, matrix = self._frame
            off_centre, misshapen = matrix @ (mean - centre)[..., None], matrix @ spread @ matrix.mT - np.eye(d)
            if max(np.abs(off_centre).max(), np.abs(misshapen).max()) < _STALE:
                return cloud
        matrix, inverse = whitening(mean, spread)
        self._frame, frame = (mean, matrix), {"frame centre": mean, "whitening": matrix, "colouring": inverse}
        self._inputs |= self._world.run.upload(frame, self._world.precision)
        return self._mover.move(cloud, self._inputs | {"probe": cloud.states}, False)

    def _field(self, sums: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of the solution of Poisson's equation, and the mean whitened velocity that they give."""
        matrix, right = self._equation.sides(self._world.run.device.to_numpy(sums["equation"]))
        field = np.linalg.solve(matrix, right[..., None])[..., 0]
        if not math.isfinite(field.sum()):
            raise Lost
        return field, right[:, : self._world.size] / self._count

    def _along(self, probe: Outputs, field: np.ndarray) -> dict[str, Tensor]:
        """The inputs of a move by a field, which is read where `probe` has left each particle."""
        return self._inputs | {"probe": probe["new cloud"], "field": self._world.upload(field)}
