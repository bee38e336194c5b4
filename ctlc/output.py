"""Writes a folder of generated files whole or not at all, and never over a file that ctlc did not write."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ctlc.stdlib.runtime.errors import SolveError, SpecError

MANIFEST = "ctlc-manifest.json"  # the SHA-256 of each file that was written


def require_writable(file: Path) -> None:
    try:
        path = Path(os.path.realpath(file))
        if path.exists() and not path.is_file():
            raise SpecError(f"cannot write {file}: it is {'a folder' if path.is_dir() else 'not an ordinary file'}")
        if not path.parent.is_dir():
            raise SpecError(f"cannot write {file}: there is no folder {file.parent}")
        if path.exists() and not os.access(path, os.W_OK):
            raise SpecError(f"cannot write {file}: it is read-only")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise SpecError(f"cannot write {file}: {error.strerror}") from None


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    digests = {name: _digest(content) for name, content in files.items()}
    files = {**files, MANIFEST: json.dumps(digests, indent=1).encode() + b"\n"}
    try:
        exists = os.path.lexists(folder)
        old = _replaceable(folder, files) if exists else []
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".ctlc-draft-", dir=folder if exists else folder.parent) as drafts:
            for name, content in files.items():
                draft = Path(drafts, "new", name)
                draft.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(content)
            if exists:
                outgoing = [(folder / name, Path(drafts, "old", name)) for name in old]
                _move_all([*outgoing, *((Path(drafts, "new", name), folder / name) for name in files)])
            else:
                Path(drafts, "new").rename(folder)
        _tidy(folder, old)
    except OSError as error:
        raise SolveError(f"cannot write {folder}: {error.strerror}") from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _replaceable(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """The files of an earlier package in this folder. Raises a SpecError if anything else is in the way."""
    if not folder.is_dir():
        raise SpecError(f"{folder} exists and is not a folder; choose another with -o")
    if not any(folder.iterdir()):
        return []
    try:
        written = dict(json.loads((folder / MANIFEST).read_bytes()))
    except (FileNotFoundError, IsADirectoryError, TypeError, ValueError):
        raise SpecError(f"{folder} holds files that ctlc did not write; choose a new folder with -o") from None
    # Names come from the folder and never from the manifest, so a damaged one cannot lead outside it.
    found = [Path(inner, name) for inner, _, names in os.walk(folder) for name in names]
    present = {file.relative_to(folder).as_posix(): file for file in found if file.is_file() and not file.is_symlink()}
    ours = [name for name, file in present.items() if name in written and written[name] == _digest(file.read_bytes())]
    for name in sorted(files.keys() - {MANIFEST, *ours}):
        parents = [folder / each for each in Path(name).parents[:-1]]
        blocked = [each for each in parents if each.is_symlink() or each.is_file()]
        for path in blocked or ([folder / name] if os.path.lexists(folder / name) else []):
            why = "has been edited since ctlc wrote it" if name in written else "was not written by ctlc"
            raise SpecError(f"{path} {why}; move it away, or choose another folder with -o")
    return [MANIFEST, *ours]


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Makes all the moves, or takes back those that were made."""
    with contextlib.ExitStack() as undo:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            undo.callback(_move_back, source, destination)
            source.rename(destination)
        undo.pop_all()


def _move_back(source: Path, destination: Path) -> None:
    if not source.exists():
        destination.rename(source)


def _tidy(folder: Path, replaced: list[str]) -> None:
    """Removes the code compiled from replaced files, which Python could take for new, and folders left empty."""
    for inner in sorted({parent for name in replaced for parent in Path(name).parents}, reverse=True):
        shutil.rmtree(folder / inner / "__pycache__", ignore_errors=True)
        with contextlib.suppress(OSError):
            (folder / inner).rmdir()
