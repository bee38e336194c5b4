"""Reading a spec's file and those that it imports."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from ctlc.compiler.checker.limits import MOST_IMPORTS
from ctlc.dsl import syntax
from ctlc.dsl.errors import Span, suggestion
from ctlc.dsl.parser import LONGEST_SOURCE, parse
from ctlc.stdlib import library
from ctlc.stdlib.runtime.errors import SpecError

LIBRARY = Path(library.__file__).parent
_WIDEST_CHARACTER = 4  # bytes


def is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long
        return False


def read_text(path: Path) -> str:
    most = _WIDEST_CHARACTER * LONGEST_SOURCE
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except (OSError, ValueError) as error:
        raise SpecError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > most:
        raise SpecError(f"{path.name} is too large: a spec has at most {LONGEST_SOURCE:,} characters")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode("utf-8", "replace").split("\n")
        span = Span(path.name, len(before), len(before[-1]), 1, before[-1] + "?")
        raise span.error("the file is not UTF-8 text", "save it with the encoding UTF-8") from None


def with_imports(
    statements: list[syntax.Statement], name: str, folder: Path, stored: Mapping[Path, str] | None = None
) -> tuple[list[syntax.Statement], list[Path]]:
    """The statements with each file imported in its place, once, and the files that were read.

    With `stored`, those texts stand for all files outside the standard library.
    """
    files: list[Path] = []

    def exists(path: Path) -> bool:
        return is_file(path) if stored is None or path.parent == LIBRARY else path in stored

    def expand(own: list[syntax.Statement], chain: list[Path]) -> list[syntax.Statement]:
        result: list[syntax.Statement] = []
        for statement in own:
            if not isinstance(statement, syntax.Import):
                result.append(statement)
                continue
            path = _locate(statement.name, chain[-1], exists)
            if path in chain:
                cycle = " -> ".join(each.name for each in [*chain[chain.index(path) :], path])
                raise statement.name.span.error(
                    f"the imports form a cycle: {cycle}", "move what they share to a new file"
                )
            if path in files:
                continue
            if len(files) == MOST_IMPORTS:
                raise statement.name.span.error("too many files are imported", f"the limit is {MOST_IMPORTS}")
            files.append(path)
            text = stored[path] if stored and path in stored else read_text(path)
            imported = expand(parse(text, path.name), [*chain, path])
            result += [each for each in imported if not isinstance(each, syntax.Solve)]
        return result

    return expand(statements, [folder / name]), files


def _locate(name: syntax.Name, importer: Path, exists: Callable[[Path], bool]) -> Path:
    folders = (importer.parent, LIBRARY)
    found = [path for folder in folders if exists(path := folder / f"{name.text}.ctl")]
    if not found:
        known = [path.stem for folder in folders for path in sorted(folder.glob("*.ctl"))]
        hint = suggestion(name.text, known, f"put {name.text}.ctl beside the spec")
        raise name.span.error(f"there is no {name.text}.ctl beside the spec or in the standard library", hint)
    # A spec may have the name of the library file that it imports.
    return found[-1] if found[0] == importer else found[0]
