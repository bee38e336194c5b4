"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

SPECS = Path(__file__).parent / "specs"


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def best_time(run: Callable[[], object], repeats: int = 5) -> float:
    """Seconds of the fastest of some runs, after one that compiles."""
    run()
    return min(seconds(run) for _ in range(repeats))


def python(*arguments: object, folder: str | None = None, **environment: str) -> str:
    """What another Python process prints. It keeps bytecode, as an installed package has it."""
    environment["PYTHONDONTWRITEBYTECODE"] = ""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment, text=True)


def duration(time: float) -> str:
    return f"{time:.2f} s" if time >= 1 else f"{time * 1e3:.3g} ms"
