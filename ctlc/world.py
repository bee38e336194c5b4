"""A problem as a system that an outside agent steps, on numpy. It runs the same graph as the kernels."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ctlc.arguments import param_arrays
from ctlc.build import model_of
from ctlc.compiler import arrays, graph
from ctlc.compiler.array_code import evaluate as evaluate_array
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.checker import check_file, check_stored
from ctlc.compiler.graph import Buffer, Level
from ctlc.compiler.model_code import algorithm_source, model_data
from ctlc.compiler.operations import add, mul, where
from ctlc.compiler.problem import DT, STEP, Control, Domain, Draw, Problem
from ctlc.compiler.program import Function, Plan
from ctlc.stdlib.finite.law import dated_cost
from ctlc.stdlib.finite.policies import project, split, state_vector
from ctlc.stdlib.finite.stopping import ALIVE, Stopping
from ctlc.stdlib.runtime.device import sized
from ctlc.stdlib.runtime.errors import SolveError, SpecError
from ctlc.stdlib.runtime.model import Values, evaluate, host_draws
from ctlc.stdlib.runtime.result import Result
from ctlc.stdlib.runtime.solver import Solver
from ctlc.stdlib.runtime.spec import Spec

Source = str | os.PathLike[str] | Solver | Result
_FEATURES = ("cost at", "jumps", "stop when")
_OBSTACLES = {
    **dict.fromkeys(("E(...)", "energy_distance", "mmd"), "it depends on a crowd of paths, and an episode is one path"),
    "constraint": "it holds in the mean over episodes; charge it as a cost instead",
    "avg over controls": "it depends on a law of actions, and an agent takes one action",
}


def _problem_of(source: Source | Spec) -> Problem:
    if isinstance(source, Spec):
        return check_stored(source)
    if isinstance(source, Solver | Result) and source.spec:
        return check_stored(source.spec)
    if not isinstance(source, str | os.PathLike) or "\n" in str(source):
        raise SpecError('give the path of a spec, a solver or a result; for a text, ctlc.compile(source="...")')
    return check_file(Path(source))


class World:
    """Arrays have a last dimension over paths. A cost is a reward's negative, and is discounted to its step's start."""

    def __init__(self, source: Source | Spec, params: Mapping[str, Any] | None = None) -> None:
        self.problem = problem = _problem_of(source)
        self.controls = _agent_controls(problem)
        self.action_size = sum(read(control.buffer).size for control in self.controls)
        functions = self._functions()
        nodes = [node for function in functions for array in function.results.values() for node in array.nodes]
        _require_one_agent(problem, graph.buffers_read(nodes))
        self.timed = problem.steps is not None or STEP in graph.walk(nodes)  # whether an agent needs the time
        resolve = functools.partial(model_of(problem).resolve, model_data(problem))
        earlier = _overrides(resolve, source.params) if isinstance(source, Result) else {}
        self._overrides = earlier | param_arrays(params)
        self._values = resolve(self._overrides)
        scope: dict[str, Any] = {}
        exec(algorithm_source("an agent", Plan([], functions, {}), "ctlc"), scope)
        self._generated = scope["ALGORITHM"].functions
        self.dt = float(self._values[DT.name])
        self.steps = None if problem.steps is None else int(self._values["step count"])
        self.discount = float(self._fixed(scalar(problem.discount)))

    def __reduce__(self) -> tuple[Any, ...]:
        return World, (self.problem.spec, self._overrides)

    def _functions(self) -> list[Function]:
        problem, buffers = self.problem, [control.buffer for control in self.controls]
        chosen = split(read(Buffer("chosen actions", (self.action_size,), Level.PATH)), buffers)
        wanted = {each.buffer: each.policy for each in problem.controls if each.policy} | chosen
        actions = {each.buffer: project(each, wanted[each.buffer]) for each in problem.controls}
        start = {state.buffer: state.initial for state in problem.states}
        following = {state.buffer: state.next for state in problem.states}
        running, dated = mul(graph.load(DT), problem.running), scalar(dated_cost(problem))
        end = {"cost": scalar(add(problem.terminal, dated.node)), "living": scalar(1)}
        if problem.stop:
            stopping = Stopping(problem)
            start[ALIVE], following, running = scalar(1), stopping.next, stopping.cost
            dated = stopping.of_living(dated)
            end = {name: stopping.of_living(value) for name, value in end.items()}
            end["stops"] = scalar(where(problem.stop.test, 1, 0))
        step = {buffer.name: array for buffer, array in following.items()}
        step["step cost"] = scalar(add(running, dated.node))
        step["taken actions"] = arrays.flatten(actions[buffer] for buffer in buffers)
        results = {
            "start": {buffer.name: array for buffer, array in start.items()},
            "step": {name: arrays.substitute(array, actions) for name, array in step.items()},
            "end": end,
            "observe": {"all states": state_vector(problem)},
        }
        return [Function(name, "", each, per_path=True) for name, each in results.items()]

    def start(self, paths: int, random: np.random.Generator) -> Values:
        """All that paths carry from one step to the next."""
        draws = _drawn(self.problem.start_draws, paths, random)
        return self._finite(draws | self._call("start", draws, 0, paths), 0)

    def observe(self, carried: Values, paths: int) -> np.ndarray:
        """All states in the order declared."""
        return self._call("observe", carried, 0, paths)["all states"]

    def step(self, step: int, carried: Values, actions: np.ndarray, random: np.random.Generator) -> Values:
        """The next `carried`, with "step cost" and "taken actions". A path's last cost holds the terminal one."""
        paths = actions.shape[-1]
        if not np.isfinite(actions).all():
            raise SpecError(f"an action at t = {step * self.dt:g} is not finite")
        inputs = carried | _drawn(self.problem.step_draws, paths, random) | {"chosen actions": actions}
        after = carried | self._call("step", inputs, step, paths)
        if step + 1 == self.steps or self.problem.stop:
            # Kernels find a test that already holds as the next step starts, but an agent should not act again.
            end = self._call("end", after, step + 1, paths)
            ending = np.logical_or(step + 1 == self.steps, end.get("stops", False))
            after["step cost"] += np.where(ending, self.discount * end["cost"], 0)
            after[ALIVE.name] = np.where(ending | (end["living"] == 0), 0, after.get(ALIVE.name, 1))
        after["step cost"] *= -1 if self.problem.maximise else 1
        return self._finite(after, step + 1)

    def box(self, buffer: Buffer, domain: Domain | None) -> np.ndarray:
        """The least and greatest value of each entry, as two rows. A limit that moves counts as none."""
        if domain is None or domain.kind == "simplex":
            ends = [scalar(end) for end in ((0, 1) if domain else (-math.inf, math.inf))]
        elif domain.radius:
            ends = [domain.radius.map(lambda radius: mul(-1, radius)), domain.radius]
        else:
            assert domain.low and domain.high
            ends = [domain.low, domain.high]

        def limits(end: Array, far: float) -> np.ndarray:
            still = end.map(lambda node: node if node.level <= Level.FIXED else scalar(far).node)
            return self._fixed(arrays.broadcast(still, buffer.shape)).ravel()

        return np.array([limits(ends[0], -math.inf), limits(ends[1], math.inf)])

    def all_ended(self, carried: Values) -> bool:
        return ALIVE.name in carried and not carried[ALIVE.name].any()

    def _fixed(self, array: Array) -> np.ndarray:
        return evaluate_array(array, {buffer: self._values[buffer.name] for buffer in graph.buffers_read(array.nodes)})

    def _call(self, name: str, buffers: Values, step: int, paths: int) -> Values:
        integers = {"step": step, "paths": paths, "whole paths": 1}
        return evaluate(self._generated[name], self._values | buffers, integers)

    def _finite(self, carried: Values, step: int) -> Values:
        watched = [(each.buffer.name, f"the state {each.buffer.name}", each.span) for each in self.problem.states]
        if "step cost" in carried and self.problem.cost_spans:
            watched.append(
                ("step cost", "the reward" if self.problem.maximise else "the cost", self.problem.cost_spans[0])
            )
        for name, label, span in watched:
            if not np.isfinite(carried[name]).all():
                hint = "the actions made it blow up or leave the domain of a function; bounds can prevent that"
                raise SolveError(span.describe(f"{label} is not finite by t = {step * self.dt:g}", hint))
        return carried


def _agent_controls(problem: Problem) -> list[Control]:
    """Those that the spec leaves open, or all if it leaves none."""
    trained = {each.buffer for each in problem.open_choices() if not isinstance(each, Control)}
    if not problem.controls:
        raise SpecError(f"{problem.name} has no control, so an agent has nothing to choose")
    free = [c for c in problem.controls if c.policy is None or trained & set(graph.buffers_read(c.policy.nodes))]
    return free or problem.controls


def _require_one_agent(problem: Problem, read_buffers: Collection[Buffer]) -> None:
    for feature, span in problem.features.items():
        if feature not in _FEATURES:
            raise span.error(f"one agent's environment cannot express {feature}", _OBSTACLES.get(feature, ""))
    for observation in problem.observations:
        raise observation.span.error("an agent here sees the states themselves", "remove the observe lines")
    if problem.dt is None:
        raise problem.horizon_span.error("an agent needs a time step", "write one, as in horizon inf step 0.01")
    for choice in problem.open_choices():
        if not isinstance(choice, Control) and choice.buffer in read_buffers:
            message = f"an agent chooses only controls, but the dynamics or costs use {choice.buffer.name}"
            raise choice.span.error(message, "make it a control or a param")


def _overrides(resolve: Callable[[Values], Values], params: Values) -> Values:
    """The params of a result that were set, so that those defined from others can go on following them."""
    overrides: Values = {}
    values = None
    for name, value in params.items():
        with contextlib.suppress(SpecError):  # some are valid only together
            values = resolve(overrides) if values is None else values
        if values is None or not np.array_equal(values[name], value):
            overrides[name], values = value, None
    return overrides


def _drawn(draws: list[Draw], paths: int, random: np.random.Generator) -> Values:
    return host_draws([(draw.buffer.name, sized(draw.buffer.shape, {}), draw.law) for draw in draws], paths, random)
