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
from ctlc.compiler.operations import add, apply, div
from ctlc.compiler.problem import DT, Problem, TimedCost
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
    within = steps.map(lambda step: shapes.as_number(apply("and", apply("le", 0, step), apply("le", step, last))))
    on_grid = exact.map(lambda step: shapes.as_number(is_on_grid(step)))
    grid = "a multiple of the time step, horizon / steps" if problem.continuous else "a whole number"
    for holds, rule in ((within, "lie between 0 and the horizon"), (on_grid, f"lie on the time grid: {grid}")):
        _name_failing_time(problem, context, times, holds, rule, span)
        context.require(holds, f"every time must {rule}", span)
    values = value_for(evaluator, line.value, use, step=steps.at(position(Axis("time", steps.size))))
    if arrays.common_shape(values.shape, steps.shape) != steps.shape:
        counted = "is one time" if steps.size == 1 else f"are {steps.size} times"
        message = f"there {counted}, but this has {shapes.describe(values.shape)}"
        raise line.value.span.error(message, "give one value for each time, or a scalar for all of them")
    return TimedCost(steps, arrays.broadcast(values, steps.shape), line.span)


def _name_failing_time(problem: Problem, context: Context, times: Array, holds: Array, rule: str, span: Span) -> None:
    """Tests the spec's own params now, while the time at fault can be named. A run tests those that it is given."""
    assert problem.steps
    assert problem.dt
    step = arrays.scalar(problem.dt)
    parts = (times, step, arrays.scalar(problem.steps), holds)
    written, dt, count, passed = (context.as_written(arrays.substitute(each, {DT: step})) for each in parts)
    if (
        written is None
        or dt is None
        or count is None
        or passed is None
        or passed.all()
        or not 0 < dt * count < math.inf
    ):
        return
    first = int(passed.argmin())
    where = f" (element {first})" if written.shape else ""
    hint = f"the horizon is {dt * count:g}, in {count:g} steps of {dt:g}"
    raise span.error(f"the time {written.flat[first]:.10g}{where} must {rule}", hint)
