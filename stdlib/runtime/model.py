"""A compiled problem as data: its params, the conditions on them, and an algorithm's generated functions."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from . import numpy_ops
from .errors import Place, SpecError, located
from .memory import out_of_memory, require_room

Values = dict[str, np.ndarray]
Generated = Callable[[Any, Mapping[str, Any], Mapping[str, Any]], dict[str, Any]]  # (xp, buffers, integers)

_CHECK_PARAMS = "check the params that this line uses"
_ARRAYS_OF_A_CONDITION = 12
_ZERO_PIVOT = 1e-14  # relative to the diagonal; what it drops from the other entries is at most its root


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    names = list(known)
    near = difflib.get_close_matches(str(name), names, n=1)
    advice = f"did you mean {near[0]}?" if near else f"choose from {', '.join(names)}" if names else "there are none"
    return f"there is no {kind} called {name!r}; {advice}"


def read_data(file: Path | BinaryIO) -> Values:
    with np.load(file) as stored:
        return dict(stored)


def host_draws(draws: Iterable[tuple[str, tuple[int, ...], str]], count: int, generator: np.random.Generator) -> Values:
    """The standard draws that a generated function reads, for `count` paths."""
    laws: dict[str, Any] = {"normal": generator.standard_normal, "uniform": generator.random}
    return {name: laws[law]((*shape, count)) for name, shape, law in draws}


@np.errstate(all="ignore")
def evaluate(function: Generated, values: Mapping[str, Any], sizes: Mapping[str, Any] | None = None) -> Values:
    try:
        return function(numpy_ops, values, sizes or {})
    except MemoryError as error:
        raise out_of_memory(error) from None


@dataclass(frozen=True)
class ParamRule:
    name: str
    shape: tuple[int, ...]
    compute: Generated | None  # None for data
    place: Place
    settable: bool = False
    function: str | None = None
    failure: str = ""


@dataclass(frozen=True)
class Condition:
    holds: Generated  # gives "value", then any figures for the fields of the message
    message: str
    place: Place
    last_step: int | None = None  # for one that depends on time: 0 to test up to the horizon, -1 to stop before it


@dataclass(frozen=True)
class SolveLine:
    algorithm: str
    options: dict[str, Any]  # texts, lists of texts, or generated functions
    place: Place
    option_places: dict[str, Place]


@dataclass(frozen=True)
class Algorithm:
    """What was generated for an algorithm, beside its kernels."""

    facts: dict[str, Any]
    functions: dict[str, Generated]


@dataclass(frozen=True)
class Model:
    name: str
    consts: list[str]
    params: list[ParamRule]
    conditions: list[Condition]
    solves: list[SolveLine]
    default: str  # the algorithm that runs when a call names none
    algorithms: dict[str, Algorithm] = field(default_factory=dict)  # those that a run has loaded

    def settable(self, values: Values) -> Values:
        return {rule.name: values[rule.name].copy() for rule in self.params if rule.settable}

    def resolve(self, data: Mapping[str, np.ndarray], overrides: Mapping[str, np.ndarray]) -> Values:
        """The value of every param, with "time step" and, on a finite horizon, "step count"."""
        settable = [rule.name for rule in self.params if rule.settable]
        for name in overrides:
            if name in self.consts:
                advice = f"set it when compiling, with --const {name}=... or consts={{...}}"
                raise SpecError(f"{self.name}: {name} is a const, not a param; {advice}")
            if name not in settable:
                raise SpecError(f"{self.name}: {unknown('param', name, settable)}")
        values: Values = {}
        for rule in self.params:
            if rule.name in overrides:
                value = _fitted(rule, overrides[rule.name])
            else:
                value = data[rule.name] if rule.compute is None else evaluate(rule.compute, values)["value"]
            if rule.settable and np.count_nonzero(np.isnan(value)):
                raise SpecError(
                    located(rule.place, f"{rule.name} is not a number", "check the values that it is given")
                )
            values[rule.name] = _linear_algebra(rule, value) if rule.function else value
        for condition in sorted(self.conditions, key=lambda each: each.last_step is not None):
            _require(condition, values)
        return values


def _fitted(rule: ParamRule, value: np.ndarray) -> np.ndarray:
    if value.shape not in ((), rule.shape):
        wanted = f"has shape {list(rule.shape)}" if rule.shape else "is a single number"
        message = f"{rule.name} {wanted}, but the value given has shape {list(value.shape)}"
        raise SpecError(located(rule.place, message, "shapes are fixed when the spec is compiled"))
    fitted = np.empty(rule.shape)
    fitted[...] = value
    return fitted


def _require(condition: Condition, values: Values) -> None:
    steps = 1 if condition.last_step is None else int(values.get("step count", 0)) + 1 + condition.last_step
    require_room(_ARRAYS_OF_A_CONDITION * steps)
    holds, *figures = evaluate(condition.holds, values, {"steps": steps}).values()
    if np.count_nonzero(holds) < holds.size:
        message = condition.message.format(*map(float, figures)) if figures else condition.message
        when = "" if condition.last_step is None else f" at t = {holds.argmin() * values['time step']:g}"
        raise SpecError(located(condition.place, message + when, _CHECK_PARAMS))


def _linear_algebra(rule: ParamRule, matrix: np.ndarray) -> np.ndarray:
    try:
        with np.errstate(all="ignore"):  # a result that is not finite is refused below
            result = np.linalg.inv(matrix) if rule.function == "inv" else _cholesky(matrix)
        if np.isfinite(result).all():
            return result
    except np.linalg.LinAlgError:
        pass
    raise SpecError(located(rule.place, rule.failure, _CHECK_PARAMS))


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    """Unlike numpy's, this takes a singular matrix, such as a correlation of 1."""
    lower, scale = np.zeros_like(matrix), np.sqrt(np.abs(np.diag(matrix)))
    for k in range(len(matrix)):
        column = matrix[k:, k] - np.einsum("ij,j->i", lower[k:, :k], lower[k, :k])
        if column[0] > _ZERO_PIVOT * matrix[k, k] >= 0:
            lower[k:, k] = column / np.sqrt(column[0])
    error = np.abs(np.tril(lower @ lower.T - matrix))
    if not (error <= _ZERO_PIVOT**0.5 * np.outer(scale, scale)).all():
        raise np.linalg.LinAlgError
    return lower
