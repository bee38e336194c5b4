"""Keeps the default policy network well conditioned as the paths move. Its formula is in `library/policy.ctl`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..device import Paths
from ..finite.rollouts import Rollouts
from ..model import Values
from .search import Box, Search, changed

CENTRE, SCALE, OFFSET, GAIN = "policy centre", "policy scale", "policy offset", "policy gain"
W, B, C = "policy w", "policy b", "policy c"
LIMIT = "policy limit"
PER_KNOT = (CENTRE, SCALE, OFFSET, GAIN, W, B, C)
_NUDGE = 0.3  # in units
_NO_BOX = (np.array(-math.inf), np.array(math.inf))
_MOST_RECORDED = 1 << 22  # numbers


def affine(knots: int, states: int, offset: np.ndarray) -> Values:
    """A network that has no neurons and ignores the states."""
    controls = offset.size
    shapes = [(states,), (states,), (controls,), (controls, states), (0, states), (0,), (0, controls)]
    zeros = {name: np.zeros((knots, *shape)) for name, shape in zip(PER_KNOT, shapes, strict=True)}
    return zeros | {OFFSET: np.tile(offset, (knots, 1)), LIMIT: np.array(math.inf)}


def add_neurons(search: Search, count: int) -> None:
    """Neurons that bend the policy where the paths are. Their outputs start at zero, so the policy is unchanged."""
    point = search.point
    knots, controls, states = point.buffers[GAIN].shape
    directions = search.rng.standard_normal((count, states))
    lengths = np.exp(search.rng.uniform(math.log(0.5), math.log(2), (count, 1)))
    fresh = {
        W: lengths * directions / np.linalg.norm(directions, axis=1, keepdims=True),
        B: lengths[:, 0] * search.rng.permutation(np.linspace(-2, 2, count + 2)[1:-1]),
        C: np.zeros((count, controls)),
    }
    point = changed(point, {name: np.repeat(values[None], knots, axis=0) for name, values in fresh.items()})
    search.point = replace(point, sizes={**point.sizes, "neurons": count})


def standardise(search: Search) -> None:
    """Measures the states in deviations from their mean at each knot. The actions on the paths stay as they are."""
    point, run = search.point, search.run
    old = point.buffers
    width = (run.steps + 1) * (old[GAIN].shape[2] + 2 * old[GAIN].shape[1])
    paths = search.fresh(int(np.clip(_MOST_RECORDED // width, 32, 256)))
    recorded = point.record(paths)
    finite = np.isfinite(recorded["path cost"] + recorded["state size"])
    if not finite.any():
        return
    states, raw, actions = (recorded[f"recorded {key}"][:-1, :, finite] for key in ("states", "raw", "actions"))
    centre, spread = _by_knot(point, _as_read(point, states))
    spread = np.maximum(np.maximum(spread, np.median(spread, axis=0) / 4), _reach(search, paths, recorded))
    varies = (spread > 1e-12 * np.abs(centre)) & run.facts["random"]
    scale = np.divide(np.where(_in_logs(point), -1, 1), spread, out=np.zeros_like(spread), where=varies)
    shift, stretch = (centre - old[CENTRE]) * old[SCALE], (np.abs(old[SCALE]) * spread * varies)[:, None]
    new = {CENTRE: centre, SCALE: scale, GAIN: old[GAIN] * stretch, W: old[W] * stretch, C: old[C].copy()}
    new[OFFSET] = old[OFFSET] + np.einsum("kpd,kd->kp", old[GAIN], shift)
    new[B] = old[B] + np.einsum("knd,kd->kn", old[W], shift)
    _return_to_balls(point, new, raw, actions)
    search.bounds[OFFSET] = _NO_BOX if search.guided else _return_to_box(point, new, raw)
    search.point, search.output_spread = changed(point, new), _by_knot(point, raw)[1]


def _in_logs(point: Rollouts) -> np.ndarray:
    return point.buffers[SCALE].min(axis=0) < 0


def _as_read(point: Rollouts, states: np.ndarray) -> np.ndarray:
    """States by (step, state, path) as the network reads them. One that has no logarithm counts as typical."""
    if not (logs := _in_logs(point)).any():
        return states
    read, chosen = states.copy(), states[:, logs]
    read[:, logs] = np.log(np.where(chosen > 0, chosen, np.abs(chosen).mean(axis=2, keepdims=True)))
    return read


def _reach(search: Search, paths: Paths, recorded: Values) -> np.ndarray:
    """How far a nudge of the actions moves the states. A narrower scale would not survive the next few steps."""
    point, few = search.point, replace(paths, count=min(paths.count, 32))
    nudge = _NUDGE * search.probed[OFFSET] * search.directions({OFFSET: search.probed[OFFSET].shape})[OFFSET]
    nudged = (changed(point, {OFFSET: point.buffers[OFFSET] + sign * nudge}).record(few) for sign in (1, -1))
    before = _as_read(point, recorded["recorded states"][:-1, :, : few.count])
    moved = np.fmax(*(np.abs(_as_read(point, each["recorded states"][:-1]) - before) for each in nudged))
    return _by_knot(point, np.nan_to_num(moved, posinf=0))[0]


def output_box(point: Rollouts) -> tuple[np.ndarray, np.ndarray]:
    """The range of the network's output outside which the action no longer changes."""
    settings, smooth = point.run.call("settings"), stays_inside(point)
    return np.where(smooth, -np.inf, settings[f"{OFFSET} low"]), np.where(smooth, np.inf, settings[f"{OFFSET} high"])


def outputs_of_controls(point: Rollouts) -> list[tuple[dict[str, Any], slice]]:
    """Each control of the network, with its part of the output."""
    controls = point.run.facts["network"]
    ends = itertools.accumulate((control["size"] for control in controls), initial=0)
    return list(zip(controls, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))


def on_simplex(point: Rollouts) -> np.ndarray:
    """Which outputs are the logarithms of shares."""
    return _by_output(point, lambda control: control["simplex"])


def stays_inside(point: Rollouts) -> np.ndarray:
    """Which outputs give actions that approach their bounds and never reach them."""
    return _by_output(point, lambda control: point.sizes[control["flag"]] > 0)


def _by_output(point: Rollouts, test: Callable[[dict[str, Any]], bool]) -> np.ndarray:
    controls = point.run.facts["network"]
    return np.repeat([test(each) for each in controls], [each["size"] for each in controls])


def at_knots(point: Rollouts, knots: np.ndarray | slice) -> Values:
    """The network's coefficients at some knots."""
    return {name: point.buffers[name][knots] for name in PER_KNOT}


def spread_units(search: Search) -> None:
    """Sets the units of the whole network from that of its output."""
    buffers = search.point.buffers
    low, high = output_box(search.point)
    # The spread of an output that is mostly clipped says little about the steps that it can bear.
    output = np.hypot(search.probed[OFFSET], np.minimum(search.output_spread, (high - low) / 4))
    search.units[OFFSET] = output
    if search.run.facts["random"] and not search.open_loop:
        share = 1 / math.sqrt(buffers[GAIN].shape[2])
        search.units[GAIN] = share * output[:, :, None]
        if buffers[B].size:
            search.units |= {W: np.array(share), B: np.array(1.0), C: 4 * output[:, None, :]}


def lend_feedback(search: Search) -> None:
    """At a start that is the same on all paths, no feedback can be learnt. The next knot's is the best guess."""
    point = search.point
    buffers = {name: point.buffers[name].copy() for name in PER_KNOT}
    recorded = point.record(search.fresh(8))
    start = recorded["recorded states"][0]
    if point.sizes["knots"] != search.run.steps or search.run.steps < 2 or np.ptp(start, axis=1).any():
        return
    for values in buffers.values():
        values[0] = values[1]
    lent = changed(point, buffers).record(search.fresh(1))["recorded raw"][0, :, 0]
    buffers[OFFSET][0] += recorded["recorded raw"][0, :, 0] - lent
    search.point = changed(point, buffers)


def _knot_starts(point: Rollouts) -> np.ndarray:
    knots = point.sizes["knots"]
    return -(-np.arange(knots) * point.run.steps // knots)


def _by_knot(point: Rollouts, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of (steps, size, paths) over the paths and the steps of each knot."""
    starts = _knot_starts(point)
    counts = np.diff(starts, append=len(values))
    mean = np.add.reduceat(values.mean(axis=2), starts) / counts[:, None]
    squares = np.square(values - np.repeat(mean, counts, axis=0)[:, :, None]).mean(axis=2)
    return mean, np.sqrt(np.add.reduceat(squares, starts) / counts[:, None])


def _return_to_box(point: Rollouts, buffers: Values, raw: np.ndarray) -> Box:
    """Brings an output that is clipped on every path, and so has no gradient, back to its bound.

    Returns the range of offsets within which some path is not clipped.
    """
    low, high = output_box(point)
    if not point.run.facts["random"]:
        return low, high
    least = np.minimum.reduceat(raw.min(axis=2), _knot_starts(point))
    most = np.maximum.reduceat(raw.max(axis=2), _knot_starts(point))
    # Flattened too, or paths that were not sampled would come far off the bound.
    kept = np.where((most < low) | (least > high), 0.1, 1.0)
    buffers[GAIN] *= kept[:, :, None]
    buffers[C] *= kept[:, None, :]
    box = low - kept * (most - buffers[OFFSET]), high - kept * (least - buffers[OFFSET])
    buffers[OFFSET] = np.where(most < low, box[0], np.where(least > high, box[1], buffers[OFFSET]))
    return box


def _return_to_balls(point: Rollouts, buffers: Values, raw: np.ndarray, actions: np.ndarray) -> None:
    """Shrinks an output that lies outside its ball on every path, where no gradient would bring it back."""
    for control, own in outputs_of_controls(point):
        if control["ball"]:
            among_all = slice(control["position"], control["position"] + control["size"])
            kept = np.nan_to_num(
                np.linalg.norm(actions[:, among_all], axis=1) / np.linalg.norm(raw[:, own], axis=1), nan=1
            )
            factor = np.maximum.reduceat(kept.max(axis=1), _knot_starts(point))
            factor = np.where(factor < 1, factor * (1 - 1e-12), 1)[:, None]
            buffers[OFFSET][:, own] *= factor
            buffers[GAIN][:, own] *= factor[:, None]
            buffers[C][:, :, own] *= factor[:, None]
