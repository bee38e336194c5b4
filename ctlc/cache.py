"""The cache of generated solvers.

Folders are named by their content and never rewritten, because numba's own cache would miss the change.
Each algorithm's kernels have a folder of their own, so that editing a param's value finds them compiled.
An index leads from a spec's text to the folders, which lets a warm start skip the parser and sympy.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import json
import os
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import platformdirs

from ctlc.stdlib.runtime.errors import SolveError

_PACKAGES = ("ctlc", "ctlc.backends", "ctlc.compiler", "ctlc.dsl", "ctlc.stdlib")
_SOURCE_SUFFIXES = (".py", ".ctl", ".lark", ".cuh")
_importing = threading.Lock()


def digest(parts: Iterable[str | bytes]) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(hashlib.sha256(part.encode(errors="surrogatepass") if isinstance(part, str) else part).digest())
    return hashed.hexdigest()[:32]


def file_digests(files: Iterable[str | Path]) -> dict[str, str | None]:
    """A digest of each file by its absolute path, or None for one that cannot be read."""

    def of(file: str | Path) -> str | None:
        try:
            with open(file, "rb") as content:
                return hashlib.file_digest(content, "sha256").hexdigest()
        except OSError:
            return None

    return {str(Path(file).absolute()): of(file) for file in files}


def source_files(package: str) -> dict[str, Path]:
    """The source files of an installed package, by their paths inside it. The package is not imported."""
    spec = importlib.util.find_spec(package)
    assert spec and spec.submodule_search_locations
    top, found = spec.submodule_search_locations[0], dict[str, Path]()
    for folder, inner, files in os.walk(top):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        paths = [Path(folder, file) for file in sorted(files) if file.endswith(_SOURCE_SUFFIXES)]
        found |= {path.relative_to(top).as_posix(): path for path in paths}
    return found


@functools.cache
def source_digest(*packages: str) -> str:
    """A name for this very version of some packages, by default all of ctlc."""
    files = dict.fromkeys(file for package in packages or _PACKAGES for file in source_files(package).values())
    return digest(file.read_bytes() for file in files)


class Cache:
    def __init__(self) -> None:
        self.folder = Path(os.environ.get("CTLC_CACHE_DIR") or platformdirs.user_cache_dir("ctlc")).absolute()

    def store(self, kind: str, files: Mapping[str, bytes], version: str = "") -> list[str]:
        """Puts files in a folder named by them and by `version`, and returns their paths in the cache."""
        folder = f"{kind}_{digest([version, *(part for item in sorted(files.items()) for part in item)])}"
        for name, content in files.items():
            if not self._holds(f"{folder}/{name}", len(content)):
                self._write(f"{folder}/{name}", content)
        return [f"{folder}/{name}" for name in files]

    def module(self, path: str) -> ModuleType:
        qualified = f"ctlc_{Path(path).parent}"
        with _importing:
            known = sys.modules.get(qualified)
            if known and Path(known.__file__ or "").is_file():
                return known
            spec = importlib.util.spec_from_file_location(qualified, self.folder / path)
            assert spec and spec.loader
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            sys.modules[qualified] = module
            return module

    def remember(self, key: str, stored: list[str], read: Mapping[str, str | None]) -> None:
        """Notes under a key some paths in the cache, and the `file_digests` of what they were made from."""
        with self._writing():
            sizes = {path: (self.folder / path).stat().st_size for path in stored}
        self._write(f"index_{key}.json", json.dumps({"stored": sizes, "read": read}).encode())

    def recall(self, key: str) -> tuple[list[str], dict[str, Any]] | None:
        """What was remembered under a key, if it is all still there."""
        try:
            entry = json.loads((self.folder / f"index_{key}.json").read_bytes())
        except (OSError, ValueError):
            return None
        whole = all(self._holds(path, size) for path, size in entry["stored"].items())
        return (list(entry["stored"]), entry["read"]) if whole else None

    def _holds(self, path: str, size: int) -> bool:
        try:
            return (self.folder / path).stat().st_size == size
        except OSError:
            return False

    def _write(self, path: str, content: bytes) -> None:
        """Writes a file whole or not at all."""
        file = self.folder / path
        with self._writing():
            file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="draft_", dir=self.folder) as drafts:
                draft = Path(drafts, file.name)
                draft.write_bytes(content)
                draft.replace(file)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "set CTLC_CACHE_DIR to a folder that can be written"
            raise SolveError(f"cannot write to the cache in {self.folder} ({error.strerror}); {remedy}") from None
