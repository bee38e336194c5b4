"""The numerical value of printed formulas, worked out from their sympy form alone.

Every value has two last dimensions, over a few paths and a few particles. Each index in use adds one in front.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import sympy
from scipy import special

from ctlc.compiler.equations.terms import Formula, Greatest, Least, name_of
from ctlc.compiler.operations import FUNCTIONS

Indices = dict[sympy.Symbol, np.ndarray]

_FOLDS = {"Add": np.add, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum}
_FOLDS |= {"And": np.logical_and, "Or": np.logical_or}
_CALLS: dict[str, Callable[..., Any]] = FUNCTIONS | {
    **{"Pow": np.power, "Abs": np.abs, "Mod": np.mod, "erf": special.erf, "Not": np.logical_not, "ceiling": np.ceil},
    **{"StrictLessThan": np.less, "LessThan": np.less_equal, "Equality": np.equal, "Unequality": np.not_equal},
    **{"StrictGreaterThan": np.greater, "GreaterThan": np.greater_equal},
    "KroneckerDelta": lambda a, b: 1.0 * (a == b),
    "E": lambda a: np.mean(a, axis=(-2, -1), keepdims=True),
}


class Point:
    """Values by name: those given, else those of the formulas. `shifts` are added to either."""

    def __init__(
        self,
        formulas: Iterable[Formula],
        given: Mapping[str, np.ndarray],
        shifts: Mapping[str, np.ndarray] | None = None,
        masses: np.ndarray | float = 1.0,
    ) -> None:
        self._formulas = {formula.name: formula for formula in formulas}
        self._given, self._shifts, self.masses = given, shifts or {}, masses
        self._values: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        pending = [] if name in self._values else [name]
        while pending:  # without recursion, since lets may be thousands deep
            formula = None if pending[-1] in self._given else self._formulas[pending[-1]]
            if missing := [
                n for n in (formula.reads if formula else ()) if n in self._formulas and n not in self._values
            ]:
                pending += missing
            elif (each := pending.pop()) not in self._values:
                with np.errstate(all="ignore"):
                    value = self._table(formula) if formula else self._given[each]
                self._values[each] = value + self._shifts.get(each, 0.0)
        return self._values[name]

    def _table(self, formula: Formula) -> np.ndarray:
        cells = []
        for left, right in formula.entries:
            indices: Indices = {}
            places = left.indices if left.is_Indexed else ()
            for index, size in reversed(list(zip(places, formula.shape, strict=True))):
                indices = _extended(indices, index, size) if index.is_Symbol else indices
            where = tuple(slice(None) if index.is_Symbol else int(index) for index in places)
            cells.append((where, self.evaluate(right, indices)))
        table = np.zeros(formula.shape + np.broadcast_shapes((1, 1), *(value.shape[-2:] for _, value in cells)))
        for where, value in cells:
            table[where] = value.reshape(value.shape[max(value.ndim - table[where].ndim, 0) :])
        return table

    def evaluate(self, term: sympy.Expr, indices: Indices) -> np.ndarray:
        if term.is_Symbol:
            return indices[term] if term in indices else self[term.name]
        if not term.args:
            return np.full((1, 1), bool(term) if term.is_Boolean else float(term) if term.is_extended_real else np.nan)
        if term.is_Indexed:
            table = self[name_of(term)]
            exact = [np.nan_to_num(self.evaluate(index, indices)) for index in term.indices]
            # An index is out of range only if it counts from the end, or in a branch that is not taken.
            places = [place.round().astype(int) % size for place, size in zip(exact, table.shape, strict=False)]
            is_whole = sum(np.abs(place - place.round()) for place in exact) < 1e-12 * max(table.shape)
            return np.where(is_whole, table[(*places, *np.ogrid[: table.shape[-2], : table.shape[-1]])], np.nan)
        if isinstance(term, sympy.Sum | Greatest):
            return self._reduced(term, indices)
        if term.is_Piecewise:
            (first, test), (second, _) = term.args
            return np.where(*(self.evaluate(each, indices) for each in (test, first, second)))
        name, values = term.func.__name__, [self.evaluate(arg, indices) for arg in term.args]
        if name == "avg":
            return np.mean(self.masses * values[0], axis=-1, keepdims=True)
        return functools.reduce(_FOLDS[name], values) if name in _FOLDS else _CALLS[name](*values)

    def _reduced(self, term: sympy.Sum, indices: Indices) -> np.ndarray:
        for index, _, last in term.limits:
            indices = _extended(indices, index, int(last) + 1)
        value = self.evaluate(term.function, indices) + sum(0 * indices[index] for index in term.variables)
        reduce = np.min if isinstance(term, Least) else np.max if isinstance(term, Greatest) else np.sum
        return reduce(value, axis=tuple(range(len(term.limits))))


def _extended(indices: Indices, index: sympy.Symbol, size: int) -> Indices:
    depth = max((each.ndim for each in indices.values()), default=2)
    return indices | {index: np.arange(float(size)).reshape(size, *[1] * depth)}
