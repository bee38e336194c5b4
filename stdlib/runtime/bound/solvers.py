"""Two searches for the deviations and multipliers at which the bounds of `Inner` are tight.

Each returns the best bound that it met on each path, never the value that it reached.
"""

from __future__ import annotations

import numpy as np

from .inner import Inner, Regulator, total
from .stages import Sample, times, transposed

BOUNDLESS = 1e6  # a fall of this many times the cost's scale
_MOST_CUTS = 20
_SLACK = 0.1  # how far a bound may overstate the saving, as a share of it
_WIDENING = 1e-7  # of limits that leave no room, in the action's size. Wider limits keep the bound valid.


def _action_sizes(inner: Inner) -> np.ndarray:
    """The typical size of each control, for each of its entries."""
    stages = inner.stages
    counts = [size for _, size in stages.facts["controls"]]
    actions = np.split(inner.sample.points[:-1, :, stages.steered :], np.cumsum(counts)[:-1], axis=2)
    return np.repeat([np.sqrt(np.square(each).mean()) or 1.0 for each in actions], counts)


def _wanted(inner: Inner, moves: np.ndarray, tolerance: float) -> float:
    """A large saving needs fewer digits, except without noise, where the bound can be the optimum itself."""
    return max(tolerance, _SLACK * inner.saving(moves).mean()) if inner.stages.run.facts["random"] else tolerance


def _rooms(inner: Inner, slacks: np.ndarray, limited: np.ndarray) -> list[np.ndarray]:
    """How far each action can fall, and rise."""
    sides = inner.by_side(np.where(limited, slacks, np.inf))
    return [sides[..., inner.stages.signs[:, 0] == sign, :].min(axis=-2, initial=np.inf) for sign in (-1, 1)]


def _inside(inner: Inner, margin: float) -> np.ndarray:
    """Deviations that keep the actions off their limits, by a share of the room between them."""
    d, moves, sizes = inner.stages.steered, np.zeros_like(inner.penalty), _action_sizes(inner)
    for step in range(inner.stages.steps if inner.limited.any() else 0):
        slacks = inner.first_slacks[step] + times(inner.tilts[step], moves[step])
        below, above = _rooms(inner, slacks, inner.limited[step])
        gap = margin * np.minimum(below + above, 2 * sizes)
        moves[step, :, d:] = np.clip(0, gap - below, above - gap)
        moves[step + 1, :, :d] = times(inner.dynamics[step], moves[step])
    return moves


def _longest(values: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The share of a step, at most 1, that keeps positive values so."""
    return 1 / np.maximum((-changes / values).max(axis=(0, 2), initial=0) / 0.99, 1)


def interior_point(inner: Inner, scale: float, tolerance: float, iterations: int) -> np.ndarray:
    """Primal-dual Newton steps on a barrier, each by one Riccati recursion a path. It takes boxes only."""
    limited, corners = inner.limited, max(inner.corners, 1)
    closed = sum(_rooms(inner, inner.first_slacks, limited)) <= _WIDENING * _action_sizes(inner)
    widening = np.tile(_WIDENING * _action_sizes(inner) * closed, len(inner.stages.signs))
    inner.first_slacks = inner.first_slacks + widening
    blur = earlier = np.full(inner.count, 0.03 * scale / corners if inner.corners else 0.1 * tolerance)

    def merit(moves: np.ndarray) -> np.ndarray:
        return inner.value(moves, blur) - blur * total(np.log(inner.slacks(moves)))

    moves = _inside(inner, 0.03)
    for margin in (1e-3, 1e-6):
        if (failed := ~np.isfinite(merit(moves))).any():
            moves = np.where(failed[:, None], _inside(inner, margin), moves)
    multipliers = limited * blur[:, None] / inner.slacks(moves)
    best = np.full(inner.count, -np.inf)
    if not np.isfinite(merit(moves)).all():
        return best
    for left in reversed(range(iterations)):
        slacks, gradients, value = inner.slacks(moves), inner.gradients(moves, blur), inner.value(moves, blur)
        if not (value > inner.costs - BOUNDLESS * scale).all():
            break
        wanted = _wanted(inner, moves, tolerance)
        if corners * blur.mean() <= wanted or not left:
            reached = inner.costs - inner.saving(moves)
            lagrangian = value - total(multipliers * slacks), inner.with_forces(gradients, multipliers)
            best = np.maximum(best, inner.bound_by_curvature(*lagrangian))
            if not (reached - best).mean() <= wanted:
                best = np.maximum(best, inner.bound_by_limits(moves, value, gradients, multipliers))
            if (reached - best).mean() <= wanted:
                break
        # A kink's curvature lags one step behind its width, as a limit's multiplier does, or the step overshoots.
        running, terminal = inner.hessians(moves, earlier)
        if limited.any():
            running = running + transposed(inner.tilts) @ ((multipliers / slacks)[..., None] * inner.tilts)
        regulator, central = Regulator(inner.dynamics, [*running, *terminal]), limited * blur[:, None] / slacks
        fall, pushes = regulator.fall(inner.with_forces(gradients, central))
        direction = regulator.minimiser(pushes)
        opening = limited * times(inner.tilts, direction[:-1])
        before, share = value - blur * total(np.log(slacks)), _longest(slacks, opening)
        for _ in range(_MOST_CUTS):
            after = merit(moves + share[:, None] * direction)
            if not (failed := ~(after <= before - 0.2 * share * fall + 1e-13 * (np.abs(before) + scale))).any():
                break
            share = np.where(failed, share / 3, share)
        moves = np.where(failed[:, None], moves, moves + share[:, None] * direction)
        change = central - multipliers * (1 + opening / slacks)
        multipliers = multipliers + _longest(multipliers + ~limited, change)[:, None] * change
        sharper = np.minimum(np.maximum(blur / 4, 0.03 * wanted / corners), blur)
        earlier, blur = blur, np.where(fall < 0.5 * corners * blur, sharper, blur)
    return best


def projected_gradient(inner: Inner, scale: float, tolerance: float, iterations: int) -> np.ndarray:
    """Steps of Barzilai and Borwein's length, with no matrices. It takes any domain that the states do not move."""
    stages, sample, d = inner.stages, inner.sample, inner.stages.steered
    metric, corners = np.square(_action_sizes(inner)), max(inner.corners, 1)
    none = np.zeros_like(inner.first_slacks)

    def slopes(gradients: np.ndarray) -> np.ndarray:
        found, adjoint = np.zeros_like(gradients), gradients[-1, :, :d]
        for step in reversed(range(stages.steps)):
            joint = gradients[step] + times(transposed(inner.dynamics[step]), adjoint)
            adjoint, found[step, :, d:] = joint[:, :d], joint[:, d:]
        return found

    def towards(wanted: np.ndarray) -> np.ndarray:
        found = np.zeros_like(wanted)
        nearest = stages.call("project", Sample(sample.points + wanted, sample.given)[:-1])
        found[:-1, :, d:] = nearest - sample.points[:-1, :, d:]
        for step in range(stages.steps):
            found[step + 1, :, :d] = times(inner.dynamics[step], found[step])
        return found

    metric = np.concatenate([np.zeros(d), metric])
    moves, best = np.zeros_like(inner.penalty), np.full(inner.count, -np.inf)
    blur = np.full(inner.count, 3 * tolerance / corners)
    slope, values = slopes(inner.gradients(moves, blur)), [inner.value(moves, blur)]
    length = 1e-3 * scale / (total(metric * slope**2) + 1e-300)
    for iteration in range(1, iterations + 1):
        wanted = moves - length[:, None] * metric * slope
        trial = towards(wanted)
        value, gradients = inner.value(trial, blur), inner.gradients(trial, blur)
        if iteration % 4 == 0:
            # What the projection removed points out of the domain, so it serves as the limits' force.
            forced = gradients.copy()
            forced[:-1, :, d:] += (wanted - trial)[:-1, :, d:] / (length[:, None] * metric[d:])
            best = np.maximum(best, inner.bound_by_curvature(value, forced))
            if iteration % 16 == 0 or not np.isfinite(best).all():
                best = np.maximum(best, inner.bound_by_limits(trial, value, gradients, none))
            if (np.fmin(value, values[-1]) - best).mean() <= _wanted(inner, moves, tolerance):
                break
        new, step = slopes(gradients), trial - moves
        accepted = value <= np.max(values[-8:], axis=0)
        spectral = total(step[..., d:] ** 2 / metric[d:]) / total(step * (new - slope))
        length = np.where(accepted, np.where(spectral > 0, np.minimum(spectral, 30 * length), 3 * length), length / 4)
        moves, slope = np.where(accepted[:, None], trial, moves), np.where(accepted[:, None], new, slope)
        values.append(np.where(accepted, value, values[-1]))
    return best
