"""A problem's mathematics, printed from the graph that is compiled.

`statement` and `derivation` choose the formulas, `terms` turns them into sympy, `notation` and `layout` write them,
and `verification` tests them against finite differences.
"""

from __future__ import annotations

import itertools

from ctlc.compiler.equations.derivation import Derivation
from ctlc.compiler.equations.layout import Passage, as_text
from ctlc.compiler.equations.statement import Policies, Statement
from ctlc.compiler.equations.terms import Translator
from ctlc.compiler.problem import Problem

_MOST_LINES = 60  # of one section of a docstring


class Equations:
    def __init__(self, problem: Problem, policies: Policies) -> None:
        self.statement = statement = Statement(problem, policies)
        stated = statement.sections()
        self.derivation = Derivation(statement)
        self.sections = [each for each in (*stated, *self.derivation.sections) if each.note or each.formulas]
        translator = Translator(statement.names, statement.plain.labels, problem.continuous, self.sections)
        self.passages = [Passage(each.title, each.note, translator.formulas(each)) for each in self.sections]
        self.formulas = [formula for passage in self.passages for formula in passage.formulas]
        ranges = sorted(translator.ranges.items(), key=lambda pair: (pair[1], pair[0].name))
        notes = [
            f"{', '.join(f'`{index}`' for index, _ in group)}: from 0 to {size - 1}."
            for size, group in itertools.groupby(ranges, key=lambda pair: pair[1])
        ]
        self.passages[:0] = [Passage("Indices", " ".join(notes), [])] * bool(notes)


def equations(problem: Problem) -> str:
    """The text for a package's docstring."""
    written = {control.buffer: control.policy for control in problem.controls if control.policy}
    return as_text(Equations(problem, Policies(written)).passages, _MOST_LINES)
