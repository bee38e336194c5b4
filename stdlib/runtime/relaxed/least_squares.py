"""From the sums of the moments kernel, whose module explains their names, to a quadratic and weights of kinks."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from ..model import Values

_RIDGE = 1e-5  # of kinks: with less, neighbours get huge opposite weights, and the fit runs wild between samples
_VALUE_LENGTH = 0.6  # an error in value counts as one in gradient over this many deviations
_PENALTY = 8  # of a feature, in noise variances: the best of many useless ones explains about this much
_PATIENCE = 8  # features that are tried after the last useful one
_MOST_AT_ONCE = 63  # unknowns: LAPACK takes more on several threads, and its answer then depends on their number


class Solution(NamedTuple):
    slope: np.ndarray
    half_curvature: np.ndarray
    weights: np.ndarray
    rest: float  # the sum of squared errors
    useful: np.ndarray  # nonzero for the kinks that a like fit will need


class Goal(NamedTuple):
    samples: float
    enough: float  # a sum of squared errors that needs no more kinks
    selects: bool  # whether to choose among the kinks, or to take them all


def _kink_ridge(rounding: float) -> float:
    return 1 + max(_RIDGE, 300 * rounding)


def on_basis(sums: Values, rounding: float) -> np.ndarray:
    unit = np.sqrt(np.diag(sums["gram sum"]).astype(float).clip(1e-300))
    gram, cross = sums["gram sum"] / np.outer(unit, unit), sums["cross sum"] / unit
    return np.linalg.lstsq(gram, cross, 100 * rounding)[0] / unit


_pairs = functools.cache(np.triu_indices)


class ManyStates:
    """The quadratic is eliminated in closed form, so the work grows only as the cube of the number of states."""

    def __init__(self, directions: np.ndarray, rounding: float) -> None:
        self._directions, self._rounding = directions, rounding
        self._overlaps = directions @ directions.T
        self._overlaps.flat[:: len(directions) + 1] *= _kink_ridge(rounding)

    def solve(self, sums: Values, goal: Goal) -> Solution:
        means = {name.removesuffix(" sum"): np.divide(each, goal.samples, dtype=float) for name, each in sums.items()}
        z, g, (_, _, squares), y = means["z"], means["g"], *np.split(means["tally"], [3])
        variances, axes = np.linalg.eigh(means["zz"] - np.outer(z, z))
        # A quadratic has a coordinate for each pair of axes, in units that make its slopes' length plain.
        directions, (i, j) = self._directions, _pairs(len(z))
        units = ((variances[i] + variances[j]).clip(1e3 * self._rounding) * (1 + (i == j))) ** -0.5
        leaning = axes.T @ (means["yz"] - np.outer(y, z)) @ axes
        explained, enough = (leaning + leaning.T)[i, j] * units, goal.enough / goal.samples
        rest, weights = float(squares - y @ y - np.square(explained).sum()), np.zeros(len(g))
        if len(g) and rest > enough:
            along, leaning = axes.T @ directions.T, axes.T @ (means["gz"] - np.outer(g, z)).T
            taken = (along[i] * leaning[j] + along[j] * leaning[i]) * units[:, None]
            gram = (means["gg"] - np.outer(g, g)) * self._overlaps
            cross = means["gy"] - g * (directions @ y) - np.einsum("ij,i", taken, explained)
            normal = np.block([[gram - taken.T @ taken, cross[:, None]], [cross, rest]])
            found = None if goal.selects else _take_all(normal)
            weights, rest = found or _select(normal, gram.diagonal(), enough, goal.samples * len(z))
            explained = explained - np.einsum("ij,j", taken, weights)
        upper = np.zeros_like(axes)
        upper[i, j] = explained * units
        curvature = axes @ (upper + upper.T) @ axes.T
        slope = y - curvature @ z - (weights * g) @ directions
        return Solution(slope, curvature / 2, weights, rest * goal.samples, weights)


class _Layout:
    """The columns of a regression: the products of two states, 1, the states, the shocks' products, kinks, the target.

    A sample gives a row for each state's slope, and one for its value unless `noisy` is None. In every row a column is
    a factor times one element of b or g, or of a or k, so the normal matrix is a weighted sum of the kernel's sums.
    """

    def __init__(self, size: int, noisy: int | None, kinks: int) -> None:
        pairs, valued = list(itertools.combinations_with_replacement(range(size), 2)), noisy is not None
        self.products, self.states = len(pairs), slice(len(pairs) + valued, len(pairs) + valued + size)
        self.plain = self.states.stop + math.comb((noisy or 0) + 1, 2)
        self.names = ["bb sum", "gb sum", "gg sum"] + ["aa sum", "ka sum", "kk sum"] * valued
        self.factors = np.zeros((size + valued, self.plain + kinks + 1))
        self.halves = np.zeros((size, size, len(pairs)))  # from the products' weights to half the curvature
        elements = np.zeros(self.factors.shape, int)
        for n, (i, j) in enumerate(pairs):
            for row, other in ((i, j), (j, i)):
                self.factors[row, n] += 1
                self.halves[row, other, n], elements[row, n] = 1 if i == j else 0.5, 1 + other
        self.factors[:size, self.states], self.factors[:size, -1] = np.eye(size), 1
        elements[:size, self.plain : -1], elements[:size, -1] = (
            1 + 2 * size + np.arange(kinks),
            1 + size + np.arange(size),
        )
        slopes = _places(0, 1 + 2 * size, kinks)
        places = [slopes[row][:, row] for row in elements[:size]]
        if valued:
            order = np.r_[: self.plain, self.plain + 1 : self.plain + 1 + kinks, self.plain]
            places.append(_places(slopes.max() + 1, self.plain + 1, kinks)[order][:, order])
            self.factors[-1] = 1 / _VALUE_LENGTH
        self.places = np.array(places)


def _places(start: int, first: int, second: int) -> np.ndarray:
    """Where each element of a symmetric matrix of four blocks lies, if three of them follow each other from `start`."""
    places = np.empty((first + second,) * 2, int)
    for block in (places[:first, :first], places[first:, :first], places[first:, first:]):
        block[:] = start + np.arange(block.size).reshape(block.shape)
        start += block.size
    places[:first, first:] = places[first:, :first].T
    return places


_layout = functools.lru_cache(maxsize=24)(_Layout)


class FewStates:
    """Where it can, it fits the values too. Gradients alone misplace a ridge, where two strategies tie."""

    def __init__(self, directions: np.ndarray, rounding: float, noisy: int | None) -> None:
        (kinks, self._size), self._valued = directions.shape, noisy is not None
        self._layout = layout = _layout(self._size, noisy, kinks)
        factors = layout.factors.copy()
        factors[: self._size, layout.plain : -1] = directions.T
        self._factors = factors[:, :, None] * factors[:, None]
        diagonal = np.einsum("jaa->ja", self._factors)
        diagonal[:, : layout.plain] *= 1 + 100 * rounding
        diagonal[:, layout.plain : -1] *= _kink_ridge(rounding)
        self._floor = np.diag(np.arange(factors.shape[1]) < layout.plain) * 1e-12  # a column of shocks may be zero

    def solve(self, sums: Values, goal: Goal) -> Solution:
        layout, products = self._layout, self._layout.products
        flat = np.concatenate([sums[name] for name in layout.names], axis=None, dtype=float)
        normal = np.add.reduce(flat.take(layout.places) * self._factors) + self._floor
        found, rest = self._solved(normal, layout.plain, goal)
        half, useful = layout.halves @ found[:products], found[layout.plain :]
        if self._valued and len(useful) and math.isfinite(rest) and (convex := _convex(half, useful)) is not None:
            half, fixed = convex, np.einsum("ij,ijn->n", convex, layout.halves > 0)
            shift, free = normal[:, :products] @ fixed, normal[products:, products:]
            free[-1] -= shift[products:]
            free[:, -1] -= shift[products:]
            free[-1, -1] += fixed @ shift[:products]
            others, rest = self._solved(free, layout.plain - products, goal)
            found = np.concatenate([fixed, others])
            useful = np.hypot(useful, found[layout.plain :])
        return Solution(found[layout.states], half, found[layout.plain :], rest, useful)

    def _solved(self, normal: np.ndarray, plain: int, goal: Goal) -> tuple[np.ndarray, float]:
        """The weights of all columns but the last, of which the first `plain` are always used, and what is left."""
        if not goal.selects and (found := _take_all(normal)):
            return found
        from scipy.linalg import lapack

        factor, failed = lapack.dpotrf(normal[:plain, :plain], lower=True)
        if failed:
            return np.full(len(normal) - 1, np.nan), math.nan
        whitened = normal[plain:, :plain] @ (whiten := lapack.dtrtri(factor, lower=True)[0]).T
        taken, explained, left = whitened[:-1], whitened[-1], normal[plain:, plain:] - whitened @ whitened.T
        rest, weights = float(left[-1, -1]), np.zeros(len(taken))
        if len(taken) and rest > goal.enough:
            weights, rest = _select(left, normal.diagonal()[plain:-1], goal.enough, goal.samples * self._size)
        return np.concatenate([(explained - weights @ taken) @ whiten, weights]), rest


def _convex(half: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Half a curvature without its concave part, or None if it has none or kinks are not its cause.

    Beyond the samples only the quadratic bends, and a concave one would lure the paths away without end.
    """
    from scipy.linalg import lapack

    bends, axes, _ = lapack.dsyev(half)
    if bends[0] >= 0 or np.abs(weights).sum() < 2e-2 * -bends[0]:
        return None
    return (axes * np.maximum(bends, 0)) @ axes.T


def _take_all(normal: np.ndarray) -> tuple[np.ndarray, float] | None:
    """The fit of the last column by all others and what it leaves unexplained, unless rounding spoils the matrix."""
    from scipy.linalg import lapack

    head = min(len(normal) - 1, _MOST_AT_ONCE)
    _, fits, failed = lapack.dposv(normal[:head, :head], normal[:head, head:])
    if failed:
        return None
    left = normal[head:, head:] - normal[head:, :head].dot(fits)
    if len(left) == 1:
        return fits[:, 0], left.item()
    if not (tail := _take_all(left)):
        return None
    return np.concatenate([fits[:, -1] - fits[:, :-1] @ tail[0], tail[0]]), tail[1]


def _select(normal: np.ndarray, squares: np.ndarray, enough: float, count: float) -> tuple[np.ndarray, float]:
    """Forward selection of the columns that fit the last, as a pivoted Cholesky factorisation.

    `normal` is what the quadratic leaves of the normal matrix, and `squares` the features' diagonal before that.
    It returns the weights where an information criterion is least, and what they leave unexplained.
    """
    from scipy.linalg import blas

    size, rest, least = len(squares), float(normal[-1, -1]), 1e-10 * squares
    normal, factor = np.array(normal, order="F"), np.empty((size + 1, size), order="F")
    left, cross = normal.diagonal()[:-1], normal[:-1, -1]  # views, which follow the elimination
    chosen, best, lowest, remaining = list[int](), 0, math.log(rest), rest
    while (done := len(chosen)) < min(size, best + _PATIENCE) and rest > enough:
        gains = np.where(left > least, cross * cross / left, 0)  # a feature that the chosen ones span gains nothing
        if not (gain := gains.item(pivot := int(gains.argmax()))) > 0:
            break
        column = np.divide(normal[:, pivot, None], math.sqrt(left[pivot]), factor[:, done, None])
        blas.dgemm(-1, column, column.T, 1, normal, overwrite_c=True)
        chosen.append(pivot)
        rest = max(rest - gain, enough)
        if (score := math.log(rest) + _PENALTY * len(chosen) / count) < lowest:
            best, lowest, remaining = len(chosen), score, rest
    weights = np.zeros(size)
    if best:
        weights[chosen[:best]] = blas.dtrsv(factor[chosen[:best], :best].T, factor[-1, :best])
    return weights, remaining
