"""The statements of a spec, put together as a problem."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from ctlc.compiler import arrays
from ctlc.compiler.arrays import Array
from ctlc.compiler.checker import domains, dynamics, observations, shapes, timing, unknowns
from ctlc.compiler.checker.basis import basis
from ctlc.compiler.checker.constraints import constraints
from ctlc.compiler.checker.context import Context
from ctlc.compiler.checker.costs import add_costs
from ctlc.compiler.checker.definitions import Definitions, place_of
from ctlc.compiler.checker.differentials import Differentials
from ctlc.compiler.checker.expressions import Evaluator
from ctlc.compiler.checker.misreadings import refuse_misreadings
from ctlc.compiler.checker.references import add_references
from ctlc.compiler.checker.stops import stop
from ctlc.compiler.checker.usage import OF_OUTCOME, OF_STATE, Use, value_for
from ctlc.compiler.graph import ZERO, Buffer, buffers_read, load
from ctlc.compiler.operations import mul, real
from ctlc.compiler.problem import DT, STEP, Control, Learned, Problem, Solve, Weight
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span

Kind = TypeVar("Kind", bound=syntax.Statement)
Statements = Sequence[syntax.Statement]

_OF_LAW = ("E(...)", "energy_distance", "mmd")
_POLICIES = {
    "policy": Use("a policy", OF_STATE),
    "explore": Use("an exploration policy", ("param", "time", "state", "noise")),
}


def build_problem(statements: Statements, top: Span, context: Context, consts: Mapping[str, Any]) -> Problem:
    """`top` is the start of the spec, where a missing statement is reported."""
    evaluator = Evaluator(context)
    definitions = Definitions(evaluator, statements)
    lines = dynamics.lines_by_state(definitions, _equations(statements, "d", "next"))
    continuous = context.clock.continuous = any(line.kind == "d" for line in lines.values())
    evaluator.values["t"] = arrays.scalar(mul(real(STEP), load(DT)) if continuous else real(STEP))
    observed = _by_name(_equations(statements, "observe")).values()
    observations.reserve_names(definitions, observed)
    definitions.define_all(consts)
    if not lines:
        raise top.error("the spec has no state", "declare one, as in `state x = 0`, and give its dynamics")
    horizon = _only(statements, syntax.Horizon, "horizon")
    if horizon is None:
        hint = "add `horizon T steps K`" if continuous else "add `horizon K`, the number of steps"
        raise top.error("the spec has no horizon", hint)

    steps, dt = timing.steps_and_dt(definitions, horizon, continuous)
    discounting = _only(statements, syntax.Discount, "discount")
    discount, rate = timing.discount(definitions, discounting, continuous, endless=steps is None)
    problem = Problem(top.file, continuous, steps, dt, horizon.span, discount, False, ZERO, ZERO, rate)
    differentials = Differentials(definitions, continuous)
    problem.step_draws = definitions.step_draws
    problem.brownian_draws, problem.jumps = differentials.brownian_draws, differentials.jumps
    problem.states = dynamics.states(definitions, differentials, lines, problem)
    problem.observations = [observations.observation(definitions, differentials, problem, line) for line in observed]
    problem.controls = _controls(definitions, _equations(statements, "policy"))
    problem.learned = [_learned(definitions, each) for each in definitions.of_kind("learn").values()]
    problem.weights = [
        Weight(definitions.buffers[name], each.name.span) for name, each in definitions.of_kind("weights").items()
    ]
    add_costs(problem, evaluator, _all(statements, syntax.Cost))
    problem.stop = stop(problem, evaluator, _all(statements, syntax.Stop))
    for constraint in _all(statements, syntax.Constraint):
        problem.constraints += constraints(problem, evaluator, constraint)
    _add_reports(problem, evaluator, _equations(statements, "report"))
    if entropy := _only(statements, syntax.Entropy, "entropy"):
        context.owner = "entropy"
        problem.entropy = timing.not_negative(definitions, entropy.value, "the entropy")
        problem.entropy_span = entropy.span
    _add_features(problem, context)
    add_references(problem, definitions, _all(statements, syntax.Reference))
    problem.basis = basis(evaluator, _all(statements, syntax.Basis))
    problem.unknowns = unknowns.unknowns(definitions, _all(statements, syntax.Unknown))
    explored = _equations(statements, "explore")
    problem.exploration = _policies(definitions, explored)
    if explored and not problem.unknowns:
        raise explored[0].span.error("there is nothing to explore", "declare what is to be learned: `unknown A ~ DIST`")
    problem.solves = [_solve(evaluator, line) for line in _all(statements, syntax.Solve)]
    problem.consts = list(definitions.of_kind("const"))
    problem.params, problem.requirements = context.needed_params(), list(context.requirements.values())
    if dt is None:  # there is no time grid to test these on
        problem.requirements = [each for each in problem.requirements if DT not in buffers_read([each.holds])]
    unknowns.check_hidden(problem, [line.value.span for line in explored])
    if not context.is_stored:  # a saved result keeps the reading that it was solved with
        refuse_misreadings(statements, evaluator)
    problem.labels, problem.origins, problem.files = context.labels, context.origins, context.files
    return problem


def _all(statements: Statements, kind: type[Kind]) -> list[Kind]:
    return [statement for statement in statements if isinstance(statement, kind)]


def _equations(statements: Statements, *kinds: str) -> list[syntax.Equation]:
    return [line for line in _all(statements, syntax.Equation) if line.kind in kinds]


def _repeated(what: str, earlier: Span, later: Span) -> Exception:
    return later.error(f"{what} is already given, on {place_of(earlier, later)}", "keep one of the two lines")


def _only(statements: Statements, kind: type[Kind], word: str) -> Kind | None:
    found = _all(statements, kind)
    if len(found) > 1:
        raise _repeated(f"the {word}", found[0].span, found[1].span)
    return found[0] if found else None


def _by_name(lines: list[syntax.Equation]) -> dict[str, syntax.Equation]:
    found: dict[str, syntax.Equation] = {}
    for line in lines:
        if (earlier := found.setdefault(line.name.text, line)) is not line:
            raise _repeated(f"`{line.kind} {line.name.text}`", earlier.span, line.name.span)
    return found


def _policies(definitions: Definitions, lines: list[syntax.Equation]) -> dict[Buffer, Array]:
    policies = {}
    for name, line in _by_name(lines).items():
        definitions.lookup(line.name, "control")
        definitions.context.owner, buffer = f"{name} {line.kind}", definitions.buffers[name]
        value = value_for(definitions.evaluator, line.value, _POLICIES[line.kind])
        policies[buffer] = shapes.fit(value, buffer.shape, line.value.span, name)
    return policies


def _controls(definitions: Definitions, policy_lines: list[syntax.Equation]) -> list[Control]:
    evaluator, policies = definitions.evaluator, _policies(definitions, policy_lines)
    controls = []
    for name, declaration in definitions.of_kind("control").items():
        definitions.context.owner, buffer = f"{name} bounds", definitions.buffers[name]
        domain = domains.domain(evaluator, declaration, buffer.shape)
        controls.append(Control(buffer, domain, policies.get(buffer), declaration.name.span))
    return controls


def _learned(definitions: Definitions, declaration: syntax.Declaration) -> Learned:
    assert declaration.value
    name = definitions.context.owner = declaration.name.text
    buffer = definitions.buffers[name]
    value = value_for(definitions.evaluator, declaration.value, Use("the start of a learn value"))
    box = domains.domain(definitions.evaluator, declaration, buffer.shape)
    initial = domains.project(shapes.fit(value, buffer.shape, declaration.value.span, name), box)
    return Learned(buffer, initial, box, declaration.name.span)


def _add_features(problem: Problem, context: Context) -> None:
    """The averages and distances in use, and the list of what an algorithm must not ignore."""
    used = context.used_buffers()
    problem.distances = [each for each in context.distances if each.buffer in used]
    problem.action_averages = [each for each in context.action_averages if each.buffer in used]
    # Policies read expectations, so those of controls come last.
    problem.expectations = sorted(
        (each for each in context.expectations if each.buffer in used),
        key=lambda each: any(kind == "control" for kind, _ in context.dependencies(each.value)),
    )
    places = [
        *(("E(...)", each.span) for each in problem.expectations),
        *((each.kind, each.span) for each in problem.distances),
        *(("cost at", each.span) for each in problem.timed_costs),
        *(("constraint", each.span) for each in problem.constraints),
        *(("jumps", each.span) for each in problem.jumps),
        *([("stop when", problem.stop.span)] if problem.stop else []),
        *(("avg over controls", each.span) for each in problem.action_averages),
    ]
    for feature, span in sorted(places, key=lambda place: (place[1].line, place[1].column)):
        problem.features.setdefault(feature, span)
    if problem.stop and (of_law := [span for name, span in problem.features.items() if name in _OF_LAW]):
        hint = "carry the stop in a state, as in `next alive = alive * (x < 1)`, and say which paths the mean is over"
        raise of_law[0].error("the law of the state is not defined where paths stop", hint)
    if problem.stop and (running := [each.span for each in problem.constraints if each.when == "running"]):
        hint = "add the quantity up in a state, and write a terminal constraint on that"
        raise running[0].error("a running constraint cannot be combined with `stop when`", hint)
    if span_of_avg := problem.features.get("avg over controls"):
        _check_relaxed(problem, span_of_avg)


def _check_relaxed(problem: Problem, span: Span) -> None:
    if not problem.continuous:
        raise span.error("avg over controls needs continuous time", "in discrete time one action is drawn: remove avg")
    if problem.weights:
        hint = "in a spec with weights, a control is one action and not a law: remove avg"
        raise span.error("there are no weights inside this avg", hint)
    if all(control.policy for control in problem.controls):
        raise span.error("every control has a policy, so there is no law of actions to average over", "remove avg")


def _add_reports(problem: Problem, evaluator: Evaluator, lines: list[syntax.Equation]) -> None:
    for name, line in _by_name(lines).items():
        evaluator.context.owner = f"{name} report"
        problem.reports[name] = value_for(evaluator, line.value, Use("a report", OF_OUTCOME), step=problem.steps)
        problem.report_spans[name] = line.name.span


def _solve(evaluator: Evaluator, line: syntax.Solve) -> Solve:
    evaluator.context.owner = f"{line.algorithm.text} option"
    options = {option.name: _option(evaluator, option.value) for option in line.options}
    return Solve(
        line.algorithm.text, options, line.algorithm.span, {option.name: option.span for option in line.options}
    )


def _option(evaluator: Evaluator, value: syntax.Expression) -> str | list[str] | Array:
    if isinstance(value, syntax.Text):
        return value.value
    if isinstance(value, syntax.List):
        texts = [item.value for item in value.items if isinstance(item, syntax.Text)]
        if len(texts) == len(value.items):
            return texts
    if isinstance(value, syntax.Name) and value.text not in {*evaluator.values, *evaluator.misuses}:
        evaluator.misuses[value.text] = (f"{value.text} is not declared", f'text goes in quotes: "{value.text}"')
    return value_for(evaluator, value, Use("an option"))
