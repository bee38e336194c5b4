"""The value function of a fixed policy, from either kind of equations."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..endless.chains import CHAIN_OPTIONS, FLOAT32_RANGE, Chains, fits_float32
from ..endless.mixing import PILOT_CHAINS, Mixing, require_one_class
from ..endless.time_step import choose_step, has_step
from ..errors import SolveError, located
from ..numerics.blas import one_blas_thread
from ..options import Rule
from ..policy import Formula
from ..result import Result
from ..run import Run
from .answer import Answer, extrapolated, rests_on_bound
from .averages import BUDGET, averages
from .equations import Equations, discount_factor
from .fitting import fit
from .function import ValueFunction, written_theta

_SHARE_OF_AVERAGES = 0.1  # of the work that a given length asks for


def _fraction(value: Any) -> float:
    value = value[()] if isinstance(value, np.ndarray) else value
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError("a number from 0 to 1")
    return float(value)


OPTIONS: dict[str, Rule] = CHAIN_OPTIONS | {"trace": _fraction}


@one_blas_thread()
def solve(run: Run, kind: type[Equations]) -> Result:
    sweeps = itertools.count()
    if has_step(run):
        return _answer(run, kind, sweeps).result()
    step = choose_step(run)
    # The finer run covers the same time.
    doubled = {name: 2 * run.options[name] for name in CHAIN_OPTIONS if name in run.options}
    fine = replace(run.with_timing(dt=step / 2), options=run.options | doubled)
    return extrapolated(_answer(run.with_timing(dt=step), kind, sweeps), _answer(fine, kind, sweeps)).result()


def _answer(run: Run, kind: type[Equations], sweeps: Iterator[int]) -> Answer:
    alpha = discount_factor(run)
    pilot = Chains(run, sweeps=sweeps).started(max(PILOT_CHAINS, 4 * run.facts["features"]))
    mixing = kind.settle(pilot)
    if alpha == 1:
        require_one_class(pilot, mixing)
    equations = kind(run, mixing.states, mixing.memory)
    if mixing.fixed.all() or not equations.whitening.rank:
        reason = "the chain settles on a single point" if mixing.fixed.all() else "no feature varies there"
        message = f"the basis is degenerate on the states that the chain visits: {reason}"
        raise SolveError(located(run.facts["basis"], message, "add noise to the dynamics, or choose other features"))
    pilot = replace(pilot, precision=_precision(equations, mixing)).at(pilot.states)
    found = fit(equations, pilot)
    h = ValueFunction(equations.features, equations.theta(found.unknowns))
    asked = _SHARE_OF_AVERAGES * found.chains * found.steps * equations.work()
    means = averages(pilot, h, equations.memory, asked if "length" in run.options else BUDGET)
    return Answer(
        pilot,
        found.chains,
        written_theta(h, equations.whitening, found.errors, equations.warnings),
        means,
        h.values,
        h.gradients,
        equations.warnings,
        rests_on_bound(pilot, mixing.states),
        Formula(run, pilot.buffers) if run.facts["controls"] else None,
    )


def _precision(equations: Equations, mixing: Mixing) -> str:
    if equations.run.options.get("precision") != "float32":
        return "float64"
    tame = equations.whitening.condition < FLOAT32_RANGE and not equations.run.facts["angles"]
    if tame and fits_float32(mixing.states[~mixing.fixed], mixing.memory):
        return "float32"
    equations.warnings.append("float32 cannot carry these states or this basis, so float64 was used")
    return "float64"
