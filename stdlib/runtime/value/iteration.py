"""Policy iteration on episodes, which needs no stable policy to start from.

Each iteration fits, at visited states, the gradient of the cost of an episode from there with the last h at its end,
and then takes the greedy policy. Short episodes make this value iteration. They double until little of the fit comes
from their ends. In a first, rough stage, polynomials stop at degree 2 and the policy is affine, since these mean the
most beyond the states seen so far.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..earlier import misfit
from ..endless.chains import Chains, NotFinite
from ..endless.features import Whitening
from ..errors import SolveError, located
from ..numerics.tall import product
from .critic import Critic, bulk
from .earlier import Earlier
from .equations import GradientEquations, discount_factor
from .fitting import Fit, solution
from .function import ValueFunction
from .guards import require_no_jumps
from .improvement import first_policy, improved

_MOST_ITERATIONS, _DAMPED_AFTER, _AVERAGED = 60, 30, 4
_BUDGET = 1e9  # arithmetic operations in an iteration of the search; those that are averaged get `_FINER` times more
_FINER = 4
_LOOKS = 24  # at the states during an episode
_JUDGES = 512  # chains that compare two policies
_EXPLORERS = 0.25  # the share of episodes
_FLOOR = 1e-2  # holds the last h in directions that the episodes hardly see
_HUGE = 1e25
_MOST_PULL = 0.05  # the share of one state in the fit
_LONGEST = 1 << 14  # steps in an episode
_SMALL_SHARE, _NOISY = 0.15, 0.07
_HISTORY = [("iteration", int), ("value", float), ("paths", int), ("length", int), ("change", float)]


class _Evaluation(NamedTuple):
    equations: GradientEquations
    guess: np.ndarray  # the last h, in their unknowns
    fit: Fit
    share: float  # of the fit that is due to the last h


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
        self.count, self._averaged = 0, 0
        self._pool = np.zeros((self.run.facts["size"], 0))
        self._visited, self._ends, self._explores = self._pool, self._pool, True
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
                self._iterate()
            done = max(
                len(self._records) / (given or _MOST_ITERATIONS), 0 if given else self._averaged / (_AVERAGED + 1)
            )
            self.run.tell("iterating", done, *self._records[-1][:2])
            if watch.stopping():
                break
        return self

    def _iterate(self) -> None:
        states, value, (equations, guess, found, share) = self._try_episodes()
        turned = (found.unknowns - guess) @ (guess - _nearest(equations, self._earlier, states)) <= 0
        change = np.linalg.norm(found.unknowns - guess) / (np.linalg.norm(found.unknowns) + 1e-300)
        self._records.append((len(self._records) + 1, value, self.count, self.length, change))
        # Once only noise is left, or if the policies keep changing places, successive fits are averaged.
        weight = 1 / self._averaged if self._averaged else 0.5 if len(self._records) > _DAMPED_AFTER else 1
        self.h = ValueFunction(equations.features, equations.theta(guess + weight * (found.unknowns - guess)))
        self.whitening, self.errors = equations.whitening, found.errors * np.sqrt(weight) / max(0.2, 1 - share)
        self._visited, self._pool = bulk(states), self._ends
        self._earlier, self._critic = self._critic, Critic.fitted(self.h, self._visited)
        affine, ahead = self._rough and bool(self.run.facts["polynomials"]), self.length * (1 + self._rough)
        self._fallback = self.source.buffers
        self.source.buffers = improved(self._starts(_JUDGES), self._critic, self._visited, ahead, affine)
        self._choose_next(float(change), found.relative_error(equations.unknowns), share, bool(turned))

    def _try_episodes(self) -> tuple[np.ndarray, float, _Evaluation]:
        """Episodes that blow up, or whose sensitivities drown the fit in noise, are run again at half the length."""
        while True:
            fixed = self.length == 1 or "length" in self.run.options
            try:
                states, value = self._scout()
                evaluation = self._evaluate(states)
                if fixed or not evaluation.fit.relative_error(len(evaluation.guess)) > 4 * _NOISY:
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
        elif change < 2e-3 * max(0.1, 1 - share) or (turned and change < 3 * noise):
            self._averaged = 1
        self._rough &= done + 1 != given

    def _starts(self, count: int) -> Chains:
        """Chains go on from where the last episode ended, or start again with the chance that the discount takes."""
        fresh, generator = self.source.started(count).states, self.source.generator()
        starts = fresh
        if self._pool.size:
            old = self._pool[:, generator.permutation(max(count, self._pool.shape[1]))[:count] % self._pool.shape[1]]
            starts = np.where(generator.random(count) < self._alpha**self.length, old, fresh)
        if self._explores and not (self._averaged and self.run.facts["step draws"]):
            # Paths may keep to a thin set, off which h would be unknown. So some start from a mix of visited states.
            visited, explorers = self._visited if self._visited.size else fresh, int(_EXPLORERS * count)
            picks = generator.integers(visited.shape[1], size=(len(visited), explorers))
            shrunk = np.ptp(visited, axis=1, keepdims=True) < 0.05 * np.abs(visited[:, :1])
            shrunk &= not self.run.facts["step draws"]
            starts[:, :explorers] = np.take_along_axis(visited, picks, 1) * (
                1 - 0.2 * shrunk * generator.random(picks.shape)
            )
        return self.source.at(starts)

    def _scout(self) -> tuple[np.ndarray, float]:
        """States from all through an episode, and a rough value of the policy."""
        facts = self.run.facts
        wanted = max(4608 * (2 if self._averaged else 1) // max(1, facts["free actions"] // 2), 4 * facts["features"])
        times = np.unique(np.round(np.linspace(0, 1, _LOOKS) ** 1.5 * self.length).astype(int))
        chains = self._starts(-(-wanted // len(times)))
        looks = [chains.states]
        for steps in np.diff(times):
            chains.advance(int(steps))
            looks.append(chains.states)
        states = np.concatenate(looks, axis=1)
        if np.abs(states).max() > _HUGE:
            raise NotFinite(located(facts["horizon"], "the states grow without bound under every policy tried"))
        self._ends = looks[-1]
        costs = chains.call("cost", states)["cost"].reshape(len(times), -1).mean(axis=1)
        mean = np.average(costs[:-1], weights=np.diff(times) * self._alpha ** times[:-1])
        return states, float(mean / (1 - self._alpha if self._alpha < 1 else self.run.dt))

    def _balanced(self, states: np.ndarray) -> tuple[GradientEquations, np.ndarray]:
        """Thins out states where the basis is so steep that a few of them would decide the whole fit."""
        for rounds_left in reversed(range(4)):
            equations = GradientEquations(self.run, states, 1, 2 if self._rough else math.inf)
            if not equations.unknowns:
                message = "the basis is degenerate on the states that the chain visits: no feature varies there"
                raise SolveError(located(self.run.facts["basis"], message, "add noise, or choose other features"))
            slopes = equations.features.slopes(states)
            pull = sum(np.square(product(equations.whitening.matrix, each)).sum(axis=0) for each in slopes)
            if not rounds_left or np.max(pull) < _MOST_PULL * np.sum(pull):
                break
            kept = self.source.generator().random(states.shape[1]) * pull < np.quantile(pull, 0.99) + 1e-3 * np.mean(
                pull
            )
            states = states[:, kept]
        return equations, states

    def _evaluate(self, states: np.ndarray) -> _Evaluation:
        equations, states = self._balanced(states)
        features, whiten = equations.features, equations.whitening.matrix
        if len(self._records) % 4 == 0 or self._averaged == 1:
            require_no_jumps(self.source, features, states[:, :: 1 + states.shape[1] // 512], "smooth it")
        guess = _nearest(equations, self._critic, states)
        affordable = _BUDGET * (_FINER if self._averaged else 1) / (equations.work() * self.length)
        self.count = self.run.options.get("paths", 128 * int(np.clip(affordable, 512, 32768) // 128))
        picks = self.source.generator().integers(states.shape[1], size=self.count)
        chains = self.source.at(states[:, picks])
        equations.begin(chains)
        window = equations.from_starts(chains, self.length, guess)
        ahead = self._critic.gradients(chains.states) if self._critic else np.zeros_like(chains.states)
        ends = product(whiten, np.einsum("ikn,in->kn", chains.get("moved trace"), ahead))
        values, vectors = np.linalg.eigh(window.matrix)
        held = (vectors * np.maximum(values, _FLOOR)) @ vectors.T
        found = solution(equations, [replace(window, residuals=window.residuals + ends, matrix=held)])
        inherited = np.linalg.norm(ends.mean(axis=1)) / np.linalg.norm(held @ found.unknowns)
        return _Evaluation(equations, guess, found, float(inherited) if self._records else 1.0)


def _nearest(equations: GradientEquations, critic: Critic | None, states: np.ndarray) -> np.ndarray:
    """An earlier h in the unknowns of these equations."""
    if critic is None:
        return np.zeros(equations.unknowns)
    products = np.einsum("ikn,in->k", equations.features.slopes(states), critic.gradients(states))
    return equations.whitening.matrix @ products / states.shape[1]
