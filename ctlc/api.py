"""`ctlc.compile`. The compiler itself is imported only when the cache misses."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ctlc.cache import Cache, digest
from ctlc.stdlib.runtime.errors import SolveError, SpecError
from ctlc.stdlib.runtime.solver import Solver

if TYPE_CHECKING:
    from ctlc.compiler.problem import Problem

_LARGEST_INDEXED_SPEC = 1 << 22  # bytes; the checker has its own say on larger files


def compile(
    path: str | os.PathLike[str] | None = None,
    *,
    source: str | None = None,
    backend: str = "numba",
    consts: Mapping[str, Any] | None = None,
) -> Solver:
    """The solver for a spec, given as a file or as text. `consts` overrides its `const` lines."""
    if (path is None) == (source is None):
        raise SpecError('compile takes either the path of a spec or its text, as source="..."')
    file, cache = None if path is None else Path(path), Cache()
    key = _key(file, source, backend, consts or {})
    folders = cache.recall(key) if key else None
    if folders is None:
        problem = checked_problem(file, source, consts)
        try:
            folders = _store(problem, backend, cache)
            if key and key == _key(file, source, backend, consts or {}):
                cache.remember(key, folders, problem.files)
        except OSError as error:
            remedy = "set CTLC_CACHE_DIR to a folder that can be written"
            raise SolveError(f"cannot write to the cache in {cache.folder} ({error.strerror}); {remedy}") from None
    model, kernels = folders
    with np.load(cache.folder / model / "data.npz") as stored:
        data = dict(stored)
    return Solver(cache.module(model, "model.py").MODEL, data, cache.module(kernels, "kernels.py").open_device)


def checked_problem(file: Path | None, source: str | None, consts: Mapping[str, Any] | None) -> Problem:
    from ctlc.compiler.checker import check_file, check_source

    return check_file(file, consts) if file else check_source(source or "", consts=consts)


def packed(data: Mapping[str, np.ndarray]) -> bytes:
    """The content of `data.npz`. Unlike `np.savez`, this gives the same bytes each time and takes any name."""
    import zipfile

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in data.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return content.getvalue()


def _store(problem: Problem, backend: str, cache: Cache) -> list[str]:
    from ctlc.build import generate
    from ctlc.compiler.target import find_target

    sources = generate(problem, find_target(backend), "ctlc")
    return [
        cache.store("model", {"model.py": sources.model.encode(), "data.npz": packed(sources.data)}),
        cache.store("kernels", {name: text.encode() for name, text in sources.kernels.items()}),
    ]


def _key(file: Path | None, source: str | None, backend: str, consts: Mapping[str, Any]) -> str | None:
    """What names a compilation in the index, or None where the checker has something to say first."""
    try:
        if file and not (file.is_file() and file.stat().st_size <= _LARGEST_INDEXED_SPEC):
            return None
        text = file.read_bytes() if file else (source or "").encode()
        folder = (file.parent if file else Path()).absolute()
        # A new file beside the spec can take the place of one from the library.
        beside = sorted(each.name for each in folder.glob("*.ctl")) if b"import" in text else []
        values = [(name, np.asarray(value, float).tolist()) for name, value in consts.items()]
    except (OSError, TypeError, ValueError):
        return None
    return digest([text, repr((str(file), str(folder), beside, backend, values))])
