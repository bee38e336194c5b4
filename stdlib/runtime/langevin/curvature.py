"""The inverse Hessian of L-BFGS, in the compact form of Byrd, Nocedal and Schnabel.

It reads its memory in four products with a vector, which is all that counts where there are many weights.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import numpy as np

from ..numerics.tall import mean_products

_MOST_REMEMBERED = 1 << 21  # numbers
_BLOCK = 8192  # too few entries to wake the threads of BLAS, on whose number its sums would depend


@dataclass(frozen=True)
class Trial:
    x: np.ndarray
    value: float
    gradient: np.ndarray


def _blocks(vector: np.ndarray) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, len(vector), _BLOCK)]


def dots(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`rows @ vector`, for one row or several."""
    return np.add.reduce([rows[..., part] @ vector[part] for part in _blocks(vector)], dtype=float)


def _add_rows(total: np.ndarray, rows: np.ndarray, chosen: np.ndarray, shares: np.ndarray) -> None:
    factors = np.zeros(len(rows), rows.dtype)
    factors[chosen] = shares
    for part in _blocks(total):
        total[part] += factors @ rows[:, part]


class Curvature:
    """The latest steps of one descent, and the changes that they made in the gradient."""

    def __init__(self, like: np.ndarray) -> None:
        most = int(np.clip(_MOST_REMEMBERED // like.size, 5, 30))
        self._steps, self._changes = np.empty((2, most, like.size), like.dtype)
        self._products = np.zeros((most, most))  # of each step with its own change and later ones
        self._slopes = np.zeros(most)  # of each step with the latest gradient
        self.rows: deque[int] = deque(maxlen=most)  # those in use, the oldest first

    def add(self, old: Trial, new: Trial) -> None:
        self.rows.append(row := self.rows[0] if len(self.rows) == self.rows.maxlen else len(self.rows))
        step = np.subtract(new.x, old.x, out=self._steps[row])
        change = np.subtract(new.gradient, old.gradient, out=self._changes[row])
        used = slice(len(self.rows))
        slopes = dots(self._steps[used], new.gradient)
        self._products[used, row] = slopes - self._slopes[used]
        self._products[row, row], self._slopes[used] = dots(step, change), slopes

    def direction(self, gradient: np.ndarray, free: np.ndarray | None) -> np.ndarray | None:
        """From the latest gradient, over the `free` entries or else over all. None if they have no slope."""
        used, direction = slice(len(self.rows)), -gradient
        steps, changes, products, slopes = self._steps[used], self._changes[used], self._products, self._slopes
        if free is not None:
            steps, changes, direction = steps * free, changes * free, direction * free
            products, slopes = mean_products(steps, changes) * free.size, dots(steps, gradient)
        curved = np.array([row for row in self.rows if products[row, row] > 0], int)
        if not curved.size:
            steepest = np.abs(direction).max()
            return direction * (0.3 / steepest) if steepest else None
        triangle, newest = np.triu(products[curved[:, None], curved]), changes[curved[-1]]
        shares = np.linalg.solve(triangle, -slopes[curved])
        _add_rows(direction, changes, curved, -shares)
        direction *= direction.dtype.type(triangle[-1, -1] / dots(newest, newest))
        rest = triangle.diagonal() * shares - dots(changes, direction)[curved]
        # Reversed, the transpose is an upper triangle too, so that no pivoting mixes rows of unlike sizes.
        _add_rows(direction, steps, curved[::-1], np.linalg.solve(triangle.T[::-1, ::-1], rest[::-1]))
        return direction
