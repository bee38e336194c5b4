"""Infinite horizons: the algebraic Riccati and Lyapunov equations, with linear terms and multiplicative noise."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, gmres

from .recursions import Feedback, Stage, Unbounded, advance, follow, hamiltonian, improve, shock_cost

_MOST_ROUNDS = 2000
_MARGIN = 1e-13


class Unstable(ArithmeticError):
    """No feedback keeps the discounted second moments of the states that cost something bounded."""


@dataclass(frozen=True)
class Stationary:
    value: np.ndarray  # the value function; without discounting it is relative, and zero at x = 0
    average: float | None  # the cost of a step or of a unit of time, if there is no discounting
    feedback: Feedback


def optimal(stage: Stage) -> Stationary:
    """The best policy. States that never reach the cost are left alone, even where they grow."""
    priced = replace(stage, cost=stage.cost + stage.heat * stage.reference)
    try:
        myopic = improve(_without_entropy(priced), np.zeros((stage.size, stage.size)))[1]
    except Unbounded:  # the cost alone does not settle the action, so no state can be ruled out
        basis = np.eye(stage.size), np.eye(stage.size)
    else:
        basis = _seen(_closed(priced, myopic))
        # Actions are measured from the myopic ones, which removes the cross terms.
        shift = np.eye(len(stage.cost))
        shift[stage.size :, : stage.size] = myopic.gain
        priced = _mapped(priced, shift, np.eye(stage.size))
    into, onto = basis
    reduced = _mapped(priced, linalg.block_diag(into, np.eye(len(stage.cost) - stage.size)), onto)
    value = onto.T @ _iterate(_without_entropy(reduced)) @ onto
    residual, feedback = improve(stage, value)
    return _with_constant(stage, value, residual[0, 0], feedback)


def _without_entropy(stage: Stage) -> Stage:
    return replace(stage, heat=0.0, reference=0.0)


def evaluate(stage: Stage, feedback: Feedback) -> Stationary:
    """The value of a given policy, without entropy."""
    closed = _closed(stage, feedback)
    into, onto = _seen(closed)
    value = onto.T @ _policy_value(_mapped(closed, into, onto)) @ onto
    return _with_constant(stage, value, follow(stage, value, feedback)[0, 0], feedback)


def moments(stage: Stage, feedback: Feedback) -> np.ndarray:
    """The mean of (1, x)(1, x)' under the stationary law."""
    closed = replace(_closed(stage, feedback), discount=float(not stage.instant))
    drift, shocks = _linear_parts(closed)
    mean = np.append(1, np.linalg.solve(_gap(closed, drift), closed.move[1:, 0])) if _is_stable(closed) else None
    if mean is None:
        raise Unstable
    found = np.outer(mean, mean)
    forcing = advance(stage, found, feedback) - (0 if stage.instant else found)
    found[1:, 1:] += _lyapunov(closed, drift.T, shocks.mT, forcing[1:, 1:])
    return found


def rates(stage: Stage, feedback: Feedback) -> np.ndarray:
    """The eigenvalues of the mean's motion, as rates of growth per step or unit of time."""
    found = np.linalg.eigvals((stage.move @ feedback.lift)[1:, 1:]).astype(complex)
    return found if stage.instant else np.log(found + 1e-300)


def _with_constant(stage: Stage, value: np.ndarray, residual: float, feedback: Feedback) -> Stationary:
    leak = stage.discount if stage.instant else 1 - stage.discount
    if not leak:
        return Stationary(value, float(residual), feedback)
    value = value.copy()
    value[0, 0] = residual / leak
    return Stationary(value, None, feedback)


def _mapped(stage: Stage, into: np.ndarray, onto: np.ndarray) -> Stage:
    """The stage in other coordinates: `into` gives the old (1, x, u), and `onto` the new (1, x)."""
    width = stage.shocks.shape[-1]
    shocks = onto @ stage.shocks @ (into[:width] if width > 1 else into[:1, :1])
    return replace(stage, cost=into.T @ stage.cost @ into, move=onto @ stage.move @ into, shocks=shocks)


def _closed(stage: Stage, feedback: Feedback) -> Stage:
    """The stage under the mean action."""
    closed = _without_entropy(_mapped(stage, feedback.lift, np.eye(stage.size)))
    sizes = np.abs(feedback.lift).T @ np.abs(stage.cost) @ np.abs(feedback.lift)
    return replace(closed, cost=np.where(np.abs(closed.cost) < _MARGIN * sizes, 0, closed.cost))


def _linear_parts(stage: Stage) -> tuple[np.ndarray, np.ndarray]:
    size = stage.size
    shocks = stage.shocks[:, 1:, 1:size] if stage.shocks.shape[-1] > 1 else np.zeros((0, size - 1, size - 1))
    return stage.move[1:, 1:size], shocks


def _seen(closed: Stage) -> tuple[np.ndarray, np.ndarray]:
    """Maps from and to coordinates for the part of (1, x) that the cost ever depends on."""
    drift, shocks = _linear_parts(closed)
    size, rows = len(drift), closed.cost[:, 1:]
    if not closed.instant:
        drift = drift - np.eye(size)  # the same invariant subspaces, and far better scaled for a short step
    # A state's unit is how much it can matter, so that one tolerance serves all of them.
    links = np.abs(drift) + np.square(shocks).sum(axis=0)
    links = links / (np.abs(np.linalg.eigvals(links)).max() or 1)
    weight = np.sqrt(np.abs(np.diag(closed.cost)[1:]))
    weight = np.where(weight > 0, weight, np.abs(rows).max(axis=0))
    for _ in range(size):
        weight = np.where(weight > 0, weight, weight @ links)
    kept = np.flatnonzero(weight)
    unit = weight[kept]
    maps = [unit[:, None] * each[np.ix_(kept, kept)] / unit for each in (drift, *shocks)]
    fresh, basis = rows[:, kept] / unit, np.zeros((0, len(kept)))
    fresh = fresh / np.maximum(np.linalg.norm(fresh, axis=1, keepdims=True), 1e-300)
    while fresh.size and len(basis) < len(kept):
        for _ in range(2):
            fresh = fresh - fresh @ basis.T @ basis
        _, lengths, directions = np.linalg.svd(fresh, full_matrices=False)
        basis = np.concatenate([basis, new := directions[lengths > 1e-11]])
        fresh = np.concatenate([new @ each / (np.linalg.norm(each) or 1) for each in maps])
    basis = np.eye(len(kept)) if len(basis) >= len(kept) else basis
    into, onto = np.zeros((size, len(basis))), np.zeros((len(basis), size))
    into[kept], onto[:, kept] = (basis / unit).T, basis * unit
    return linalg.block_diag(1, into), linalg.block_diag(1, onto)


def _iterate(stage: Stage) -> np.ndarray:
    """The value function up to its constant. Newton's method starts from the first feedback that stabilises."""
    value = np.zeros((stage.size, stage.size))
    if stage.size == 1:
        return value
    for _ in range(_MOST_ROUNDS):
        value[1:, 1:] = _algebraic(stage, stage.cost + _weight(stage) * shock_cost(stage, value))
        if not np.abs(value).max() < 1e150:
            break
        if _is_stable(_closed(stage, _greedy(stage, value))):
            return _newton(stage, value)
        if stage.shocks.shape[-1] == 1:
            break
    raise Unstable


def _greedy(stage: Stage, value: np.ndarray) -> Feedback:
    return improve(stage, value)[1]


def _newton(stage: Stage, value: np.ndarray) -> np.ndarray:
    last = np.inf
    for done in range(60):
        before, value = value, _policy_value(_closed(stage, _greedy(stage, value)))
        change = np.abs(value - before).max() / (np.abs(value).max() or 1)
        if change < 1e-14 or (done > 1 and last <= change < 1e-6):
            return value
        last = change
    raise Unbounded


def _weight(stage: Stage) -> float:
    return 1.0 if stage.instant else stage.discount


def _algebraic(stage: Stage, cost: np.ndarray) -> np.ndarray:
    """The quadratic part of the value under this cost and no noise, by scipy."""
    size = stage.size
    a, b = stage.move[1:, 1:size], stage.move[1:, size:]
    cost = (cost + cost.T) / 2
    q, r, s = cost[1:size, 1:size], cost[size:, size:], cost[1:size, size:]
    used = np.flatnonzero(np.abs(np.concatenate([b, s, r])).sum(axis=0))
    if not len(used):
        return np.zeros_like(a)
    unit = np.sqrt(np.abs(np.diag(r)[used]))
    unit = np.where(unit > 0, unit, 1)
    b, s, r = b[:, used] / unit, s[:, used] / unit, r[np.ix_(used, used)] / np.outer(unit, unit)
    if stage.instant:
        solver, a = linalg.solve_continuous_are, a - stage.discount / 2 * np.eye(len(a))
    else:
        solver, a, b = linalg.solve_discrete_are, stage.discount**0.5 * a, stage.discount**0.5 * b
    # A singular cost of actions defeats scipy. This is only Newton's start, so a little more cost does no harm.
    for extra in (0, 1e-6):
        try:
            return solver(a, b, q, r + extra * np.eye(len(r)), s=s)
        except (np.linalg.LinAlgError, ValueError):
            continue
    try:
        solver(a, b, np.eye(len(a)), np.eye(len(r)))
    except (np.linalg.LinAlgError, ValueError):
        raise Unstable from None
    raise Unbounded


def _gap(stage: Stage, drift: np.ndarray) -> np.ndarray:
    identity = np.eye(len(drift))
    return stage.discount * identity - drift if stage.instant else identity - stage.discount * drift


def _policy_value(closed: Stage) -> np.ndarray:
    """The value function of a stage without actions, up to its constant."""
    value = np.zeros((closed.size, closed.size))
    if closed.size == 1:
        return value
    drift, shocks = _linear_parts(closed)
    if not _is_stable(closed):
        raise Unstable
    value[1:, 1:] = _lyapunov(closed, drift, shocks, closed.cost[1:, 1:])
    value[0, 1:] = value[1:, 0] = np.linalg.solve(_gap(closed, drift).T, hamiltonian(closed, value)[0][1:, 0])
    return value


def _is_stable(closed: Stage) -> bool:
    """Whether discounted second moments decay."""
    drift, shocks = _linear_parts(closed)
    modes = np.linalg.eigvals(drift)
    if closed.instant:
        decays = (modes.real < closed.discount / 2 - _MARGIN * np.abs(modes).max()).all()
    else:
        decays = (closed.discount * np.abs(modes) ** 2 < 1 - _MARGIN).all()
    if not (decays and shocks.any()):
        return bool(decays)
    try:
        np.linalg.cholesky(_lyapunov(closed, drift, shocks, np.eye(len(drift))))
    except (np.linalg.LinAlgError, Unstable):
        return False
    return True


def _lyapunov(stage: Stage, drift: np.ndarray, shocks: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """The P that equals `cost` plus its own discounted expectation after a step."""
    solve: Callable[[np.ndarray], np.ndarray]
    if stage.instant:
        solve = lambda q: linalg.solve_continuous_lyapunov((drift - stage.discount / 2 * np.eye(len(q))).T, -q)  # noqa: E731
    else:
        solve = lambda q: linalg.solve_discrete_lyapunov(stage.discount**0.5 * drift.T, q)  # noqa: E731

    def without_noise(flat: np.ndarray) -> np.ndarray:
        value = flat.reshape(cost.shape)
        return (value - solve(_weight(stage) * (shocks.mT @ value @ shocks).sum(axis=0))).ravel()

    with warnings.catch_warnings(action="ignore"):  # of poor conditioning, which Newton's method then shows or mends
        found = solve(cost)
        if shocks.any():
            operator = LinearOperator((cost.size, cost.size), without_noise, dtype=float)
            flat, _ = gmres(operator, found.ravel(), rtol=1e-14, restart=100, maxiter=3)
            if not np.linalg.norm(without_noise(flat) - found.ravel()) <= 1e-7 * np.linalg.norm(found):
                raise Unstable
            found = flat.reshape(cost.shape)
    return (found + found.T) / 2
