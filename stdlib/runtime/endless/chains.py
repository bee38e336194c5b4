"""Independent copies of a Markov chain that kernels move on, and standard errors from their spread."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..device import Paths
from ..errors import UNDEFINED, Place, SolveError, located
from ..model import Values, host_draws
from ..numpy_ops import Tensor
from ..options import Rule, whole
from ..queries import columns
from ..result import Estimate, sample_mean
from ..run import Run

STATES = "all states"
CHAIN_OPTIONS: dict[str, Rule] = {"length": whole(2, 10**10), "burn_in": whole(0, 10**10)}
_BLOCK = 4096
FLOAT32_RANGE = 1e3  # how far rounding may be magnified
LONGEST_LAUNCH = {"float32": 1024, "float64": 4096}  # steps; longer sums are added up on the host, in float64


class NotFinite(SolveError):
    """A chain blew up, or left the states where the problem is defined."""


@dataclass
class Chains:
    """`carried` holds what a kernel takes as "NAME before" and gives as "NAME after", with chains last.

    `buffers` are inputs of every kernel and function, such as a policy's coefficients.
    """

    run: Run
    precision: str = "float64"
    buffers: Values = field(default_factory=dict)
    carried: dict[str, Tensor] = field(default_factory=dict)
    age: int = 0  # steps since the start
    sweeps: Iterator[int] = field(default_factory=itertools.count)  # shared with all chains made from these

    @property
    def count(self) -> int:
        return self.carried[STATES].shape[-1]

    @property
    def states(self) -> np.ndarray:
        """(states, chains)"""
        return self.get(STATES)

    def seen(self, states: np.ndarray) -> np.ndarray:
        """States as far as the problem can tell them apart: a plan may say that some are angles."""
        return self.call("seen states", states)["states"] if self.run.facts.get("angles") else states

    def get(self, name: str) -> np.ndarray:
        return self.run.device.to_numpy(self.carried[name])

    def set(self, name: str, values: np.ndarray) -> None:
        self.carried[name] = self.run.device.array(values, self.precision)

    def generator(self) -> np.random.Generator:
        """Random numbers for the host, independent of all others."""
        return np.random.default_rng([self.run.seed, next(self.sweeps)])

    def at(self, states: np.ndarray) -> Chains:
        """Other chains, which stand at these states."""
        chains = replace(self, buffers=dict(self.buffers), carried={}, age=0)
        chains.set(STATES, states)
        return chains

    def started(self, count: int) -> Chains:
        """Other chains, which stand at the problem's start."""
        draws = self.run.facts["start draws"]
        drawn = host_draws(draws, count, self.generator()) if draws else {}
        states = self.run.call("start", drawn, {"paths": count})["states"]
        if not np.isfinite(states).all():
            name, place = state_at(self.run, int(np.isfinite(states).all(axis=1).argmin()))
            raise NotFinite(located(place, f"the state {name} is undefined at the start", UNDEFINED))
        return self.at(states)

    def call(self, function: str, states: np.ndarray, buffers: Mapping[str, Any] | None = None) -> Values:
        """A generated function of the states, on the host."""
        return self.run.call(function, {**self.buffers, STATES: states, **(buffers or {})}, {"paths": states.shape[-1]})

    def advance(
        self,
        steps: int,
        kernel: str = "advance",
        buffers: Mapping[str, Any] | None = None,
        sizes: Mapping[str, int] | None = None,
        checked: bool = True,
    ) -> Values:
        """Moves the chains on, and returns the kernel's other outputs and its sums, each added up over the steps."""
        run, totals, sizes = self.run, dict[str, np.ndarray](), {"looks": 1, **(sizes or {})}
        shared = run.upload({**self.buffers, **(buffers or {})}, self.precision)
        for length in split_evenly(steps, LONGEST_LAUNCH[self.precision]):
            run.watch.require_time("running its chains")
            inputs = shared | {f"{name} before": values for name, values in self.carried.items()}
            launch = (kernel, self.precision, Paths(self.count, run.seed, next(self.sweeps)), inputs)
            for name, values in run.launch(*launch, sizes | {"steps": length}).items():
                if name.endswith(" after"):
                    self.set(name.removesuffix(" after"), values)
                else:
                    add_into(totals, {name: run.device.to_numpy(values)})
            if checked and not np.isfinite(self.states).all():
                raise NotFinite(self._failure(launch, sizes, length))
            self.age += length
        return totals

    def _failure(self, launch: tuple[str, str, Paths, dict[str, Tensor]], sizes: Mapping[str, int], bad: int) -> str:
        """Runs the launch again, by bisection on its length, to find the first state that is not finite."""
        run, good = self.run, 0
        before, after = run.device.to_numpy(launch[3][f"{STATES} before"]), self.states
        while bad - good > 1:
            middle = (good + bad) // 2
            states = run.device.to_numpy(run.launch(*launch, {**sizes, "steps": middle})[f"{STATES} after"])
            if np.isfinite(states).all():
                good, before = middle, states
            else:
                bad, after = middle, states
        row, chain = np.argwhere(~np.isfinite(after))[0]
        (name, place), when = state_at(run, row), f"at t = {(self.age + bad) * run.dt:g}"
        if np.isinf(after[row, chain]) or np.abs(before[:, chain]).max() > 1e15:
            hint = "check its signs and params" + ("; if it is stiff, use a smaller step" * run.facts["continuous"])
            return located(place, f"the state {name} blew up {when}, so the chain is not ergodic", hint + advice(run))
        return located(place, f"the state {name} is undefined {when}", UNDEFINED)


def advice(run: Run) -> str:
    """What a plan adds to the hint for a chain that is not ergodic."""
    return run.facts.get("if not ergodic", "")


def of_states(run: Run, function: str, buffers: Mapping[str, Any], states: np.ndarray) -> np.ndarray:
    """The one result of a generated function of nothing but the states, taken in blocks that stay in the cache."""
    blocks = [states[:, n : n + _BLOCK] for n in range(0, states.shape[1], _BLOCK)]
    found = [run.call(function, {**buffers, STATES: each}, {"paths": each.shape[1]}).popitem()[1] for each in blocks]
    return np.concatenate(found, axis=-1)


def add_into(totals: Values, more: Values) -> None:
    for name, values in more.items():
        totals[name] = totals[name] + values if name in totals else values


def state_at(run: Run, row: int) -> tuple[str, Place]:
    """The name of one entry of all states, and the line that moves it."""
    for name, shape, place in run.facts["states"]:
        if row < math.prod(shape):
            return f"{name}{[int(n) for n in np.unravel_index(row, shape)] if shape else ''}", place
        row -= math.prod(shape)
    raise IndexError(row)


def states_argument(run: Run, x: Any, function: str) -> tuple[np.ndarray, bool]:
    """A caller's `x` as (states, points), and whether it was a batch."""
    states, single = columns(run, x, "states", function)
    return states, not single


def split_evenly(steps: int, most: int) -> Iterator[int]:
    """The fewest parts that are no longer than `most`."""
    parts = -(-steps // most)
    return (steps * (n + 1) // parts - steps * n // parts for n in range(parts))


def mean_of_few(values: np.ndarray) -> Estimate:
    """As `sample_mean`, with the error widened so that 1.96 of it is Student's 95% interval."""
    found = sample_mean(values)
    return Estimate(found.mean, found.stderr * (1 + 1.25 / max(values.shape[-1] - 2, 1)))


def fits_float32(states: np.ndarray, steps: int) -> bool:
    """Whether chains near these states, which forget in so many steps, lose little by its rounding or its range."""
    states = states[np.ptp(states, axis=1) > 0]
    sizes, spreads = np.abs(states).max(axis=1), states.std(axis=1)
    return bool((np.concatenate([sizes / spreads * steps**0.5, sizes / 10, 0.1 / spreads]) < FLOAT32_RANGE).all())
