"""What is found once a solve: where the reference laws lie, their constants, and the outcomes of a step's noise."""

from __future__ import annotations

import functools
import itertools
import math
import statistics

import numpy as np

from ..errors import SolveError, located
from ..model import Values
from ..numerics.gibbs import draw_gibbs, log_normaliser
from ..result import Estimate
from ..run import Run
from .tables import normal_table

_DRAWS, _PUSHES = 1024, 32
_MOST_OUTCOMES = 256


def reference_window(run: Run, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, Estimate]:
    """The centre and scale of the position under the reference laws, and the log of their missing constant."""
    rng, sizes = np.random.default_rng(run.seed), {name: size for name, size, _, _ in run.facts["free controls"]}
    actions, constant, error = dict[str, np.ndarray](), 0.0, 0.0
    for number, law in enumerate(run.facts["references"]):
        if law["coordinates"] is None:
            draws = {
                name: (rng.standard_normal if kind == "normal" else rng.random)((*shape, _DRAWS))
                for name, shape, kind in law["draws"]
            }
            given = {**draws, "all states": np.tile(state, _DRAWS)}
            drawn = run.call(f"reference {number}", given, {"paths": _DRAWS, "step": 0})["actions"]
        else:
            energy, slope, action = (functools.partial(_at, run, number, key) for key in ("energy", "slope", "actions"))
            points = draw_gibbs(
                energy, slope, (max(_DRAWS, 4 * law["coordinates"]), law["coordinates"]), rng, law["place"]
            )
            log_mass, stderr = log_normaliser(energy, points, rng)
            drawn, constant, error = action(points).T, constant + log_mass, math.hypot(error, stderr)
        ends = np.cumsum([sizes[name] for name in law["controls"]])
        actions |= dict(zip(law["controls"], np.split(drawn, ends[:-1]), strict=True))
    bounds = run.call("action bounds", {"all states": state}, {"paths": 1, "step": 0})
    places = {name: place for name, _, place in run.facts["controls"]}
    windows, start = list[tuple[float, float]](), 0
    for name, size, coordinates, kind in run.facts["free controls"]:
        low, high = (bounds[side][start : start + size, 0] for side in ("low", "high"))
        if (low > high).any():
            message = f"the reference law of {name} has no weight within the control's bounds"
            raise SolveError(located(places[name], message, "choose a law that overlaps them"))
        if kind == "box":
            windows += map(_window, actions[name], low, high)
        else:
            windows += [(0.0, 1.5 if kind == "simplex" else 1.0)] * coordinates
        start += size
    centre, scale = np.array(windows).T
    return centre, scale, Estimate(constant, error)


def reach(run: Run, state: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """How far apart (steps, d, 1) actions from the reference window take the states, if each is kept up."""
    positions = centre[:, None] + scale[:, None] * np.random.default_rng(0).standard_normal((len(centre), _PUSHES))
    states, spreads = np.tile(state, _PUSHES), []
    for time in range(run.steps):
        given = {"all states": states, "action position": positions}
        states = run.call("pushed", given, {"paths": _PUSHES, "step": time})["value"]
        spreads.append(np.sort(np.abs(states - np.roll(states, 1, axis=1)))[:, _PUSHES // 2])
    return np.where(np.isfinite(spreads), spreads, 0)[..., None]


def _at(run: Run, number: int, key: str, points: np.ndarray) -> np.ndarray:
    return np.array(run.call(f"reference {number}", {"action position": points.T}, {"paths": len(points)})[key].T)


def _window(actions: np.ndarray, low: float, high: float) -> tuple[float, float]:
    if math.isfinite(low) and math.isfinite(high):
        return 0.0, 1.0
    if math.isfinite(low) or math.isfinite(high):
        log_gap = math.log(np.median(np.abs(actions - (low if math.isfinite(low) else high))))
        return (log_gap if math.isfinite(low) else -log_gap), 1.3
    first, middle, last = np.quantile(actions, [0.16, 0.5, 0.84])
    return float(middle), float(last - first) / 2


def outcome_table(run: Run) -> Values:
    """Draws and weights over which a step in discrete time takes its expectation."""
    laws = run.facts["draw laws"]
    if run.facts["continuous"] or not laws:
        return {"outcome draws": np.zeros((0, len(laws))), "outcome weights": np.zeros(0)}
    if len(laws) <= 8:
        for nodes in (24, 12, 6):
            rules = [_rule(run, entry, nodes) for entry in range(len(laws))]
            if math.prod(len(weights) for _, weights in rules) <= (_MOST_OUTCOMES if nodes == 6 else 64):
                draws, weights = (np.array(list(itertools.product(*each))) for each in zip(*rules, strict=True))
                return {"outcome draws": draws, "outcome weights": weights.prod(axis=1)}
    normals = normal_table(max(64, 2 * len(laws)), len(laws), 0).normals
    draws = np.where(np.array(laws) == "normal", normals, np.vectorize(statistics.NormalDist().cdf)(normals))
    return {"outcome draws": draws, "outcome weights": np.full(len(draws), 1 / len(draws))}


def _rule(run: Run, entry: int, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's rule for one draw, unless the noise takes only a few values along it, as that of `choice` does."""
    laws, fine = run.facts["draw laws"], 1 << 16
    if laws[entry] == "normal":
        points, weights = np.polynomial.hermite_e.hermegauss(min(nodes, 12))
        return points, weights / weights.sum()
    draws = np.tile([[0.5 * (law == "uniform")] for law in laws], fine)
    draws[entry] = (np.arange(fine) + 0.5) / fine
    values = run.call("noise", {"all draws": draws}, {"paths": fine, "step": 0})["value"]
    starts = np.flatnonzero(np.diff(values, prepend=np.nan))
    if len(starts) <= _MOST_OUTCOMES:
        counts = np.diff(starts, append=fine)
        return (starts + counts / 2) / fine, counts / fine
    points, weights = np.polynomial.legendre.leggauss(nodes)
    return (points + 1) / 2, weights / 2
