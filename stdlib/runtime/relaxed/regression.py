"""Fits the cost to go to samples of its gradient, the adjoint. The sums over paths come from a kernel."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from ..device import Paths
from ..model import Values
from ..run import Run

_DESIGN_SAMPLES = 512
_CLOSE_ENOUGH = 1e-7  # the share of the adjoint's variance that may go unexplained
_RIDGE = 1e-7
_PENALTY = 8  # of a feature, in noise variances: the best of many useless ones explains about this much
_PATIENCE = 8  # features that are tried after the last useful one
_WIDTH = 1.5  # of a kink, in gaps between its neighbours


@dataclass(frozen=True)
class Fit:
    buffers: Values
    features: int = 0
    unexplained: float = 0.0  # the share of the adjoint's variance
    size: float = 0.0  # how much the cost to go varies over the samples


def nothing(run: Run, size: int) -> Fit:
    """A cost to go of zero."""
    if run.facts["basis"]:
        return Fit({"value weights": np.zeros(run.facts["basis"][0])})
    zeros = {"centre": size, "inverse scale": size, "slope": size, "half curvature": (size, size)}
    zeros |= {"directions": (0, size), "offsets": 0, "weights": 0}
    return Fit({f"value {name}": np.zeros(shape) for name, shape in zeros.items()})


def fit(run: Run, points: np.ndarray, adjoints: np.ndarray, precision: str) -> Fit:
    """Least squares on the gradient, with each state in units of its spread. Both arrays are (d, paths)."""
    few, count = points[:, :_DESIGN_SAMPLES], points.shape[1]
    centre, scale = few.mean(axis=1), few.std(axis=1)
    scale = np.where(scale > 0, scale, 1)
    buffers = {} if run.facts["basis"] else _design((few - centre[:, None]) / scale[:, None], count)
    buffers |= {"value centre": centre, "value inverse scale": 1 / scale, "value scale": scale}
    features = len(buffers.get("value offsets", ()))
    inputs = run.upload({**buffers, "landing point": points, "adjoint sample": adjoints}, precision)
    sums = run.launch("moments", precision, Paths(count, run.seed, 0), inputs, {"features": features})
    means = {name.removesuffix(" sum"): run.device.to_numpy(each) / count for name, each in sums.items()}
    rounding = float(np.finfo(precision).eps)
    return _on_basis(means, rounding) if run.facts["basis"] else _on_kinks(means, buffers, count, rounding)


def _on_basis(means: Values, rounding: float) -> Fit:
    unit = np.sqrt(np.diag(means["gram"]).clip(1e-300))
    weights = np.linalg.lstsq(means["gram"] / np.outer(unit, unit), means["cross"] / unit, 100 * rounding)[0] / unit
    return Fit(
        {"value weights": weights},
        0,
        float(1 - weights @ means["cross"] / (means["squares"] or 1)),
        float(means["squares"]) ** 0.5,
    )


@functools.cache
def _directions(size: int) -> tuple[np.ndarray, int]:
    """Unit vectors, and the number of kinks along each."""
    if size <= 2:
        angles = np.arange(1 if size == 1 else 8) * np.pi / 8
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, :size], 16 if size == 1 else 8
    rows = list(np.eye(size))
    for together in range(2, 4 if size <= 4 else 3 if size <= 8 else 2):
        for (first, *others), signs in itertools.product(
            itertools.combinations(rows[:size], together), itertools.product((1, -1), repeat=together - 1)
        ):
            rows.append((first + np.dot(signs, others)) / together**0.5)
    return np.array(rows), int(np.clip(160 // len(rows), 3, 8))


def _design(z: np.ndarray, count: int) -> Values:
    """Kinks along each direction: half evenly over the samples' range, and half where the samples are dense."""
    directions, each = _directions(len(z))
    each = min(each, count * len(z) // (8 * len(directions)))
    if each < 2:
        return {"value directions": directions[:0], "value offsets": np.zeros(0)}
    ordered, shares = np.sort(directions @ z, axis=1), np.linspace(0.01, 0.99, each)
    if each < 6:
        shares = (np.arange(each) + 0.5) / each
    dense = ordered[:, (shares * z.shape[1]).astype(int)]
    knots = (dense + np.linspace(dense[:, 0], dense[:, -1], each, axis=1)) / 2
    sharpness = 1 / (_WIDTH * np.gradient(knots, axis=1).clip(1e-3))
    rows = (sharpness[..., None] * directions[:, None]).reshape(-1, len(z))
    return {"value directions": rows, "value offsets": -(sharpness * knots).ravel()}


def _on_kinks(means: Values, buffers: Values, count: int, rounding: float) -> Fit:
    """The quadratic is eliminated in closed form, which leaves a small regression for the kinks."""
    z, g, y, directions = means["z"], means["g"], means["y"], buffers["value directions"]
    variances, axes = np.linalg.eigh(means["zz"] - np.outer(z, z))
    pairs = np.add.outer(variances, variances).clip(1e3 * rounding)

    def halves(cross: np.ndarray) -> np.ndarray:
        """From a field's covariance with z, coordinates of its best quadratic in which lengths are plain."""
        return (cross + cross.mT) / np.sqrt(2 * pairs)

    explained = halves(axes.T @ (means["yz"] - np.outer(y, z)) @ axes)
    variance = float(means["squares"] - y @ y)
    rest, weights = variance - float(np.square(explained).sum()), np.zeros(len(g))
    enough = max(_CLOSE_ENOUGH * variance, 1e3 * rounding * float(means["squares"]))
    if len(g) and rest > enough:
        leaning = (directions @ axes)[:, :, None] * ((means["gz"] - np.outer(g, z)) @ axes)[:, None]
        shared = halves(leaning).reshape(len(g), -1)
        gram = (means["gg"] - np.outer(g, g)) * (directions @ directions.T)
        gram[np.diag_indices(len(g))] *= 1 + max(_RIDGE, 300 * rounding)
        cross = means["gy"] - g * (directions @ y) - np.einsum("ij,j", shared, explained.ravel())
        weights, rest = _select(gram, shared, cross, rest, enough, count * len(z))
        explained = explained - np.einsum("i,ij", weights, shared).reshape(explained.shape)
    curvature, kept = axes @ (explained * np.sqrt(2 / pairs)) @ axes.T, weights != 0
    found = {"value slope": y - curvature @ z - (weights * g) @ directions, "value half curvature": curvature / 2}
    found["value weights"] = weights[kept]
    found |= {key: buffers[key][kept] for key in ("value directions", "value offsets")}
    unexplained = max(rest, 0) / variance if variance > 0 else 0.0
    return Fit(buffers | found, int(kept.sum()), unexplained, float(means["squares"]) ** 0.5)


def _select(
    gram: np.ndarray, taken: np.ndarray, cross: np.ndarray, rest: float, enough: float, count: int
) -> tuple[np.ndarray, float]:
    """Forward selection of features, as a pivoted Cholesky factorisation of gram - taken taken'.

    It returns the weights and the residual where an information criterion is least. Unlike LAPACK, it stays on one
    thread, so its answer does not depend on their number.
    """
    size, width = taken.shape
    factor = np.concatenate([taken.T, np.zeros((size, size))])
    left, cross = np.diag(gram) - np.square(taken).sum(axis=1), cross.copy()
    least, chosen, along, rests = 1e-10 * np.diag(gram), [], [], [rest]
    scores = [math.log(rest)]
    while len(chosen) < min(size, np.argmin(scores) + _PATIENCE) and rests[-1] > enough:
        gains = np.where(left > least, np.square(cross) / left, 0)
        if not gains[pivot := int(gains.argmax())] > 0:
            break
        row, length = width + len(chosen), math.sqrt(left[pivot])
        factor[row] = column = (gram[pivot] - np.einsum("k,kj", factor[:row, pivot], factor[:row])) / length
        chosen.append(pivot)
        along.append(cross[pivot] / length)
        cross -= along[-1] * column
        left -= np.square(column)
        left[pivot] = 0
        rests.append(max(rests[-1] - along[-1] ** 2, enough))
        scores.append(math.log(rests[-1]) + _PENALTY * len(chosen) / count)
    best, weights = int(np.argmin(scores)), np.zeros(size)
    for n in reversed(range(best)):
        weights[chosen[n]] = (along[n] - factor[width + n] @ weights) / factor[width + n, chosen[n]]
    return weights, rests[best]
