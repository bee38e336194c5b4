"""Compares each printed derivative with central differences of the printed function, along random directions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ctlc.compiler.equations.evaluation import Point
from ctlc.compiler.equations.vocabulary import Claim, is_weight
from ctlc.compiler.graph import Buffer, buffers_read, walk

if TYPE_CHECKING:
    from ctlc.compiler.equations import Equations

TOLERANCE = 1e-5
_PATHS, _PARTICLES = 2, 3
_POINTS, _ATTEMPTS = 3, 12
_STEPS = (1e-5, 1e-3, 1e-7, 1e-9)  # relative; a smaller one gets past a kink, a larger one past rounding
_ROUNDING = 1e-7  # of a function's size: a change below this cannot be measured


class Verdict(NamedTuple):
    formula: str
    error: float  # relative, at the worst point; NaN if no point had finite values
    verdict: str  # "ok", "wrong" or "not checked"


def verify(equations: Equations, params: Mapping[str, np.ndarray]) -> list[Verdict]:
    random = np.random.default_rng(0)
    errors: dict[Claim, list[float]] = {claim: [] for claim in equations.derivation.claims}
    for attempt in range(_ATTEMPTS):
        pending = [claim for claim, found in errors.items() if len(found) < _POINTS]
        given = _inputs(equations, params, random, attempt) if pending else {}
        for claim in pending:
            with np.errstate(all="ignore"):
                error = _error(equations, claim, given, random)
            errors[claim] += [error] * math.isfinite(error)
    rows = []
    for claim, found in errors.items():
        error = max(found, default=math.nan)
        verdict = "not checked" if not found else "ok" if error <= TOLERANCE else "wrong"
        rows.append(Verdict(equations.statement.names[claim.derivative], error, verdict))
    return rows


def _inputs(
    equations: Equations, params: Mapping[str, np.ndarray], random: np.random.Generator, attempt: int
) -> dict[str, np.ndarray]:
    """A point near the start. Later attempts come closer and keep to positive values, where more is defined."""
    statement, names, problem = equations.statement, equations.statement.names, equations.statement.problem
    spread, defined = 0.5 ** (1 + attempt // 2), {formula.name for formula in equations.formulas}
    shared = {*statement.policies.learned, *(a.buffer for a in problem.learned), *(a.buffer for a in problem.distances)}
    uniform = {draw.buffer for draw in (*problem.start_draws, *problem.step_draws) if draw.law == "uniform"}

    def draw(buffer: Buffer) -> np.ndarray:
        if is_weight(buffer):
            shape = (*buffer.shape[1:], 1, _PARTICLES)
        else:
            cloud = _PARTICLES if buffer in equations.derivation.relaxed else 1
            shape = (*buffer.shape, 1 if buffer in shared else _PATHS, cloud)
        if buffer in uniform:
            return random.uniform(0.05, 0.95, tuple(map(int, shape)))
        signs = 1 if attempt % 2 else random.choice([-1, 1], tuple(map(int, shape)))
        return 2 * spread * signs * random.uniform(0.1, 1, tuple(map(int, shape)))

    step = float(params.get("time step", 0.01))
    given = {"dt": np.full((1, 1), step), "t": np.full((1, 1), step * random.integers(params.get("step count", 1)))}
    roots = [node for section in equations.sections for array in section.formulas.values() for node in array.nodes]
    for buffer in dict.fromkeys([*buffers_read(roots), *_variables(equations)]):
        if buffer.name in params:
            given[names[buffer]] = np.asarray(params[buffer.name], float)[..., None, None]
        elif names[buffer] not in defined and names[buffer] not in given:
            given[names[buffer]] = draw(buffer)
    point = Point(equations.formulas, dict(given))
    subscripts = walk([node for node in walk(roots) if node.op == "index"], lambda node: node.op == "floor")
    counters = {node.data for node in subscripts if node.op == "load"}  # they must stay whole
    for state, start in statement.starts.items():
        centre = point[names[start]]
        given[names[state]] = centre + np.where(centre == 0, 1, np.abs(centre)) * draw(state) / 2 * (
            state not in counters
        )
    for unit in statement.policies.units:  # so that the default policy sees states of about unit size
        size = max(float(np.abs(given[names[state]]).max(initial=1)) for state in statement.states)
        given[names[unit]] = given[names[unit]][..., :1, :] / size
    return given


def _variables(equations: Equations) -> Iterator[Buffer]:
    return (variable for claim in equations.derivation.claims for variable in claim.variables)


def _error(equations: Equations, claim: Claim, given: dict[str, np.ndarray], random: np.random.Generator) -> float:
    names, formulas = equations.statement.names, equations.formulas
    here = Point(formulas, given)
    given = given | {names[buffer]: here[names[buffer]] for buffer in claim.fixed}
    directions = {}
    for name in (names[variable] for variable in claim.variables):
        shape = here[name].shape if name in given or _is_mean(equations, name) else (*here[name].shape[:-2], _PATHS, 1)
        directions[name] = random.standard_normal(shape) * np.where(here[name] == 0, 1, np.abs(here[name]))
    reweighting = np.zeros(_PARTICLES) if directions else random.standard_normal(_PARTICLES)
    reweighting -= reweighting.mean()

    def moved(step: float) -> np.ndarray:
        point = Point(formulas, given, {name: step * each for name, each in directions.items()}, 1 + step * reweighting)
        values = _joined([point[names[function]] for function in claim.functions])
        return values if claim.jacobian else np.mean(values * point.masses)

    derivative = here[names[claim.derivative]]
    direction = _joined(list(directions.values())) if directions else reweighting[None, None]
    if claim.jacobian:
        terms = derivative * direction
        expected, size = terms.sum(axis=1) - direction * claim.increments, np.abs(terms).sum(axis=1)
    else:
        terms = _joined([derivative]) * direction
        expected, size = terms.sum(axis=0).mean(), np.abs(terms).sum(axis=0).mean()
    best = math.nan
    for step in _STEPS:
        up, down = moved(step), moved(-step)
        found = (up - down) / (2 * step)
        scale = np.maximum(size, np.abs(found)) + _ROUNDING * np.abs(up) + np.finfo(float).tiny
        best = float(np.fmin(best, np.max(np.abs(found - expected) / scale)))
        if best <= TOLERANCE / 100:
            break
    return best


def _is_mean(equations: Equations, name: str) -> bool:
    statement = equations.statement
    return any(link.function and statement.names[buffer] == name for buffer, link in statement.links.items())


def _joined(tables: list[np.ndarray]) -> np.ndarray:
    """The entries of some arrays as one vector, for each path and particle."""
    full = [np.broadcast_to(table, (*table.shape[:-2], _PATHS, _PARTICLES)) for table in tables]
    return np.concatenate([table.reshape(-1, _PATHS, _PARTICLES) for table in full])
