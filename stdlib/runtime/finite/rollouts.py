"""Forward runs of a fixed policy: estimates, recorded paths, and the cause when a path fails."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from ..device import Paths
from ..errors import UNDEFINED, Place, SolveError, SpecError, located
from ..memory import out_of_memory
from ..model import Values
from ..options import COMMON
from ..policy import Formula
from ..result import Estimate, Trajectories
from ..run import Run
from .tallies import Moments as Moments
from .tallies import Tally, Target

# Sweeps number independent sets of paths. Training takes its own from FIRST_FREE_SWEEP on.
ESTIMATES, RECORDINGS, FIRST_FREE_SWEEP = 0, 1, 2
_NUMBERS_AT_ONCE = 1 << 21
_LARGEST_BATCH = 1 << 16
_FIRST_BATCH = 4096
_WORK_AT_ONCE = 5e9  # arithmetic operations, between which Ctrl-C is noticed
MOST_DEFAULT_PATHS = 1 << 21
Declared = Sequence[tuple[str, tuple[int, ...], Place]]


def mirrored(run: Run, paths: Paths) -> list[tuple[Paths, int]]:
    """`paths` as launches, each with the sign of its normal draws: half of the paths mirror the others."""
    if not run.facts["mirrors"] or paths.count % 2:
        return [(paths, 1)]
    return [(replace(paths, count=paths.count // 2), sign) for sign in (1, -1)]


@dataclass(frozen=True)
class Rollouts:
    """The forward kernel with all that it reads beside the params."""

    run: Run
    buffers: Values = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)
    first_batch: ClassVar[int] = _FIRST_BATCH  # of an estimate whose number of paths is free

    def integers(self, **changed: int) -> dict[str, int]:
        off = dict.fromkeys(
            ("baseline", "extra noise", "record", "recorded", "sampling", "sampled", "halves", "whole paths"), 0
        )
        usual = {"steps": self.run.steps, "points": self.run.steps + 1, "mirror": 1, "sides": 1, **off}
        return {**usual, **self.sizes, **changed}

    def work(self) -> float:
        """Roughly the arithmetic operations of one path."""
        return self.run.steps * sum(count * self.sizes.get(size, 1) for size, count in self.run.facts["work"].items())

    def most_paths(self, budget: float) -> int:
        return int(np.clip(budget / self.work(), 256, MOST_DEFAULT_PATHS))

    def launch(self, kernel: str, paths: Paths, precision: str, **changed: int) -> Values:
        run = self.run
        found = run.launch(kernel, precision, paths, run.upload(self.buffers, precision), self.integers(**changed))
        return {name: run.device.to_numpy(values) for name, values in found.items()}

    def outputs(self, paths: Paths, precision: str = "float64", **changed: int) -> Values:
        return self.launch("forward", paths, precision, **changed)

    def sampled(self, paths: Paths, precision: str, **changed: int) -> Values:
        """The outputs that estimates average."""
        return self.outputs(paths, precision, **changed)

    def record(self, paths: Paths, precision: str = "float64") -> Values:
        return self.outputs(paths, precision, record=1, recorded=self.run.steps + 1)

    def cost_samples(self, paths: Paths) -> np.ndarray:
        """Samples of the cost in float64. Those along the last dimension are independent."""
        return np.stack([self.outputs(half, mirror=sign)["path cost"] for half, sign in mirrored(self.run, paths)])

    def in_large_crowd(self) -> Rollouts:
        """Paths that need no others beside them."""
        return self

    def estimates(
        self, paths: int | None, precision: str, budget: float, target: Target
    ) -> tuple[Estimate, dict[str, Estimate], int]:
        """The value, the reports and the number of paths.

        Unless that number is given, it grows until each standard error meets its `target` or the work its `budget`,
        and paths come in mirrored pairs if the first batch shows that to be cheaper.
        """
        facts, most = self.run.facts, self.most_paths(budget)
        adaptive = facts["random"] and paths is None
        tallies = [Tally(facts, mirrors) for mirrors in ((1,), (1, -1))[: 1 + (adaptive and facts["mirrors"])]]
        done, wanted = 0, (paths or min(self.first_batch, most)) if facts["random"] else 1
        while done < wanted:
            for batch in self._batches(done, wanted):
                outputs = {mirror: self._finite_outputs(batch, precision, mirror) for mirror in tallies[-1].mirrors}
                for tally in tallies:
                    tally.add(outputs)
                done = batch.first + batch.count
                if (paths or done > _FIRST_BATCH) and self.run.tell("estimating", done / wanted):
                    break
            if done < wanted:
                self.run.watch.stopping()
                break
            if adaptive:
                tallies = [min(tallies, key=lambda tally: tally.needs(target).max() * len(tally.mirrors))]
                if (needed := tallies[0].needs(target).max()) > done:
                    wanted = min(most // len(tallies[0].mirrors), 1024 * math.ceil(1.1 * needed / 1024))
        found = tallies[0].estimates()
        if any(np.isinf(each.stderr).any() for each in found.values()):
            raise SolveError("the results are too large to average; the paths are close to blowing up")
        reports = {name: found[f"report {name}"] for name, _, _ in facts["reports"]}
        return found["path cost"], reports, done * len(tallies[0].mirrors)

    def _finite_outputs(self, paths: Paths, precision: str, mirror: int) -> Values:
        world = replace(self, sizes={**self.sizes, "mirror": mirror})
        outputs = world.sampled(paths, precision)
        world.require_finite(outputs, paths, precision)
        return outputs

    def _batches(self, first: int, end: int) -> Iterator[Paths]:
        width = 2 + sum(math.prod(shape) for _, shape, _ in self.run.facts["reports"])
        size = max(256, min(_LARGEST_BATCH, _NUMBERS_AT_ONCE // width))
        size = min(size, max(_FIRST_BATCH, int(_WORK_AT_ONCE / self.work())))
        for start, count in self.run.watch.portions(first, end, size):
            yield Paths(count, self.run.seed, ESTIMATES, start)

    def require_finite(self, outputs: Values, paths: Paths, precision: str = "float64") -> None:
        """Raises a SolveError that says what first stopped being finite, on the first path where something did."""
        watched = ["state size", "path cost", *(f"report {name}" for name, _, _ in self.run.facts["reports"])]
        for name in watched:
            finite = np.isfinite(outputs[name]).reshape(-1, paths.count).all(axis=0)
            if not finite.all():
                failed = replace(paths, count=1, first=paths.first + int(finite.argmin()))
                raise SolveError(self._failure(self.record(failed, precision)))

    def _failure(self, path: Values) -> str:
        facts, steps, dt = self.run.facts, self.run.steps, self.run.dt
        undefined = UNDEFINED
        if facts["jumps"]:
            undefined += "; a rate of jumps must lie between 0 and 1 / dt, so it may need more steps"
        found = []  # by time, then in the order in which a step computes them
        for order, kind, key, rows in ((0, "state", "states", steps + 1), (1, "control", "actions", steps)):
            declared = facts[f"{kind}s"]
            for (name, shape, place), values in zip(declared, _pieces(path, key, declared, rows), strict=True):
                for step, *index in np.argwhere(~np.isfinite(values[0]))[:1]:
                    label = f"the {kind} {name}{[int(n) for n in index] if shape else ''}"
                    before = np.abs(path["recorded states"][max(step - 1, 0)]).max()
                    if kind == "state" and step and (np.isinf(values[0][step]).any() or before > 1e15):
                        hint = "if the equation is stiff, use more steps; otherwise check its signs and params"
                        found.append((step, order, located(place, f"{label} blew up at t = {step * dt:g}", hint)))
                    else:
                        found.append(
                            (step, order, located(place, f"{label} is undefined at t = {step * dt:g}", undefined))
                        )
        if not found and not np.isfinite(path["path cost"]).all():
            failed = np.flatnonzero(~np.isfinite(path["recorded costs"][:, 0]))
            step, kind = (failed[0] - 1, "running") if failed.size else (steps, "terminal")
            place = next((each for each in facts["costs"] if kind in each[1]), facts["costs"][0])
            what = f"the {kind} {'cost' if facts['sign'] > 0 else 'reward'} is not finite at t = {step * dt:g}"
            found.append((step, 2, located(place, what, undefined)))
        for name, _, place in facts["reports"]:
            if not np.isfinite(path[f"report {name}"]).all():
                found.append(
                    (steps, 3, located(place, f"the report {name} is not finite at t = {steps * dt:g}", undefined))
                )
        return min(found)[2] if found else "the states grew too large to represent"

    @property
    def policy(self) -> Formula:
        return Formula(self.run, self.buffers, self.sizes)

    def simulate(
        self, paths: int = 1000, params: Mapping[str, Any] | None = None, seed: int | None = None
    ) -> Trajectories:
        """Fresh paths under this policy, perhaps in a world with other params."""
        try:
            chosen = Paths(COMMON["paths"](paths), self.run.seed if seed is None else COMMON["seed"](seed), RECORDINGS)
        except ValueError as wanted:
            raise SpecError(f"paths and seed must be whole numbers; one of them is not {wanted}") from None
        world = replace(self, run=self.run.with_params(params), sizes={**self.sizes, "whole paths": 1})
        facts, steps = world.run.facts, world.run.steps
        try:
            with np.errstate(all="ignore"):
                recorded = world.record(chosen)
                world.require_finite(recorded, chosen)
        except MemoryError as error:
            raise out_of_memory(error) from None

        def by_name(key: str, declared: Declared, rows: int) -> Values:
            return dict(zip((name for name, _, _ in declared), _pieces(recorded, key, declared, rows), strict=True))

        states, controls = by_name("states", facts["states"], steps + 1), by_name("actions", facts["controls"], steps)
        return Trajectories(
            np.arange(steps + 1) * world.run.dt, states, controls, facts["sign"] * recorded["path cost"]
        )


def _pieces(recorded: Values, key: str, declared: Declared, rows: int) -> Iterator[np.ndarray]:
    """A recorded vector cut into its declared parts, each as (paths, time, ...)."""
    start = 0
    for _, shape, _ in declared:
        values = recorded[f"recorded {key}"][:rows, start : start + math.prod(shape)]
        yield np.moveaxis(values, -1, 0).reshape(-1, rows, *shape)
        start += math.prod(shape)
