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
_RIDGE = 1e-8
_VALUE_LENGTH = 0.6  # an error in value counts as one in gradient over this many deviations
_PENALTY = 8  # of a feature, in noise variances: the best of many useless ones explains about this much
_PATIENCE = 8  # features that are tried after the last useful one
_NEARLY_AFFINE = 1e-3
_FOUND_DIRECTIONS = 3
_WIDTH = 1.5  # of a kink, in gaps between its neighbours
_Solution = tuple[np.ndarray, np.ndarray, np.ndarray]  # the slope, the curvature and the kinks' weights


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


def fit(
    run: Run, points: np.ndarray, adjoints: np.ndarray, values: np.ndarray, knees: np.ndarray, precision: str
) -> Fit:
    """Least squares on points (d, paths), the adjoints there and the values, with each state in units of its spread.

    Unless a quadratic fits, the states with a knee above 0 are measured on a logarithmic scale.
    """
    few, count = points[:, :_DESIGN_SAMPLES].astype(float), points.shape[1]
    if knees.any():
        z = (few - few.mean(axis=1, keepdims=True)) / (unit := few.std(axis=1, keepdims=True) + 1e-300)
        slopes = adjoints[:, :_DESIGN_SAMPLES] * unit
        knees = knees * (np.trace(_bends(z, slopes)) > _NEARLY_AFFINE * slopes.var(axis=1).sum())
    if knees.any():
        bent = knees[:, None] > 0
        few, adjoints = (
            np.where(bent, np.arcsinh(few / knees[:, None]), few),
            adjoints * np.where(bent, np.hypot(points, knees[:, None]), 1),
        )
    centre = few.sum(axis=1) / few.shape[1]
    gaps = few - centre[:, None]
    scale = np.sqrt((gaps * gaps).sum(axis=1) / few.shape[1])
    scale[~(scale > 0)] = 1
    z, slopes = gaps / scale[:, None], adjoints[:, :_DESIGN_SAMPLES] * scale[:, None]
    buffers = {} if run.facts["basis"] else _design(z, slopes, count)
    buffers |= {"value centre": centre, "value inverse scale": 1 / scale, "value scale": scale, "value knee": knees}
    features = len(buffers.get("value offsets", ()))
    samples = {"landing point": points, "adjoint sample": adjoints, "value sample": values - values.sum() / count}
    inputs = run.upload(buffers | samples, precision)
    sums = run.launch("moments", precision, Paths(count, run.seed, 0), inputs, {"features": features})
    means = {name.removesuffix(" sum"): run.device.to_numpy(each) / count for name, each in sums.items()}
    rounding = float(np.finfo(precision).eps)
    if run.facts["basis"]:
        return _on_basis(means, rounding)
    variance = float(means["squares"] - means["y"] @ means["y"])
    enough = max(_CLOSE_ENOUGH * variance, 1e3 * rounding * float(means["squares"]), 1e-300)
    solver = _with_values if run.facts["fits values"] else _from_gradients
    slope, curvature, weights = solver(means, buffers["value directions"], enough, count, rounding)
    kept = weights != 0
    found = {"value slope": slope, "value half curvature": curvature / 2, "value weights": weights[kept]}
    found |= {key: buffers[key][kept] for key in ("value directions", "value offsets")}
    quadratic = not (kept.any() or knees.any())
    if quadratic:
        left = slopes - slope[:, None] - curvature @ z
        quadratic = bool((left * left).sum() <= _NEARLY_AFFINE * (slopes * slopes).sum())
    return Fit(buffers | found, int(kept.sum()), float(means["squares"]) ** 0.5, quadratic)


def _on_basis(means: Values, rounding: float) -> Fit:
    unit = np.sqrt(np.diag(means["gram"]).clip(1e-300))
    weights = np.linalg.lstsq(means["gram"] / np.outer(unit, unit), means["cross"] / unit, 100 * rounding)[0] / unit
    return Fit({"value weights": weights}, 0, float(means["squares"]) ** 0.5)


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


def _bends(z: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The covariance of what is left of the adjoint beside its best affine fit."""
    slopes = slopes - slopes.mean(axis=1, keepdims=True)
    cross, own = np.einsum("in,jn->ij", z, slopes), np.einsum("in,jn->ij", z, z) + 1e-9 * np.eye(len(z))
    return np.nan_to_num(np.einsum("in,jn->ij", slopes, slopes) - cross.T @ np.linalg.solve(own, cross)) / z.shape[1]


@functools.lru_cache(maxsize=64)
def _knot_rule(each: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ranks among the samples, a matrix from those samples to the knots, and one from the knots to their gaps."""
    shares, unit = np.linspace(0.01, 0.99, each) if each >= 6 else (np.arange(each) + 0.5) / each, np.eye(each)
    blend = (unit + np.linspace(unit[0], unit[-1], each, axis=1)) / 2
    return (shares * count).astype(int), blend, np.array(np.gradient(unit, axis=1))


def _design(z: np.ndarray, slopes: np.ndarray, count: int) -> Values:
    """Kinks along each direction: half evenly over the samples' range, and half where the samples are dense."""
    directions, each = _directions(len(z))
    if len(z) > 2:  # also the directions in which the adjoint is furthest from affine
        directions = np.concatenate([directions, np.linalg.eigh(_bends(z, slopes))[1].T[-_FOUND_DIRECTIONS:]])
    each = min(each, count * len(z) // (8 * len(directions)))
    if each < 2:
        return {"value directions": directions[:0], "value offsets": np.zeros(0)}
    ranks, blend, spacing = _knot_rule(each, z.shape[1])
    knots = np.sort(directions @ z, axis=1)[:, ranks] @ blend
    sharpness = 1 / (_WIDTH * np.maximum(knots @ spacing, 1e-3))
    rows = (sharpness[..., None] * directions[:, None]).reshape(-1, len(z))
    return {"value directions": rows, "value offsets": -(sharpness * knots).ravel()}


def _from_gradients(means: Values, directions: np.ndarray, enough: float, count: int, rounding: float) -> _Solution:
    """The quadratic is eliminated in closed form, so the work grows only as the cube of the number of states."""
    z, g, y = means["z"], means["g"], means["y"]
    variances, axes = np.linalg.eigh(means["zz"] - np.outer(z, z))
    pairs = np.add.outer(variances, variances).clip(1e3 * rounding)

    def halves(cross: np.ndarray) -> np.ndarray:
        """From a field's covariance with z, coordinates of its best quadratic in which lengths are plain."""
        return (cross + cross.mT) / np.sqrt(2 * pairs)

    explained = halves(axes.T @ (means["yz"] - np.outer(y, z)) @ axes)
    rest, weights = float(means["squares"] - y @ y - np.square(explained).sum()), np.zeros(len(g))
    if len(g) and rest > enough:
        leaning = (directions @ axes)[:, :, None] * ((means["gz"] - np.outer(g, z)) @ axes)[:, None]
        taken = halves(leaning).reshape(len(g), -1)
        gram = (means["gg"] - np.outer(g, g)) * (directions @ directions.T)
        cross = means["gy"] - g * (directions @ y) - np.einsum("ij,j", taken, explained.ravel())
        weights = _select(gram, taken, cross, rest, enough, count * len(z), rounding)
        explained = explained - np.einsum("i,ij", weights, taken).reshape(explained.shape)
    curvature = axes @ (explained * np.sqrt(2 / pairs)) @ axes.T
    return y - curvature @ z - (weights * g) @ directions, curvature, weights


@functools.cache
def _quadratics(size: int) -> np.ndarray:
    """The gradient of each monomial of degree up to 2, in the kernel's order, as a matrix that multiplies (1, z)."""
    pairs = list(itertools.combinations_with_replacement(range(1 + size), 2))
    slopes = np.zeros((len(pairs), 1 + size, 1 + size))
    for n, (a, b) in enumerate(pairs):
        slopes[n, a, b] += 1
        slopes[n, b, a] += 1
    return slopes[:, 1:].copy()


def _with_values(means: Values, directions: np.ndarray, enough: float, count: int, rounding: float) -> _Solution:
    """The values are fitted as well. Gradients alone misplace a ridge of the cost to go, where two strategies tie."""
    size, weight = len(means["z"]), _VALUE_LENGTH**-2
    slopes, lifted = _quadratics(size), means["pp"][: 1 + size, : 1 + size]
    flat = slopes.reshape(len(slopes), -1)
    own = (slopes @ lifted).reshape(flat.shape) @ flat.T + weight * means["pp"]
    moments = np.concatenate([means["g"][:, None], means["gz"]], axis=1)
    with_kinks = (directions[:, :, None] * moments[:, None]).reshape(len(directions), flat.shape[1]) @ flat.T
    with_target = flat @ np.concatenate([means["y"][:, None], means["yz"]], axis=1).ravel() + weight * means["pv"]
    gram = means["gg"] * (directions @ directions.T) + weight * means["kk"]
    with_kinks, kinks_target = with_kinks + weight * means["kp"], means["gy"] + weight * means["kv"]

    def solved(free: int, fixed: np.ndarray) -> _Solution:
        """The fit of the kinks and the first `free` monomials, beside a given combination of monomials."""
        unit = np.sqrt(np.maximum(own.diagonal()[:free], 1e-300))
        scaled = own[:free, :free] / unit / unit[:, None]
        scaled.flat[:: free + 1] += 100 * rounding
        whiten = np.linalg.inv(np.linalg.cholesky(scaled)) / unit
        taken, explained = with_kinks[:, :free] @ whiten.T, whiten @ (with_target - own @ fixed)[:free]
        squares = means["squares"] + weight * means["vv"] - fixed @ (2 * with_target - own @ fixed)
        rest, weights = float(squares - explained @ explained), np.zeros(len(directions))
        if len(directions) and rest > enough:
            cross = kinks_target - with_kinks @ fixed - taken @ explained
            weights = _select(gram, taken, cross, rest, enough, count * size, rounding)
        found = fixed.copy()
        found[:free] += (explained - weights @ taken) @ whiten
        gradient = (found @ flat).reshape(size, -1)
        return gradient[:, 0], gradient[:, 1:], weights

    _, curvature, weights = solution = solved(len(own), np.zeros(len(own)))
    bends, axes = np.linalg.eigh(curvature)
    if bends[0] >= 0 or np.abs(weights).sum() < 1e-2 * -bends[0]:
        return solution
    # Beyond the samples only the quadratic bends, and a concave one would lure the paths away without end.
    convex = (axes * bends.clip(0)) @ axes.T
    return solved(
        1 + size, np.append(np.zeros(1 + size), (convex - np.diag(np.diag(convex)) / 2)[np.triu_indices(size)])
    )


def _select(
    gram: np.ndarray, taken: np.ndarray, cross: np.ndarray, rest: float, enough: float, count: int, rounding: float
) -> np.ndarray:
    """Forward selection of features, as a pivoted Cholesky factorisation of gram - taken taken'.

    It returns the weights where an information criterion is least. Unlike LAPACK, it stays on one
    thread, so its answer does not depend on their number.
    """
    size, width = taken.shape
    own = gram.diagonal() * (1 + max(_RIDGE, 300 * rounding))
    factor = np.concatenate([taken.T, np.zeros((size, size))])
    left, cross, least = own - (taken * taken).sum(axis=1), cross.copy(), 1e-10 * own
    chosen, along, best, lowest = list[int](), list[float](), 0, math.log(rest)
    while len(chosen) < min(size, best + _PATIENCE) and rest > enough:
        left[left <= least] = math.inf  # a feature that the chosen ones span gains nothing
        gains = cross * cross / left
        if not gains[pivot := int(gains.argmax())] > 0:
            break
        row, length = width + len(chosen), math.sqrt(left[pivot])
        column = np.divide(gram[pivot] - np.einsum("k,kj", factor[:row, pivot], factor[:row]), length, factor[row])
        column[pivot], left[pivot] = length, math.inf
        chosen.append(pivot)
        along.append(float(cross[pivot]) / length)
        cross -= along[-1] * column
        left -= column * column
        rest = max(rest - along[-1] * along[-1], enough)
        if (score := math.log(rest) + _PENALTY * len(chosen) / count) < lowest:
            best, lowest = len(chosen), score
    weights = np.zeros(size)
    for n in reversed(range(best)):
        weights[chosen[n]] = (along[n] - factor[width + n].dot(weights)) / factor[width + n, chosen[n]]
    return weights
