"""The command line's progress bar, its answer to Ctrl-C, and its standard output."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator

import typer

import ctlc
from ctlc.stdlib.runtime.watch import only_aborts

FAILED, MISTAKE, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


@contextlib.contextmanager
def progress_bar(sweeping: bool) -> Iterator[Callable[[ctlc.Progress], None] | None]:
    """Shows progress on a terminal, and makes Ctrl-C end the process at once unless a solve has an answer to keep."""
    if not sys.stderr.isatty():
        with _exit_on_interrupt("", sweeping):
            yield None
        return
    from rich import console, progress

    columns = (progress.TextColumn("{task.description}", markup=False), progress.BarColumn())
    columns_after = (progress.TimeElapsedColumn(), progress.TextColumn("{task.fields[detail]}", markup=False))
    terminal = console.Console(stderr=True)
    with (
        _exit_on_interrupt("\r\x1b[2K\x1b[?25h", sweeping),  # clears the bar's line and brings the cursor back
        progress.Progress(*columns, *columns_after, console=terminal, transient=True) as bar,
    ):
        task = bar.add_task("starting", total=None, detail="")

        def show(now: ctlc.Progress) -> None:
            details = [f"iteration {now.iteration}"] if now.iteration is not None else []
            details += [f"value {now.value:.6g}"] if now.value is not None else []
            # A task that has once been complete keeps its clock stopped.
            bar.update(task, description=now.phase, total=1.001, completed=now.fraction, detail=", ".join(details))

        yield show


@contextlib.contextmanager
def _exit_on_interrupt(last_words: str, raise_first: bool) -> Iterator[None]:
    """A KeyboardInterrupt would wait for the kernels' threads, and numba's compiler can swallow it.

    A sweep needs one to keep its finished points, so there only the next Ctrl-C ends the process.
    """

    @only_aborts
    def leave(*_: object) -> None:
        nonlocal raise_first
        if raise_first:
            raise_first = False
            raise KeyboardInterrupt
        os.write(2, last_words.encode())
        os._exit(INTERRUPTED)

    previous = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous if previous == signal.SIG_IGN else leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def printable(text: str) -> str:
    """With escapes for the control characters, by which a spec or a file's name could command the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def remark(text: str) -> None:
    print(printable(text), file=sys.stderr)


def say(text: str) -> None:
    text = printable(text)
    try:
        print(text if "utf" in sys.stdout.encoding.lower() else text.replace("±", "+-"), flush=True)
    except OSError as error:
        # Python would try the same output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(PIPE_CLOSED) from None
        raise ctlc.SolveError(f"cannot write to standard output: {error.strerror}") from None
