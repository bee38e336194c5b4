"""A compiler for stochastic control problems."""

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
]
