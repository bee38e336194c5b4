"""The `cost` and `reward` lines."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker import shapes
from ctlc.compiler.checker.context import Context
from ctlc.compiler.checker.definitions import place_of
from ctlc.compiler.checker.expressions import Evaluator
from ctlc.compiler.checker.timing import is_on_grid, nearest_step
from ctlc.compiler.checker.usage import OF_OUTCOME, OF_STEP, Use, scalar_for, value_for
from ctlc.compiler.graph import Axis, load, position
from ctlc.compiler.operations import add, apply, div, mul, real, where
from ctlc.compiler.problem import DT, Problem, Requirement, TimedCost
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span


def add_costs(problem: Problem, evaluator: Evaluator, lines: Sequence[syntax.Cost]) -> None:
    for line in lines:
        if line.word != lines[0].word:
            message = f"this is a {line.word}, but {place_of(lines[0].span, line.span)} has a {lines[0].word}"
            raise line.span.error(message, "use cost or reward throughout, and change the sign of the other")
        kind = f"{line.word} at given times" if line.times else f"{line.when} {line.word}"
        what = evaluator.context.owner = f"a {kind}"
        if line.when == "running":
            value = scalar_for(evaluator, line.value, Use(what, (*OF_STEP, "distance")))
            problem.running = add(problem.running, value)
        elif problem.steps is None:
            raise line.span.error(f"an infinite horizon has no {kind}", "remove it, or give a finite horizon")
        elif line.times:
            problem.timed_costs.append(_timed(problem, evaluator, line, Use(what, OF_OUTCOME)))
        else:
            value = scalar_for(evaluator, line.value, Use(what, OF_OUTCOME), problem.steps)
            problem.terminal = add(problem.terminal, value)
        problem.maximise = line.word == "reward"
        problem.cost_spans.append(line.span)


def _timed(problem: Problem, evaluator: Evaluator, line: syntax.Cost, use: Use) -> TimedCost:
    assert line.times
    assert problem.steps
    context, span, last = evaluator.context, line.times.span, problem.steps
    times = value_for(evaluator, line.times, Use(f"the times of a {line.word}"))
    if len(times.shape) > 1:
        message = f"the times must be a number or a vector, but these have {shapes.describe(times.shape)}"
        raise span.error(message, "flatten the times and the values with reshape(..., -1)")
    exact = arrays.flatten([times]).map(lambda time: div(time, load(DT)) if problem.continuous else time)
    steps = exact.map(nearest_step)
    within = steps.map(lambda step: apply("and", apply("le", 0, step), apply("le", step, last)))
    _require_of_times(problem, context, times, within, "lie between 0 and the horizon", span)
    _require_of_times(problem, context, times, exact.map(is_on_grid), "lie on the time grid", span)
    values = value_for(evaluator, line.value, use, step=steps.at(position(Axis("time", steps.size))))
    if arrays.common_shape(values.shape, steps.shape) != steps.shape:
        counted = "is one time" if steps.size == 1 else f"are {steps.size} times"
        message = f"there {counted}, but this has {shapes.describe(values.shape)}"
        raise line.value.span.error(message, "give one value for each time, or a scalar for all of them")
    return TimedCost(steps, arrays.broadcast(values, steps.shape), line.span)


def _require_of_times(problem: Problem, context: Context, times: Array, tests: Array, rule: str, span: Span) -> None:
    """The grid is a run-time value, so it is the run that names the first time at fault."""
    assert problem.steps
    numbers = arrays.build(tests.shape, real)
    first = arrays.reduce("least", arrays.elementwise(lambda test, n: where(test, math.inf, n), tests, numbers)).node
    chosen = arrays.elementwise(lambda n, time: where(apply("eq", n, first), time, 0), numbers, times)
    element = " (element {1:.0f})" if times.shape else ""
    grid = "the horizon is {2:g}, in {3:.0f} steps of {4:g}"
    figures = (arrays.reduce("sum", chosen).node, first, mul(load(DT), problem.steps), problem.steps, load(DT))
    holds = shapes.as_number(apply("eq", first, math.inf))
    context.require_of_runs(
        Requirement(holds, f"the time {{0:.10g}}{element} must {rule}; {grid}", span, figures=figures)
    )
