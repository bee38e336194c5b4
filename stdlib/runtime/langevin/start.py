"""Where a search starts: the spec's own values, and a policy under which the cost and its gradient are finite."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..device import Paths
from ..errors import SpecError
from ..finite.law import rollouts_of
from ..finite.rollouts import RECORDINGS, Rollouts
from ..run import Run
from .constraints import idle_penalties
from .first_size import sized
from .knots import shortened, with_knots_of
from .lures import LURES
from .network import OFFSET, affine, output_box, outputs_of_controls
from .references import References
from .resume import moved_to, resume
from .search import Box, Search, changed
from .warm_start import KINK_WIDTHS, solve_without_noise, warm_start

_PARTICLES, _PARTICLES_WITH_ENTROPY = 64, 256
_MOST_KNOTS = 100  # for weights in continuous time, where more only add noise to each
_PILOT_PATHS = 256
_MOST_EXTENSIONS = 24
_SMALL_SIZES = (1e-2, 1e-6, 1e-10, 1e-14)  # of an action whose units are not yet known
_STEEP, _JUMP = 3e-4, 0.99  # a finite slope gives 1e-4, and a jump 1


def begin(run: Run, references: References, rng: np.random.Generator, earlier: Rollouts | None) -> Search:
    facts, settings = run.facts, run.call("settings")
    smooth_in_time = facts["continuous"] and not facts["network"]
    knots = run.options.get("knots", min(run.steps, _MOST_KNOTS) if smooth_in_time else run.steps)
    if knots > run.steps:
        raise SpecError(f"the option knots cannot be {knots}; there are only {run.steps} steps")
    particles = run.options.get("particles", _PARTICLES_WITH_ENTROPY if settings["entropy"] else _PARTICLES)
    sizes = {"knots": knots, "particles": particles, "neurons": 0} | {each["flag"]: 0 for each in facts["network"]}
    buffers = {name: np.array(settings[f"{name} start"]) for name, _, _ in facts["learned"]}
    buffers |= references.draw(knots, particles, independent=bool(settings["entropy"]))
    bounds: dict[str, Box] = {name: (settings[f"{name} low"], settings[f"{name} high"]) for name in buffers}
    buffers |= idle_penalties(run) | {KINK_WIDTHS: np.zeros(facts["kinks"]), LURES: np.zeros(facts["lures"])}
    search = Search(rollouts_of(run, buffers, sizes), bounds, rng)
    if earlier and _is_finite(point := moved_to(search, earlier)):
        resume(search, point)
    elif facts["network"]:
        _start_network(search)
    if facts["network"]:
        bounds[OFFSET] = output_box(search.point)
    pilot = _pilot(run)
    search.point.require_finite(search.point.outputs(pilot), pilot)
    search.measure()
    return search


def _pilot(run: Run) -> Paths:
    return Paths(_PILOT_PATHS if run.facts["random"] else 1, run.seed, RECORDINGS)


def _is_finite(point: Rollouts) -> bool:
    outputs = point.outputs(_pilot(point.run))
    return bool(np.isfinite(np.square(outputs["path cost"]).sum() + outputs["state size"].sum()))


def _start_network(search: Search) -> None:
    point = search.point
    states = sum(math.prod(shape) for _, shape, _ in search.run.facts["states"])
    low, high = output_box(point)
    starts = (changed(point, affine(point.sizes["knots"], states, offset)) for offset in _constant_outputs(low, high))
    idle = next(starts)
    found = idle if _is_finite(idle) else next(filter(_is_finite, starts), None)
    if found and found is not idle:
        found = _mostly_idle(found, idle)
    elif found and np.isfinite(high - low).any():
        found = _off_plateau(idle, next(starts))
    search.point = _off_singular_bounds(found) if found else idle
    if not found and point.sizes["knots"] == search.run.steps and not search.run.facts["weights"]:
        _lengthen_horizon(search)


def _mostly_idle(point: Rollouts, idle: Rollouts) -> Rollouts:
    """Takes back each control that a finite cost does not need."""
    for _, own in outputs_of_controls(point):
        offset = point.buffers[OFFSET].copy()
        offset[:, own] = idle.buffers[OFFSET][:, own]
        point = calmer if _is_finite(calmer := changed(point, {OFFSET: offset})) else point
    return point


def _off_plateau(idle: Rollouts, middle: Rollouts) -> Rollouts:
    """An idle control may switch the noise off, and with it all sign of what acting could gain."""
    if not idle.run.facts["random"]:
        return idle
    still, moving = (each.outputs(_pilot(idle.run))["path cost"] for each in (idle, middle))
    return middle if np.ptp(still) == 0 and moving.mean() < still.mean() and _is_finite(middle) else idle


def _constant_outputs(low: np.ndarray, high: np.ndarray) -> Iterator[np.ndarray]:
    """The output nearest zero, then others ever further from the obvious."""
    nearest, width = np.clip(0, low, high), high - low
    yield nearest
    for power in sorted(range(-9, 10), key=lambda power: (abs(power), power)):
        size, share = 10.0**power, 1 / (1 + 10.0**-power)
        inward = np.where(nearest == high, -1, 1)
        for sign in (1, -1):
            outward = nearest + np.where((nearest == low) | (nearest == high), inward, sign) * size
            yield np.where(np.isfinite(width), low + share * width, np.clip(outward, low, high))


def _off_singular_bounds(point: Rollouts) -> Rollouts:
    """Makes a control stay inside its box if the cost or its slope is infinite on the edge, as with log or sqrt."""
    low, high = output_box(point)
    for control, own in outputs_of_controls(point):
        if any(_is_singular(point, own, edge[own], inward) for edge, inward in ((low, 1), (high, -1))):
            flagged = replace(point, sizes={**point.sizes, control["flag"]: 1})
            starts = (changed(flagged, {OFFSET: _inside(point, own, least)}) for least in _SMALL_SIZES)
            if inside := next(filter(_is_finite, starts), None):
                bounded = np.zeros(low.size, bool)
                bounded[own] = (np.isfinite(low) | np.isfinite(high))[own]
                point = sized(inside, control, bounded, _pilot(point.run))
    return point


def _inside(point: Rollouts, own: slice, least: float) -> np.ndarray:
    """The offsets that give the same actions once a control stays inside, but at `least` off its bounds."""
    offset, (low, high) = point.buffers[OFFSET].copy(), (end[own] for end in output_box(point))
    distance = np.where(np.isfinite(low), offset[:, own] - low, high - offset[:, own])
    share = np.clip(distance / (high - low), least, 1 - least)
    one_sided = np.where(np.isfinite(distance), np.log(np.where(distance > 0, distance, least)), offset[:, own])
    offset[:, own] = np.where(np.isfinite(high - low), np.log(share / (1 - share)), one_sided)
    return offset


def _is_singular(point: Rollouts, own: slice, edge: np.ndarray, inward: int) -> bool:
    if not np.isfinite(edge).any():
        return False

    def cost(knot: int, distance: float) -> np.ndarray:
        offset = point.buffers[OFFSET].copy()
        size = np.abs(offset[knot, own] - edge) + np.abs(edge)
        moved = edge + inward * distance * np.where(size, size, 1)
        offset[knot, own] = np.where(np.isfinite(edge), moved, offset[knot, own])
        return changed(point, {OFFSET: offset}).outputs(_pilot(point.run))["path cost"]

    for knot in (-1, point.sizes["knots"] // 2):  # the last action may come too late to matter
        if not np.isfinite(on_edge := cost(knot, 0)).all():
            return True
        for size in _SMALL_SIZES:
            near, far = (np.abs(cost(knot, size * distance) - on_edge).mean() for distance in (1e-7, 1e-3))
            if math.isfinite(far):
                break
        if _JUMP * far > near > _STEEP * far + 1e-14 * np.abs(on_edge).mean():
            return True
    return False


def _lengthen_horizon(search: Search) -> None:
    """Tames paths that blow up without feedback, by solving on the longest horizon that they survive, repeatedly."""
    run, steps, solved = search.run, search.run.steps, 0
    whole = replace(search.point, run=replace(run, options={**run.options, "iterations": 300}, callback=None))
    for _ in range(_MOST_EXTENSIONS):
        count = steps
        while count > solved and not _is_finite(shortened(whole, count)):
            count = solved + (count - solved) // 2
        if count == steps:
            search.point = replace(whole, run=run)
        if count in (solved, steps):
            return
        # The last steps before a blow-up are too wild to learn from.
        solved += max(1, (count - solved) * 2 // 3)
        part = Search(shortened(whole, solved), search.bounds | {OFFSET: output_box(whole)}, search.rng)
        part.measure()
        if run.facts["random"]:
            warm_start(part, until=1)
        else:
            solve_without_noise(part)
        whole = with_knots_of(whole, part.point, last=solved * 2 // 3)
