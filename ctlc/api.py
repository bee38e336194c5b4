"""`ctlc.compile` and `ctlc.load_result`. The compiler itself is imported only when the cache misses."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ctlc.arguments import require_spec
from ctlc.cache import Cache, digest, file_digests, source_digest, source_files
from ctlc.stdlib.runtime.model import read_data
from ctlc.stdlib.runtime.result import Result
from ctlc.stdlib.runtime.solver import Loaded, Solver
from ctlc.stdlib.runtime.spec import Spec

if TYPE_CHECKING:
    from ctlc.compiler.problem import Problem
    from ctlc.compiler.target import Target

_LARGEST_INDEXED_SPEC = 1 << 22  # bytes; the checker has its own say on larger files
_POLICIES = "ctlc.stdlib.runtime.policy"


def compile(
    path: str | os.PathLike[str] | None = None,
    *,
    source: str | None = None,
    backend: str = "numba",
    consts: Mapping[str, Any] | None = None,
) -> Solver:
    """The solver for a spec, given as a file or as text. `consts` overrides its `const` lines.

    Mistakes in the spec are reported here. An algorithm's code is generated when it is first solved with.
    """
    require_spec("compile", path, source, consts)
    return _Compilation(None if path is None else Path(path), source, str(backend), dict(consts or {})).solver()


def load_result(path: str | os.PathLike[str], *, backend: str | None = None, device: str | None = None) -> Result:
    """Reads what `Result.save` wrote. The stored spec is compiled when one of the result's functions is first used.

    They run on `backend`: by default the one that solved it, or numba if that is not installed.
    """
    from ctlc.stdlib.runtime.storage.saving import SavedResult

    saved = SavedResult(path)
    return saved.result(lambda: _recompiled(saved.spec, str(backend or _installed(saved.backend))), device)


def _installed(backend: str) -> str:
    if backend in ("numba", "torch"):  # which spares the search for entry points
        return backend if importlib.util.find_spec(backend) else "numba"
    from importlib import metadata

    return backend if backend in metadata.entry_points(group="ctlc.backends").names else "numba"


def _recompiled(spec: Spec, backend: str) -> Solver:
    return _Recompilation(spec, backend).solver()


def _content_key(spec: Spec, backend: str) -> str:
    """Wherever a spec came from, so that a loaded result finds the code that solved it."""
    return digest([source_digest(), spec.name, spec.fingerprint, backend])


class _Compilation:
    """A spec as it was when `compile` was called, and its code in the cache."""

    _spec: Spec

    def __init__(self, file: Path | None, source: str | None, backend: str, consts: dict[str, Any]) -> None:
        self._file, self._backend, self._consts = file, backend, consts
        self._text = _plain_text(file) if file else source
        self._folder = (file.parent if file else Path()).absolute()
        self._cache, self._generating = Cache(), threading.Lock()
        self._problem: Problem | None = None
        self._key = self._index_key()

    def solver(self) -> Solver:
        stored = (self._cache.recall(self._key) if self._key else None) or self._store_model()
        model, data = self._cache.module(stored[0]).MODEL, read_data(io.BytesIO(self._cache.read(stored[1])))
        self._spec = Spec.unpacked(self._cache.read(stored[2]))
        reopen = functools.partial(_recompiled, self._spec, self._backend)
        return Solver(model, data, self._load, self._spec, self._backend, reopen)

    def _load(self, algorithm: str) -> Loaded:
        with self._generating:
            stored = self._cache.recall(self._algorithm_key(algorithm)) or self._store_algorithm(algorithm)
        kernels = next(path for path in stored if path.endswith("/kernels.py"))
        module = self._cache.module
        return Loaded(module(stored[0]), module(stored[1]), module(kernels), functools.partial(module, stored[2]))

    def _index_key(self) -> str | None:
        """What names this compilation in the index, or None where the checker has something to say first."""
        if self._text is None:
            return None
        try:
            # A new file beside the spec can take the place of one from the library.
            beside = sorted(each.name for each in self._folder.glob("*.ctl")) if "import" in self._text else []
            values = [(name, np.asarray(value, float).tolist()) for name, value in self._consts.items()]
        except (OSError, TypeError, ValueError, OverflowError):
            return None
        circumstances = (self._file and self._file.name, str(self._folder), beside, self._backend, values)
        return digest([source_digest(), self._text, repr(circumstances)])

    def _algorithm_key(self, algorithm: str) -> str:
        return digest([_content_key(self._spec, self._backend), algorithm])

    def _check(self) -> Problem:
        from ctlc.compiler.checker import check_file, check_source

        if self._file is None:
            return check_source(self._text or "", folder=self._folder, consts=self._consts)
        if self._text is None:
            return check_file(self._file, self._consts)
        return check_source(self._text, self._file.name, self._folder, self._consts)

    def _store_model(self) -> list[str]:
        from ctlc.build import generate_model, verify
        from ctlc.compiler.model_code import packed_data
        from ctlc.compiler.target import find_target

        find_target(self._backend)
        problem = self._problem = self._check()
        read = file_digests(problem.files)
        verify(problem)
        files = {"model.py": generate_model(problem, "ctlc").encode(), "data.npz": packed_data(problem)}
        assert problem.spec
        stored = self._cache.store("model", files | {"spec.npz": problem.spec.packed()})
        if self._key:
            self._cache.remember(self._key, stored, read)
        self._cache.remember(_content_key(problem.spec, self._backend), stored, {})
        return stored

    def _store_algorithm(self, algorithm: str) -> list[str]:
        from ctlc.build import generate_algorithm
        from ctlc.compiler.checker import check_stored
        from ctlc.compiler.target import find_target

        if self._problem is None:
            self._problem = check_stored(self._spec)
        target = find_target(self._backend)
        sources = generate_algorithm(self._problem, algorithm, target, "ctlc")
        kernels = {name: text.encode() for name, text in sources.kernels.items()}
        stored = [
            *self._cache.store("algorithm", {"algorithm.py": sources.algorithm.encode()}),
            *self._cache.store("driver", {"driver.py": sources.driver.encode()}, source_digest()),
            # Machine code is cached beside its source, and holds the primitives of the run time.
            *self._cache.store("decisions", {"decisions.py": sources.decisions.encode()}, source_digest(_POLICIES)),
            *self._cache.store("kernels", kernels, source_digest(target.runtime)),
        ]
        self._cache.remember(self._algorithm_key(algorithm), stored, file_digests(_plug_in_files(target)))
        return stored


class _Recompilation(_Compilation):
    """Of a spec that carries all that it read."""

    def __init__(self, spec: Spec, backend: str) -> None:
        self._spec = spec
        super().__init__(None, spec.text, backend, {})

    def _index_key(self) -> str:
        return _content_key(self._spec, self._backend)

    def _check(self) -> Problem:
        from ctlc.compiler.checker import check_stored

        return check_stored(self._spec)


def _plug_in_files(target: Target) -> list[Path]:
    """The sources of a back end that is not ctlc's own, whose edits and upgrades the cache must notice."""
    printer = sys.modules[getattr(target.emit, "func", target.emit).__module__]
    if printer.__name__.partition(".")[0] == "ctlc":
        return []
    beside = source_files(printer.__package__).values() if printer.__package__ else [Path(printer.__file__ or "")]
    return [*beside, *source_files(target.runtime).values()]


def _plain_text(file: Path) -> str | None:
    """The text of an ordinary file. Anything else is left to the checker, which can say what is wrong with it."""
    with contextlib.suppress(OSError, ValueError):
        if file.is_file() and file.stat().st_size <= _LARGEST_INDEXED_SPEC:
            return file.read_bytes().decode("utf-8-sig")
    return None
