"""A Gibbs feedback law, step by step, and the launches that act on it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from ..device import Paths
from ..errors import SpecError
from ..finite.rollouts import FIRST_FREE_SWEEP, Rollouts
from ..memory import path_width, require_room
from ..model import Values
from ..numpy_ops import Tensor
from ..run import Run
from . import common
from .regression import Fit
from .tables import Effort, Shape

TRAINING, PILOTS, QUERIES = range(FIRST_FREE_SWEEP, FIRST_FREE_SWEEP + 3)
_SWEEPS = 8  # each time step has its own of each kind
_FLAGS = ("forward", "backward", "drawing", "detailed")
_VARIANTS = 16
_MOST_KEPT = 256
_NOISE_SHARES = np.sqrt([[1, 0.0], [0.0, 1], [0.5, 0.5]])  # in a first half, a second half and a whole step


@dataclass(frozen=True)
class Step:
    """The law at one time. The fit defines it; the rest says how a cloud finds it."""

    fit: Fit
    effort: Effort
    centre: np.ndarray  # with `scale`, the window from which every cloud starts
    scale: np.ndarray
    factor: np.ndarray  # of the correlation within a cloud
    damping: float = 0.5  # of the first change of prices
    shortfall: float = 0.0  # the error in the Hamiltonian that more effort would have removed

    def under(self, fit: Fit) -> Step:
        return Step(fit, self.effort, self.centre, self.scale, self.factor, self.damping, self.shortfall)


class _Prepared(NamedTuple):
    """The shared inputs and the integers of the step kernel, but for the fit and the time."""

    inputs: dict[str, Tensor]
    sizes: dict[str, int]
    grid: common.Grid | None


@dataclass(frozen=True)
class Engine:
    run: Run
    temperature: float
    outcomes: Values
    precision: str = "float64"
    paired: bool = False  # whether the noise of a step comes from those of its two halves
    halved: bool = False  # whether `run` has twice the steps of the law
    grips: np.ndarray | float = 1.0  # a factor of each reference law's U

    @functools.cached_property
    def shape(self) -> Shape:
        facts = self.run.facts
        return Shape(facts["coordinates"], facts["separable"], facts["gaussian"])

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # what is kept may be on a GPU

    def _variant(self, time: int, variant: int) -> int:
        """Tables differ between steps, so that their errors average out. Those of one action have none to speak of."""
        if self.shape.together == 1 and not self.run.facts["summed shocks"]:
            return 0
        return ((time >> self.halved) + variant) % _VARIANTS

    def _cloud(self, step: Step, variant: int) -> tuple[Values, dict[str, int]]:
        buffers, sizes = self.shape.inputs(step.effort, step.factor, variant, self.run.options.get("step", 1.0))
        own = {"window centre": step.centre, "window scale": step.effort.reach * step.scale}
        own |= {"first damping": np.array(step.damping), "the temperature": np.array(self.temperature)}
        own["reference grips"] = np.full(len(self.run.facts["references"]), self.grips)
        if self.run.facts["grows"]:  # for a fit that has no exponential
            own |= {"value rates": np.zeros(len(self.run.facts["may warp"])), "value of exponential": np.zeros(())}
        counts = {"outcomes": len(self.outcomes["outcome weights"]), "halved": int(self.halved)}
        return buffers | own | self.outcomes, sizes | counts

    def inputs(self, time: int, step: Step, variant: int = 0) -> tuple[Values, dict[str, int]]:
        buffers, sizes = self._cloud(step, self._variant(time, variant))
        return buffers | step.fit.buffers, sizes | {"step": time, "features": step.fit.features}

    def work(self, step: Step) -> float:
        """Roughly the arithmetic operations of one path in this step."""
        sizes = {"features": step.fit.features, "outcomes": len(self.outcomes["outcome weights"])}
        counts = self.run.facts["energy work"]
        energy = sum(count * math.prod(sizes[name] for name in key) for key, count in counts) + 30 * self.shape.size
        return self.shape.work(step.effort) * energy

    def launch(
        self, time: int, step: Step, arrivals: Tensor, paths: Paths, *flags: str, draw_moves: int = 8
    ) -> dict[str, Tensor]:
        run, (inputs, sizes, grid) = self.run, self._arguments(time, step, flags, paths.first, draw_moves)
        inputs = {**inputs, **self._uploaded(time, step.fit), "arrival point": arrivals}
        sizes = {**sizes, "step": time, "features": step.fit.features}
        own = Paths(paths.count, paths.seed, paths.sweep + _SWEEPS * (1 + (time >> self.halved)), paths.first)
        if not grid:
            return run.launch("step", self.precision, own, inputs, sizes)
        while True:
            sizes["common rows"] = grid.expected
            found = run.launch("step", self.precision, own, inputs, sizes)
            tilts = found["steepest tilt"]
            if grid.needed(float(tilts[tilts.argmax()])) <= sizes["common rows"]:
                return found

    def _uploaded(self, time: int, fit: Fit) -> dict[str, Tensor]:
        """Each time's latest fit is kept, since both sweeps and any tuning launch with it."""
        if not (held := self._fits.get(time)) or held[0] is not fit:
            held = self._fits[time] = fit, self.run.upload(fit.buffers, self.precision)
        return held[1]

    def _arguments(self, time: int, step: Step, flags: tuple[str, ...], variant: int, draw_moves: int) -> _Prepared:
        """They are kept, for steps that are alike."""
        row, variant = self.run.facts["common row"], self._variant(time, variant)
        when = time if row and row["timed"] else time % 2 * self.halved
        key = (step.effort, step.centre.tobytes(), step.scale.tobytes(), step.damping, variant, when, flags, draw_moves)
        if not (prepared := self._kept.get(key)):
            prepared = self._prepared(when, step, flags, variant, draw_moves)
            if self.shape.together == 1:  # a correlation is each step's own
                self._keep(key, prepared)
        return prepared

    @functools.cached_property
    def _kept(self) -> dict[tuple[Any, ...], Any]:
        return {}

    @functools.cached_property
    def _fits(self) -> dict[int, tuple[Fit, dict[str, Tensor]]]:
        return {}

    def _keep(self, key: tuple[Any, ...], value: Any) -> None:
        if len(self._kept) >= _MOST_KEPT:
            self._kept.clear()
        self._kept[key] = value

    def _prepared(self, time: int, step: Step, flags: tuple[str, ...], variant: int, draw_moves: int) -> _Prepared:
        buffers, sizes = self._cloud(step, variant)
        sizes |= {flag: int(flag in flags) for flag in _FLAGS}
        sizes |= {"draw moves": 1 + draw_moves, "paired": int(self.paired)}
        buffers["noise shares"] = _NOISE_SHARES[time % 2 if self.halved else 2]
        grid = None
        if row := self.run.facts["common row"]:
            shape, found = self.shape, self._common(time, step.effort, buffers, flags)
            if isinstance(found, common.Grid):
                grid, found = found, found.buffers
            sizes |= {"sharing": int(bool(found)), "searching": int(not found), "common rows": sizes["particles"]}
            buffers |= found or common.unread(
                shape.size, row["columns"], sizes["particles"], shape.gaussian, shape.together > 1
            )
        return _Prepared(self.run.upload(buffers, self.precision), sizes, grid)

    def _common(
        self, time: int, effort: Effort, buffers: Values, flags: tuple[str, ...]
    ) -> Values | common.Grid | None:
        """What the clouds of all paths share, or None if each must search for its law."""
        centre, scale, gaussian = buffers["window centre"], buffers["window scale"], self.shape.gaussian
        if "drawing" in flags or not (gaussian or (effort.wide and effort.looks == 1 and "detailed" not in flags)):
            return None

        def rows(positions: np.ndarray) -> np.ndarray:
            given = {"action position": positions.T, "particle volume": buffers["cloud volumes"]}
            given["largest number"] = np.array(np.finfo(self.precision).max, float)
            return self.run.call("common row", buffers | given, {"step": time, "paths": len(positions)})["rows"].T

        key = (time,) if gaussian else (time, effort.particles, centre.tobytes(), scale.tobytes())
        if (found := self._kept.get(key)) is None:
            if gaussian:  # exact, in any window
                found = common.gaussian(rows, centre, scale, self.shape.together > 1)
            else:
                entries = self.run.call("tilted entries")["entries"]
                found = common.Grid(rows(centre + scale * buffers["cloud offsets"]), entries)
            self._keep(key, found)
        return found

    def at(self, time: int, step: Step, points: np.ndarray, *flags: str) -> _Fetched:
        """The kernel at states on the host, (d, n)."""
        arrivals = self.run.device.array(points, self.precision)
        return self.fetch(self.launch(time, step, arrivals, Paths(points.shape[1], self.run.seed, PILOTS), *flags))

    def start(self, paths: Paths) -> Tensor:
        return self.run.launch("start", self.precision, paths, {}, {"step": 0})["next state"]

    def on_host(self, values: Tensor) -> np.ndarray:
        """In any precision, which spares a copy if the values are there already."""
        return values if isinstance(values, np.ndarray) else self.run.device.to_numpy(values)

    def end(self, arrivals: Tensor) -> dict[str, Tensor]:
        paths = Paths(arrivals.shape[-1], self.run.seed, PILOTS)
        return self.run.launch("end", self.precision, paths, {"arrival point": arrivals}, {"step": self.run.steps})

    def fetch(self, outputs: Mapping[str, Tensor]) -> _Fetched:
        return _Fetched(self.run, outputs)

    @property
    def described(self) -> list[str]:
        """The outputs of a detailed launch that say what each path's law is."""
        return ["all states", *(name for name in self.run.facts["details"] if name.endswith(" found"))]

    def call(self, name: str, time: int, step: Step, found: Values, **given: np.ndarray) -> Values:
        """A generated function under the laws that a detailed launch found, repeated to fill the given columns."""
        buffers, sizes = self.inputs(time, step)
        paths = found["all states"].shape[-1]
        count = max([paths, *(each.shape[-1] for each in given.values())])
        own = {name.removesuffix(" found"): np.tile(found[name], count // paths) for name in self.described}
        own |= {name.replace("_", " "): each for name, each in given.items()}
        return self.run.call(name, buffers | own, sizes | {"paths": count})


class _Fetched(dict):
    """A launch's outputs, each brought to the host when it is first read. Those behind a flag may hold nothing."""

    def __init__(self, run: Run, outputs: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._run, self._outputs = run, outputs

    def __missing__(self, name: str) -> np.ndarray:
        if name in self._outputs:
            return self.setdefault(name, self._run.device.to_numpy(self._outputs[name]))
        start, end, shape = self._run.facts["details"][name]
        return self.setdefault(name, self["details"][0, start:end].reshape(*shape, -1))


@dataclass
class Journey:
    """Paths on their way forward. `cost` and `entropy` are discounted totals, and `luck` is noise in them of mean 0."""

    engine: Engine
    paths: Paths
    cost: Any = 0.0
    entropy: Any = 0.0
    luck: Any = 0.0
    last: Values = field(default_factory=dict)

    def through(
        self, steps: Sequence[Step], kick: Callable[[int, np.ndarray], np.ndarray] | None = None
    ) -> Iterator[Mapping[str, Tensor]]:
        """Yields each step's outputs before its cost is added."""
        engine, run = self.engine, self.engine.run
        discount, arrivals = float(run.call("settings")["discount"]), engine.start(self.paths)
        flags = ("forward",) if run.facts["continuous"] else ("forward", "drawing")
        totals, dt = run.device.array(np.zeros((3, self.paths.count), engine.precision), engine.precision), run.dt
        self.cost = totals[0]
        for time, step in enumerate(steps):
            if kick:
                arrivals = run.device.array(kick(time, engine.on_host(arrivals)), engine.precision)
            yield (found := engine.launch(time, step, arrivals, self.paths, *flags))
            totals += discount**time * dt * found["step rates"]
            arrivals = found["step moves"][1]
        self.last = engine.fetch(engine.end(arrivals))
        cost, self.entropy, self.luck = run.device.to_numpy(totals)
        self.cost = cost + discount ** len(steps) * self.last["path cost"]

    def steadied(self, paths: slice = slice(None)) -> np.ndarray:
        """Each path's cost without its luck, unless the fitted values are too far out to tell the two apart."""
        whole, luck = (self.cost + self.entropy)[paths], self.luck[paths]
        return self.cost[paths] - (luck if np.var(whole - luck) <= np.var(whole) else 0)


@dataclass(frozen=True)
class LawRollouts(Rollouts):
    """Gives recorded paths, and the cause of a failure, as for any other policy."""

    engine: Engine | None = None
    steps: Sequence[Step] = ()

    def outputs(self, paths: Paths, precision: str = "float64", **changed: int) -> Values:
        assert self.engine
        run, rows = self.run, []
        if run.steps != len(self.steps):
            raise SpecError(f"this policy is for {len(self.steps)} steps, so it cannot be simulated with {run.steps}")
        journey = Journey(replace(self.engine, run=run, precision=precision), paths)
        action = "mean action" if run.facts["continuous"] else "drawn action"
        require_room(2 * paths.count * run.steps * (path_width(run.facts) + 1))
        for found in journey.through(self.steps):
            rows.append([run.device.to_numpy(each) for each in (found["all states"], found[action], journey.cost + 0)])
        states, actions, costs = zip(*rows, strict=True)
        last = journey.last
        discount = float(run.call("settings")["discount"]) ** run.steps
        running = journey.cost - discount * last["path cost"] if np.isfinite(last["path cost"]).all() else costs[-1]
        return {
            "recorded states": np.array([*states, last["all states"]]),
            "recorded actions": np.array(actions),
            "recorded costs": np.array([*costs, running]),
            "path cost": journey.cost,
            "state size": np.abs(last["all states"]).sum(axis=0),
            **{f"report {name}": last[f"report {name}"] for name, _, _ in run.facts["reports"]},
        }


class PairedRollouts(LawRollouts):
    """Serves `step_bias`: the same law on the same Brownian paths, with its own steps or twice as many."""

    def outputs(self, paths: Paths, precision: str = "float64", **changed: int) -> Values:
        assert self.engine
        halved = self.run.steps > len(self.steps)
        journey = Journey(replace(self.engine, run=self.run, precision=precision, paired=True, halved=halved), paths)
        for _ in journey.through([step for step in self.steps for _ in range(1 + halved)]):
            pass
        return {"path cost": journey.cost}
