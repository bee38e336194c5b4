"""The object that users call."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .errors import SolveError, SpecError, located
from .model import Model, SolveLine, Values, evaluate, read_data, unknown
from .options import COMMON
from .result import Result
from .run import Progress, Run, as_values

Loaded = tuple[ModuleType, ModuleType]  # an algorithm's generated `algorithm.py` and `kernels.py`


class Solver:
    """A compiled problem. Calls share no state, and may run in several threads."""

    def __init__(self, model: Model, data: Mapping[str, np.ndarray], load: Callable[[str], Loaded]) -> None:
        """`load` finds an algorithm's code by name, or raises a SpecError that says why there is none."""
        self._model, self._data, self._load = model, data, functools.cache(load)

    @classmethod
    def of_package(cls, package: str, model: Model, objections: Mapping[str, str | None]) -> Solver:
        """The solver of a standalone package, which has a folder for each algorithm without an objection."""

        def load(name: str) -> Loaded:
            if reason := objections.get(name, unknown("algorithm", name, objections)):
                raise SpecError(reason)
            folder = f"{package}.{name}"
            return importlib.import_module(f"{folder}.algorithm"), importlib.import_module(f"{folder}.kernels")

        return cls(model, read_data(Path(importlib.import_module(package).__path__[0], "data.npz")), load)

    def __repr__(self) -> str:
        return f"<solver of {self._model.name}>"

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The params that a call may set, with their values in the spec."""
        values = self._model.resolve(self._data, {})
        return {rule.name: values[rule.name].copy() for rule in self._model.params if rule.settable}

    def solve(
        self,
        /,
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
        name = self._model.default if algorithm is None else algorithm
        if not isinstance(name, str):
            raise SpecError("the first argument of solve is an algorithm's name; give params as params={...}")
        if callback is not None and not callable(callback):
            raise SpecError("callback must be a function that takes a Progress")
        generated, kernels = self._load(name)
        opened = kernels.open_device(device)
        overrides = as_values(params, opened)
        values = self._model.resolve(self._data, overrides)
        line = next((line for line in self._model.solves if line.algorithm == name), None)
        checked = checked_options(name, line, values, options)
        model = replace(self._model, algorithms={name: generated.ALGORITHM})
        run = Run(model, self._data, name, opened, overrides, values, checked, callback)
        try:
            with np.errstate(all="ignore"):  # drivers look for numbers that are not finite themselves
                return driver(name).solve(run)
        except MemoryError as error:
            raise SolveError(
                f"there is not enough memory for this run; use fewer steps or particles ({error})"
            ) from None

    def learner(
        self,
        /,
        algorithm: str | None = None,
        *,
        resume: str | Path | None = None,
        params: Mapping[str, Any] | None = None,
        device: str | None = None,
        **options: Any,
    ) -> Any:
        """An ask-and-tell learner of the unknowns of a real system: new, or resumed from a file that one saved.

        `algorithm` is pege, greedy, epsilon_greedy or thompson, with the options that it has in `solve`.
        """
        generated, kernels = self._load("pege")  # all four run the same code
        module, opened = driver("pege").learner, kernels.open_device(device)
        name, options, saved = module.choose(self._model, algorithm, options, resume)
        overrides = as_values(params, opened)
        values = self._model.resolve(self._data, overrides)
        line = next((line for line in self._model.solves if line.algorithm == name and not saved), None)
        model = replace(self._model, algorithms={name: generated.ALGORITHM})
        checked = checked_options(name, line, values, options)
        return module.Learner(Run(model, self._data, name, opened, overrides, values, checked), saved)


def driver(algorithm: str) -> ModuleType:
    return importlib.import_module(f".{algorithm}", __package__)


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
                hint = f"{name} is a param, which is set with --set or params={{...}}" if name in values else hint
            else:
                options[name] = rules[name](value)
                continue
        except ValueError as wanted:
            message, hint = f"the option {name} cannot be {value!s:.60}", f"it must be {wanted}"
        in_spec = line and name not in called
        raise SpecError(located(line.option_places[name], message, hint) if line and in_spec else f"{message}; {hint}")
    return options
