"""The command line."""

from __future__ import annotations

import atexit
import gc
import io
import json
import os
import shutil
import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

import ctlc
from ctlc.arguments import assignments, option_value, param_value, with_flags_repeated
from ctlc.summary import summary
from ctlc.terminal import FAILED, INTERRUPTED, MISTAKE, progress_bar, say

app = typer.Typer(
    help="Compile and solve stochastic control problems.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Spec = Annotated[Path, typer.Argument(metavar="SPEC", help="A .ctl file.", show_default=False)]
Backend = Annotated[str, typer.Option(metavar="NAME", help="numba or torch.")]
Consts = Annotated[
    list[str] | None, typer.Option("--const", metavar="NAME=VALUE", help="Override a const. May be repeated.")
]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ctlc {ctlc.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    spec: Spec,
    solve: Annotated[
        str | None, typer.Option(metavar="NAME", help="The algorithm. Default: that of the first solve line.")
    ] = None,
    params: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a param. May be repeated.")
    ] = None,
    options: Annotated[
        list[str] | None,
        typer.Option("--option", metavar="NAME=VALUE", help="Set an option of the algorithm. May be repeated."),
    ] = None,
    consts: Consts = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The random seed. Default: the spec's, or 0.")] = None,
    backend: Backend = "numba",
    device: Annotated[str | None, typer.Option(metavar="NAME", help="cpu, or cuda on the torch back end.")] = None,
    precision: Annotated[str | None, typer.Option(metavar="NAME", help="float32 or float64.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as one JSON object.")] = False,
) -> None:
    """Solve a problem and print the result."""
    overrides = assignments("--set", params, param_value)
    chosen = assignments("--option", options, option_value)
    if taken := sorted(chosen.keys() & {"algorithm", "callback", "device", "params"}):
        raise ctlc.SpecError(f"{taken[0]} is not an option of an algorithm; see ctlc run --help")
    chosen |= {name: value for name, value in (("seed", seed), ("precision", precision)) if value is not None}
    with progress_bar() as callback:
        solver = ctlc.compile(spec, backend=backend, consts=assignments("--const", consts, param_value))
        result = solver.solve(solve, params=overrides, device=device, callback=callback, **chosen)
    for warning in result.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    say(json.dumps(result.to_dict()) if as_json else summary(spec.name, result))


@app.command()
def check(
    specs: Annotated[list[Path], typer.Argument(metavar="SPEC...", help=".ctl files.", show_default=False)],
    consts: Consts = None,
    drift: Annotated[
        str | None, typer.Option(metavar="EXPR", help="Test this V against the drift condition (DV3).")
    ] = None,
) -> None:
    """Look for mistakes in specs. Nothing is compiled."""
    from ctlc.build import verify
    from ctlc.compiler.checker import check_file

    values, status = assignments("--const", consts, param_value), 0
    for spec in specs:
        try:
            verify(check_file(spec, values))
            if drift is None:
                say(f"{spec}: ok")
                continue
            from ctlc.drift import check_drift

            verdict = check_drift(spec, drift, values)
            say(f"{spec}: {verdict.text}")
            status = max(status, 0 if verdict.holds else FAILED)
        except ctlc.SpecError as error:
            status = _complain(error, MISTAKE)
    raise typer.Exit(status)


@app.command("compile")
def compile_package(
    spec: Spec,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="The package's folder. Default: SPEC_solver.")
    ] = None,
    backend: Backend = "numba",
    consts: Consts = None,
) -> None:
    """Write a Python package that solves a problem without ctlc."""
    from ctlc.compiler.checker import check_file
    from ctlc.compiler.naming import Names
    from ctlc.compiler.target import find_target
    from ctlc.output import write_folder
    from ctlc.package import package_files

    target = find_target(backend)
    problem = check_file(spec, assignments("--const", consts, param_value))
    folder = output or Path(Names().fresh(f"{spec.stem}_solver"))
    write_folder(folder, package_files(problem, target))
    name = Path(os.path.abspath(folder)).name
    if not name.isidentifier():
        print(f"warning: {name} is not a Python name; rename the folder to import it", file=sys.stderr)
    say(f"wrote {folder}, which needs {', '.join(target.requires)}")


@app.command()
def examples(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The one to copy.", show_default=False)] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PATH", help="A folder, or a new .ctl file.")
    ] = Path(),
) -> None:
    """List the example specs, or copy one to start from."""
    from ctlc import gallery

    if name is not None:
        say("\n".join(f"wrote {file}" for file in gallery.copy_example(name, output)))
        return
    specs, columns = gallery.examples(), shutil.get_terminal_size((120, 24)).columns
    indent = " " * (max(map(len, specs)) + 2)
    for stem, spec in specs.items():
        line = stem.ljust(len(indent)) + gallery.first_comment(spec)
        say(textwrap.fill(line, max(columns, 60), subsequent_indent=indent))
    say("\nCopy one here with: ctlc examples NAME")


def _complain(error: Exception, status: int) -> int:
    print(f"error: {error}", file=sys.stderr)
    return status


def main() -> None:
    # Searching numba's many objects for garbage, as they load and at exit, is a tenth of a warm run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(with_flags_repeated(sys.argv[1:]), prog_name="ctlc")
    except ctlc.SpecError as error:
        sys.exit(_complain(error, MISTAKE))
    except ctlc.SolveError as error:
        sys.exit(_complain(error, FAILED))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
