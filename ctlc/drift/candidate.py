"""A candidate V in the scope of a spec, and its nonlinear generator H(V), as numpy functions of the states."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from ctlc.build import generate_model
from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.checker import domains
from ctlc.compiler.checker.context import Context
from ctlc.compiler.checker.sources import read_text, with_imports
from ctlc.compiler.checker.statements import build_problem
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Buffer, Level
from ctlc.compiler.model_code import algorithm_source, model_data
from ctlc.compiler.problem import Problem
from ctlc.compiler.program import Function, Plan
from ctlc.compiler.tangents import Tangent
from ctlc.dsl import syntax
from ctlc.dsl.parser import parse, parse_expression
from ctlc.stdlib.endless.stationary import Chain, stationary_objection
from ctlc.stdlib.finite.policies import split
from ctlc.stdlib.runtime.errors import SpecError
from ctlc.stdlib.runtime.model import evaluate

_REPORT = "candidate V"  # with a space, so that no report of the spec has this name
_DRAWS, _ASCENTS = 128, 40
_LAST_UNIFORM = 8.0  # beyond this normal quantile a uniform rounds to 1
_FAR = 50.0  # standard deviations of a draw


def with_candidate(spec: Path, expression: str, consts: Mapping[str, Any]) -> Problem:
    """The problem of a spec that has been checked, with V as its only report."""
    value, context = parse_expression(expression, "--drift"), Context(spec.parent)
    own = parse(read_text(spec), spec.name)
    statements, _ = with_imports(own, spec.name, spec.parent)
    line = syntax.Equation(value.span, "report", syntax.Name(value.span, _REPORT), value)
    try:
        problem = build_problem([*statements, line], value.span, context, consts)
    except SpecError as error:
        raise SpecError(str(error).replace("a report cannot", "V cannot")) from None
    problem = replace(problem, reports={_REPORT: problem.reports[_REPORT]}, running=graph.ZERO)
    for feature, span in problem.features.items():
        raise span.error(f"the drift check does not handle {feature}", "it needs a Markov chain")
    if reason := stationary_objection(problem, "the drift check"):
        raise SpecError(reason)
    if problem.reports[_REPORT].shape:
        raise value.span.error("V must be a single number", "add up its entries with sum(...)")
    if not graph.dependents(problem.reports[_REPORT].nodes, [state.buffer for state in problem.states]):
        raise value.span.error("V depends on no state", "write a function that grows far away, such as 0.1 * x^2")
    return problem


class Candidate:
    """States are columns: (states, points)."""

    def __init__(self, problem: Problem) -> None:
        chain, draws = Chain(problem), [draw.buffer for draw in problem.step_draws]
        self.size = chain.size
        self.names = [
            f"{state.buffer.name}{list(index) or ''}"
            for state in problem.states
            for index in np.ndindex(*_shape(state.buffer))
        ]
        self._uniform = np.array(
            [d.law == "uniform" for d in problem.step_draws for _ in range(read(d.buffer).size)], bool
        )
        self._is_diffusion = all(state.motion for state in problem.states)
        v = chain.closed(problem.reports[_REPORT])
        results = {
            "value": v,
            "start": arrays.flatten(state.initial for state in problem.states),
            "bounded": arrays.flatten(chain.closed(domains.project(read(s.buffer), s.domain)) for s in problem.states),
        } | (_generator_terms(chain, v) if self._is_diffusion else _transition_terms(chain, v, draws))
        noise = split(read(Buffer("all draws", (len(self._uniform),), Level.PATH)), draws)
        plan = Plan(
            [],
            [Function(name, "", {"": arrays.substitute(each, noise)}, per_path=True) for name, each in results.items()],
            {},
        )
        scope: dict[str, Any] = {}
        exec(generate_model(problem, "ctlc"), scope)
        self._params = scope["MODEL"].resolve(model_data(problem), {})
        exec(algorithm_source("the drift check", plan, "ctlc"), scope := {})
        self._functions = scope["ALGORITHM"].functions
        middle = {
            d.buffer.name: np.full((*_shape(d.buffer), 1), 0.5 * (d.law == "uniform")) for d in problem.start_draws
        }
        self.start = self._call("start", np.zeros((self.size, 1)), middle)

    def value(self, states: np.ndarray) -> np.ndarray:
        return self._call("value", states)

    def bounded(self, states: np.ndarray) -> np.ndarray:
        return self._call("bounded", states)

    def generator(self, states: np.ndarray) -> np.ndarray:
        """H(V), per unit of time."""
        if not self._is_diffusion:
            return (self._log_mean_ahead(states) - self.value(states)) / self._params["time step"]
        result = self._call("along drift", states)
        for unit in np.eye(len(self._uniform)):
            column = {"column": self._call("shock", states, {"all draws": np.outer(unit, np.ones(states.shape[1]))})}
            result = result + (self._call("curvature", states, column) + self._call("slope", states, column) ** 2) / 2
        return result

    def _log_mean_ahead(self, states: np.ndarray) -> np.ndarray:
        """log E e^V(next state), by normal draws around the integrand's peak, which far out no plain draw reaches."""
        count, points = len(self._uniform), states.shape[1]
        if not count:
            return self._call("ahead", states)
        peak = self._peak(states)
        # A Latin hypercube, a little wide, because e^V flattens the peak.
        quantiles, width = special.ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS), 1 + 1 / count
        normals = np.random.default_rng(0).permuted(np.tile(quantiles, (count, 1, 1)), axis=-1)
        offsets = width * normals
        around = (peak[..., None] + offsets).reshape(count, -1)
        logs = self._log_integrand(np.repeat(states, _DRAWS, axis=1), around).reshape(points, -1)
        result = special.logsumexp(logs + np.square(normals).sum(axis=0) / 2, axis=1, b=width**count / _DRAWS)
        far = np.abs(peak).max(axis=0) > _FAR
        unbounded = far & (self._log_integrand(states, 4 * peak) > self._log_integrand(states, peak))
        return np.where(unbounded | (np.abs(peak[self._uniform]) >= _LAST_UNIFORM).any(axis=0), np.inf, result)

    def _peak(self, states: np.ndarray) -> np.ndarray:
        """Gradient ascent from the best of some starts. Those far out find a tail too heavy for e^V."""
        count = len(self._uniform)
        best = np.full((count, states.shape[1]), 0.1)
        heights = self._log_integrand(states, best)

        def keep_if_better(draws: np.ndarray) -> np.ndarray:
            draws = np.where(self._uniform[:, None], draws.clip(-_LAST_UNIFORM, _LAST_UNIFORM), draws)
            found = self._log_integrand(states, draws)
            better = found > heights
            best[:, better], heights[better] = draws[:, better], found[better]
            return better

        for start in 2 * _FAR * np.concatenate([np.eye(count), -np.eye(count)]):
            keep_if_better(np.outer(start, np.ones(states.shape[1])))
        rates = np.ones(states.shape[1])
        for _ in range(_ASCENTS):
            slopes = self._call("ahead slopes", states, self._draws(best))
            slopes = np.where(self._uniform[:, None], slopes * np.exp(-(best**2) / 2) / np.sqrt(2 * np.pi), slopes)
            rates *= np.where(keep_if_better(best + rates * (slopes - best)), 1.5, 0.25)
        return best

    def _draws(self, normals: np.ndarray) -> dict[str, np.ndarray]:
        uniforms = special.ndtr(normals.clip(-_LAST_UNIFORM, _LAST_UNIFORM))
        return {"all draws": np.where(self._uniform[:, None], uniforms, normals)}

    def _log_integrand(self, states: np.ndarray, normals: np.ndarray) -> np.ndarray:
        return self._call("ahead", states, self._draws(normals)) - np.square(normals).sum(axis=0) / 2

    def _call(self, name: str, states: np.ndarray, buffers: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
        values = {**self._params, "all states": states, **(buffers or {})}
        return np.array(evaluate(self._functions[name], values, {"paths": states.shape[1]})[""], float)


def _shape(buffer: Buffer) -> tuple[int, ...]:
    return tuple(map(int, buffer.shape))


def _generator_terms(chain: Chain, v: Array) -> dict[str, Array]:
    drift, shock = chain.motion()
    column = {chain.x: read(Buffer("column", (chain.size,), Level.PATH))}
    slope = Tangent(column).array(v)
    return {
        "along drift": Tangent({chain.x: drift}).array(v),
        "shock": shock,
        "slope": slope,
        "curvature": Tangent(column).array(slope),
    }


def _transition_terms(chain: Chain, v: Array, draws: list[Buffer]) -> dict[str, Array]:
    ahead = arrays.substitute(v, {chain.x: chain.next})
    gradient = Gradient(ahead.node, draws)
    return {"ahead": ahead, "ahead slopes": arrays.flatten(map(gradient.array, draws)) if draws else scalar(0)}
