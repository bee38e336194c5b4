"""Independent learners in a simulated system, and their regret."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from ..device import Paths
from ..errors import SolveError, located
from ..finite.rollouts import FIRST_FREE_SWEEP
from ..memory import require_room
from ..numerics.replicas import skewed_mean, skewness
from ..result import Result
from ..run import Run
from . import schedules
from .greedy import assess, greedy_result, planner_of
from .plans import Plans
from .posterior import Posterior, unknown_values

_EPISODES, _LAG = 1024, 1 / 32
_FEWEST_REPLICAS, _MOST_REPLICAS = 32, 2048
_BUDGET, _MOST_COSTS = 1.5e9, 1 << 18  # of the default replicas: arithmetic operations, and episodes in all
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_JUDGES = 128  # paths a replica that price a policy whose cost is not exact
_BUSY_PATHS, _MOST_REPEATS, _MOST_EPISODES_AT_ONCE = 256, 12, 1 << 17


def solve(run: Run) -> Result:
    episodes = run.options.get("episodes", _EPISODES)
    replicas = run.options.get("replicas") or _default_replicas(run, episodes)
    require_room(4 * episodes * replicas)
    world, posterior = _World(run, replicas), Posterior(run, replicas)
    gaps, costs = np.empty((episodes, replicas)), np.empty((episodes, replicas))
    plans = None
    for first, length in itertools.takewhile(lambda each: each[0] < episodes, schedules.rounds(run, _LAG)):
        count = min(length, episodes - first)
        plans = world.planner.plan(schedules.estimates(run, posterior, first), plans)
        exploring = schedules.exploring(run, first, length, count, replicas)
        most = max(1, _MOST_EPISODES_AT_ONCE // replicas)
        for start in range(0, count, most):
            piece = exploring[start : start + most]
            costs[first + start : first + start + len(piece)] = world.run_episodes(plans, piece, posterior)
        gaps[first : first + count] = world.gaps(plans, exploring)
        run.tell("learning", (first + count) / episodes)
        if first + count < episodes and run.watch.stopping():
            gaps, costs = gaps[: first + count], costs[: first + count]
            break
    regret, means = gaps.cumsum(axis=0), posterior.mean()
    pathwise = (costs - run.facts["sign"] * assess(run, world.best)[0].mean).cumsum(axis=0)
    result = greedy_result(run, world.planner, means.mean(axis=0))
    return replace(
        result,
        regret=skewed_mean(regret),
        pathwise_regret={"paths": pathwise.T, "levels": np.array(_QUANTILES), "quantiles": _quantiles(pathwise)},
        posterior={"mean": means, "covariance": posterior.covariance()},
        warnings=posterior.unidentified("the episodes") + _lopsided(regret[-1]) + result.warnings,
    )


def _default_replicas(run: Run, episodes: int) -> int:
    """Much of a regret comes from rare bad estimates, so there are many replicas where they are cheap."""
    if run.facts["planner"] != "quadratic":
        return _FEWEST_REPLICAS
    features, unknowns = 1 + max(term[2] for term in run.facts["regressors"]), unknown_values(run).size
    work = episodes * run.steps * (run.facts["work"][""] + features**2) + min(episodes, 150) * unknowns**3
    affordable = min(_BUDGET / work, _MOST_COSTS / episodes, _MOST_REPLICAS)
    return max(_FEWEST_REPLICAS, int(affordable) // _FEWEST_REPLICAS * _FEWEST_REPLICAS)


def _lopsided(regrets: np.ndarray) -> list[str]:
    """A warning if a replica or two make up the regret, whose mean may then lie far beyond its error bar."""
    share = regrets.max() / regrets.sum()
    if not (len(regrets) >= 16 and share > 0.1 and skewness(regrets) ** 2 > len(regrets) / 2):
        return []
    return [
        f"one of {len(regrets)} replicas has {share:.0%} of the regret, so rarer and worse episodes may be missing "
        "from its mean and its standard error; use more replicas, bound the controls, or look at pathwise_regret"
    ]


def _quantiles(values: np.ndarray) -> np.ndarray:
    """As np.quantile along the rows, which is several times slower on many short ones."""
    ordered, places = np.sort(values, axis=1), np.array(_QUANTILES) * (values.shape[1] - 1)
    low, high = ordered[:, np.floor(places).astype(int)], ordered[:, np.ceil(places).astype(int)]
    return (low + (high - low) * (places % 1)).T


class _World:
    """The true system. Only its episodes reach the learners."""

    def __init__(self, run: Run, replicas: int) -> None:
        self._replicas = replicas
        self._run, self._truth, self._sweeps = run, unknown_values(run), itertools.count(FIRST_FREE_SWEEP + 1)
        self.planner = planner_of(run)
        self.best = self.planner.plan(self._truth[None], strict=True)

    def run_episodes(self, plans: Plans, exploring: np.ndarray, posterior: Posterior) -> np.ndarray:
        """Adds some episodes of each replica to the posterior, and returns their costs, (episodes, replicas)."""
        run, (count, replicas), precision = self._run, exploring.shape, self._run.options.get("precision", "float64")
        # A path that runs several episodes copies its gains and returns its sums only once.
        most = min(_MOST_REPEATS, -(-count * replicas // _BUSY_PATHS)) if plans.costs is not None else 1
        slots = -(-count // most)
        repeats = -(-count // slots)
        flags = np.zeros((repeats * slots, replicas))
        flags[:count] = exploring
        used = np.repeat(-(-(count - np.arange(slots)) // slots), replicas)
        paths = Paths(slots * replicas, run.seed, next(self._sweeps))
        world = plans.rollouts(run, paths.count)
        calm = int(exploring.any(axis=1).argmax()) // slots if exploring.any() else repeats
        inputs = world.buffers | {"is exploring": flags.reshape(repeats, -1), "episodes used": used}
        outputs = run.launch(
            "episodes",
            precision,
            paths,
            run.upload(inputs, precision),
            world.integers(repeats=repeats) | {"calm repeats": calm},
        )
        costs = run.device.to_numpy(outputs["episode costs"]).reshape(-1, replicas)[:count]
        if not np.isfinite(costs).all():
            episode, replica = np.argwhere(~np.isfinite(costs))[0]
            raise self._failure(plans.only(replica), bool(exploring[episode, replica]))
        sums, ones = [run.device.to_numpy(outputs[name]) for name in ("gram sum", "cross sum")], np.ones(slots)
        gram, cross = ((ones @ each.reshape(*each.shape[:2], slots, replicas)).transpose(2, 0, 1) for each in sums)
        posterior.add(gram, cross, self._truth)
        return costs

    def gaps(self, plans: Plans, exploring: np.ndarray) -> np.ndarray:
        """How much more each episode is expected to cost than under the best policy."""
        written, found = self._run.facts["written exploration"], np.zeros((2, plans.replicas))
        for explores in (False, True):
            if not (exploring == explores).any():
                continue
            if explores and written == "all":
                found[1] = self._written_gap
            elif plans.costs is None or self.best.costs is None or (explores and written == "some"):
                found[int(explores)] = self._simulated_gaps(plans, explores, plans.replicas)
            else:
                found[int(explores)] = np.maximum(plans.costs[int(explores)] - self.best.costs[0], 0)
            if not math.isfinite(found.sum()):
                raise self._failure(plans.only(int(np.isfinite(found).all(axis=0).argmin())), explores)
        return np.where(exploring, found[1], found[0])

    @functools.cached_property
    def _written_gap(self) -> np.ndarray:
        """An estimate for each replica, so that its error shows in the standard error of the regret."""
        return self._simulated_gaps(self.best, True, self._replicas, max(_JUDGES, (1 << 16) // self._replicas))

    def _simulated_gaps(self, plans: Plans, explores: bool, replicas: int, judges: int = _JUDGES) -> np.ndarray:
        """On common random numbers."""
        run = self._run
        paths = Paths(replicas * run.options.get("paths", judges), run.seed, next(self._sweeps))
        costs = plans.rollouts(run, paths.count, explores).outputs(paths)["path cost"]
        return (costs - self.best.rollouts(run).outputs(paths)["path cost"]).reshape(-1, replicas).mean(axis=0)

    def _failure(self, plans: Plans, explores: bool) -> SolveError:
        run, rollouts = self._run, plans.rollouts(self._run, explores=explores)
        paths = Paths(4096, run.seed, FIRST_FREE_SWEEP)
        estimate = np.array2string(plans.estimates[:, 0], precision=3, threshold=8)
        when = f"an {'exploration ' * explores}episode under the policy for the estimate {estimate}"
        try:
            rollouts.require_finite(rollouts.outputs(paths), paths)
        except SolveError as error:
            return SolveError(f"{error}\nThis was in {when}.")
        hint = "bound the controls, use more steps, or give a prior nearer the truth"
        return SolveError(located(run.facts["states"][0][2], f"the cost is not finite in {when}", hint))
