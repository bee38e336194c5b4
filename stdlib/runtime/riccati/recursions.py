"""The Riccati recursion and its relatives, on plain matrices.

A state is written (1, x) and a state with its action (1, x, u), so one symmetric matrix holds a quadratic with its
linear and constant terms. Arrays may have leading dimensions, for many problems at once.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

_ROUNDING = 1e-13


class Unbounded(ArithmeticError):
    """The cost falls without limit along some action."""


@dataclass(frozen=True)
class Stage:
    """One step: z = (1, x, u) costs z' cost z and moves to move z + the sum over j of e_j shocks[j] z.

    The e_j are uncorrelated, of mean 0 and variance 1. `shocks` has only the leading columns that are not zero.
    With `instant`, `move` is a drift, `shocks` a diffusion and `cost` a rate, and `discount` is a rate too.
    """

    cost: np.ndarray  # (n, n)
    move: np.ndarray  # (1 + d, n)
    shocks: np.ndarray  # (k, 1 + d, at most n)
    discount: float = 1.0
    heat: float = 0.0  # the weight of the relative entropy
    reference: np.ndarray | float = 0.0  # (n, n): minus the log density of the reference law
    drawn: bool = True  # whether an action is drawn from its law, rather than the drift averaged over it
    instant: bool = False

    @property
    def size(self) -> int:
        """The length of (1, x)."""
        return self.move.shape[-2]


@dataclass(frozen=True)
class Feedback:
    """The law of an action: normal, with mean gain (1, x)."""

    gain: np.ndarray  # (p, 1 + d)
    covariance: np.ndarray  # (p, p)

    @property
    def lift(self) -> np.ndarray:
        """The matrix from (1, x) to (1, x, mean action)."""
        size = self.gain.shape[-1]
        return np.concatenate([np.broadcast_to(np.eye(size), (*self.gain.shape[:-2], size, size)), self.gain], -2)


def shock_cost(stage: Stage, value: np.ndarray) -> np.ndarray:
    """What the noise adds to the expected `value`, as a quadratic in (1, x, u)."""
    width, rest = stage.shocks.shape[-1], stage.move.shape[-1] - stage.shocks.shape[-1]
    pulled = value[..., None, :, :] @ stage.shocks
    rows = pulled.shape[-3] * stage.size
    leading = stage.shocks.reshape(*stage.shocks.shape[:-3], rows, width).mT @ pulled.reshape(
        *pulled.shape[:-3], rows, width
    )
    return np.pad(leading, [(0, 0)] * (leading.ndim - 2) + [(0, rest)] * 2)


def hamiltonian(stage: Stage, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost of a step and of all that follows as a quadratic in (1, x, u), and what the action's spread meets.

    For an `instant` stage the first is the residual of the Hamilton-Jacobi-Bellman equation.
    """
    size = stage.size
    if stage.instant:
        averaged = stage.cost + shock_cost(stage, value)
        half = np.zeros_like(averaged)
        half[..., :size, :] = value @ stage.move
        half[..., :size, :size] -= stage.discount / 2 * value
        whole = averaged + half + half.mT
    else:
        averaged = stage.cost + stage.discount * shock_cost(stage, value)
        whole = averaged + stage.discount * stage.move.mT @ value @ stage.move
    return (whole + whole.mT) / 2, (whole if stage.drawn else averaged)[..., size:, size:]


def improve(stage: Stage, value: np.ndarray) -> tuple[np.ndarray, Feedback]:
    """The least of the Hamiltonian with entropy, and the law that attains it: one step of the Riccati recursion."""
    size, (whole, spread) = stage.size, hamiltonian(stage, value)
    penalty = stage.heat * np.broadcast_to(stage.reference, whole.shape)
    whole = whole + penalty
    gain = -_solve_convex(whole[..., size:, size:], whole[..., size:, :size])
    least = whole[..., :size, :size] + whole[..., :size, size:] @ gain
    # What cancels to rounding is zero; otherwise its sign could pass for a cost that is not convex.
    least[np.abs(least) < _ROUNDING * np.abs(whole[..., :size, :size])] = 0
    covariance = np.zeros_like(spread)
    if stage.heat:
        spread = spread + penalty[..., size:, size:]
        try:
            np.linalg.cholesky(spread)
        except np.linalg.LinAlgError:
            raise Unbounded from None
        covariance = stage.heat / 2 * np.linalg.inv((spread + spread.mT) / 2)
        least[..., 0, 0] -= stage.heat / 2 * np.linalg.slogdet(2 * np.pi * covariance)[1]
    return (least + least.mT) / 2, Feedback(gain, covariance)


def _solve_convex(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """matrix^-1 right. An action that neither costs nor does anything is left at zero."""
    scale = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))[..., None]
    scale = np.where(scale > 0, scale, 1)
    curvatures, axes = np.linalg.eigh(matrix / scale / scale.mT)
    slopes, flat = axes.mT @ (right / scale), (curvatures < _ROUNDING)[..., None]
    sloping = np.abs(slopes) > 1e-6 * np.abs(slopes).max(axis=-2, keepdims=True, initial=0)
    if (curvatures < -1e3 * _ROUNDING).any() or (flat & sloping).any():
        raise Unbounded
    return axes @ np.where(flat, 0, slopes / np.where(flat, 1, curvatures[..., None])) / scale


def follow(stage: Stage, value: np.ndarray, feedback: Feedback) -> np.ndarray:
    """The Hamiltonian under a given law, without entropy: one step back in the value of a policy."""
    whole, spread = hamiltonian(stage, value)
    found = feedback.lift.mT @ whole @ feedback.lift
    found[..., 0, 0] += (spread * feedback.covariance).sum(axis=(-2, -1))
    return found


def advance(stage: Stage, moments: np.ndarray, feedback: Feedback) -> np.ndarray:
    """The mean of (1, x)(1, x)' after a step, from that before it; for an `instant` stage, its rate of change."""
    size, width = stage.size, stage.shocks.shape[-1]
    means = feedback.lift @ moments @ feedback.lift.mT
    spread = means.copy()
    spread[..., size:, size:] += moments[..., :1, :1] * feedback.covariance
    noise = (stage.shocks @ spread[..., None, :width, :width] @ stage.shocks.mT).sum(axis=-3)
    if stage.instant:
        half = stage.move @ means[..., :size]
        return half + half.mT + noise
    return stage.move @ (spread if stage.drawn else means) @ stage.move.mT + noise
