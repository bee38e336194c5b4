"""The cache of generated solvers.

Folders are named by their content and never rewritten, because numba's own cache would miss the change.
Kernels have a folder apart from the model, so that editing a param's value finds them compiled.
An index leads from a spec's text to both, which lets a warm start skip the parser and sympy.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType

import platformdirs

_PACKAGES = ("ctlc", "ctlc.backends", "ctlc.compiler", "ctlc.dsl", "ctlc.stdlib")
_SOURCE_SUFFIXES = (".py", ".ctl", ".lark", ".cuh")
_importing = threading.Lock()


def digest(parts: Iterable[str | bytes]) -> str:
    """A name for some content, under this very version of ctlc."""
    return _hash([_own_source(), *parts])


def _hash(parts: Iterable[str | bytes]) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(hashlib.sha256(part.encode(errors="surrogatepass") if isinstance(part, str) else part).digest())
    return hashed.hexdigest()[:32]


@functools.cache
def _own_source() -> str:
    folders = [Path(importlib.import_module(name).__path__[0]) for name in _PACKAGES]
    files = {file.resolve() for folder in folders for file in folder.rglob("*") if file.suffix in _SOURCE_SUFFIXES}
    return _hash(file.read_bytes() for file in sorted(files))


class Cache:
    def __init__(self) -> None:
        self.folder = Path(os.environ.get("CTLC_CACHE_DIR") or platformdirs.user_cache_dir("ctlc")).absolute()

    def store(self, kind: str, files: Mapping[str, bytes]) -> str:
        """Puts files in a folder of their own, whole or not at all, and returns its name."""
        name = f"{kind}_{digest(part for item in sorted(files.items()) for part in item)}"
        if not (self.folder / name).is_dir():
            self.folder.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(prefix="draft_", dir=self.folder))
            try:
                for file, content in files.items():
                    (draft / file).write_bytes(content)
                draft.rename(self.folder / name)
            except OSError:
                shutil.rmtree(draft, ignore_errors=True)
                if not (self.folder / name).is_dir():  # else another process was first
                    raise
        return name

    def module(self, name: str, file: str) -> ModuleType:
        qualified = f"ctlc_{name}"
        with _importing:
            if qualified not in sys.modules:
                spec = importlib.util.spec_from_file_location(qualified, self.folder / name / file)
                assert spec and spec.loader
                module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
                sys.modules[qualified] = module
            return sys.modules[qualified]

    def remember(self, key: str, folders: list[str], files_read: Iterable[Path]) -> None:
        entry = {"folders": folders, "files": {str(file.absolute()): _hash([file.read_bytes()]) for file in files_read}}
        with tempfile.NamedTemporaryFile("w", prefix="draft_", dir=self.folder, delete=False) as draft:
            json.dump(entry, draft)
        os.replace(draft.name, self.folder / f"index_{key}.json")

    def recall(self, key: str) -> list[str] | None:
        """The folders remembered under a key, if they are there and the files read have not changed."""
        try:
            entry = json.loads((self.folder / f"index_{key}.json").read_bytes())
            fresh = all(_hash([Path(file).read_bytes()]) == known for file, known in entry["files"].items())
        except (OSError, ValueError):
            return None
        return entry["folders"] if fresh and all((self.folder / name).is_dir() for name in entry["folders"]) else None
