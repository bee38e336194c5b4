"""A problem's equations as text: one step, its Hamiltonian, and the gradient of that by the states.

They are printed from the graph that is compiled. Long arrays keep their indices, so the text does not grow with them.
"""

from __future__ import annotations

import collections
import itertools
import math
import re
import textwrap
from collections.abc import Iterable, Iterator

import sympy
from sympy.printing.str import StrPrinter

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.calculus import FORMULAS
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import REDUCTIONS, ZERO, Axis, Buffer, Level, Node, walk
from ctlc.compiler.operations import SYMBOLS, add, apply, mul, real, total
from ctlc.compiler.problem import DT, STEP, Problem

_ARITHMETIC = ("add", "sub", "mul", "div", "neg", "pow")  # sympy tidies these; all else is a symbol to it
_OPERATORS = SYMBOLS | {"and": "and", "or": "or"}
_REDUCTION_NAMES = {"sum": "sum", "greatest": "max", "least": "min"}
_LARGEST_REPEATED, _LARGEST_INLINE = 7, 80  # nodes; a larger expression is given a name
_MOST_LINES = 60  # of one section
_WIDTH = 116
_PARTICLES = apply("max", real(graph.integer("particles")), 1)  # what avg divides by

Definitions = dict[str, Array]


def equations(problem: Problem) -> str:
    printer = _Printer(problem)
    sections = _sections(problem, printer)
    printer.count_uses(node for each in sections.values() for array in each.values() for node in array.nodes)
    lines = {title: printer.lines(definitions) for title, definitions in sections.items() if definitions}
    return "\n\n".join("\n".join([textwrap.fill(title, _WIDTH), *_laid_out(each)]) for title, each in lines.items())


def _sections(problem: Problem, printer: _Printer) -> dict[str, Definitions]:
    states = [state.buffer for state in problem.states]
    adjoints = {state: Buffer(f"Y_{state.name}", state.shape, Level.PATH) for state in states}
    following = {state: Buffer(f"{state.name}_next", state.shape, Level.PATH) for state in states}
    running = mul(problem.running, graph.load(DT)) if problem.continuous else problem.running

    def hamiltonian(values: Iterable[Array]) -> Node:
        pairs = zip(adjoints.values(), values, strict=True)
        return add(running, mul(problem.discount, total(arrays.inner(read(y), value) for y, value in pairs)))

    gradient = Gradient(hamiltonian(state.next for state in problem.states), states)
    terminal = Gradient(problem.terminal, states)
    draws = ", ".join(f"{printer.name(draw.buffer)} is standard {draw.law}" for draw in problem.step_draws)
    kind = "reward" if problem.maximise else "cost"
    means = {"Means over paths": problem.expectations, "Means over the law of actions": problem.action_averages}
    return {
        f"Dynamics over one step{f', where {draws}' if draws else ''}:": {
            following[state.buffer].name: state.next for state in problem.states
        },
        "Policy:": {each.buffer.name: each.policy for each in problem.controls if each.policy},
        **{f"{title}:": {printer.name(each.buffer): each.value for each in group} for title, group in means.items()},
        "Hamiltonian of one step, without entropy, where Y is the adjoint after the step:": {
            "H": scalar(hamiltonian(map(read, following.values())))
        },
        "Its gradient by the states, with the controls and any means held fixed:": {
            f"dH/d{state.name}": gradient.array(state) for state in states
        },
        f"Terminal {kind}, and its gradient:": {}
        if problem.terminal is ZERO
        else {"g": scalar(problem.terminal)} | {f"dg/d{state.name}": terminal.array(state) for state in states},
    }


def _laid_out(lines: list[str]) -> Iterator[str]:
    for line in lines[:_MOST_LINES]:
        yield textwrap.fill(line, _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False)
    if len(lines) > _MOST_LINES:
        yield f"    ... and {len(lines) - _MOST_LINES} more lines"


class _Notation(StrPrinter):
    def _print_Float(self, number: sympy.Float) -> str:
        return f"{float(number):.12g}"


class _Printer:
    """Writes nodes in the notation of specs, with a line of its own for each let and each long repeated part."""

    def __init__(self, problem: Problem) -> None:
        means = [*problem.expectations, *problem.action_averages]
        self._names = {DT: "dt"} | {each.buffer: f"mean_{n}" for n, each in enumerate(means, 1)}
        self._labels = problem.labels
        self._uses: collections.Counter[Node] = collections.Counter()
        self._indexed: set[Node] = set()
        self._taken = {"H", "g"}
        self._lines: list[str] = []
        self._defined: dict[Node, str] = {}
        time = mul(real(STEP), graph.load(DT)) if problem.continuous else real(STEP)
        self._terms: dict[Node, sympy.Expr] = {time: sympy.Symbol("t"), _PARTICLES: sympy.Symbol("particles")}
        self._sizes: dict[Node, int] = {}

    def count_uses(self, roots: Iterable[Node]) -> None:
        for node in walk(roots):
            self._uses.update(set(node.args))
            if node.op == "gather":
                self._indexed.add(node.args[0])
            if node.op == "load":
                self._taken.add(self.name(node.data))

    def name(self, buffer: Buffer) -> str:
        return self._names.get(buffer) or re.sub(r"\W+", "_", buffer.name).strip("_")

    def lines(self, definitions: Definitions) -> list[str]:
        self._lines = []
        for name, array in definitions.items():
            for index, root in array.cells.items():
                for node in walk([root, *index], self._terms.__contains__):
                    if node not in self._terms:
                        self._terms[node] = self._term(node)
                        self._name_if_needed(node)
                self._lines.append(f"{name}{_subscript(map(self._text, index))} = {self._text(root)}")
        return self._lines

    def _name_if_needed(self, node: Node) -> None:
        size = 1 if node.op in ("load", "gather") else 1 + sum(self._sizes.get(arg, 1) for arg in node.args)
        large, label = size > (_LARGEST_REPEATED if self._uses[node] > 1 else _LARGEST_INLINE), self._labels.get(node)
        if not (node in self._indexed or large or (label and size > 1)):
            self._sizes[node] = size
            return
        numbered = (f"{label}_{n}" if label else f"v{n}" for n in itertools.count(1))
        name = next(each for each in itertools.chain([label] if label else [], numbered) if each not in self._taken)
        self._taken.add(name)
        self._defined[node] = name
        name += _subscript(axis.name for axis in node.axes)
        self._lines.append(f"{name} = {self._text(node)}")
        self._terms[node] = sympy.Symbol(name)

    def _text(self, node: Node) -> str:
        term = self._terms[node]
        if term.is_Symbol:
            return term.name[1:-1] if term.name.startswith("(") else term.name
        return _Notation().doprint(term).replace("**", "^")

    def _operand(self, node: Node) -> str:
        term = self._terms[node]
        return term.name if term.is_Symbol else self._text(node) if term.is_Number else f"({self._text(node)})"

    def _term(self, node: Node) -> sympy.Expr:
        if node.op == "const" and node.kind != "bool" and math.isfinite(node.data):
            small = node.data == int(node.data) and abs(node.data) < 1000
            return sympy.Integer(int(node.data)) if small else sympy.Float(node.data)
        if node.op in ("real", "index"):
            return self._terms[node.args[0]]
        if node.op in _ARITHMETIC:
            term = FORMULAS[node.op](*(self._terms[arg] for arg in node.args))
            factor, rest = term.as_coeff_Mul()
            return int(factor) * rest if factor.is_Float and abs(float(factor)) == 1 else term
        return sympy.Symbol(self._symbol(node))

    def _symbol(self, node: Node) -> str:
        """A text that can stand as a factor: a name, a call, or something in brackets."""
        op, args, text = node.op, node.args, self._text
        if op == "const":
            return f"({node.data})"
        if op in ("axis", "integer"):
            return node.data.name if op == "axis" else node.data
        if op == "load":
            return self.name(node.data) + _subscript(map(text, args))
        if op == "gather":
            moved = dict(zip(node.data, map(text, args[1:]), strict=True))
            return self._defined[args[0]] + _subscript(moved.get(axis, axis.name) for axis in args[0].axes)
        if op in REDUCTIONS:
            return f"{_REDUCTION_NAMES[op]}({text(args[0])}{_loops([node.data])})"
        if op == "scatter":
            return f"({' + '.join(self._placed(part, node.data[0]) for part in graph.parts(node))})"
        if op == "where":
            return f"({self._operand(args[1])} if {text(args[0])} else {text(args[2])})"
        if op == "not":
            return f"(not {self._operand(args[0])})"
        if op in _OPERATORS:
            return f"({self._operand(args[0])} {_OPERATORS[op]} {self._operand(args[1])})"
        return f"{op}({', '.join(map(text, args))})"

    def _placed(self, part: graph.Part, targets: Iterable[Axis]) -> str:
        """A term of a scatter. Its own axes are capitals, because they may have the names of the targets."""

        def own(node: Node) -> str:
            text = self._operand(node)
            for axis in part.over:
                text = re.sub(rf"(?<![\w']){re.escape(axis.name)}(?![\w'])", axis.name.upper(), text)
            return text

        tests = " and ".join(f"{axis.name} == {own(i)}" for axis, i in zip(targets, part.indices, strict=True))
        if not part.over:
            return f"({own(part.value)} if {tests} else 0)"
        return f"sum({own(part.value)}{_loops(Axis(a.name.upper(), a.size) for a in part.over)} if {tests})"


def _subscript(indices: Iterable[str]) -> str:
    listed = ", ".join(indices)
    return f"[{listed}]" if listed else ""


def _loops(axes: Iterable[Axis]) -> str:
    return "".join(f" for {axis.name} in range({axis.size})" for axis in axes)
