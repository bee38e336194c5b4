"""One step of the Riccati recursion and of its relatives, on plain matrices.

A state is written (1, x) and a state with its action (1, x, u), so one symmetric matrix holds a quadratic with its
linear and constant terms. Arrays may have a leading dimension, for many steps at once.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

_ROUNDING = 1e-13
CLEARLY = 1e-9


class Unbounded(ArithmeticError):
    """The cost falls without limit along some action."""


@dataclass(frozen=True)
class Stage:
    """One step: z = (1, x, u) costs z' cost z, and moves to move z + the sum over j of e_j shocks[j] z + more noise.

    The e_j are uncorrelated, of mean 0 and variance 1, and the further noise has the covariance `scatter`.
    With `instant`, `move` is a drift, the noise a diffusion and `cost` a rate, and `discount` is a rate too.
    """

    cost: np.ndarray  # (n, n)
    move: np.ndarray  # (1 + d, n)
    shocks: np.ndarray  # (k, 1 + d, n)
    scatter: np.ndarray  # (1 + d, 1 + d)
    discount: float = 1.0
    heat: float = 0.0  # the weight of the relative entropy
    reference: np.ndarray | float = 0.0  # (n, n): minus the log density of the reference law
    drawn: bool = True  # whether an action is drawn from its law, rather than the drift averaged over it
    instant: bool = False

    @property
    def size(self) -> int:
        """The length of (1, x)."""
        return self.move.shape[-2]

    @property
    def priced(self) -> Stage:
        """With what the reference law charges for the mean action in place of the entropy."""
        if not self.heat:
            return self
        return replace(self, cost=self.cost + self.heat * self.reference, heat=0.0, reference=0.0)

    def __getitem__(self, step: int) -> Stage:
        """One of many steps."""
        ranks = {"cost": 2, "move": 2, "shocks": 3, "scatter": 2}
        own = {name: array[step] for name, rank in ranks.items() if (array := getattr(self, name)).ndim > rank}
        return replace(self, **own) if own else self


@dataclass(frozen=True)
class Feedback:
    """The law of an action: normal, with mean gain (1, x)."""

    gain: np.ndarray  # (p, 1 + d)
    covariance: np.ndarray  # (p, p)

    def __getitem__(self, steps: int | slice | np.ndarray | None) -> Feedback:
        return Feedback(self.gain[steps], self.covariance[steps])


def are_finite(*arrays: np.ndarray) -> bool:
    """On small arrays this is several times as fast as numpy's `all`."""
    return b"\0" not in b"".join([np.isfinite(each).tobytes() for each in arrays])


def is_definite(matrices: np.ndarray) -> bool:
    """Whether symmetric matrices are positive definite beyond doubt, in whatever units."""
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrices * (1 - CLEARLY * np.eye(matrices.shape[-1]))).sum()))
    except np.linalg.LinAlgError:
        return False


def spread_out(stage: Stage, spread: np.ndarray) -> Stage:
    """The stage in the mean of an action that has this covariance."""
    if not spread.any():
        return stage
    size, first = stage.size, np.zeros(stage.cost.shape[-2:])
    first[0, 0] = 1
    cost = stage.cost + first * (stage.cost[..., size:, size:] * spread).sum(axis=(-2, -1), keepdims=True)
    pushes, jolts = stage.move[..., size:], stage.shocks[..., size:]
    scatter = stage.scatter + (jolts @ spread[..., None, :, :] @ jolts.mT).sum(axis=-3)
    return replace(stage, cost=cost, scatter=scatter + stage.drawn * pushes @ spread @ pushes.mT)


def closed(stage: Stage, feedback: Feedback) -> Stage:
    """The stage under a law of the actions, which has none left and no entropy."""
    size, gain, stage = stage.size, feedback.gain, spread_out(stage, feedback.covariance)

    def steered(matrix: np.ndarray, by: np.ndarray = gain) -> np.ndarray:
        return matrix[..., :size] + matrix[..., size:] @ by

    cost, shocks = steered(steered(stage.cost).mT), steered(stage.shocks, gain[..., None, :, :])
    return Stage(cost, steered(stage.move), shocks, stage.scatter, stage.discount, instant=stage.instant)


def shock_cost(stage: Stage, value: np.ndarray) -> np.ndarray:
    """What the noise adds to the expected `value`, as a quadratic in (1, x, u)."""
    found = (stage.shocks.mT @ value @ stage.shocks).sum(axis=0)
    found[0, 0] += np.vdot(value, stage.scatter)
    return found


def hamiltonian(stage: Stage, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost of a step and of all that follows as a quadratic in (1, x, u), and what the action's spread meets.

    For an `instant` stage the first is the residual of the Hamilton-Jacobi-Bellman equation.
    """
    size = stage.size
    if stage.instant:
        averaged = stage.cost + shock_cost(stage, value)
        half = np.zeros_like(averaged)
        half[:size] = value @ stage.move
        half[:size, :size] -= stage.discount / 2 * value
        whole = averaged + half + half.T
    else:
        averaged = stage.cost + stage.discount * shock_cost(stage, value)
        whole = averaged + stage.discount * stage.move.T @ value @ stage.move
    return (whole + whole.T) / 2, (whole if stage.drawn else averaged)[size:, size:]


def improve(stage: Stage, value: np.ndarray) -> tuple[np.ndarray, Feedback]:
    """The least of the Hamiltonian with entropy, and the law that attains it: one step of the Riccati recursion."""
    size, (whole, spread) = stage.size, hamiltonian(stage.priced, value)
    gain = -_solve_convex(whole[size:, size:], whole[size:, :size])
    least = whole[:size, :size] + whole[:size, size:] @ gain
    # What cancels to rounding is zero; otherwise its sign could pass for a cost that is not convex.
    least[np.abs(least) < _ROUNDING * np.abs(whole[:size, :size])] = 0
    covariance, free_energy = gibbs_law(stage.heat, spread)
    least[0, 0] += free_energy
    return (least + least.T) / 2, Feedback(gain, covariance)


def gibbs_law(heat: float, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of the best law of an action whose cost has this curvature, and what its spread adds in all."""
    if not heat:
        return np.zeros(curvature.shape), np.zeros(curvature.shape[:-2])
    try:
        np.linalg.cholesky(curvature)
    except np.linalg.LinAlgError:
        raise Unbounded from None
    covariance = heat / 2 * np.linalg.inv((curvature + curvature.mT) / 2)
    return covariance, -heat / 2 * np.linalg.slogdet(2 * np.pi * covariance)[1]


def _solve_convex(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """matrix^-1 right. An action that neither costs nor does anything is left at zero."""
    scale = np.sqrt(np.abs(np.diag(matrix)))[:, None]
    scale = np.where(scale > 0, scale, 1)
    curvatures, axes = np.linalg.eigh(matrix / scale / scale.T)
    slopes, flat = axes.T @ (right / scale), (curvatures < _ROUNDING)[:, None]
    sloping = np.abs(slopes) > 1e-6 * np.abs(slopes).max(axis=0, initial=0)
    if (curvatures < -1e3 * _ROUNDING).any() or (flat & sloping).any():
        raise Unbounded
    return axes @ np.where(flat, 0, slopes / np.where(flat, 1, curvatures[:, None])) / scale
