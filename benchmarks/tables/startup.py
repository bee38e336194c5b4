"""Whole processes, through the command, the API and a standalone package, with an empty cache and again."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np
from timing import python, seconds
from workloads import Workload

from . import Row, Settings


def _commands(workload: Workload, settings: Settings, folder: str) -> dict[str, list[object]]:
    compiling = ["--backend", settings.backend, *(f"--const={name}={n}" for name, n in workload.consts.items())]
    # Of logged episodes, a command line holds only a few.
    given = {name: each[:4].tolist() if np.ndim(each) else each for name, each in workload.options.items()}
    options = [f"--option={name}={json.dumps(value)}" for name, value in given.items()]
    options += ["--device", settings.device] if settings.device else []
    solver = f"ctlc.compile({str(workload.file)!r}, backend={settings.backend!r}, consts={workload.consts!r})"
    call = f"solve({workload.algorithm!r}, device={settings.device!r}, **{given!r})"
    python("-m", "ctlc", "compile", workload.file, *compiling, "-o", "made", folder=folder)
    return {
        "Command": ["-m", "ctlc", "run", workload.file, *compiling, "--solve", workload.algorithm, *options],
        "API": ["-c", f"import ctlc; {solver}.{call}"],
        "Package": ["-c", f"import made; made.{call}"],
    }


def rows(settings: Settings) -> Iterator[Row]:
    for workload in settings.one_of_each_algorithm():
        row = {"Workload": workload.name, "Algorithm": f"`{workload.algorithm}`"}
        with tempfile.TemporaryDirectory() as folder:
            for way, command in _commands(workload, settings, folder).items():
                run = partial(python, *command, folder=folder, CTLC_CACHE_DIR=f"{folder}/{way}")
                row[f"{way}, cold and warm"] = f"{seconds(run):.1f} s, {seconds(run):.2f} s"
        yield row
