"""The object that users call."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from .device import Device
from .errors import SolveError, SpecError, located
from .model import Model, SolveLine, Values, evaluate, unknown
from .options import COMMON
from .result import Result
from .run import Progress, Run, as_values


class Solver:
    """A compiled problem. Calls share no state, and may run in several threads."""

    def __init__(
        self, model: Model, data: Mapping[str, np.ndarray], open_device: Callable[[str | None], Device]
    ) -> None:
        self._model, self._data, self._open_device = model, data, open_device

    def __repr__(self) -> str:
        return f"<solver of {self._model.name}>"

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The params that a call may set, with their values in the spec."""
        values = self._model.resolve(self._data, {})
        return {rule.name: values[rule.name].copy() for rule in self._model.params if rule.settable}

    def solve(
        self,
        algorithm: str | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        device: str | None = None,
        callback: Callable[[Progress], object] | None = None,
        **options: Any,
    ) -> Result:
        """Runs an algorithm, by default that of the spec's first `solve` line.

        `params` and `options` override the spec's one by one. Every algorithm takes `seed`, `paths` and
        `precision`. `callback` is called with a `Progress` from time to time.
        """
        name = chosen_algorithm(self._model, algorithm)
        opened = self._open_device(device)
        overrides = as_values(params, opened)
        values = self._model.resolve(self._data, overrides)
        line = next((line for line in self._model.solves if line.algorithm == name), None)
        checked = checked_options(name, line, values, options)
        run = Run(self._model, self._data, name, opened, overrides, values, checked, callback)
        try:
            with np.errstate(all="ignore"):  # drivers look for numbers that are not finite themselves
                return driver(name).solve(run)
        except MemoryError as error:
            raise SolveError(
                f"there is not enough memory for this run; use fewer steps or particles ({error})"
            ) from None


def driver(algorithm: str) -> ModuleType:
    return importlib.import_module(f".{algorithm}", __package__)


def chosen_algorithm(model: Model, name: str | None) -> str:
    if name is None:
        suited = [name for name, algorithm in model.algorithms.items() if algorithm.objection is None]
        name = model.solves[0].algorithm if model.solves else (suited or list(model.algorithms)[-1:])[0]
    if name not in model.algorithms:
        raise SpecError(unknown("algorithm", name, model.algorithms))
    if objection := model.algorithms[name].objection:
        raise SpecError(objection)
    return name


def checked_options(algorithm: str, line: SolveLine | None, values: Values, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a `solve` line with those of a call over them. None stands for an option not given."""
    rules = COMMON | driver(algorithm).OPTIONS
    called = {name: value for name, value in given.items() if value is not None or name not in rules}
    written = {
        name: evaluate(value, values)["value"] if callable(value) else value
        for name, value in (line.options if line else {}).items()
    }
    options = {}
    for name, value in (written | called).items():
        try:
            if name not in rules:
                message, _, hint = unknown(f"option of {algorithm}", name, rules).partition("; ")
            else:
                options[name] = rules[name](value)
                continue
        except ValueError as wanted:
            message, hint = f"the option {name} cannot be {value!s:.60}", f"it must be {wanted}"
        in_spec = line and name not in called
        raise SpecError(located(line.option_places[name], message, hint) if line and in_spec else f"{message}; {hint}")
    return options
