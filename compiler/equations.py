"""A problem's equations as text: one step, its Hamiltonian, and the gradient of that by the states.

They are printed from the graph that is compiled. Long arrays keep their indices, so the text does not grow with them.
"""

from __future__ import annotations

import collections
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator

from ctlc.compiler import arrays, graph
from ctlc.compiler.arrays import Array, read, scalar
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import REDUCTIONS, ZERO, Axis, Buffer, Level, Node, walk
from ctlc.compiler.operations import SYMBOLS, add, mul, real, total
from ctlc.compiler.problem import DT, STEP, Problem

_CHOICE, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(10)
_TIGHTNESS = {"or": _OR, "and": _AND, "add": _SUM, "sub": _SUM}
_TIGHTNESS |= dict.fromkeys(("lt", "le", "eq", "ne"), _COMPARISON)
_TIGHTNESS |= dict.fromkeys(("mul", "div", "floordiv", "mod"), _PRODUCT)
_REDUCTION_NAMES = {"sum": "sum", "greatest": "max", "least": "min"}
_LONGEST_REPEATED, _LONGEST_INLINE = 30, 400  # characters; a longer expression is given a name
_MOST_LINES = 60  # of one section
_WIDTH = 116

Term = tuple[str, int]  # a text, and how tightly it binds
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
    following = {state: Buffer(f"next {state.name}", state.shape, Level.PATH) for state in states}
    running = mul(problem.running, graph.load(DT)) if problem.continuous else problem.running

    def hamiltonian(values: Iterable[Array]) -> Node:
        pairs = zip(adjoints.values(), values, strict=True)
        return add(running, mul(problem.discount, total(arrays.inner(read(y), value) for y, value in pairs)))

    printer.names |= {buffer: buffer.name for buffer in following.values()}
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
        f"Hamiltonian of one step's {kind}, where Y is the adjoint after the step:": {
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


class _Printer:
    """Writes nodes in the notation of specs, with a line of its own for each let and each long repeated part."""

    def __init__(self, problem: Problem) -> None:
        self.names: dict[Buffer, str] = {DT: "dt"}
        self._labels = problem.labels
        self._uses: collections.Counter[Node] = collections.Counter()
        self._indexed: set[Node] = set()
        self._taken = {"H", "g"}
        self._lines: list[str] = []
        self._defined: dict[Node, str] = {}
        time = mul(real(STEP), graph.load(DT)) if problem.continuous else real(STEP)
        self._terms: dict[Node, Term] = {time: ("t", _ATOM)}

    def count_uses(self, roots: Iterable[Node]) -> None:
        for node in walk(roots):
            self._uses.update(set(node.args))
            if node.op == "gather":
                self._indexed.add(node.args[0])
            if node.op == "load":
                self._taken.add(self.name(node.data))

    def name(self, buffer: Buffer) -> str:
        return self.names.get(buffer) or re.sub(r"\W+", "_", buffer.name).strip("_")

    def lines(self, definitions: Definitions) -> list[str]:
        self._lines = []
        for name, array in definitions.items():
            for index, root in array.cells.items():
                for node in walk([root, *index], self._terms.__contains__):
                    if node not in self._terms:
                        self._terms[node] = self._named_if_needed(node, self._term(node))
                self._lines.append(f"{name}{_subscript(map(self._text, index))} = {self._text(root)}")
        return self._lines

    def _named_if_needed(self, node: Node, term: Term) -> Term:
        length, label = len(term[0]), self._labels.get(node)
        long = length > (_LONGEST_REPEATED if self._uses[node] > 1 else _LONGEST_INLINE)
        if not (node in self._indexed or long or (label and node.op not in ("const", "load"))):
            return term
        numbered = (f"{label}_{n}" if label else f"v{n}" for n in itertools.count(1))
        name = next(each for each in itertools.chain([label] if label else [], numbered) if each not in self._taken)
        self._taken.add(name)
        self._defined[node] = name
        name += _subscript(axis.name for axis in node.axes)
        self._lines.append(f"{name} = {term[0]}")
        return name, _ATOM

    def _text(self, node: Node, tightness: int = _CHOICE) -> str:
        text, own = self._terms[node]
        return text if own >= tightness else f"({text})"

    def _term(self, node: Node) -> Term:
        op, args, text = node.op, node.args, self._text
        if op == "const":
            return f"{node.data:.12g}", _SIGN if node.data < 0 else _ATOM
        if op in ("axis", "integer"):
            return node.data.name if op == "axis" else node.data, _ATOM
        if op == "load":
            return self.name(node.data) + _subscript(map(text, args)), _ATOM
        if op in ("real", "index"):
            return self._terms[args[0]]
        if op == "gather":
            moved = dict(zip(node.data, map(text, args[1:]), strict=True))
            return self._defined[args[0]] + _subscript(moved.get(axis, axis.name) for axis in args[0].axes), _ATOM
        if op in REDUCTIONS:
            return f"{_REDUCTION_NAMES[op]}({text(args[0])}{_loops([node.data])})", _ATOM
        if op == "scatter":
            return " + ".join(self._placed(part, node.data[0]) for part in graph.parts(node)), _SUM
        if op == "where":
            return f"{text(args[1], _OR)} if {text(args[0], _OR)} else {text(args[2])}", _CHOICE
        if op in ("neg", "not"):
            return (f"-{text(args[0], _SIGN + 1)}", _SIGN) if op == "neg" else (f"not {text(args[0], _NOT)}", _NOT)
        if op == "pow" or (op == "mul" and args[0] is args[1]):
            return f"{text(args[0], _ATOM)}^{text(args[1], _SIGN) if op == 'pow' else 2}", _POWER
        if op in _TIGHTNESS:
            own, symbol = _TIGHTNESS[op], op if op in ("and", "or") else SYMBOLS[op]
            regroups = op == "add" or (op == "mul" and _is_plain_product(args[1]))
            return f"{text(args[0], own)} {symbol} {text(args[1], own if regroups else own + 1)}", own
        return f"{op}({', '.join(map(text, args))})", _ATOM

    def _placed(self, part: graph.Part, targets: Iterable[Axis]) -> str:
        """A term of a scatter. Its own axes are capitals, because they may have the names of the targets."""

        def own(node: Node, tightness: int) -> str:
            text = self._text(node, tightness)
            for axis in part.over:
                text = re.sub(rf"(?<![\w']){re.escape(axis.name)}(?![\w'])", axis.name.upper(), text)
            return text

        tests = " and ".join(f"{own(i, _SUM)} == {axis.name}" for axis, i in zip(targets, part.indices, strict=True))
        if not part.over:
            return f"({self._text(part.value, _OR)} if {tests} else 0)"
        return f"sum({own(part.value, _CHOICE)}{_loops(Axis(a.name.upper(), a.size) for a in part.over)} if {tests})"


def _is_plain_product(node: Node) -> bool:
    """Whether a factor's text has no // or % at its top, which would bind differently without brackets."""
    while node.op in ("mul", "div", "real", "index"):
        node = node.args[0]
    return node.op not in ("floordiv", "mod")


def _subscript(indices: Iterable[str]) -> str:
    listed = ", ".join(indices)
    return f"[{listed}]" if listed else ""


def _loops(axes: Iterable[Axis]) -> str:
    return "".join(f" for {axis.name} in range({axis.size})" for axis in axes)
