"""Problems with exact answers, written in any units. Each module here lists `KNOWN`, for a family of algorithms."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy.stats

import ctlc

# A spec declares those of these params that mean something for it, with these values. A state is then ORIGIN + X times
# the natural one, and a control, the time and the cost are U, T and C times theirs.
NATURAL = {"X": 1.0, "U": 1.0, "T": 1.0, "C": 1.0, "ORIGIN": 0.0}
CHANGES = [(name, size) for name in "XUTC" for size in (1e-6, 1e6)] + [("ORIGIN", 1e6)]


@dataclass(frozen=True)
class Known:
    name: str
    spec: str
    read: Callable  # (result, units) -> an Estimate of one number, in natural units
    exact: Callable  # (result, units) -> what that estimates, such as the true cost of the policy returned
    best: float | None = None  # of a search: the optimum, which `exact` must come near in any units
    gap: float = 0.01  # how near, relative to it
    quick: dict = field(default_factory=dict)  # options that make a solve short; a campaign also runs without them
    seeds: int = 20  # that the test suite tries

    @functools.cached_property
    def solver(self):
        return ctlc.compile(source=self.spec)

    def changes(self):
        return [(name, size) for name, size in CHANGES if name in self.solver.params]

    def trial(self, seed, change=None, quick=True):
        """The error of one solve in standard errors, and the exact answer."""
        params = dict([change]) if change else {}
        result = self.solver.solve(seed=seed, params=params, **(self.quick if quick else {}))
        units = NATURAL | params
        estimate, exact = self.read(result, units), self.exact(result, units)
        # An exact method has no error bar, and is held to rounding.
        return float((estimate.mean - exact) / np.hypot(estimate.stderr, 1e-7 * abs(exact))), float(exact)


def scaled(estimate, unit, origin=0.0):
    return ctlc.Estimate((estimate.mean - origin) / unit, estimate.stderr / unit)


def misses(errors):
    """How many 95% intervals missed, and the most that honest ones would, but for one time in a thousand."""
    return int(np.sum(~(np.abs(errors) <= 1.96))), int(scipy.stats.binom.isf(1e-3, len(errors), 0.05))


def every_known():
    modules = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    return [known for module in modules for known in module.KNOWN]
