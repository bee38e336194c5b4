"""The example specs that come with ctlc."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

from ctlc.cache import source_files
from ctlc.stdlib.runtime.errors import SolveError, SpecError
from ctlc.stdlib.runtime.model import unknown


def examples() -> dict[str, Path]:
    return {file.stem: file for file in source_files("ctlc.specs").values() if file.suffix == ".ctl"}


def first_comment(spec: Path) -> str:
    lines = spec.read_text(encoding="utf-8").splitlines()
    return " ".join(line.lstrip("# ") for line in itertools.takewhile(lambda line: line.startswith("#"), lines))


def copy_example(name: str, destination: Path) -> list[Path]:
    """Copies a spec into a folder or to a new .ctl file, with its data beside it. Returns the files written."""
    from ctlc.compiler.checker import check_file

    known = examples()
    if (spec := known.get(name.removesuffix(".ctl"))) is None:
        raise SpecError(unknown("example", name.removesuffix(".ctl"), known))
    copy = destination if destination.suffix == ".ctl" else destination / spec.name
    contents = {copy: spec.read_bytes()}
    for file in check_file(spec).files:
        if file.resolve().is_relative_to(spec.resolve().parent):
            beside = copy.parent / file.resolve().relative_to(spec.resolve().parent)
            if not (beside.is_file() and beside.read_bytes() == file.read_bytes()):
                contents[beside] = file.read_bytes()
    for file in contents:
        if os.path.lexists(file):
            raise SpecError(f"{file} already exists; move it away, or choose another place with -o")
    _write_new(contents)
    return list(contents)


def _write_new(contents: dict[Path, bytes]) -> None:
    """Writes all of the files or none."""
    written = []
    try:
        for file, content in contents.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("xb") as stream:
                written.append(file)
                stream.write(content)
    except OSError as error:
        for each in written:
            each.unlink()
        raise SolveError(f"cannot write {file}: {error.strerror}") from None
