"""Infinite horizons: the algebraic Riccati and Lyapunov equations, with linear terms and multiplicative noise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from . import doubling
from .recursions import Feedback, Stage, Unbounded, closed, hamiltonian, improve, is_definite, shock_cost

_MOST_ROUNDS = 2000
_MARGIN = 1e-13
_MOST_DIRECT = 12  # states for which multiplicative noise is met by one dense solve


class Unstable(ArithmeticError):
    """No feedback keeps the discounted second moments of the states that cost something bounded."""


@dataclass(frozen=True)
class Stationary:
    value: np.ndarray  # the value function; without discounting it is relative, and zero at x = 0
    average: float | None  # the cost of a step or of a unit of time, if there is no discounting
    feedback: Feedback


def optimal(stage: Stage) -> Stationary:
    """The best policy. States that never reach the cost are left alone, even where they grow."""
    priced, size = stage.priced, stage.size
    try:
        myopic = improve(priced, np.zeros((size, size)))[1]
    except Unbounded:  # the cost alone does not settle the action, so no state can be ruled out
        into = onto = np.eye(size)
        myopic_gain = np.zeros(1)
    else:
        into, onto = _seen(_closed(priced, myopic))
        myopic_gain = myopic.gain @ into
    # Actions are measured from the myopic ones, which removes the cross terms.
    shift = _diagonal(into, np.eye(len(stage.cost) - size))
    shift[size:, : len(onto)] = myopic_gain
    value = onto.T @ _iterate(_mapped(priced, shift, onto)) @ onto
    residual, feedback = improve(stage, value)
    return _with_constant(stage, value, residual[0, 0], feedback)


def evaluate(stage: Stage, feedback: Feedback) -> Stationary:
    """The value of a given policy, without entropy."""
    loop = _closed(stage, feedback)
    into, onto = _seen(loop)
    value = onto.T @ _policy_value(_mapped(loop, into, onto)) @ onto
    return _with_constant(stage, value, hamiltonian(loop, value)[0][0, 0], feedback)


def moments(stage: Stage, feedback: Feedback) -> np.ndarray:
    """The mean of (1, x)(1, x)' under the stationary law."""
    loop = replace(closed(stage, feedback), discount=float(not stage.instant))
    drift, shocks = _linear_parts(loop)
    covariance = _lyapunov(loop, drift.T, shocks.mT)
    mean = np.append(1, np.linalg.solve(_gap(loop, drift), loop.move[1:, 0]))
    found, jolts = np.outer(mean, mean), loop.shocks[:, 1:] @ mean
    found[1:, 1:] += covariance(loop.scatter[1:, 1:] + jolts.T @ jolts)
    return found


def rest(stage: Stage, feedback: Feedback) -> np.ndarray:
    """Where the mean of the states that the cost depends on comes to rest, without discounting."""
    loop = _closed(stage, feedback)
    into, onto = _seen(loop)
    seen = _mapped(loop, into, onto)
    return into[1:, 1:] @ np.linalg.lstsq(_gap(seen, _linear_parts(seen)[0]), seen.move[1:, 0])[0]


def rates(stage: Stage, feedback: Feedback) -> np.ndarray:
    """The eigenvalues of the mean's motion, as rates of growth per step or unit of time."""
    found = np.linalg.eigvals(closed(stage, feedback).move[1:, 1:]).astype(complex)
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
    move, shocks, scatter = onto @ stage.move @ into, onto @ stage.shocks @ into, onto @ stage.scatter @ onto.T
    return replace(stage, cost=into.T @ stage.cost @ into, move=move, shocks=shocks, scatter=scatter)


def _diagonal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    found = np.zeros(np.add(first.shape, second.shape))
    found[: len(first), : first.shape[1]], found[len(first) :, first.shape[1] :] = first, second
    return found


def _closed(stage: Stage, feedback: Feedback) -> Stage:
    """As `closed`, with a cost that cancels to rounding set to zero."""
    loop, lift = closed(stage, feedback), np.concatenate([np.eye(stage.size), np.abs(feedback.gain)])
    sizes = lift.T @ np.abs(stage.cost) @ lift
    return replace(loop, cost=np.where(np.abs(loop.cost) < _MARGIN * sizes, 0, loop.cost))


def _linear_parts(stage: Stage) -> tuple[np.ndarray, np.ndarray]:
    return stage.move[1:, 1 : stage.size], stage.shocks[:, 1:, 1 : stage.size]


def _seen(loop: Stage) -> tuple[np.ndarray, np.ndarray]:
    """Maps from and to coordinates for the part of (1, x) that the cost ever depends on."""
    drift, shocks = _linear_parts(loop)
    size, rows, weight = len(drift), loop.cost[:, 1:], np.sqrt(np.abs(np.diag(loop.cost)[1:]))
    if is_definite(rows[1:]):
        return np.diag(1 / np.append(1, weight)), np.diag(np.append(1, weight))
    if not loop.instant:
        drift = drift - np.eye(size)  # the same invariant subspaces, and far better scaled for a short step
    # A state's unit is how much it can matter, so that one tolerance serves all of them.
    links = np.abs(drift) + np.square(shocks).sum(axis=0)
    links = links / (np.abs(np.linalg.eigvals(links)).max() or 1)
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
    return _diagonal(np.eye(1), into), _diagonal(np.eye(1), onto)


def _iterate(stage: Stage) -> np.ndarray:
    """The value function up to its constant. Newton's method starts from the first feedback that stabilises."""
    value = np.zeros((stage.size, stage.size))
    if stage.size == 1:
        return value
    quiet = 0.0  # the size of the value without noise
    for _ in range(_MOST_ROUNDS):
        value[1:, 1:] = _algebraic(stage, stage.cost + _weight(stage) * shock_cost(stage, value))
        quiet = quiet or np.abs(value).max()
        if not _MARGIN * np.abs(value).max() <= quiet < 1e150:
            break
        try:
            first = _policy_value(_closed(stage, improve(stage, value)[1]))
        except Unstable:
            if not len(stage.shocks):
                break
        else:
            return _newton(stage, value, first)
    raise Unstable


def _newton(stage: Stage, before: np.ndarray, value: np.ndarray) -> np.ndarray:
    last = np.inf
    for done in range(60):
        change = np.abs(value - before).max() / (np.abs(value).max() or 1)
        # Convergence is quadratic, so the next change would be about the square of this one.
        if change < 1e-11 or (done > 1 and last <= change < 1e-6):
            return value
        before, value, last = value, _policy_value(_closed(stage, improve(stage, value)[1])), change
    raise Unbounded


def _weight(stage: Stage) -> float:
    return 1.0 if stage.instant else stage.discount


def _algebraic(stage: Stage, cost: np.ndarray) -> np.ndarray:
    """The quadratic part of the value under this cost and no noise."""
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
    a, b = _discounted(stage, a), _weight(stage) ** 0.5 * b
    if is_definite(r):
        myopic, pushes = np.linalg.solve(r, s.T), np.linalg.solve(r, b.T)
        if (found := doubling.riccati(a - b @ myopic, b @ pushes, q - s @ myopic, stage.instant)) is not None:
            return found
    from scipy import linalg

    solver = linalg.solve_continuous_are if stage.instant else linalg.solve_discrete_are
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


def _discounted(stage: Stage, drift: np.ndarray) -> np.ndarray:
    """The drift of the state times the root of the discount."""
    return drift - stage.discount / 2 * np.eye(len(drift)) if stage.instant else stage.discount**0.5 * drift


def _gap(stage: Stage, drift: np.ndarray) -> np.ndarray:
    identity = np.eye(len(drift))
    return stage.discount * identity - drift if stage.instant else identity - stage.discount * drift


def _policy_value(loop: Stage) -> np.ndarray:
    """The value function of a stage without actions, up to its constant."""
    value = np.zeros((loop.size, loop.size))
    if loop.size == 1:
        return value
    drift, shocks = _linear_parts(loop)
    value[1:, 1:] = _lyapunov(loop, drift, shocks)(loop.cost[1:, 1:])
    value[0, 1:] = value[1:, 0] = np.linalg.solve(_gap(loop, drift).T, hamiltonian(loop, value)[0][1:, 0])
    return value


def _lyapunov(stage: Stage, drift: np.ndarray, shocks: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """From a cost to the P that equals it plus its own discounted expectation after a step.

    Raises `Unstable` unless discounted second moments decay.
    """
    size, quiet = len(drift), doubling.Lyapunov(_discounted(stage, drift), stage.instant)
    if not quiet.decays:
        raise Unstable

    def solve(cost: np.ndarray) -> np.ndarray:
        found = quiet(cost)
        if shocks.any():
            roots = np.sqrt(np.abs(np.diag(found)))
            unit = np.outer(*[np.where(roots > 0, roots, roots.max() or 1)] * 2)

            def less_its_noise(flat: np.ndarray) -> np.ndarray:
                values = flat.reshape(-1, 1, size, size) * unit
                noise = quiet(_weight(stage) * (shocks.mT @ values @ shocks).sum(axis=1))
                return flat - (noise / unit).reshape(flat.shape)

            found = unit * _solved(less_its_noise, (found / unit).ravel()).reshape(size, size)
        return (found + found.T) / 2

    if shocks.any():
        try:
            np.linalg.cholesky(solve(np.eye(size)))
        except np.linalg.LinAlgError:
            raise Unstable from None
    return solve


def _solved(operator: Callable[[np.ndarray], np.ndarray], right: np.ndarray) -> np.ndarray:
    """The vector that a linear operator on rows maps to `right`."""
    if len(right) <= _MOST_DIRECT**2:
        found = np.linalg.solve(operator(np.eye(len(right))).T, right)
    else:
        from scipy.sparse.linalg import LinearOperator, gmres

        matrix = LinearOperator((len(right), len(right)), operator, dtype=float)
        found = gmres(matrix, right, rtol=1e-14, restart=100, maxiter=3)[0]
    if not np.linalg.norm(operator(found) - right) <= 1e-7 * np.linalg.norm(right):
        raise Unstable
    return found
