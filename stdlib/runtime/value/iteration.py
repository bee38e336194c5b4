"""Policy iteration on episodes, which needs no stable policy to start from.

Each iteration fits, at visited states, the gradient of the cost of an episode from there with the last h at its end,
and then takes the greedy policy. Short episodes make this value iteration. They double until little of the fit comes
from their ends. In a first, rough stage, polynomials stop at degree 2 and the policy is affine, since these mean the
most beyond the states seen so far.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import numpy as np

from ..earlier import misfit
from ..endless.chains import Chains, NotFinite
from ..endless.features import Features, Whitening
from ..errors import located
from ..result import Estimate
from .critic import Critic, bulk
from .earlier import Earlier
from .episodes import Evaluation, episode_work, evaluate
from .equations import discount_factor
from .function import ValueFunction
from .guards import require_no_jumps
from .improvement import improved
from .policies import Space, first_policy
from .regression import Form
from .scaling import scaling
from .stages import Stage, Stages

_MOST_ITERATIONS, _DAMPED_AFTER, _AVERAGED = 60, 30, 4
_BUDGET = 1e9  # arithmetic operations in an iteration of the search; those that are averaged get `_FINER` times more
_FINER = 4
_LOOKS = 24  # at the states during an episode
_SCALED = 1 << 17  # states, each with a draw of the noise, behind the last policy of a problem with no scale
_JUDGES = 512  # chains that compare two policies
_EXPLORERS = 0.25  # the share of episodes
_PULL = 0.2  # of a state's size
_HUGE = 1e25
_LONGEST = 1 << 14  # steps in an episode
_SMALL_SHARE, _NOISY = 0.15, 0.07
_HISTORY = [("iteration", int), ("value", float), ("paths", int), ("length", int), ("change", float)]


class Iteration:
    """`source` holds the policy, and `h` is the value function for which that is greedy."""

    h: ValueFunction
    whitening: Whitening
    errors: np.ndarray

    def __init__(self, source: Chains, earlier: Earlier | None = None) -> None:
        self.run, self.source = source.run, source
        self._alpha, self._records = discount_factor(self.run), list[tuple]()
        source.buffers = first_policy(source.started(256))
        # Beyond this the discount leaves little weight to the states that an episode visits.
        self._longest = self._discount_limit = int(np.clip(2 / (1 - self._alpha + 1e-12), 2, _LONGEST))
        self._rough = self.run.options.get("iterations") != 1
        self.length = self.run.options.get("length", min(self._longest, 8 if self.run.facts["continuous"] else 2))
        self.count, self._averaged, self._stages = 0, 0, Stages(source)
        self._pool = np.zeros((self.run.facts["size"], 0))
        self._visited, self._ends, self._explores = self._pool, self._pool, True
        self._reach, self._generator, self._scaled = _reach(source), source.generator(), scaling(source)
        self._critic: Critic | None = None
        self._earlier: Critic | None = None
        self._fallback = source.buffers  # the last policy whose episodes stayed finite
        self.resumed = earlier is not None and self._resume(earlier)

    def _resume(self, earlier: Earlier) -> bool:
        """Takes an earlier policy, with its h at the end of the first episodes, unless chains fail under it."""
        fresh, buffers = (self.source.buffers, self.length), earlier.policy.buffers
        if {name: each.shape for name, each in buffers.items()} != {n: each.shape for n, each in fresh[0].items()}:
            raise misfit("its basis is another")
        length = int(np.clip(round(earlier.duration / self.run.dt), 1, self._longest))
        self.source.buffers, self.length = buffers, self.run.options.get("length", length)
        try:
            self._visited = bulk(self._scout()[0])
        except NotFinite:
            self.source.buffers, self.length = fresh
            return False
        self._pool, self._critic, self._rough = self._ends, Critic.fitted(earlier.h, self._visited), False
        return True

    @property
    def converged(self) -> bool:
        return self._averaged > 0

    def history(self) -> np.ndarray:
        return np.array(self._records, dtype=_HISTORY)

    def run_to_end(self) -> Iteration:
        given, watch = self.run.options.get("iterations"), self.run.watch
        while len(self._records) < (given or _MOST_ITERATIONS) and (given or self._averaged <= _AVERAGED):
            with watch.abandoned_when(watch.stopping if self._records else lambda: False):
                self.iterate()
            done = max(
                len(self._records) / (given or _MOST_ITERATIONS), 0 if given else self._averaged / (_AVERAGED + 1)
            )
            self.run.tell("iterating", done, *self._records[-1][:2])
            if watch.stopping():
                break
        return self

    def keep_the_best(self, value: Callable[[Stage], Estimate | None]) -> None:
        if "iterations" in self.run.options or self.run.watch.stopping():
            return
        if best := self._stages.better_than_last(self.converged, self.history()["value"][1:], value):
            self._go_back(best)

    def _go_back(self, stage: Stage) -> None:
        """States that were visited since then are forgotten, as they would spoil the fit."""
        self.source.buffers, self.h, self.whitening, self.errors = stage.buffers, stage.h, stage.whitening, stage.errors
        self._visited = self._pool = self._pool[:, :0]
        self._fallback, self._critic, self._earlier, self._averaged = stage.buffers, None, None, 0
        # With no h at their end, episodes must see all that counts.
        self._longest = self._discount_limit
        self.length = self.run.options.get("length", self._longest)

    def iterate(self) -> None:
        states, value, evaluation = self._try_episodes()
        regression, found, share = evaluation.regression, evaluation.fit, evaluation.share if self._records else 1.0
        guess = regression.guess
        turned = self.converged or (found.unknowns - guess) @ (guess - regression.nearest(self._earlier)) <= 0
        change = np.linalg.norm(found.unknowns - guess) / (np.linalg.norm(found.unknowns) + 1e-300)
        self._records.append((len(self._records) + 1, value, self.count, self.length, change))
        # Once only noise is left, or if the policies keep changing places, successive fits are averaged.
        weight = 1 / self._averaged if self._averaged else 0.5 if len(self._records) > _DAMPED_AFTER else 1
        self.whitening, unknowns = regression.whitening, guess + weight * (found.unknowns - guess)
        self.h = ValueFunction(regression.features, self.whitening.matrix.T @ unknowns)
        self.errors = found.errors * np.sqrt(weight) / max(0.2, 1 - share)
        self._visited, self._pool = bulk(states), self._ends
        fitted_on = self._visited if regression.states.shape == states.shape else bulk(regression.states)
        self._earlier, self._critic = self._critic, Critic.fitted(self.h, fitted_on)
        affine, ahead = self._rough and bool(self.run.facts["polynomials"]), self.length * (1 + self._rough)
        self._fallback = self.source.buffers
        space = Space(self.source, self._policy_states(), affine or bool(self._scaled), self._scaled)
        self.source.buffers = improved(self._starts(_JUDGES), self._critic, space, ahead)
        stage = Stage(self.source.buffers, self.h, self.whitening, self.errors)
        self._choose_next(float(change), evaluation.noise, share, bool(turned))
        if "iterations" not in self.run.options and (best := self._stages.add(stage)):
            self._go_back(best)

    def _policy_states(self) -> np.ndarray:
        """A small error in a policy moves h only by its square, so just the last one needs all the extra states."""
        given = self.run.options.get("iterations")
        last = len(self._records) == (given or _MOST_ITERATIONS) or (not given and self._averaged == _AVERAGED)
        if last and self._scaled:
            return self._scaled.states(_SCALED)
        return self._visited[:, ::2].copy() if self._averaged and not last else self._visited

    def _try_episodes(self) -> tuple[np.ndarray, float, Evaluation]:
        """Episodes that blow up, or whose sensitivities drown the fit in noise, are run again at half the length."""
        while True:
            fixed = self.length == 1 or "length" in self.run.options
            try:
                states, value = self._scout()
                evaluation = self._evaluate(states)
                if fixed or not evaluation.noise > 4 * _NOISY:
                    return states, value, evaluation
            except NotFinite:
                self._pool = self._pool[:, :0]
                if self.source.buffers is not self._fallback:
                    self.source.buffers = self._fallback
                    continue
                if self._explores:
                    self._explores = False  # a mix of states may be one that the problem rules out
                    continue
                if fixed:
                    raise
            self._longest = self.length = self.length // 2

    def _choose_next(self, change: float, noise: float, share: float, turned: bool) -> None:
        """A change within the noise that has `turned` against the last one is no longer progress."""
        done, given = len(self._records), self.run.options.get("iterations")
        longer = share > _SMALL_SHARE and noise < _NOISY and self.length < self._longest
        if self._averaged:
            self._averaged += 1
        elif longer and "length" not in self.run.options:
            self.length = min(2 * self.length, self._longest)
        elif self._rough:
            self._rough = change > 3 * noise + 0.05 and done < _DAMPED_AFTER - 8
            self._longest = self._longest if self._rough else self._discount_limit
        elif change < 2e-3 * max(0.1, 1 - share) or (turned and change < 3 * min(noise, _NOISY)):
            self._averaged = 1
        self._rough &= done + 1 != given

    def _starts(self, count: int) -> Chains:
        """Chains go on from where the last episode ended, or start again with the chance that the discount takes."""
        fresh, generator = self.source.started(count).states, self._generator
        starts = fresh
        if self._pool.size:
            old = self._pool[:, generator.permutation(max(count, self._pool.shape[1]))[:count] % self._pool.shape[1]]
            starts = np.where(generator.random(count) < self._alpha**self.length, old, fresh)
        if self._explores and not (self._averaged and self.run.facts["step draws"]):
            # Paths may keep to a thin set, off which h would be unknown. So some start from a mix of visited states.
            visited, explorers = self._visited if self._visited.size else fresh, int(_EXPLORERS * count)
            picks = generator.integers(visited.shape[1], size=(len(visited), explorers))
            mixed = np.take_along_axis(visited, picks, 1)
            # With no noise, a state may hardly vary. Then it is also moved some way towards zero.
            reach = np.sign(mixed) * np.minimum(_PULL * np.abs(mixed), self._reach[:, None])
            shrunk = np.ptp(visited, axis=1, keepdims=True) < np.abs(reach[:, :1]) / 4
            starts[:, :explorers] = mixed - shrunk * reach * generator.random(picks.shape)
        return self.source.at(starts)

    def _scout(self) -> tuple[np.ndarray, float]:
        """States from all through an episode, and a rough value of the policy."""
        facts = self.run.facts
        wanted = max(4608 * (2 if self._averaged else 1) // max(1, facts["free actions"] // 2), 4 * facts["features"])
        chains, cost = self._starts(-(-wanted // (1 + len(gaps := _gaps(self.length))))), 0.0
        looks = [chains.states]
        for gap, equal in itertools.groupby(gaps):
            weight, count = self._alpha**chains.age, len(list(equal))
            found = chains.advance(gap * count, sizes={"looks": count})
            cost += weight * found["discounted cost"].mean()
            looks += [*found["states seen"][:-1], chains.states]  # a very long gap takes several launches
        states = np.concatenate(looks, axis=1)
        if np.abs(states).max() > _HUGE:
            raise NotFinite(located(facts["horizon"], "the states grow without bound under every policy tried"))
        self._ends = looks[-1]
        if self._scaled:
            states = self._ends = self._scaled.states(states.shape[1])
        return states, float(cost / (1 - self._alpha**self.length if self._alpha < 1 else self.length * self.run.dt))

    def _evaluate(self, states: np.ndarray) -> Evaluation:
        if self.run.facts["switches"] and (len(self._records) % 4 == 0 or self._averaged == 1):
            some = states[:, :: 1 + states.shape[1] // 512]
            require_no_jumps(self.source, Features.fitted(self.run, states), some, "smooth it")
        affordable = _BUDGET * (_FINER if self._averaged else 1) / (episode_work(self.run) * self.length)
        self.count = self.run.options.get("paths", 128 * int(np.clip(affordable, 512, 32768) // 128))
        states = states.take(self._generator.permutation(states.shape[1]), axis=1)
        power = self._scaled.power if self._scaled else 1.0
        form = Form(1 if power != 1 else 2 if self._rough else np.inf, power)
        return evaluate(self.source, states, self.count, self.length, self._critic, form)


@functools.cache
def _gaps(length: int) -> list[int]:
    """Between looks at an episode, which are closer early on. Equal gaps stand together, and take one launch."""
    times = np.unique(np.round(np.linspace(0, 1, _LOOKS) ** 1.5 * length).astype(int))
    return sorted(np.diff(times).tolist())


def _reach(source: Chains) -> np.ndarray:
    """How far explorers may move each state. Far from the origin, a share of its size would dwarf the problem."""
    size, shares = source.run.facts["size"], np.append(0, _PULL / 4.0 ** np.arange(16))
    if source.run.facts["step draws"]:
        return np.zeros(size)
    start, costs = source.started(1).states, np.zeros(size * len(shares))
    states = start * (1 - np.kron(np.eye(size), shares))
    for _ in range(min(size + 1, 8)):
        costs, states = costs + np.abs(source.call("cost", states)["cost"]), source.call("step", states)["states"]
    first = (costs.reshape(size, -1)[:, 1:] <= 4 * costs[0]).argmax(axis=1)
    return np.where(first > 0, np.abs(start[:, 0]) * shares[1 + first], np.inf)
