"""The value of a policy on fresh chains, with the control variate that a fitted value function gives."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..endless.chains import Chains
from ..endless.mixing import NotSettled, tail_index
from ..errors import UNDEFINED, SolveError, located
from ..model import Values
from ..result import Estimate, sample_mean
from ..run import Run
from .equations import discount_factor
from .function import ValueFunction

BUDGET = 6e9  # arithmetic operations
_FEWEST_CHAINS, _MOST_CHAINS = 256, 8192
_BURN_IN, _WINDOW = 4, 3  # in units of the chain's memory
_FEWEST_WINDOWS, _MOST_WINDOWS = 2, 8
_ATTEMPTS = (1, 1, 2, 4)  # the length of the windows, each time that they are found to drift
_SUSPECT, _SURE = 2.3, 5  # standard errors
_NEGLIGIBLE = 1e-6  # a discount after which nothing counts


@dataclass(frozen=True)
class Averages:
    value: Estimate
    constant: float  # of the value function
    reports: dict[str, Estimate] | None = None
    asymptotic_variance: dict[str, Estimate] | None = None
    warning: str | None = None


def discount_horizon(alpha: float) -> float:
    """The steps after which the discount is negligible."""
    return math.inf if alpha == 1 else max(2, math.ceil(math.log(_NEGLIGIBLE) / math.log(max(alpha, 1e-300))))


class Averager:
    """Launches the kernel of averages. With no `points`, it leaves out the control variate."""

    def __init__(self, h: ValueFunction, points: int | None = None) -> None:
        self.h, facts = h, h.features.run.facts
        # Mirror images alone leave a diffusion an error of the order of its step.
        self.points = (1 if facts["continuous"] or not facts["step draws"] else 11) if points is None else points
        self.work = (2 * self.points + 1) * (facts["work"] + facts["basis work"])
        self._buffers = h.buffers() | _spacings(h.features.run, self.points or 1)

    def sums(self, chains: Chains, steps: int, checked: bool = True) -> Values:
        if "discount so far" not in chains.carried:
            chains.set("discount so far", np.ones(chains.count))
        found = chains.advance(steps, "averages", self._buffers, {"points": self.points}, checked)
        found = {name.removeprefix("total "): each for name, each in found.items()}
        facts = chains.run.facts
        places = {"cost": facts["costs"][0], "height": facts["basis"], "drift": facts["basis"]}
        for name, place in (places | {f"report {name}": place for name, _, place in facts["reports"]}).items():
            if checked and not np.isfinite(found[name]).all():
                what = "basis" if name in ("height", "drift") else name
                raise SolveError(located(place, f"the {what} is not finite on states that the chain visits", UNDEFINED))
        return found


def _spacings(run: Run, points: int) -> Values:
    """The lattice's generator: powers of 2, which run through all remainders of 5 and of 11."""
    spacings, used = dict[str, np.ndarray](), 0
    for n, (_, shape, law) in enumerate(run.facts["step draws"]):
        parts, size = 1 + (law == "normal"), math.prod(shape)
        table = np.array([pow(2, used + k, points) / points for k in range(parts * size)]).reshape(size, parts)
        spacings |= {f"rule {n} spacing {part}": table[:, part].reshape(shape) for part in range(parts)}
        used += parts * size
    return spacings


def _share(values: np.ndarray, control: np.ndarray) -> float:
    """The multiple of a control variate whose addition leaves the least variance."""
    control = control - control.mean()
    spread = np.square(control).sum()
    return (
        -float((control * (values - values.mean())).sum() / spread) if spread > 1e-20 * np.square(values).sum() else 0
    )


def _asymptotic_variance(windows: np.ndarray, duration: float) -> Estimate:
    """From sums over (windows, chains). The covariance of neighbours makes up for what their ends cut off."""
    centred = windows - windows.mean()
    return sample_mean((centred[1:] * (centred[1:] + 2 * centred[:-1])).mean(axis=0) / duration)


def averages(source: Chains, h: ValueFunction, memory: int | None, budget: float = BUDGET) -> Averages:
    """`memory` is None for a discounted chain that does not settle before its discount has become negligible."""
    run, alpha, budget = source.run, discount_factor(source.run), source.run.watch.budget(budget)
    brief = budget < BUDGET / 8
    averager = Averager(h, 5 if brief and not run.facts["continuous"] else None)
    lead = max(_BURN_IN * memory, run.options.get("burn_in", 0)) if memory else int(discount_horizon(alpha))
    steps = budget / averager.work
    count = steps / (lead + _WINDOW * _MOST_WINDOWS * (memory or 0))
    count = 128 * int(np.clip(count, _FEWEST_CHAINS, _MOST_CHAINS) // 128)
    chains = source.started(count if run.facts["step draws"] or run.facts["start draws"] else 2)
    at_start = h.values(chains.states)
    if memory is None:
        return _without_settling(averager, chains, at_start, lead)
    first = averager.sums(chains, lead)
    left = alpha**lead * h.values(chains.states) if alpha < 1 else 0
    spare = (steps / count - lead) * (chains.count > 2)
    number = int(np.clip(spare / (_WINDOW * memory), _FEWEST_WINDOWS, _MOST_WINDOWS // (2 if brief else 1)))
    shortest = int(max(spare / number, _WINDOW * memory))
    # The pilot's few chains can miss a slow tail of the start's effect, which these many show. Then they go on.
    for length in (shortest * factor for factor in _ATTEMPTS):
        windows = [averager.sums(chains, length) for _ in range(number)]
        cost, height, drift = (np.array([each[name] for each in windows]) for name in ("cost", "height", "drift"))
        # Its stationary mean is that of c + alpha Ph - h, which is the same everywhere if h is right.
        level = cost - (1 - alpha) * height + alpha * drift
        level += _share(level, drift) * drift
        if not (_drifts(cost, _SUSPECT) or _drifts(level, _SUSPECT)) or run.watch.stopping():
            break
    warning, level = _judge(chains, cost), level.mean(axis=0) / length
    sums = {"plain": cost, "controlled": cost + _share(cost, drift) * drift}
    variances = {name: _asymptotic_variance(each, length * run.dt) for name, each in sums.items()}
    variances = variances if run.facts["step draws"] else {}
    reports = {
        name: sample_mean(np.mean([each[f"report {name}"] for each in windows], axis=0) / length)
        for name, _, _ in run.facts["reports"]
    }
    if alpha == 1:
        return Averages(
            sample_mean(level / run.dt), -height.mean() / length, reports or None, variances or None, warning
        )
    value = _from_start(chains, h, at_start, first, left, left + alpha**lead * level / (1 - alpha))
    return Averages(value, level.mean() / (1 - alpha), reports or None, variances or None, warning)


def _from_start(
    chains: Chains, h: ValueFunction, at_start: np.ndarray, sums: Values, left: np.ndarray | float, rest: np.ndarray
) -> Estimate:
    """The discounted value: h at the start, corrected by all that Bellman's equation misses along the way.

    `left` is the discounted h where the `sums` end, and `rest` an estimate of the cost from there on.
    """
    martingale = at_start + sums["discounted control"] - left
    values = sums["discounted cost"] + martingale + rest
    values = values + _share(values, martingale) * martingale
    if not chains.run.facts["start draws"]:
        return sample_mean(values)
    # Starts are cheap, so many more of them take the spread of h out of the error.
    starts = max(chains.count, min(1 << 19, (1 << 23) // len(h.theta)))
    share, many = _share(values, at_start), sample_mean(h.values(chains.started(starts).states))
    found = sample_mean(values + share * at_start)
    return Estimate(found.mean - share * many.mean, math.hypot(found.stderr, share * many.stderr))


def _without_settling(averager: Averager, chains: Chains, at_start: np.ndarray, steps: int) -> Averages:
    h, alpha = averager.h, discount_factor(chains.run)
    late = -(-steps // 4)
    parts = [averager.sums(chains, each) for each in (max(1, steps - 2 * late), late, late)]
    first, before, last = (np.abs(each["discounted cost"]).mean() for each in parts)
    if last > 5e-3 * (first + before):
        message = "the cost grows about as fast as the discount shrinks it, so its total may be infinite"
        raise NotSettled(located(chains.run.facts["costs"][0], message, "check that the controls can hold the states"))
    sums = {name: np.sum([each[name] for each in parts], axis=0) for name in ("discounted cost", "discounted control")}
    # The costs go on shrinking as they did. By now the chains may be far from where h means anything.
    ratio = min(0.5, last / before) if before else 0
    rest, left = parts[-1]["discounted cost"] * ratio / (1 - ratio), alpha**chains.age * h.values(chains.states)
    value = _from_start(chains, h, at_start, sums, left, rest)
    return Averages(Estimate(value.mean, math.hypot(value.stderr, rest.mean() / 4)), value.mean - at_start.mean())


def _drifts(windows: np.ndarray, sigmas: float) -> bool:
    """Whether the first of some sums over (windows, chains) differs from the others."""
    change = sample_mean(windows[1:].mean(axis=0) - windows[0])
    return bool(abs(change.mean) > sigmas * change.stderr + 1e-6 * abs(windows.mean()))


def _judge(chains: Chains, cost: np.ndarray) -> str | None:
    """Refuses an average that drifts or has no mean, and warns of one that has no variance."""
    if chains.count < _FEWEST_CHAINS:
        return None
    place = chains.run.facts["costs"][0]
    if _drifts(cost, _SURE):
        message = f"the chain is not ergodic, or mixes too slowly: after {chains.age:,} steps, the cost still drifts"
        raise NotSettled(located(place, message, "set a much longer burn_in"))
    index = tail_index(np.abs(cost - np.median(cost)))
    if index < 1.1 and cost.size > 4096:
        message = "the cost has so heavy a tail under the stationary law that its mean may be infinite"
        raise SolveError(located(place, message, "use a cost that grows more slowly"))
    if index < 2:
        return "the cost has a heavy tail, so its variance may be infinite and standard errors too small"
    return None
