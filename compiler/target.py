"""What a back end supplies, and how one is found."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata

from ctlc.compiler.program import Kernel
from ctlc.stdlib.runtime.errors import SpecError


@dataclass(frozen=True)
class Target:
    """A back end, published under the entry point group `ctlc.backends`.

    `emit(kernels, root)` gives source files by name. One is `kernels.py`, whose `open_device(name)` returns a
    `stdlib.runtime.device.Device` that launches them. It imports ctlc's run-time packages from under `root`.
    """

    name: str  # of its entry point
    emit: Callable[[Sequence[Kernel], str], Mapping[str, str]]
    runtime: str  # the package that compiled solvers carry a copy of
    requires: tuple[str, ...]  # what they need installed
    stores_activations: bool  # whether reading tanh of each particle back from a tape beats computing it again


def find_target(name: str) -> Target:
    points = metadata.entry_points(group="ctlc.backends")
    if name not in points.names:
        raise SpecError(f"there is no back end called {name!r}; choose from {', '.join(sorted(points.names))}")
    try:
        return points[name].load()
    except ImportError as error:
        raise SpecError(f"the {name} back end cannot be loaded: {error}") from None
