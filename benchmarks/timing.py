"""What the benchmarks share."""

import time
from collections.abc import Callable
from pathlib import Path

SPECS = Path(__file__).parent / "specs"


def best_time(run: Callable[[], object], repeats: int = 5) -> float:
    """Seconds of the fastest of some runs, after one that compiles."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def report(name: str, precision: str, ours: float, theirs: float) -> None:
    print(
        f"{name:<28}{precision:<9} ctlc {ours * 1e3:9.2f} ms   JAX {theirs * 1e3:9.2f} ms   ratio {theirs / ours:5.1f}"
    )
