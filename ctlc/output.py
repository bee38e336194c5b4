"""Writes a folder of generated files whole or not at all, and never over a file that ctlc did not write."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from ctlc.stdlib.runtime.errors import SolveError, SpecError

MANIFEST = "ctlc-manifest.json"  # the SHA-256 of each file that was written
_DRAFT, _ENTRY = ".ctlc-draft-", "__init__.py"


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
    """A failure changes nothing. After a kill the package cannot be imported, and writing it again finishes the job."""
    manifest = json.dumps({name: _digest(content) for name, content in files.items()}, indent=1).encode() + b"\n"
    try:
        if os.path.lexists(folder) and not folder.is_dir():
            raise SpecError(f"{folder} exists and is not a folder; choose another with -o")
        with _held(folder):
            old = _replaceable(folder, files)
            for abandoned in folder.glob(f"{_DRAFT}*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=folder) as drafts:
                for name, content in {**files, MANIFEST: manifest}.items():
                    (draft := Path(drafts, "new", name)).parent.mkdir(parents=True, exist_ok=True)
                    draft.write_bytes(content)
                _exchange(folder, Path(drafts), old, list(files))
            _remove_empty(folder, old)
    except OSError as error:
        raise SolveError(f"cannot write {folder}: {error.strerror}") from None


@contextlib.contextmanager
def _held(folder: Path) -> Iterator[None]:
    """The folder, with no other process writing to it. If it had to be made, it goes again unless it is filled."""
    with contextlib.ExitStack() as stack:
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            stack.callback(_remove_empty, folder, [MANIFEST])
        with contextlib.suppress(ImportError, OSError):  # not every system has locks
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _replaceable(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """The files of an earlier package in this folder. Raises a SpecError if anything else is in the way."""
    if all(each.name.startswith(_DRAFT) for each in folder.iterdir()):
        return []
    try:
        written = dict(json.loads((folder / MANIFEST).read_bytes()))
    except (FileNotFoundError, IsADirectoryError, TypeError, ValueError):
        raise SpecError(f"{folder} holds files that ctlc did not write; choose a new folder with -o") from None
    # Names come from the folder and never from the manifest, so a damaged one cannot lead outside it.
    found = [Path(inner, name) for inner, _, names in os.walk(folder) for name in names]
    present = {file.relative_to(folder).as_posix(): file for file in found if file.is_file() and not file.is_symlink()}
    ours = [name for name, file in present.items() if name in written and written[name] == _digest(file.read_bytes())]
    for name in sorted(files.keys() - set(ours)):
        parents = [folder / each for each in Path(name).parents[:-1]]
        blocked = [each for each in parents if each.is_symlink() or each.is_file()]
        for path in blocked or ([folder / name] if os.path.lexists(folder / name) else []):
            why = "has been edited since ctlc wrote it" if name in written else "was not written by ctlc"
            raise SpecError(f"{path} {why}; move it away, or choose another folder with -o")
    return ours


def _exchange(folder: Path, drafts: Path, old: list[str], new: list[str]) -> None:
    """At every moment the manifest lists all of ctlc's files that are there, and only a whole package has its entry."""
    with contextlib.ExitStack() as undo:

        def move(source: Path, destination: Path) -> None:
            destination.parent.mkdir(parents=True, exist_ok=True)
            undo.callback(lambda: source.exists() or destination.rename(source))
            source.rename(destination)

        for name in sorted(old, key=lambda name: name != _ENTRY):
            move(folder / name, drafts / "old" / name)
        for inner in {Path(name).parent for name in old}:  # Python could take what it compiled from them for new
            shutil.rmtree(folder / inner / "__pycache__", ignore_errors=True)
        if (manifest := folder / MANIFEST).exists():
            undo.callback(Path(shutil.copy2(manifest, drafts)).replace, manifest)
        else:
            undo.callback(manifest.unlink, missing_ok=True)
        (drafts / "new" / MANIFEST).replace(manifest)
        undo.callback(_remove_empty, folder, new)
        for name in sorted(new, key=lambda name: name == _ENTRY):
            move(drafts / "new" / name, folder / name)
        undo.pop_all()


def _remove_empty(folder: Path, names: list[str]) -> None:
    """Of the folders that hold, or held, some files."""
    for inner in sorted({parent for name in names for parent in Path(name).parents}, reverse=True):
        with contextlib.suppress(OSError):
            (folder / inner).rmdir()
