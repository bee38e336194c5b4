"""A compiler for stochastic control problems."""

import importlib
from typing import Any

from ctlc.api import compile, load_result
from ctlc.explain import explain
from ctlc.stdlib.runtime.errors import SolveError, SpecError
from ctlc.stdlib.runtime.result import Estimate, Result, Trajectories
from ctlc.stdlib.runtime.run import Progress
from ctlc.stdlib.runtime.solver import Solver

__version__ = "0.1.0"
__all__ = [
    "Estimate",
    "Progress",
    "Result",
    "SolveError",
    "Solver",
    "SpecError",
    "Trajectories",
    "compile",
    "explain",
    "load_result",
    "score",
    "sweep",
]

_LAZY = {"score": "ctlc.scoring", "sweep": "ctlc.sweeps"}  # the first needs the compiler, which a warm start skips


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ctlc' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def load_ipython_extension(shell: Any) -> None:
    importlib.import_module("ctlc.notebook").load(shell)
