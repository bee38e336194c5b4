"""What `ctlc.explain` returns: a problem's mathematics as text, LaTeX and sympy, and a test of it."""

from __future__ import annotations

import math

import numpy as np
import sympy

from ctlc.build import model_of
from ctlc.compiler import graph
from ctlc.compiler.checker import check_stored
from ctlc.compiler.equations import Equations, layout, notation, terms
from ctlc.compiler.equations.statement import Policies
from ctlc.compiler.equations.verification import Verdict, verify
from ctlc.compiler.graph import Buffer, Level, Node
from ctlc.compiler.indexing import rewrite
from ctlc.compiler.model_code import model_data
from ctlc.compiler.problem import PARTICLE, Problem
from ctlc.stdlib.algorithms import objection
from ctlc.stdlib.finite.policies import NEURON, Network, project, smooth_flag
from ctlc.stdlib.runtime.model import Values, unknown
from ctlc.stdlib.runtime.result import Result

_ASCII = str.maketrans({"∂": "d", "δ": "d", "∇": "grad", "𝒜": "A"})
_MOST_NUMBERS = 16  # of a param whose value is shown


class Explanation:
    """`formulas` maps each left side, as printed, to its right side in sympy."""

    def __init__(self, problem: Problem, params: Values | None = None, algorithm: str | None = None) -> None:
        self.name = problem.name
        self._params = model_of(problem).resolve(model_data(problem), params or {})
        self._equations = Equations(problem, _policies(problem, algorithm))
        self.passages = self._param_passages(problem) + self._equations.passages
        entries = [entry for formula in self._equations.formulas for entry in formula.entries]
        self.formulas: dict[str, sympy.Expr] = {notation.text(left): right for left, right in entries}

    def __getitem__(self, name: str) -> sympy.Expr:
        """A formula with its named parts written out. `d` may stand for ∂ and δ, `grad` for ∇ and `A` for 𝒜."""
        spellings = {key.translate(_ASCII): key for key in self.formulas} | {key: key for key in self.formulas}
        if name not in spellings:
            raise KeyError(unknown("formula", name, self.formulas))
        return terms.expanded(self.formulas[spellings[name]], self._equations.formulas)

    def text(self) -> str:
        return f"{self.name}\n\n{layout.as_text(self.passages)}"

    def latex(self, document: bool = True) -> str:
        """A whole document, or else the part to paste into one that uses amsmath."""
        return layout.as_latex(self.passages, self.name, document)

    def html(self) -> str:
        """The text in sections, as reports hold it."""
        return layout.as_html(self.passages)

    def verify(self) -> list[Verdict]:
        """For each derivative: its name, its relative error against finite differences, and a verdict."""
        return verify(self._equations, self._params)

    def __repr__(self) -> str:
        return self.text()

    def _repr_markdown_(self) -> str:
        return layout.as_markdown(self.passages)

    def _param_passages(self, problem: Problem) -> list[layout.Passage]:
        names, notes, formulas = self._equations.statement.names, [], []
        for param in problem.params:
            name, value = names[param.buffer], np.asarray(self._params[param.buffer.name])
            if param.function:
                what = "inverse" if param.function == "inv" else "Cholesky factor"
                notes.append(f"`{name}` is the {what} of a matrix on line {param.span.line}.")
            if 0 < value.size <= _MOST_NUMBERS and value.ndim <= 2 and max(value.shape, default=1) <= 8:
                entries = [(terms.element(name, list(index)), _rounded(each)) for index, each in np.ndenumerate(value)]
                formulas.append(terms.Formula(name, value.shape, tuple(entries)))
            else:
                notes.append(f"`{name}` has shape {list(value.shape)}.")
        return [layout.Passage("Params", " ".join(notes), formulas)] * bool(problem.params)


def of_result(result: Result) -> Explanation:
    """With the params and the algorithm of that run."""
    assert result.spec
    return Explanation(check_stored(result.spec), result.params, result.algorithm)


def _rounded(value: float) -> sympy.Expr:
    return terms.number(float(f"{value:.7g}"))


def _policies(problem: Problem, algorithm: str | None) -> Policies:
    """The written policies, and the default one if langevin would train it."""
    actions = {control.buffer: project(control, control.policy) for control in problem.controls if control.policy}
    chosen = problem.solves[0].algorithm if problem.solves else "relaxed" if problem.action_references else "langevin"
    if len(actions) == len(problem.controls) or (algorithm or chosen) != "langevin" or objection("langevin", problem):
        return Policies(actions)
    network = Network(problem, graph.whole(0))
    found: dict[Buffer, Buffer] = {}
    settled = {graph.integer(smooth_flag(control)): graph.whole(0) for control in problem.controls}

    def of_one_knot(old: Node, new: Node) -> Node | None:
        if old.op != "load" or not old.data.name.startswith("policy "):
            return settled.get(old)
        if not old.data.shape:
            return graph.const(math.inf)  # the limit on standardised states
        shape = tuple(PARTICLE.size if size == NEURON.size else size for size in old.data.shape[1:])
        return graph.load(found.setdefault(old.data, Buffer(old.data.name, shape, Level.SHARED)), new.args[1:])

    for buffer, action in network.actions().items():
        actions[buffer] = action.map(rewrite(action.nodes, of_one_knot).__getitem__)
    trained = [found[buffer] for buffer in network.trained if buffer in found]
    weights = [buffer for buffer in trained if PARTICLE.size in buffer.shape]
    learned = [buffer for buffer in trained if buffer not in weights]
    return Policies(actions, weights, learned, [buffer for buffer in found.values() if buffer not in trained])
