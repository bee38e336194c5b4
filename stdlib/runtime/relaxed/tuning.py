"""Finds, on a few states, how a cloud should look for the law: its window, its correlation and its effort."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..errors import SolveError, located
from ..model import Values
from ..run import Run
from .law import Engine, Step
from .regression import Fit, nothing
from .tables import Effort, normal_table

_SURVEYED, _TESTED, _CURVED = 64, 128, 16  # states
_MOST_WORK = 6e6  # arithmetic operations of a path in a step
_MOST_SHARED = 256  # particles
_MOST = {"rounds": 32, "flows": 96, "looks": 32, "particles": 4096, "moves": 256}


@dataclass(frozen=True)
class Tuner:
    engine: Engine
    reference_centre: np.ndarray
    reference_scale: np.ndarray

    def survey(self, time: int, step: Step, points: np.ndarray) -> Step:
        """The step with the window, correlation and damping that its laws at these states call for."""
        shape, continuous = self.engine.shape, self.engine.run.facts["continuous"]
        for _ in range(5):
            trial = replace(step, effort=replace(step.effort, rounds=max(step.effort.rounds, 3 if continuous else 1)))
            found = self.engine.at(time, trial, points[:, :_SURVEYED], "detailed")
            centres, scales = (
                found[f"last {key}"] for key in (("mean", "deviation") if step.effort.wide else ("centre", "scale"))
            )
            sound = np.isfinite(centres + scales).all(axis=0)
            if not sound.any():
                return step
            centres, scales = centres[:, sound], scales[:, sound]
            low, centre, high = np.sort(centres, axis=1)[:, np.array([1, 5, 9]) * sound.sum() // 10].T
            scale = np.sort(scales, axis=1)[:, sound.sum() // 2]
            step = replace(step, damping=float(np.sort(found["last damping"][sound])[sound.sum() // 3]))
            if step.effort.wide:  # the window keeps the reference law's width, so that no mode drops out of sight
                scale = np.maximum(np.hypot(scale, (high - low) / 3), self.reference_scale)
                return replace(step, centre=(low + high) / 2, scale=scale)
            step = replace(step, centre=centre, scale=scale)
            if shape.together == 1:
                return step
            step, change = self._reshaped(time, step, found)
            if change < (0.05 if shape.gaussian else 0.5):
                break
        return step

    def _reshaped(self, time: int, step: Step, found: Values) -> tuple[Step, float]:
        """The step with the correlation that the energy's mean Hessian gives, and how far the old one was from it."""
        size = self.engine.shape.size
        normals = normal_table(self.engine.shape.probes, size, 0).normals
        few = {key: found[key][..., :_CURVED] for key in ("last centre", "last scale", *self.engine.described)}
        centres, scales = few["last centre"][:, None], few["last scale"][:, None]
        positions = centres + scales * (step.factor @ normals.T)[:, :, None]
        slopes = self.engine.call("slope", time, step, few, action_position=positions.reshape(size, -1))["value"]
        slopes = scales * slopes.reshape(positions.shape)
        slopes = slopes[..., np.isfinite(slopes).all(axis=(0, 1))]
        if not slopes.size:
            return step, 0.0
        hessian = step.factor.T @ slopes.mean(axis=-1) @ normals / len(normals)
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        curvatures = curvatures.clip(0.01 if self.engine.shape.gaussian else 0.3, 1e8)
        root = step.factor @ axes / np.sqrt(curvatures)
        widths = np.linalg.norm(root, axis=1)
        factor = np.linalg.qr((root / widths[:, None]).T).R.T
        factor *= np.sign(np.diag(factor))
        return replace(step, scale=step.scale * widths, factor=factor), float(np.abs(np.log(curvatures)).max())

    def tune(self, time: int, step: Step, points: np.ndarray, search: bool) -> Step:
        """Raises the effort until more of any kind changes little. With `search`, it also looks for distant mass."""
        points, step = points[:, :_TESTED], replace(step, shortfall=0.0)
        base, least = self.engine.at(time, step, points, "detailed"), step.effort
        while True:
            raised, shortfall = None, 0.0
            for kind, stronger in self._stronger(step.effort, base):
                other = self.engine.at(time, replace(step, effort=stronger), points, "detailed")
                if (error := self._change(base, other, kind)) is None:
                    continue
                now = getattr(step.effort, kind)
                count = getattr(stronger, kind) if kind == "moves" else max(now + 1, 2 * round(0.72 * now))
                trial = replace(step, effort=replace((raised or step).effort, **{kind: count}))
                if count <= _MOST[kind] and self.engine.work(trial) <= _MOST_WORK:
                    raised = trial
                    if not self.engine.shape.on_grid:  # there, too few particles make every kind seem short
                        break
                shortfall = max(shortfall, error)
            if self._escapes(base):
                break
            raised = raised or (self._distant(time, step, points, base) if search else None)
            if raised is None:
                if np.isfinite(base["least hamiltonian"]).any():
                    return self._pruned(time, replace(step, shortfall=shortfall), least, points, base)
                break
            step, base = raised, self.engine.at(time, raised, points, "detailed")
        raise self._failure(time, step, points, base)

    def holds(self, time: int, step: Step, points: np.ndarray, search: bool = False) -> bool:
        """Whether `tune` would find nothing to raise."""
        points = points[:, :_TESTED]
        base = self.engine.at(time, step, points, "detailed")
        if step.shortfall or not np.isfinite(base["least hamiltonian"]).all() or self._escapes(base):
            return False
        for kind, stronger in self._stronger(step.effort, base):
            other = self.engine.at(time, replace(step, effort=stronger), points, "detailed")
            if self._change(base, other, kind) is not None:
                return False
        return not (search and self._distant(time, step, points, base))

    def _pruned(self, time: int, step: Step, least: Effort, points: np.ndarray, base: Values) -> Step:
        """Takes back effort of one kind that only made up for a lack of another."""
        for kind in ("looks", "flows", "rounds", "particles"):
            while (now := getattr(step.effort, kind)) > getattr(least, kind):
                count = max(getattr(least, kind), min(now - 1, 2 * round(0.35 * now)))
                trial = replace(step, effort=replace(step.effort, **{kind: count}))
                if self._change(self.engine.at(time, trial, points, "detailed"), base, kind) is not None:
                    break
                step = trial
        if self.engine.run.facts["common row"] and step.effort.looks > 1 and "particles" not in self.engine.run.options:
            for times in (
                1,
                1.5,
                2,
                3,
                4,
            ):  # in a single look, paths share particles, which then cost a fraction as much
                effort = replace(step.effort, looks=1, particles=2 * round(times * step.effort.particles / 2))
                if effort.particles <= _MOST_SHARED and self.holds(time, trial := replace(step, effort=effort), points):
                    return trial
        return step

    def _stronger(self, effort: Effort, found: Values) -> Iterator[tuple[str, Effort]]:
        shape, run = self.engine.shape, self.engine.run
        if effort.flows:
            yield "flows", replace(effort, flows=2 * effort.flows + 2)
        elif shape.together <= 4 and self._misfits(effort, found).mean() > 0.03:
            yield "looks", replace(effort, looks=2 * effort.looks + 1)
        if run.facts["continuous"]:
            yield "rounds", replace(effort, rounds=2 * effort.rounds + 2)
        if shape.together > 2 and not shape.gaussian and (effort.moves or shape.together > 4):
            yield "moves", replace(effort, moves=max(4, 2 * effort.moves))
        if "particles" not in run.options and not (shape.gaussian and shape.together == 1):
            yield "particles", replace(effort, particles=(2 if shape.together == 1 else 3) * effort.particles + 1)

    def _misfits(self, effort: Effort, found: Values) -> np.ndarray:
        """Where a law fits the window of the last look badly. Another look has its price: it may lose a faint mode."""
        shape, widths = self.engine.shape, found["last deviation"] / found["last scale"]
        if shape.together > 1 or effort.looks > 1:
            return np.abs(np.log(widths)) > 0.5
        shifts = np.abs(found["last mean"] - found["last centre"]) / found["last scale"]
        narrow = widths < 2 * shape.table(effort, 0).gap * np.sqrt(1 + shifts * shifts / 2)
        return narrow | (shifts + 3 * widths > 5)

    def _tolerance(self, found: Values) -> float:
        costs = found["mean cost"][np.isfinite(found["mean cost"])]
        spread = _range(costs, 0.2) if costs.size else 0.0
        levels = np.abs(found["least hamiltonian"])
        levels = np.sort(np.where(np.isfinite(levels), levels, 0))
        rounding = 100 * np.finfo(self.engine.precision).eps * levels[len(levels) // 2]
        return float(1e-3 * self.engine.temperature * self.engine.shape.size + 3e-4 * spread + rounding)

    def _change(self, base: Values, other: Values, kind: str) -> float | None:
        """How much the Hamiltonian differs between two efforts, or None if neither it nor the action does."""
        shape, levels = self.engine.shape, (base["least hamiltonian"], other["least hamiltonian"])
        sound = np.isfinite(levels[1])
        if sound.sum() < np.isfinite(levels[0]).sum() / 2:
            return math.inf
        if not sound.any():
            return None
        gaps, exact = (levels[0] - levels[1])[sound], shape.on_grid or shape.gaussian
        gaps[np.isnan(gaps)] = math.inf
        if exact:
            error, slack = _trimmed(np.abs(gaps)), 1
        else:  # random particles: noise in the Hamiltonian averages out over the paths, and only its bias stays
            noise = 2 * float(gaps.std()) / len(gaps) ** 0.5 if np.isfinite(gaps).all() else 0.0
            error, slack = max(abs(float(gaps.mean())) - noise, 0), 5
        moved = kind != "moves" and _action_moved(base, other, sound, 4e-3 if exact else 0.15)
        return error if moved or error > slack * self._tolerance(other) else None

    def _distant(self, time: int, step: Step, points: np.ndarray, base: Values) -> Step | None:
        """A way to look that finds mass which the step's own misses."""
        shape, effort = self.engine.shape, step.effort
        if shape.gaussian:
            return None
        trials = []
        if effort.wide and shape.together <= 2:
            for reach, looks in ((6, 2), (200, 4)):
                trials.append(
                    replace(step, effort=replace(effort, reach=reach * effort.reach, looks=effort.looks + looks))
                )
        elif not effort.wide:
            offsets = np.sqrt(np.nan_to_num(np.square(base["last mean"] - self.reference_centre[:, None])).mean(axis=1))
            scale = np.fmax(np.hypot(step.scale, offsets), self.reference_scale)
            wide = replace(step, centre=self.reference_centre, scale=scale, factor=np.eye(shape.size))
            particles = self.engine.run.options.get("particles", max(effort.particles, 1024 if shape.on_grid else 64))
            looks, moves = (3, 0) if shape.on_grid else (1, 64)
            trials.append(replace(wide, effort=Effort(particles, effort.rounds, looks=looks, moves=moves)))
        for trial in trials:
            other = self.engine.at(time, trial, points, "detailed")
            gains = np.nan_to_num(base["least hamiltonian"] - other["least hamiltonian"], posinf=1e300, neginf=0)
            clear = gains > max(10 * self._tolerance(base), (0.03 if shape.on_grid else 0.5) * self.engine.temperature)
            if effort.wide:  # only mass outside the window is a reason to widen it
                ends = np.abs(other["last mean"] - step.centre[:, None]) + other["last deviation"]
                clear &= (ends > 4 * effort.reach * step.scale[:, None]).any(axis=0)
            if shape.on_grid:
                found = clear.mean() > 0.03
            else:  # a random cloud tends to miss mass, so a gain that stands out of its noise is real
                gains = gains.clip(-self.engine.temperature, None)
                found = clear.mean() > 0.15 or gains.mean() - 3 * gains.std() / len(
                    gains
                ) ** 0.5 > 30 * self._tolerance(base)
            if found and trial.effort.reach < 1e12:
                lean = replace(trial.effort, particles=effort.particles, looks=1, moves=trial.effort.moves // 2)
                return replace(trial, effort=lean if not effort.wide else trial.effort)
        return None

    def _escapes(self, found: Values) -> bool:
        """Whether clouds have run off so far that their law has no end."""
        sizes = np.maximum(np.abs(found["last mean"]), found["last deviation"]) / self.reference_scale[:, None]
        return bool((sizes > 1e13).any(axis=0).mean() > 0.25)

    def _failure(self, time: int, step: Step, points: np.ndarray, found: Values) -> SolveError:
        run = self.engine.run
        when, place = f"at t = {time * run.dt:g}", run.facts["costs"][0]
        # If the step has a law when nothing follows it, the cost to go is what drives the actions away.
        window = (self.reference_centre, self.reference_scale, np.eye(self.engine.shape.size))
        myopic = Step(nothing(run, len(points)), self.engine.shape.least_effort(), *window)
        alone = self.engine.at(time, myopic, points, "detailed")
        if not (self._escapes(found) or any(np.isfinite(each["least hamiltonian"]).any() for each in (found, alone))):
            hint = "look for a log or root of a negative number, or a division by zero"
            return SolveError(located(place, f"the cost or the dynamics are not finite for any action {when}", hint))
        if not step.fit.quadratic:
            self.tune(time, myopic, points, search=True)  # raises if the running cost is to blame
        return unbounded(run, when, step.fit)


def unbounded(run: Run, when: str, fit: Fit) -> SolveError:
    """Only a plain quadratic establishes it. Any other fit may itself be the cause."""
    what = "the cost is unbounded below" if run.facts["sign"] > 0 else "the reward is unbounded above"
    message, hint = f"{what}: {when} larger actions gain without limit", "check the signs, or bound the controls"
    if not fit.quadratic:
        message = f"the iterations do not settle: {when} the fitted value rewards ever larger actions"
        hint = f"the fit can fail where paths stray far, so try solve langevin; also check whether {what}"
    return SolveError(located(run.facts["costs"][0], message, hint))


def _action_moved(base: Values, other: Values, sound: np.ndarray, limit: float) -> bool:
    """An action is settled if it moves little beside the law's own width, or beside its range over the states."""

    def lengths(shifts: np.ndarray) -> np.ndarray:
        return np.sqrt(np.einsum("in,in->n", shifts, shifts) / len(shifts))[sound]

    widths = lengths((base["last mean"] - other["last mean"]) / other["last deviation"])
    if _trimmed(widths) <= limit:
        return False
    spread = _range(other["mean action"][:, sound], 0.16)[:, None] / 2 + 1e-300
    return not _trimmed(np.fmin(widths, lengths((base["mean action"] - other["mean action"]) / spread))) <= limit


def _range(values: np.ndarray, tail: float) -> np.ndarray:
    """The width of each row without this share at either end."""
    ordered, cut = np.sort(values), round(tail * (values.shape[-1] - 1))
    return ordered[..., -1 - cut] - ordered[..., cut]


def _trimmed(values: np.ndarray) -> float:
    """The mean of all but the largest few, which come from the rim of the fit."""
    count = math.ceil(0.97 * len(values))
    return float(np.sort(values)[:count].sum()) / count
