"""Takes from each outcome a martingale that moves with it. `stdlib/finite/steadying.py` has the method.

The martingales are fitted and judged on pilot paths, which the estimates do not use.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..device import Paths
from ..model import Values
from .rollouts import MOST_DEFAULT_PATHS, RECORDINGS, Rollouts
from .tallies import Tally, Target

_WORTH_FITTING = 1e10  # arithmetic operations: on fewer, the kernel would take longer to compile than it can save
_SECONDS_NEEDED = 3
_PATH_OVERHEAD = 300  # the time spent on a path outside the kernel, as operations
_PAIRS, _PAIRS_AT_FIRST, _PAIRS_A_FEATURE = 4096, 1024, 6
_MOST_TIMES = 17  # at which a value function is fitted
_MOST_FITTED = 1000  # features, over all those times
_MOST_NUMBERS = 1 << 23  # in a recording, or in the tables
_ROUNDS, _BETTER = 3, 0.7
_PROMISING = 1.5  # a first fit is noisy, so one that does no good may lead to one that does
_ROUND_COST = 32  # in paths of an estimate, for each pair of a pilot
_RIDGE = 1e-6
Pairs = Mapping[int, Values]  # outputs, by the sign of their normal draws


@dataclass(frozen=True)
class Steadied(Rollouts):
    """Its estimates are of the outcomes less their martingales."""

    gain: float = 1.0  # the plain paths that one of these is worth, for the value

    first_batch = 1 << 14  # what is left of an outcome has longer tails, so its variance takes more paths to see

    def work(self) -> float:
        return super().work() + self.run.steps * self.run.facts["steadying"]["work"]

    def sampled(self, paths: Paths, precision: str, **changed: int) -> Values:
        found = self.launch("steadied", paths, precision, **changed)
        return _less(self, found, found["martingales"])


def steadied(point: Rollouts, precision: str, budget: float, target: Target) -> Rollouts:
    """The point itself, unless martingales are seen to bring its estimates to their targets with less work."""
    run, facts = point.run, point.run.facts.get("steadying")
    if not facts or run.watch.stopped or run.watch.seconds_left() < _SECONDS_NEEDED:
        return point
    outcomes, features = sum(facts["outcomes"].values()), facts["features"]
    states = sum(math.prod(shape) for _, shape, _ in run.facts["states"])
    pairs = min(_PAIRS, point.most_paths(budget) // 16)
    times = min(
        run.steps + 1, _MOST_TIMES, _MOST_FITTED // features, _MOST_NUMBERS // (2 * pairs * (states + 2 * outcomes))
    )
    if pairs < _PAIRS_A_FEATURE * features or times < 2 or run.steps * outcomes * features > _MOST_NUMBERS:
        return point
    few = Paths(min(pairs, _PAIRS_AT_FIRST), run.seed, RECORDINGS)
    if not _is_slow(point, {sign: point.sampled(few, precision, mirror=sign) for sign in (1, -1)}, target):
        return point

    def pilot(tables: Values, number: int) -> tuple[Steadied, Pairs]:
        trial = Steadied(run, point.buffers | tables, {**point.sizes, "outcomes": outcomes})
        paths, noted = Paths(pairs, run.seed, RECORDINGS, (number + 1) * pairs), {"record": 1, "recorded": times}
        return trial, {sign: trial.launch("steadied", paths, precision, mirror=sign, **noted) for sign in (1, -1)}

    shapes = {"centre": (states,), "scale": (states,), "weights": (outcomes, features + 1)}
    _, found = pilot({f"value {name}": np.zeros((run.steps, *shape)) for name, shape in shapes.items()}, 0)
    best, least = point, math.inf
    for number in range(1, _ROUNDS + 1):
        if run.watch.asked:
            break
        trial, found = pilot(_fitted(point, _joined(found), precision), number)
        trial, share, paths = _judged(point, trial, found, budget, target)
        best = trial if share < min(least, _BETTER) else best
        # Another round must promise a gain, and have enough work left to pay for itself.
        if not share < min(_BETTER * least, _PROMISING) or paths < _ROUND_COST * pairs:
            break
        least = share
    return best


def _tallies(point: Rollouts, outputs: Pairs) -> list[Tally]:
    """Of single paths, and of mirrored pairs if there are any."""
    tallies = [Tally(point.run.facts, mirrors) for mirrors in ((1,), (1, -1))[: 1 + point.run.facts["mirrors"]]]
    for tally in tallies:
        tally.add(outputs)
    return tallies


def _is_slow(point: Rollouts, outputs: Pairs, target: Target) -> bool:
    """Whether plain paths need much work, for an outcome that is seen to vary."""
    tallies = _tallies(point, outputs)
    varies = [np.any(each.stderr > 0) for each in tallies[0].estimates().values()]
    paths = min(tally.needs(target)[varies].max(initial=0) * len(tally.mirrors) for tally in tallies)
    return bool(paths > min(_WORTH_FITTING / point.work(), MOST_DEFAULT_PATHS))


def _judged(
    point: Rollouts, trial: Steadied, found: Pairs, budget: float, target: Target
) -> tuple[Steadied, float, float]:
    """The trial with each martingale shrunk to the part that helps, its score over the plain one, and its paths."""
    joined = _joined(found)
    values, martingales = _stacked(point, joined), joined["martingales"]
    left = values - values.mean(axis=1, keepdims=True) - martingales
    parts = np.clip(1 + np.nan_to_num((left * martingales).sum(axis=1) / np.square(martingales).sum(axis=1)), 0, 1)
    tallies = _tallies(
        trial, {sign: _less(point, each, parts[:, None] * each["martingales"]) for sign, each in found.items()}
    )
    targets = {name: target(name, estimate) for name, estimate in tallies[-1].estimates().items()}

    def score(sampler: Rollouts, tally: Tally) -> tuple[float, float, float]:
        """The work that would be done, times the mean factor by which variances would still miss their targets."""
        needs, most = tally.needs(lambda name, _: targets[name]) * len(tally.mirrors), sampler.most_paths(budget)
        paths = min(max(needs.max(), sampler.first_batch), most)
        return np.exp(np.log(np.maximum(needs, paths)).mean()) * (sampler.work() + _PATH_OVERHEAD), paths, needs[0]

    old, _, for_plain_value = min(score(point, tally) for tally in _tallies(point, found))
    new, paths, for_value = min(score(trial, tally) for tally in tallies)
    buffers = trial.buffers | {"value weights": parts[:, None] * trial.buffers["value weights"]}
    gain = for_plain_value / for_value if for_value else 1.0
    return replace(trial, buffers=buffers, gain=gain), new / old if np.isfinite(left).all() else math.inf, paths


def _joined(found: Pairs) -> Values:
    return {name: np.concatenate([each[name] for each in found.values()], axis=-1) for name in found[1]}


def _stacked(point: Rollouts, outputs: Values) -> np.ndarray:
    """The outcomes that have martingales, as (entries, paths)."""
    return np.vstack(
        [outputs[name].reshape(size, -1) for name, size in point.run.facts["steadying"]["outcomes"].items()]
    )


def _less(point: Rollouts, outputs: Values, martingales: np.ndarray) -> Values:
    sizes = point.run.facts["steadying"]["outcomes"]
    pieces = zip(sizes, np.split(martingales, np.cumsum(list(sizes.values()))[:-1]), strict=True)
    return outputs | {name: outputs[name] - piece.reshape(outputs[name].shape) for name, piece in pieces}


def _fitted(point: Rollouts, found: Values, precision: str) -> Values:
    """The kernel's tables, from a regression at each recorded time of what was still to come.

    The recording's own martingales are taken off that, so each round of fitting sees less noise than the last.
    """
    run, sizes = point.run, point.run.facts["steadying"]["outcomes"]
    last, count = len(found["recorded states"]) - 1, found["path cost"].size
    outcomes, rows = _stacked(point, found) - found["martingales"], []
    for row, states in enumerate(found["recorded states"]):
        alive = found["recorded alive"][row] if "recorded alive" in found else np.ones(count)
        so_far = {name: found[f"recorded {name}"][row] for name in sizes if f"recorded {name}" in found}
        to_come = outcomes + found["recorded martingales"][row]
        to_come -= _stacked(point, {name: np.zeros((size, count)) for name, size in sizes.items()} | so_far)
        centre = np.nan_to_num(states @ alive / alive.sum())
        deviations = states - centre[:, None]
        spread = np.nan_to_num(np.sqrt(np.square(deviations) @ alive / alive.sum()))
        spread *= spread > 100 * np.finfo(precision).eps * np.abs(centre)
        # A start may be the same on all paths, and then only tells where the states are.
        weights = _regression(point, deviations * _inverse(spread)[:, None], alive, to_come) if row else None
        rows.append({"centre": centre, "spread": spread, "weights": weights})
    rows[0] = rows[1] | {"centre": rows[0]["centre"]}
    places = np.interp(np.arange(1, run.steps + 1), np.arange(last + 1) * run.steps // last, np.arange(last + 1))
    centre, spread, weights = (_between(np.array([each[name] for each in rows]), places) for name in rows[0])
    own_cost = np.zeros((*weights.shape[:2], 1))
    own_cost[:, 0] = "path cost" in sizes
    weights = np.concatenate([weights, own_cost], axis=2)
    return {"value centre": centre, "value scale": _inverse(spread), "value weights": weights}


def _regression(point: Rollouts, standard: np.ndarray, alive: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The weights of the features, for each row of `targets`. A constant is fitted too, and left out."""
    terms = point.run.call("value features", {"standard states": standard}, {"paths": alive.size})
    features = np.vstack([np.ones(alive.size), *terms.values()]) * alive
    gram = features @ features.T
    if not (np.isfinite(gram).all() and gram[0, 0] > 10 * len(gram)):
        return np.zeros((len(targets), len(gram) - 1))
    # The ridge would take a share of a large mean for a slope.
    moments = features @ (targets - np.outer(targets @ alive / gram[0, 0], alive)).T
    ridge = np.diag(_RIDGE * (gram.diagonal() + gram[0, 0]))
    return np.linalg.solve(gram + ridge, moments)[1:].T


def _inverse(spread: np.ndarray) -> np.ndarray:
    return np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)


def _between(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Rows at places that need not be whole."""
    below = np.minimum(places.astype(int), len(table) - 2)
    share = (places - below).reshape(-1, *[1] * (table.ndim - 1))
    return table[below] + share * (table[below + 1] - table[below])
