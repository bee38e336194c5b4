"""A disk cache for numba in place of its own, which runs a damaged file and fails a solve if the disk is full.

Its own also numbers a function's files in an index, so two processes that compile at once can take one number.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize

from .sealed import read_sealed, write_sealed


def keep_machine_code(dispatcher: Any) -> Any:
    if not isinstance(dispatcher._cache, _Cache):
        dispatcher._cache = _Cache(dispatcher.py_func)
    return dispatcher


class _Cache(caching.NullCache):
    """A file for each signature, beside the source or else where numba would put it."""

    def __init__(self, function: Any) -> None:
        source, stamp = Path(function.__code__.co_filename), None
        with contextlib.suppress(OSError):
            stamp = hashlib.sha256(source.read_bytes()).hexdigest()
        self._folders = [source.parent / "__pycache__"] if stamp and not numba.config.CACHE_DIR else []
        # The stored code imports its module by name.
        self._key = (sys.version, numba.__version__, stamp, function.__module__, function.__qualname__)
        self._function, self._source = function, source

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        for file in self._files(sig, target_context.codegen()):
            if (content := read_sealed(file)) is not None:
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(content))
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if not data.library.has_dynamic_globals:
            content = serialize.dumps(data._reduce())
            any(write_sealed(file, content) for file in self._files(sig, data.codegen))

    def _files(self, sig: Any, codegen: Any) -> Iterator[Path]:
        def name(*more: Any) -> str:
            key = repr((*self._key, tuple(map(str, sig)), codegen.magic_tuple(), *more))
            return f"{self._function.__name__[:40]}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"

        yield from (folder / name() for folder in self._folders)
        with contextlib.suppress(RuntimeError, OSError):  # there is no folder that numba can write
            elsewhere = Path(caching.FunctionCache(self._function).cache_path)
            if elsewhere not in self._folders:
                # Nothing clears that folder when a package is written again with other primitives.
                yield elsewhere / name(os.stat(self._source).st_mtime_ns)
