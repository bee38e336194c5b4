"""Results as files. docs/saving.md has the format, which every later release must go on reading.

A result's functions are stored as the objects behind them: each as the name of its kind, and the arguments of its
constructor. Only the kinds listed here are ever made. Their names are part of the format, and so are the names of
their arguments, so an argument that is added needs a default.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import inspect
import os
import threading
import zipfile
import zlib
from collections.abc import Callable
from tokenize import TokenError
from typing import Any

import numpy as np

from ..errors import SolveError, SpecError
from ..result import FUNCTIONS, Result
from ..run import Run
from ..solver import Solver
from ..spec import Spec
from .archive import Archive, File, write_whole

FORMAT, VERSION = "ctlc result", 1
# By its name in files, where each class or function now is among the run-time modules.
KINDS = {
    "result": "result:Result",
    "estimate": "result:Estimate",
    "policy": "policy:Formula",
    "rollouts": "finite.rollouts:Rollouts",
    "crowd rollouts": "finite.law:LawRollouts",
    "riccati policy": "riccati.policy:Policy",
    "riccati rollouts": "riccati.policy:_Rollouts",
    "riccati endless paths": "riccati.policy:Endless",
    "riccati value": "riccati.policy:Quadratic",
    "relaxed policy": "relaxed.policy:Policy",
    "relaxed rollouts": "relaxed.law:LawRollouts",
    "relaxed engine": "relaxed.law:Engine",
    "relaxed step": "relaxed.law:Step",
    "relaxed fit": "relaxed.regression:Fit",
    "relaxed effort": "relaxed.tables:Effort",
    "features": "endless.features:Features",
    "value function": "value.function:ValueFunction",
    "function of states": "value.function:ForCallers",
    "weighted sum": "value.function:WeightedSum",
    "chain paths": "value.trajectories:simulate",
    "extrapolated policy": "policy.extrapolated:ExtrapolatedPolicy",
    "eigenfunctions": "spectrum:_eigenfunctions",
    "filter result": "filter:FilterResult",
    "filter world": "filter.world:World",
    "filter gain": "filter:_gain",
    "learner policy": "policy.learned:Policy",
    "learner plans": "learning.plans:Plans",
}
METHODS = ("simulate", "adjoint", "q", "values", "gradients")
_RUNTIME = __name__.rsplit(".", 2)[0]
_KIND_AT = {place: kind for kind, place in KINDS.items()}
_MISFITS = (ValueError, LookupError, TypeError, AttributeError, ImportError, RecursionError)
_DAMAGE = (*_MISFITS, EOFError, SyntaxError, RuntimeError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error)


def save(result: Result, path: File) -> None:
    if result.spec is None:
        raise SpecError("only a result that came from a solver can be saved")
    writer = _Writer()
    fields = {each.name: getattr(result, each.name) for each in dataclasses.fields(result) if each.name != "spec"}
    fields["options"] = {name: _option(value) for name, value in result.options.items()}
    contents = {"format": FORMAT, "version": VERSION, "kind": _kind_of(type(result))}
    try:
        contents |= {
            "spec": result.spec.stored(writer.archive),
            "fields": {name: writer.store(value, name) for name, value in fields.items() if value is not None},
            "objects": writer.objects,
        }
    except TypeError as error:
        raise SpecError(f"cannot save this result: {error}") from None
    write_whole(path, writer.archive.packed(contents), "the result")


def _option(value: Any) -> Any:
    """An option may have been given as any kind of path or array."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_option(each) for each in value]
    if isinstance(value, str | int | float):
        return value
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    return array.tolist() if array.dtype.hasobject else array


def _kind_of(maker: Any) -> str:
    module = getattr(maker, "__module__", "").removeprefix(f"{_RUNTIME}.")
    if kind := _KIND_AT.get(f"{module}:{getattr(maker, '__qualname__', '')}"):
        return kind
    raise TypeError(f"it holds a {getattr(maker, '__qualname__', maker)}, for which the format has no place")


def _maker(kind: str) -> Any:
    module, _, name = KINDS[kind].partition(":")
    return getattr(importlib.import_module(f".{module}", _RUNTIME), name)


class _Writer:
    """Each object is written once, after those that it holds."""

    def __init__(self) -> None:
        self.archive, self.objects = Archive(), list[dict[str, Any]]()
        self._numbers: dict[int, tuple[int, Any]] = {}  # by identity; holding the object keeps that from being reused

    def store(self, value: Any, name: str) -> Any:
        return self.archive.store(value, name, self._reference)

    def _reference(self, value: Any, name: str) -> dict[str, int]:
        value = restored(value)
        if id(value) not in self._numbers:
            kind, arguments = _taken_apart(value)
            stored = {key: self.store(each, f"{name}/{key}") for key, each in arguments.items()}
            self._numbers[id(value)] = len(self.objects), value
            self.objects.append({"kind": kind, "arguments": stored})
        return {"object": self._numbers[id(value)][0]}


def _taken_apart(value: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(value, Run):
        return "run", value.essentials()
    if inspect.ismethod(value) and value.__name__ in METHODS:
        return "method", {"of": value.__self__, "name": value.__name__}
    if isinstance(value, functools.partial) and not value.keywords:
        return _kind_of(value.func), dict(inspect.signature(value.func).bind_partial(*value.args).arguments)
    kind = _kind_of(value if inspect.isroutine(value) else type(value))
    names = inspect.signature(type(value)).parameters
    return kind, {name: vars(value)[name if name in vars(value) else f"_{name}"] for name in names}


class SavedResult:
    """All of a file, in memory."""

    def __init__(self, path: File) -> None:
        if not isinstance(path, str | os.PathLike):
            raise SpecError(f"load_result takes the path of a file, not {path!r:.60}")
        self._path, self._made, self._making = path, dict[int, Any](), threading.Lock()
        try:
            stream = open(path, "rb")  # noqa: SIM115
        except (OSError, ValueError) as error:
            raise SpecError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
        try:
            with stream:
                self._archive, self._contents = Archive.read(stream)
            if self._contents["format"] != FORMAT:
                raise ValueError
            if not (newer := self._contents["version"] > VERSION):
                self.spec = Spec.fetched(self._archive, self._contents["spec"])
                self.backend = str(self._contents["fields"]["backend"])
                assert self.spec.fingerprint
        except (OSError, *_DAMAGE):
            raise self.damaged() from None
        if newer:
            message = f"{path} has version {self._contents['version']} of the format, and this ctlc reads {VERSION}"
            raise SpecError(f"{message}; upgrade ctlc to load it")

    def result(self, solver: Callable[[], Solver], device: str | None) -> Result:
        """`solver` is not called until one of the result's functions is."""
        self._solver, self._device = functools.cache(solver), device
        try:
            stored = self._contents["fields"]
            fields = {name: self._fetch(each) for name, each in stored.items() if name not in FUNCTIONS}
            fields |= {name: Stored(self, name) for name in FUNCTIONS if name in stored}
            result = _maker(self._contents["kind"])(spec=self.spec, **fields)
        except _MISFITS:
            raise self.damaged() from None
        return result

    def function(self, name: str) -> Any:
        with self._making:
            try:
                return self._fetch(self._contents["fields"][name])
            except (SpecError, SolveError):
                raise
            except _MISFITS:
                raise self.damaged() from None

    def _fetch(self, stored: Any) -> Any:
        return self._archive.fetch(stored, self._object)

    def _object(self, reference: dict[str, int]) -> Any:
        if (number := reference["object"]) not in self._made:
            entry = self._contents["objects"][number]
            arguments = {name: self._fetch(each) for name, each in entry["arguments"].items()}
            self._made[number] = self._put_together(entry["kind"], arguments)
        return self._made[number]

    def _put_together(self, kind: str, arguments: dict[str, Any]) -> Any:
        if kind == "run":
            return self._solver().restored_run(**arguments, device=self._device)
        if kind == "method" and arguments["name"] in METHODS:
            return getattr(arguments["of"], arguments["name"])
        maker = _maker(kind)
        if inspect.isclass(maker):
            return maker(**arguments)
        return functools.partial(maker, *inspect.signature(maker).bind_partial(**arguments).args)

    def damaged(self) -> SpecError:
        return SpecError(f"{self._path} is not a result that ctlc saved, or it is damaged or cut short")


class Stored:
    """Stands for one of a loaded result's functions, which is made when it is first used."""

    def __init__(self, saved: SavedResult, name: str) -> None:
        self._saved, self._name = saved, name

    @functools.cached_property
    def function(self) -> Any:
        return self._saved.function(self._name)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        try:
            return self.function(*arguments, **named)
        except SpecError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            if error.__traceback__ and not error.__traceback__.tb_next:  # the call itself has the wrong arguments
                raise
            # Their values have been checked, so it is the file's arrays.
            raise self._saved.damaged() from error

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as notebooks ask for, which should compile nothing
            raise AttributeError(name)
        return getattr(self.function, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, (self.function,)

    def __repr__(self) -> str:
        return f"<stored {self._name}>"


def restored(function: Any) -> Any:
    """A result's function as its algorithm made it, whether or not the result has been saved and loaded."""
    return function.function if isinstance(function, Stored) else function


def run_behind(function: Any) -> Run:
    """The run that one of a result's functions belongs to, found among the parts that it is stored as."""
    parts = [restored(function)]
    for part in parts:
        if isinstance(part, Run):
            return part
        with contextlib.suppress(TypeError):  # a number or an array
            parts += _taken_apart(part)[1].values()
    raise SpecError("this function does not come from a solver")
