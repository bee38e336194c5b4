"""Keeps BLAS on one thread. Between launches, its waiting threads and the kernels' take each other's cores."""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_limits: list[Any] = []  # of the solves under way. The last to end undoes them all, in reverse.
_running = 0


@functools.cache
def _libraries(with_scipy: bool) -> Any:
    """None in a standalone package that is installed without threadpoolctl."""
    if with_scipy:
        importlib.import_module("scipy.linalg")
    with contextlib.suppress(ImportError):
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_blas_thread(with_scipy: bool = False) -> Iterator[None]:
    """scipy brings a BLAS of its own, which must be loaded to be limited."""
    global _running
    with _lock:
        if libraries := _libraries(with_scipy):
            _limits.append(libraries.limit(limits=1))
        _running += 1
    try:
        yield
    finally:
        with _lock:
            _running -= 1
            while _limits and not _running:
                _limits.pop().restore_original_limits()
