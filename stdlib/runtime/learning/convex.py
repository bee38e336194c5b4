"""Plans for a cost that is convex in the actions. Each starts from where the paths of the one before it went."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..device import Paths
from ..errors import SolveError, located
from ..finite.rollouts import FIRST_FREE_SWEEP
from ..model import Values
from ..run import Run
from .design import Design, noise_nodes
from .plans import Plans, dither_budget
from .posterior import by_name, unknown_values

_SCOUTS = 64  # paths a replica, which find where the states go
_MOST_PASSES = 12
_MOST_DESCENTS = 48
_LADDER = 2.0 ** np.arange(-30, 30.5, 0.5)  # sizes of dither
_ENDLESS = 1e11  # an action this large has run to the end of the search
LEAST_POSITIVE = 1e-30  # on a log scale, anything less counts as this
Frame = tuple[np.ndarray, np.ndarray]  # the centre and the scale of the states, each (steps, d, replicas)


class ConvexPlanner:
    def __init__(self, run: Run) -> None:
        self._run, facts = run, run.facts
        self._d, self._p = sum(math.prod(shape) for _, shape, _ in facts["states"]), facts["free actions"]
        self._design = Design(self._d)
        laws = [law for _, shape, law in facts["step draws"] for _ in range(math.prod(shape))]
        self._small = facts["continuous"] and run.steps >= 20
        self._nodes = noise_nodes(laws, self._small)
        self._sizes = {"bumps": len(self._design.shared["bump centres"]), "descents": 1 if facts["one search"] else 2}
        self._logs, self._powers, self._shared = np.zeros(self._d, bool), np.zeros(self._d), self._design.shared
        if facts["poles"]:
            self._logs, self._powers = self._poles()
            self._shared = self._shared | {"logarithmic states": self._logs.astype(float)}

    def _poles(self) -> tuple[np.ndarray, np.ndarray]:
        """Which states a cost needs to be positive, as a utility does wealth, and the power of each in that cost."""
        run, d = self._run, self._d
        starts = self._record(self._myopic(unknown_values(run)[:, None]))["recorded states"][0]
        points = starts[:, :1] * np.hstack([1 + (factor - 1) * np.eye(d) for factor in (-1, 0, 1, 2, 4)])
        buffers = by_name(run.facts["states"], points) | {"free actions": np.full((self._p, 5 * d), 0.5)}
        sizes = self._sizes | {"paths": 5 * d, "step": 0, "steps": run.steps, "knots": 1, "mirror": 1}
        logs, powers = np.zeros(d, bool), np.zeros(d)
        for name in ("terminal", "running"):
            below, zero, once, twice, fourfold = run.call(name, buffers, sizes)["cost"].reshape(5, d)
            own = np.isfinite(once) & ~np.isfinite(below + zero) & (starts > 0).all(axis=1)
            power = np.log2((fourfold - twice) / (twice - once))
            logs, powers = logs | own, np.where(own & np.isfinite(power), power, powers)
        return logs, powers

    def _value(self, values: np.ndarray, scale: np.ndarray) -> Values:
        """The fit of values (points, replicas). Bumps would ripple about a power of a state, so that is taken out."""
        design, found = self._design, self._design.value(values, scale)
        if not self._run.facts["poles"]:
            return found
        # A straight line in the log is a curve in the state.
        bends = np.eye(self._d)[..., None] * self._logs[:, None] * np.abs(found["value linear"]) / scale
        rates, degree = self._powers[:, None] * scale, self._powers.sum()
        power, weight = np.exp(design.points @ rates), np.zeros(values.shape[1])
        if abs(degree) > 0.01:
            own = design.beyond_quadratic(power)
            weight = (own * values).sum(axis=0) / (own * own + 1e-16).sum(axis=0)
            weight = np.where(weight * degree * (degree - 1) > 0, weight, 0)  # a concave one would lure the action away
        rest = design.value(values - weight * power, scale) if weight.any() else found
        return rest | {
            "value curvature": found["value curvature"] + bends,
            "value powers": rates,
            "value of power": weight,
        }

    def _where_logs(self, function: Callable[[np.ndarray], np.ndarray], states: np.ndarray) -> np.ndarray:
        """Of states (..., d, paths, replicas)."""
        return np.where(self._logs[:, None, None], function(states), states) if self._logs.any() else states

    def plan(self, estimates: np.ndarray, earlier: Plans | None = None, strict: bool = False) -> Plans:
        """A replica whose estimate has no plan keeps its `earlier` one. With `strict`, each must have a best policy."""
        plans = replace(earlier or self._myopic(estimates.T), estimates=estimates.T)
        frame, kept = (plans.tables["policy centre"], plans.tables["policy scale"]), None
        if earlier is None:
            frame, kept = self._scout(plans)
        for _ in range(_MOST_PASSES):
            found, actions = self._backwards(estimates.T, frame, check=earlier is None)
            defined = found.finite() & (np.abs(actions).max(axis=(0, 1)) < _ENDLESS)
            (centre, scale), costs = self._scout(found)
            moved = (np.abs(centre - frame[0]) > 0.75 * scale) | (np.abs(np.log(scale / frame[1])) > 0.4)
            settled = defined & np.isfinite(costs).all(axis=0) & ~moved.any(axis=(0, 1))
            if settled.all():
                if earlier is None and self._needs_more_descents(found):
                    continue
                return found
            kept = self._scout(plans)[1] if kept is None else kept
            worse = costs.mean(axis=0) > kept.mean(axis=0) + kept.std(axis=0)
            good = settled | (defined & ~worse & (np.isfinite(costs).sum(axis=0) >= np.isfinite(kept).sum(axis=0)))
            plans, kept = found.mended(good, plans), np.where(good, costs, kept)
            # A policy that leaves its frame and does worse needs a wider one, and a log undefined far out a narrower.
            follows, retry = good & ~settled, np.where(good, 1, np.where(defined, 2, 0.7))
            frame = np.where(follows, centre, frame[0]), np.where(follows, scale, retry * frame[1])
        if strict:
            message = (
                "the planner finds no best policy: the cost is unbounded, or undefined or too rough near the paths"
            )
            hint = "check the signs, bound the controls, use more steps, or keep each log and root defined everywhere"
            raise SolveError(located(self._run.facts["costs"][0], message, hint))
        return plans

    def _myopic(self, estimates: np.ndarray) -> Plans:
        """The policy that minds only the running cost."""
        d, p, steps, replicas = self._d, self._p, self._run.steps, estimates.shape[1]
        shapes = {"centre": (d,), "scale": (d,), "offset": (p,), "linear": (p, d), "curvature": (p, p)}
        shapes["bumps"] = (p, self._sizes["bumps"])
        tables = {
            f"policy {name}": np.full((steps, *s, replicas), name == "scale", float) for name, s in shapes.items()
        }
        tables["policy curvature"] += 1e-9 * np.eye(p)[..., None]
        tables["policy dither"] = np.full((p, replicas), math.inf)
        return Plans(estimates, tables, dict(self._sizes), self._shared)

    def _record(self, plans: Plans) -> Values:
        paths = Paths(_SCOUTS * plans.replicas, self._run.seed, FIRST_FREE_SWEEP)
        return plans.rollouts(self._run, paths.count, believes=True).record(paths)

    def _scout(self, plans: Plans) -> tuple[Frame, np.ndarray]:
        """The frame of the paths in the believed system, and their costs (paths, replicas).

        Each step's frame is widened by those of the others, so that a known start has one too.
        """
        found = self._record(plans)
        states = found["recorded states"].reshape(-1, self._d, _SCOUTS, plans.replicas)
        states = self._where_logs(lambda each: np.log(each.clip(LEAST_POSITIVE)), states)
        states = np.sort(np.nan_to_num(states).clip(-1e100, 1e100), axis=2)
        low, centre, high = (states[:, :, round(share * (_SCOUTS - 1))] for share in (0.07, 0.5, 0.93))
        variance = np.square((high - low) / 3)
        variance = variance + 0.3 * np.median(variance, axis=0) + np.square(np.gradient(centre, axis=0))
        variance = np.maximum(variance, 0.01 * np.median(variance, axis=0))
        scale = np.sqrt(np.where(variance > 1e-20 * centre**2, variance, 1e-4 * centre**2))
        return (centre[:-1], np.where(scale > 0, scale, 1)[:-1]), found["path cost"].reshape(_SCOUTS, -1)

    def _needs_more_descents(self, plans: Plans) -> bool:
        """Doubles the rounds of coordinate descent while that still changes the actions."""
        if self._run.facts["one search"]:
            return False
        before, actions = self._sizes["descents"], self._record(replace(plans, sizes=self._sizes))["recorded actions"]
        while self._sizes["descents"] < _MOST_DESCENTS:
            more = self._sizes | {"descents": 2 * self._sizes["descents"]}
            coarse, actions = actions[:-1], self._record(replace(plans, sizes=more))["recorded actions"]
            if not (np.square(coarse - actions[:-1]).mean(axis=(0, 2)) > 1e-5 * np.square(coarse).mean((0, 2))).any():
                break
            self._sizes = more
        return self._sizes["descents"] > before

    def _backwards(self, estimates: np.ndarray, frame: Frame, check: bool) -> tuple[Plans, np.ndarray]:
        """The plans on a frame, and the actions at its centre. A path is a point of the design in one replica."""
        run, design, (centre, scale) = self._run, self._design, frame
        count, replicas = len(design.points), estimates.shape[1]
        paths, tables, middle = Paths(count * replicas, 0, 0), [], []
        replica, evenly = np.arange(paths.count) % replicas, np.full(count, 1 / count)
        fixed = run.upload(self._shared | self._nodes | {"estimated unknowns": estimates[:, replica]}, "float64")
        sizes = self._sizes | {"steps": run.steps, "nodes": len(self._nodes["node weights"]), "mirror": 1}
        ahead = self._value(np.zeros((count, replicas)), scale[-1])
        noise_cost, spread, actions = np.zeros(replicas), np.zeros(replicas), np.zeros((self._p, paths.count))
        for step in reversed(range(run.steps)):
            points = self._where_logs(np.exp, centre[step][:, None] + scale[step][:, None] * design.points.T[..., None])
            states, last = by_name(run.facts["states"], points.reshape(self._d, -1)), step == run.steps - 1
            if last:  # the terminal cost is used as it is, and fitted only for its curvature
                values = run.call("terminal", states, sizes | {"paths": paths.count, "knots": 1})["cost"]
                ahead = self._value(values.reshape(count, replicas), scale[step])
                spread = np.abs(np.nan_to_num(ahead["value linear"])).sum(axis=0)
            after = min(step + 1, run.steps - 1)
            ahead |= {"value centre": centre[after], "value scale": scale[after]}
            inputs = states | {name: each.take(replica, -1) for name, each in ahead.items()} | {"first action": actions}
            flags = {
                "step": step,
                "last": int(last),
                "warm": int(not last),
                "newtons": 2 if self._small and not last else 7,
            }
            outputs = run.launch("backup", "float64", paths, fixed | run.upload(inputs, "float64"), sizes | flags)
            found = {name: run.device.to_numpy(each) for name, each in outputs.items()}
            actions = found["found action"]
            found = {name: each.reshape(*each.shape[:-1], count, replicas) for name, each in found.items()}
            curvature = evenly @ found["found curvature"]
            slope = found["found gradient"] - np.einsum("ijr,jnr->inr", curvature, found["found action"])
            tables.append(design.slope(slope) | {"policy curvature": curvature})
            middle.append((found["found action"][:, 0], found["found gradient"][:, 0]))
            ahead = self._value(found["found value"], scale[step])
            noise_cost += evenly @ found["found noise cost"]
        stacked = {name: np.array([each[name] for each in reversed(tables)]) for name in tables[0]}
        stacked |= {"policy centre": centre, "policy scale": scale}
        greedy, gradients = np.moveaxis(np.array(middle[::-1]), 1, 0)
        budget = dither_budget(run, noise_cost, spread)
        stacked["policy dither"] = self._dither(stacked, greedy, gradients, budget, check)
        return Plans(estimates, stacked, dict(self._sizes), self._shared), greedy

    def _dither(
        self, tables: Values, greedy: np.ndarray, gradients: np.ndarray, budget: np.ndarray, check: bool
    ) -> np.ndarray:
        """For each entry, the largest dither that keeps to the budget at the centres of a few steps."""
        run, p = self._run, self._p
        shape = (2, p, len(_LADDER), len(budget))  # a sign, an entry, a size and a replica

        def spread(values: np.ndarray) -> np.ndarray:
            return np.broadcast_to(values, (len(values), *shape)).reshape(len(values), -1)

        unit, excess = np.eye(p)[:, None, :, None, None], np.zeros(shape[1:])
        steps = np.unique(np.linspace(0, run.steps - 1, 3).astype(int))
        for step in steps:
            start = spread(greedy[step][:, None, None, None])
            centre = self._where_logs(np.exp, tables["policy centre"][step][:, None])
            buffers = by_name(run.facts["states"], spread(centre[:, None, None]))
            buffers |= {"free actions": start, "dither size": spread(unit * _LADDER[:, None])}
            buffers["dither draws"] = spread(unit * np.array([1, -1])[:, None, None, None])
            sizes = {"step": step, "paths": start.shape[1], "mirror": 1}
            found = run.call("dithered", buffers, sizes)
            change = (found["action"] - start).reshape(p, *shape)
            costs, plain = found["cost"].reshape(shape), run.call("running", buffers, sizes)["cost"].reshape(shape)
            ahead = (
                gradients[step][:, None, None, None]
                + np.einsum("ijr,j...r->i...r", tables["policy curvature"][step], change) / 2
            )
            excess += (costs - plain + (ahead * change).sum(axis=0)).mean(axis=0) * run.steps / len(steps)
            for share in (0.25, 0.5, 0.75) if check else ():
                between = run.call("running", buffers | {"free actions": start + share * change.reshape(p, -1)}, sizes)
                above = between["cost"].reshape(shape) - (share * costs + (1 - share) * plain)
                if (above > 1e-9 * (np.abs(costs) + np.abs(plain) + budget)).any():
                    kind = "cost that is convex" if run.facts["sign"] > 0 else "reward that is concave"
                    message = f"the planner needs a running {kind} in the controls, and this one is not"
                    raise SolveError(located(run.facts["costs"][0], message, "use langevin once the params are known"))
        within = np.logical_and.accumulate(excess <= budget, axis=1).sum(axis=1)
        return np.append(_LADDER[:-1], math.inf)[np.maximum(within - 1, 0)]
