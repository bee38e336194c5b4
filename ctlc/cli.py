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
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ctlc
from ctlc import gallery, processes
from ctlc.arguments import assignments, option_value, param_value, swept_values, with_flags_repeated
from ctlc.output import require_writable, write_folder
from ctlc.stdlib.runtime.display.table import summary
from ctlc.stdlib.runtime.storage.archive import write_whole
from ctlc.terminal import FAILED, INTERRUPTED, MISTAKE, progress_bar, remark, say

if TYPE_CHECKING:
    from ctlc.sweeps import Sweep

app = typer.Typer(
    help="Compile and solve stochastic control problems.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # the boxed help shows a flag as if it took a value
    context_settings={"help_option_names": ["-h", "--help"]},
)

Spec = Annotated[Path, typer.Argument(metavar="SPEC", help="A .ctl file.", show_default=False)]
Backend = Annotated[str, typer.Option(metavar="NAME", help="numba, torch, or another that is installed.")]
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
    sweeps: Annotated[
        list[str] | None,
        typer.Option("--sweep", metavar="NAME=A,B,...", help="Solve at each value of a param. Several make a grid."),
    ] = None,
    consts: Consts = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The random seed. Default: the spec's, or 0.")] = None,
    backend: Backend = "numba",
    device: Annotated[str | None, typer.Option(metavar="NAME", help="cpu, or cuda on the torch back end.")] = None,
    precision: Annotated[str | None, typer.Option(metavar="NAME", help="float32 or float64.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as one JSON object.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a sweep as CSV.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the result for ctlc.load_result, or a sweep as CSV.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report as one HTML file.")] = None,
) -> None:
    """Solve a problem and print the result."""
    if not os.path.lexists(spec) and spec.stem in gallery.examples():
        raise ctlc.SpecError(f"there is no file {spec}\nhint: ctlc examples {spec.stem} copies that example here")
    overrides = assignments("--set", params, param_value)
    chosen = assignments("--option", options, option_value)
    if taken := sorted(chosen.keys() & {"algorithm", "callback", "device", "distributed", "params", "start"}):
        raise ctlc.SpecError(f"{taken[0]} is not an option of an algorithm; see ctlc run --help")
    chosen |= {name: value for name, value in (("seed", seed), ("precision", precision)) if value is not None}
    grid = assignments("--sweep", sweeps, swept_values)
    if as_csv and (as_json or not grid):
        raise ctlc.SpecError("--csv needs --sweep, and does not go with --json")
    if grid and report:
        raise ctlc.SpecError("--report shows one result, so it does not go with --sweep")
    values = assignments("--const", consts, param_value)
    _require_free([file for file in (out, report) if file], spec, values)
    with processes.joined(device) as sharing, progress_bar(bool(grid)) as callback:
        solver = ctlc.compile(spec, backend=backend, consts=values)
        chosen |= {"params": overrides, "device": device, "callback": callback} | sharing
        found = ctlc.sweep(solver, grid, solve, **chosen) if grid else solver.solve(solve, **chosen)
    if not processes.speaks():
        return
    if isinstance(found, ctlc.Result):
        raise typer.Exit(_deliver(found, spec.name, as_json, out, report))
    raise typer.Exit(_deliver_sweep(found, as_json, as_csv, out))


def _require_free(outputs: list[Path], spec: Path, consts: dict[str, Any]) -> None:
    """Refuses, before a solve that may be long, outputs that cannot be written or would destroy an input."""
    for file in outputs:
        require_writable(file)
    if len({os.path.realpath(file) for file in outputs}) < len(outputs):
        raise ctlc.SpecError("--out and --report need different files")
    if existing := [file for file in outputs if file.exists()]:
        from ctlc.compiler.checker import check_file

        inputs = [spec, *check_file(spec, consts).files]
        for file in existing:
            if file.suffix == ".ctl" or any(map(file.samefile, inputs)):
                raise ctlc.SpecError(f"{file} is a spec or its data, and would be overwritten; choose another file")


def _deliver(result: ctlc.Result, name: str, as_json: bool, out: Path | None, report: Path | None) -> int:
    for warning in result.warnings:
        remark(f"warning: {warning}")
    status = _each_of(
        lambda: result.save(out) if out else None,
        lambda: say(json.dumps(result.to_dict()) if as_json else summary(name, result)),
        lambda: result.write_report(report) if report else None,
    )
    return INTERRUPTED if result.stopped == "interrupt" else status


def _deliver_sweep(sweep: Sweep, as_json: bool, as_csv: bool, out: Path | None) -> int:
    for point in sweep.points:
        for note in point.result.warnings if point.result else [point.error]:
            remark(f"{'warning' if point.result else 'error'}: at {point.label}: {note}")
    status = _each_of(
        lambda: write_whole(out, sweep.csv().encode(), "the sweep") if out else None,
        lambda: say(json.dumps(sweep.to_list()) if as_json else sweep.csv().rstrip("\n") if as_csv else str(sweep)),
    )
    return INTERRUPTED if sweep.interrupted else status if all(sweep.results) else FAILED


def _each_of(*outputs: Callable[[], object]) -> int:
    """An output that fails must not take the others with it."""
    status = 0
    for output in outputs:
        try:
            output()
        except (ctlc.SpecError, ctlc.SolveError) as error:
            status = _complain(error, FAILED)
        except typer.Exit as closed:
            status = status or closed.exit_code
    return status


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


@app.command()
def explain(
    spec: Spec,
    latex: Annotated[bool, typer.Option("--latex", help="Print a LaTeX document.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Test the derivatives against finite differences.")] = False,
    consts: Consts = None,
) -> None:
    """Print a problem and the mathematics derived from it."""
    explanation = ctlc.explain(spec, consts=assignments("--const", consts, param_value))
    say((explanation.latex() if latex else explanation.text()).rstrip("\n"))
    if not verify:
        return
    verdicts = explanation.verify()
    width = max((len(each.formula) for each in verdicts), default=0)
    rows = [f"  {each.formula:<{width}}  {each.error:7.1e}  {each.verdict}" for each in verdicts]
    heading = "Relative errors against finite differences" if rows else "There is no derivative to test."
    say("\n".join(f"{'% ' * latex}{line}" for line in ["", heading, *rows]))
    raise typer.Exit(FAILED if any(each.verdict == "wrong" for each in verdicts) else 0)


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
    from ctlc.package import package_files

    target = find_target(backend)
    problem = check_file(spec, assignments("--const", consts, param_value))
    folder = output or Path(Names().fresh(f"{spec.stem}_solver"))
    write_folder(folder, package_files(problem, target))
    name = Path(os.path.abspath(folder)).name
    if not name.isidentifier():
        remark(f"warning: {name} is not a Python name; rename the folder to import it")
    say(f"wrote {folder}, which needs {', '.join(target.requires)}")


@app.command()
def examples(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The one to copy.", show_default=False)] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PATH", help="A folder, or a new .ctl file.")
    ] = Path(),
) -> None:
    """List the example specs, or copy one to start from."""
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
    remark(f"error: {error}")
    return status


def main() -> None:
    # Searching numba's many objects for garbage, as they load and at exit, is a tenth of a short run.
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
