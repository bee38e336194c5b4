"""The cache of generated solvers.

Folders are named by their content, and every file is checked when it is read, so nothing stale or damaged is used.
Each algorithm's kernels have a folder of their own, so that editing a param's value finds them compiled.
An index leads from a spec's text to the folders, which lets a warm start skip the parser and sympy.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import importlib.util
import json
import marshal
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import CodeType, ModuleType

import platformdirs

from ctlc.stdlib.runtime.errors import SolveError
from ctlc.stdlib.runtime.storage.archive import replace_whole
from ctlc.stdlib.runtime.storage.sealed import read_sealed, write_sealed

_PACKAGES = ("ctlc", "ctlc.backends", "ctlc.compiler", "ctlc.dsl", "ctlc.stdlib")
_SOURCE_SUFFIXES = (".py", ".ctl", ".lark", ".cuh")
_REMEDY = "free some space, or set CTLC_CACHE_DIR to a folder that can be written"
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
    own = package.partition(".")[0] == "ctlc"  # another's back end may have files of any kind
    top, found = spec.submodule_search_locations[0], dict[str, Path]()
    for folder, inner, files in os.walk(top):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        paths = [Path(folder, file) for file in sorted(files) if not own or file.endswith(_SOURCE_SUFFIXES)]
        found |= {path.relative_to(top).as_posix(): path for path in paths}
    return found


@functools.cache
def source_digest(*packages: str) -> str:
    """A name for this very version of some packages, by default all of ctlc."""
    files = dict.fromkeys(file for package in packages or _PACKAGES for file in source_files(package).values())
    return digest(file.read_bytes() for file in files)


@functools.cache
def _spare(folder: Path) -> Path:
    """A folder that stands in, until this process ends, for a cache that cannot be written."""
    spare, process = Path(tempfile.mkdtemp(prefix="ctlc-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # and not a fork
            shutil.rmtree(spare, ignore_errors=True)

    print(f"warning: cannot write to the cache in {folder}, so nothing is kept; {_REMEDY}", file=sys.stderr)
    return spare


class Cache:
    def __init__(self) -> None:
        self.folder = Path(os.environ.get("CTLC_CACHE_DIR") or platformdirs.user_cache_dir("ctlc")).absolute()
        self._contents: dict[str, bytes] = {}  # as they were stored or checked, whatever becomes of the files

    def store(self, kind: str, files: Mapping[str, bytes], version: str = "") -> list[str]:
        """Keeps files as a folder named by them and by `version`, and returns their paths in the cache."""
        folder = f"{kind}_{digest([version, *(part for item in sorted(files.items()) for part in item)])}"
        contents = {f"{folder}/{name}": content for name, content in files.items()}
        self._contents |= contents
        _put(self.folder, contents)
        return list(contents)

    def read(self, path: str) -> bytes:
        """Of a path that `store` or `recall` has given."""
        return self._contents[path]

    def module(self, path: str) -> ModuleType:
        qualified = f"ctlc_{Path(path).parent}"
        with _importing:
            known = sys.modules.get(qualified)
            if known and Path(known.__file__ or "").is_file():
                return known
            module = ModuleType(qualified)
            module.__file__ = str(file := self._home(path) / path)
            exec(_bytecode(file, self.read(path)), vars(module))
            sys.modules[qualified] = module
            return module

    def remember(self, key: str, stored: list[str], read: Mapping[str, str | None]) -> None:
        """Notes under a key some paths in the cache, and the `file_digests` of what they were made from."""
        entry = {"stored": {path: digest([self.read(path)]) for path in stored}, "read": read}
        write_sealed(self.folder / f"index_{key}", json.dumps(entry).encode())

    def recall(self, key: str) -> list[str] | None:
        """The paths under a key, unless they or what they were made from have changed."""
        if (content := read_sealed(self.folder / f"index_{key}")) is None:
            return None
        entry = json.loads(content)
        contents = {path: _content(self.folder / path) or b"" for path in entry["stored"]}
        digests = {path: digest([each]) for path, each in contents.items()}
        if digests != entry["stored"] or file_digests(entry["read"]) != entry["read"]:
            return None
        self._contents |= contents
        return list(contents)

    def _home(self, path: str) -> Path:
        """A cache that has the whole folder of a path. Compilers read sources from the disk, and write beside them."""
        folder = Path(path).parent
        contents = {each: content for each, content in list(self._contents.items()) if Path(each).parent == folder}
        if _put(self.folder, contents) and _is_writable(self.folder / folder):
            return self.folder
        with contextlib.suppress(OSError):
            if _put(spare := _spare(self.folder), contents):
                for file in (self.folder / folder).glob("__pycache__/*.o"):
                    _put(spare, {file.relative_to(self.folder).as_posix(): _content(file) or b""})
                return spare
        raise SolveError(f"cannot write to the cache in {self.folder}, or to a temporary folder; {_REMEDY}")


def _content(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None


def _put(cache: Path, contents: Mapping[str, bytes]) -> bool:
    """Writes the files that are missing or damaged, each whole or not at all, and returns whether all are there."""
    try:
        for path, content in contents.items():
            if _content(file := cache / path) != content:
                file.parent.mkdir(parents=True, exist_ok=True)
                replace_whole(file, content, durable=False)
    except OSError:
        return False
    return True


def _is_writable(folder: Path) -> bool:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _bytecode(file: Path, source: bytes) -> CodeType:
    """Python's own .pyc files have no checksum."""
    kept = file.parent / "__pycache__" / f"{digest([sys.version, os.fsencode(file), source])}.bytecode"
    if content := read_sealed(kept):
        return marshal.loads(content)
    write_sealed(kept, marshal.dumps(code := compile(source, file, "exec", dont_inherit=True)))
    return code
