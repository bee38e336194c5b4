"""Lyapunov's and Riccati's algebraic equations by doubling the horizon, which takes little but matrix products.

Continuous time is first made discrete by Cayley's transform. Unlike a Schur form, this does not mind the units.
"""

from __future__ import annotations

import numpy as np

_MOST_DOUBLINGS = 50  # enough for a mode that decays by 1e-13 a step
_GONE = 1e-24  # a power's entries, with room for states in very different units


def _typical_rate(matrix: np.ndarray) -> float:
    """The geometric mean of the eigenvalues' sizes, off by a factor so that it is none of them."""
    return 1.37 * float(np.exp(np.linalg.slogdet(matrix)[1] / len(matrix)))


class Lyapunov:
    """Solves P = cost + A' P A, or with `instant` 0 = cost + A' P + P A, if A `decays`."""

    def __init__(self, motion: np.ndarray, instant: bool) -> None:
        self._powers: list[np.ndarray] = []
        self.decays, self._transform, identity = False, None, np.eye(len(motion))
        if instant:
            rate = _typical_rate(motion)
            try:
                inverse = np.linalg.inv(rate * identity - motion)
            except np.linalg.LinAlgError:
                return
            motion, self._transform = 2 * rate * inverse - identity, (2 * rate) ** 0.5 * inverse
        while _GONE < (size := np.abs(motion).max()) < 1e150 and len(self._powers) < _MOST_DOUBLINGS:
            self._powers.append(motion)
            motion = motion @ motion
        self.decays = bool(size <= _GONE)

    def __call__(self, cost: np.ndarray) -> np.ndarray:
        """`cost` may have leading dimensions."""
        found = cost if self._transform is None else self._transform.T @ cost @ self._transform
        for power in self._powers:
            found = found + power.T @ found @ power
        return found


def riccati(a: np.ndarray, reach: np.ndarray, cost: np.ndarray, instant: bool) -> np.ndarray | None:
    """The stabilising value for the dynamics a x + b u and the cost x' cost x + u' r u, where reach = b r^-1 b'.

    It is None if the values of ever longer horizons do not lead there.
    """
    size, identity = len(a), np.eye(len(a))
    try:
        if instant:
            rate = _typical_rate(np.block([[a, reach], [cost, -a.T]]))
            shifted = np.linalg.inv(a - rate * identity)
            inverse = 2 * rate * np.linalg.inv(a.T - rate * identity + cost @ shifted @ reach)
            a, reach, cost = identity + inverse.T, shifted @ reach @ inverse, inverse @ cost @ shifted
        for _ in range(_MOST_DOUBLINGS):
            solved = np.linalg.inv(identity + reach @ cost) @ np.concatenate([a, reach], axis=1)
            change = a.T @ cost @ solved[:, :size]
            a, reach, cost = a @ solved[:, :size], reach + a @ solved[:, size:] @ a.T, cost + (change + change.T) / 2
            if not np.abs(cost).max() < 1e150:
                break
            # The error is now about the square of the change.
            if (np.abs(np.diag(change)) <= 1e-7 * np.abs(np.diag(cost))).all() and np.abs(a).max() < 1e-4:
                return cost
    except np.linalg.LinAlgError:
        pass
    return None
