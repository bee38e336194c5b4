"""Rounds off the kinks of a problem without noise, where a search would otherwise stall on them.

Each kink is replaced by a parabola within a run-time width of it, and a norm by a hyperbola.
At width zero the problem is unchanged.
"""

from __future__ import annotations

from dataclasses import replace

from ctlc.compiler import graph
from ctlc.compiler.arrays import Array, scalar
from ctlc.compiler.graph import ZERO, Buffer, Level, Node, walk
from ctlc.compiler.indexing import reduce, rewrite
from ctlc.compiler.operations import add, apply, div, is_finite, mul, sub, where
from ctlc.compiler.problem import Domain, Problem
from ctlc.stdlib.finite.closed_loop import ClosedLoop


class Kinks:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        boxes = [each.domain for each in problem.controls if each.domain]
        arrays = [
            *(state.next for state in problem.states),
            *(each.policy for each in problem.controls),
            *(end for box in boxes for end in (box.low, box.high)),
        ]
        self._running = [problem.running, *(node for array in arrays if array for node in array.nodes)]
        roots = [*self._running, problem.terminal]
        moving = [each.buffer for each in problem.states] + [each.buffer for each in problem.controls]
        active = graph.dependents(roots, moving + [each.buffer for each in problem.open_choices()])
        noisy = problem.start_draws or problem.step_draws
        self.nodes = [n for n in walk(roots) if _is_kink(n) and n in active and not noisy]
        self._widths = Buffer("kink widths", (len(self.nodes),), Level.SHARED)

    def distances(self, loop: ClosedLoop) -> dict[str, tuple[Node, Node]]:
        """How far a step, and the horizon, are from each kink: what its width is a share of."""
        running, terminal = set(walk(self._running)), set(walk([self._problem.terminal]))
        found = {}
        for number, node in enumerate(self.nodes):
            gap = _gap(node)
            gap = where(is_finite(gap), gap, 0)
            for axis in gap.axes:
                gap = reduce("greatest", gap, axis)
            each_step = div(loop.closed(scalar(gap)).node, apply("real", graph.integer("steps")))
            found[f"kink {number}"] = (
                each_step if node in running else ZERO,
                loop.at_horizon(scalar(gap)).node if node in terminal else ZERO,
            )
        return found

    def rounded(self) -> Problem:
        problem, numbers = self._problem, {node: n for n, node in enumerate(self.nodes)}

        def parabola(old: Node, new: Node) -> Node | None:
            if old not in numbers or new.op != old.op:
                return None
            width = graph.load(self._widths, [numbers[old]])
            if old.op == "sqrt":
                return sub(apply("sqrt", add(new.args[0], mul(width, width))), width)
            within = sub(width, _gap(new))
            bump = div(mul(within, within), mul({"abs": 2, "max": 4, "min": -4}[old.op], width))
            return add(new, where(apply("lt", 0, within), bump, 0))

        forms = rewrite([*self._running, problem.terminal], parabola)

        def array(old: Array) -> Array:
            return old.map(forms.__getitem__)

        def box(old: Domain | None) -> Domain | None:
            return replace(old, low=array(old.low), high=array(old.high)) if old and old.low and old.high else old

        return replace(
            problem,
            running=forms[problem.running],
            terminal=forms[problem.terminal],
            states=[replace(state, next=array(state.next)) for state in problem.states],
            controls=[replace(c, policy=c.policy and array(c.policy), domain=box(c.domain)) for c in problem.controls],
            labels={forms.get(node, node): label for node, label in problem.labels.items()},
        )


def _is_kink(node: Node) -> bool:
    return node.op in ("abs", "min", "max") or (node.op == "sqrt" and _is_sum_of_squares(node.args[0]))


def _is_sum_of_squares(node: Node) -> bool:
    terms = [each for each in walk([node], lambda n: n.op not in ("add", "sum")) if each.op not in ("add", "sum")]
    return all(
        (term.op == "mul" and term.args[0] is term.args[1]) or (term.op == "pow" and term.args[1] is graph.const(2))
        for term in terms
    )


def _gap(kink: Node) -> Node:
    return kink if kink.op in ("abs", "sqrt") else apply("abs", sub(*kink.args))
