"""The object that users call."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .errors import SpecError, located
from .inspection import Inspected
from .memory import out_of_memory
from .model import Model, SolveLine, Values, evaluate, read_data, unknown
from .options import COMMON, Rule, positive
from .result import Result, replaced
from .run import Progress, Run, as_values
from .sharding import sharded
from .spec import Spec
from .storage.archive import File
from .watch import Watch

if TYPE_CHECKING:
    from .policy.decision import Decision


class Loaded(NamedTuple):
    """An algorithm's generated modules, by the names of their files."""

    algorithm: ModuleType
    driver: ModuleType
    kernels: ModuleType
    decisions: Callable[[], ModuleType]  # which most solves never need


class Solver:
    """A compiled problem. Calls share no state, and may run in several threads."""

    def __init__(
        self,
        model: Model,
        data: Mapping[str, np.ndarray],
        load: Callable[[str], Loaded],
        spec: Spec,
        backend: str,
        reopen: Callable[[], Solver],
    ) -> None:
        """`load` finds an algorithm's code by name, or raises a SpecError that says why there is none.

        `reopen` can be pickled, and gives the same solver in another process.
        """
        self._model, self._data, self._reopen = model, data, reopen
        self._load = functools.cache(load)
        self.spec, self.backend = spec, backend

    @classmethod
    def of_package(cls, package: str, model: Model, objections: Mapping[str, str | None], backend: str) -> Solver:
        """The solver of a standalone package, which has a folder for each algorithm without an objection."""

        def load(name: str) -> Loaded:
            if reason := objections.get(name, unknown("algorithm", name, objections)):
                raise SpecError(reason)

            def module(file: str) -> ModuleType:
                return importlib.import_module(f"{package}.{name}.{file}")

            return Loaded(module("algorithm"), module("driver"), module("kernels"), lambda: module("decisions"))

        folder = Path(importlib.import_module(package).__path__[0])
        data, spec = read_data(folder / "data.npz"), Spec.unpacked((folder / "spec.npz").read_bytes())
        return cls(model, data, load, spec, backend, functools.partial(_package_solver, package))

    def __repr__(self) -> str:
        return f"<solver of {self._model.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, ()

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The params that a call may set, with their values in the spec."""
        return self._model.settable(self._model.resolve(self._data, {}))

    def solve(
        self,
        /,
        algorithm: str | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        device: str | None = None,
        start: Result | None = None,
        time_limit: float | None = None,
        callback: Callable[[Progress], object] | None = None,
        distributed: bool = False,
        **options: Any,
    ) -> Result:
        """Runs an algorithm, by default that of the spec's first `solve` line.

        `params` and `options` override the spec's one by one. Every algorithm takes `seed`, `paths` and
        `precision`. A search goes on from `start`, an earlier result. It ends with its best result so far after
        `time_limit` seconds, at Ctrl-C, or when `callback`, which is given a `Progress` now and then, returns True.
        With `distributed`, the processes of `torch.distributed` share the paths.
        """
        name = self._model.default if algorithm is None else algorithm
        if not isinstance(name, str):
            raise SpecError("the first argument of solve is an algorithm's name; give params as params={...}")
        if callback is not None and not callable(callback):
            raise SpecError("callback must be a function that takes a Progress")
        if distributed and (callback or time_limit is not None):
            raise SpecError("time_limit and callback would stop several processes at different points")
        try:
            watch = Watch(None if time_limit is None or time_limit == math.inf else positive(time_limit))
        except ValueError:
            raise SpecError(
                f"time_limit cannot be {time_limit!s:.60}; it must be a positive number of seconds"
            ) from None
        run, driver = self._run(name, params, device), self._load(name).driver
        line = next((line for line in self._model.solves if line.algorithm == name), None)
        run.options = checked_options(name, driver.OPTIONS, line, run.values, options)
        run.callback, run.watch = callback, watch
        arguments = [] if start is None else [_checked_start(name, driver, start)]
        run = run if start is None else _inspected(run)
        sharing = (sharded if distributed else contextlib.nullcontext)(run.device)
        try:  # drivers look for numbers that are not finite themselves
            with np.errstate(all="ignore"), watch.running(not distributed), sharing as opened:
                result = driver.solve(replaced(run, device=opened), *arguments)
                return run.signed(result, stopped=watch.stopped, warnings=watch.warnings() + result.warnings)
        except MemoryError as error:
            raise out_of_memory(error) from None

    def load_result(self, path: File, *, device: str | None = None) -> Result:
        """Reads a result that was saved from this same spec."""
        from .storage.saving import SavedResult

        saved = SavedResult(path)
        if saved.spec.fingerprint != self.spec.fingerprint:
            message = f"{path} was saved from a spec, {saved.spec.name}, whose text, data or consts differ from these"
            raise SpecError(f"{message}; ctlc.load_result can read it")
        return saved.result(lambda: self, device)

    def restored_run(
        self, algorithm: str, params: Values, options: dict[str, Any], timing: Values, device: str | None = None
    ) -> Run:
        """A run from its `essentials`."""
        if not all(0 < value < math.inf for value in timing.values()):
            raise ValueError("the time step and the number of steps must be positive")
        run = self._run(algorithm, params, device)
        return _inspected(replaced(run, options=options, values=run.values | as_values(timing, run.device)))

    def decision(self, algorithm: str, name: str) -> Decision:
        return self._load(algorithm).decisions().DECISIONS[name]

    def _run(self, algorithm: str, params: Mapping[str, Any] | None, device: str | None) -> Run:
        """A run that has no options yet."""
        loaded = self._load(algorithm)
        opened = loaded.kernels.open_device(device)
        overrides = as_values(params, opened)
        values = self._model.resolve(self._data, overrides)
        model = replaced(self._model, algorithms={algorithm: loaded.algorithm.ALGORITHM})
        return Run(model, self._data, algorithm, opened, overrides, values, {}, solver=self)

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
        run, module = self._run("pege", params, device), self._load("pege").driver.learner  # the same for all four
        name, options, saved = module.choose(self._model, algorithm, options, resume)
        line = next((line for line in self._model.solves if line.algorithm == name and not saved), None)
        model = replaced(self._model, algorithms={name: run.model.algorithms["pege"]})
        checked = checked_options(name, module.schedules.RULES[name], line, run.values, options)
        return module.Learner(replaced(run, model=model, algorithm=name, options=checked), saved)


def _inspected(run: Run) -> Run:
    """For a run whose kernels get arrays that may have come from a file."""
    device: Any = Inspected(run.device)
    return replaced(run, device=device)


def _package_solver(package: str) -> Solver:
    return importlib.import_module(package).solver


def _checked_start(algorithm: str, driver: ModuleType, start: Any) -> Result:
    if "start" not in inspect.signature(driver.solve).parameters:
        raise SpecError(f"{algorithm} does not improve on an earlier answer, so it takes no start")
    if not isinstance(start, Result):
        raise SpecError(f"start must be a result that this package solved or loaded, not a {type(start).__name__}")
    if start.algorithm != algorithm:
        raise SpecError(f"start is a result of {start.algorithm}, and {algorithm} can only go on from its own")
    return start


def checked_options(
    algorithm: str, own: Mapping[str, Rule], line: SolveLine | None, values: Values, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The options of a `solve` line with those of a call over them. None stands for an option not given."""
    rules = {**COMMON, **own}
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
