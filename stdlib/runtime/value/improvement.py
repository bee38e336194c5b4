"""The greedy step: the policy that minimises the cost of one step plus h after it, on average over visited states."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np

from ..device import Paths
from ..endless.chains import STATES, Chains
from ..errors import SolveError, located
from ..model import Values
from .averages import Averager
from .critic import Critic
from .equations import discount_factor
from .policies import Space, quantiles

_MOST_HALVINGS = 6
_MOST_NEWTON_STEPS, _DAMPINGS = 8, np.geomspace(1e-4, 1e8, 21)
_ROUNDING = 1e-14  # relative, of squares
_FAR, _SIZES = 1e15, 4.0 ** np.arange(-20, 21)  # of an action


class _Lookahead:
    """The cost of a step and the value after it, at each of some states. All trials meet the same noise."""

    def __init__(self, chains: Chains, states: np.ndarray, critic: Critic) -> None:
        self.run, self._paths = chains.run, Paths(states.shape[1], chains.run.seed, next(chains.sweeps))
        self._chains, self._states = chains, states[:, :: 1 + states.shape[1] // 256]
        self._inputs = self.run.upload(chains.buffers | critic.buffers() | {STATES: states}, "float64")

    def __call__(self, actions: np.ndarray, rows: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With its gradient in the raw actions, and the first rows of its Hessian."""
        inputs = self._inputs | self.run.upload({"raw actions": actions}, "float64")
        found = self.run.launch("lookahead", "float64", self._paths, inputs, {"rows": rows})
        q, gradient, hessian = (self.run.device.to_numpy(found[name]) for name in ("q", "gradient", "hessian"))
        return q[0], gradient[0], hessian

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """For each action, half its range, or if that is infinite what changes the cost of a step by its spread."""
        chains, states, count = self._chains, self._states, self.run.facts["free actions"]

        def call(name: str, actions: np.ndarray) -> np.ndarray:
            (values,) = chains.call(name, states, {"raw actions": actions}).values()
            return values

        inside, sizes = chains.call("interior", states)["actions"], np.ones(count)
        usual = call("trial cost", inside)
        for n, unit in enumerate(np.eye(count)[..., None]):
            high, low = (call("feasible", inside + side * unit)[n] for side in (_FAR, -_FAR))
            sizes[n] = np.median(high - low) / 2
            if sizes[n] > _FAR / 4:
                side = 1 if np.median(high) > _FAR / 2 else -1
                changes = (np.abs(call("trial cost", inside + side * size * unit) - usual).mean() for size in _SIZES)
                sizes[n] = next((size for size, c in zip(_SIZES, changes, strict=True) if c > usual.std() > 0), 1)
        return sizes


def improved(starts: Chains, critic: Critic, space: Space, length: int) -> Values:
    """The buffers of a policy on the way to the greedy one, that does no worse on episodes from `starts`."""
    present = space.policy(starts.buffers)
    greedy = _greedy(starts, critic, space, present)
    first_sweep = 2**31 + (next(starts.sweeps) << 12) % 2**30  # all policies meet the same noise

    def costs(buffers: Values) -> np.ndarray:
        chains = replace(starts, buffers=buffers, sweeps=itertools.count(first_sweep)).at(starts.states)
        running = Averager(critic.h, 0).sums(chains, length, checked=False)["discounted cost"]
        ending = discount_factor(starts.run) ** length * critic.values(chains.states)
        return starts.run.facts["sign"] * (running + ending)

    before = costs(starts.buffers)
    for halvings in range(_MOST_HALVINGS):
        buffers = space.buffers(present + (greedy - present) / 2**halvings)
        loss = (costs(buffers) - before)[np.isfinite(before)]
        # The tolerance leaves out the worst chains, or a single disaster would excuse itself.
        usual = np.minimum(np.abs(loss), quantiles(np.abs(loss), 0.98)) if loss.size else loss
        if np.isfinite(loss).all() and loss.sum() <= 3 * np.linalg.norm(usual) + 1e-9 * np.nansum(np.abs(before)):
            return buffers
    return starts.buffers


def _greedy(chains: Chains, critic: Critic, space: Space, present: np.ndarray) -> np.ndarray:
    facts, lookahead = chains.run.facts, _Lookahead(chains, space.states, critic)
    found = [_descend(lookahead, space, present)]
    if facts["constrained"]:  # an action that is held on a bound has no gradient, so start afresh from inside too
        found.append(_descend(lookahead, space, space.nearest(chains.call("interior", space.states)["actions"])))
    if facts["kinked"]:  # as at the corner of abs(u), where Newton's method sees no way down
        scanned = _scanned(lookahead, space.actions(present))
        found.append(_descend(lookahead, space, space.nearest(scanned)))
    least, policy = min(found, key=lambda each: each[0])
    if not np.isfinite(least):
        message = "the cost of a step is not finite under the policy"
        raise SolveError(located(facts["costs"][0], message, "bound the controls to where it is defined"))
    return policy


def _reach(lookahead: _Lookahead, actions: np.ndarray) -> np.ndarray:
    """How far to look along each action: its present size, plus the most that it can do."""
    return np.quantile(np.abs(actions), 0.75, axis=1) + lookahead.sizes


def _scanned(lookahead: _Lookahead, actions: np.ndarray) -> np.ndarray:
    """The best action at each state by itself, from ever finer grids along each coordinate."""
    least, reach = lookahead(actions)[0], _reach(lookahead, actions)
    for zoom in (1, 1 / 4, 1 / 16):
        for n, centre in enumerate(actions.copy()):
            for offset in (0.25, -0.25, 0.5, -0.5, 1, -1):
                trial = actions.copy()
                trial[n] = centre + offset * zoom * reach[n]
                better = (values := lookahead(trial)[0]) < least
                actions, least = np.where(better, trial, actions), np.where(better, values, least)
    return actions


@dataclass(frozen=True)
class _Trial:
    """A policy, with its actions and what `_Lookahead` says of them."""

    policy: np.ndarray
    actions: np.ndarray
    mean: float
    slopes: np.ndarray
    first_bends: np.ndarray


def _descend(lookahead: _Lookahead, space: Space, policy: np.ndarray) -> tuple[float, np.ndarray]:
    """Newton's method with the damping of Levenberg and Marquardt. A quadratic takes it one step."""

    def tried(policy: np.ndarray) -> _Trial:
        values, slopes, bends = lookahead(actions := space.actions(policy))
        return _Trial(policy, actions, mean if np.isfinite(mean := float(values.mean())) else np.inf, slopes, bends)

    best, gained, newton = tried(policy), 0.0, None
    for attempt in range(_MOST_NEWTON_STEPS if np.isfinite(best.mean) else 0):
        gradient, negligible = space.nearest(_finite(best.slopes)), 1e-3 * gained + _ROUNDING * abs(best.mean)
        # The last Hessian is enough to tell that the search is over, except at kinks.
        if newton and not lookahead.run.facts["kinked"] and newton.step(gradient, _DAMPINGS[0])[1] <= negligible:
            break
        bends = _bends(lookahead, best, 0.3 * 0.5**attempt)
        # Each action in its own units. One that has no curvature steps by about its own size.
        curvature = np.abs(np.einsum("aan->an", bends)).mean(axis=1)
        if not curvature.all():
            instead = np.linalg.norm(gradient, axis=1) / _reach(lookahead, best.actions)
            curvature = np.where(curvature > 0, curvature, instead)
        # An action that only rounding would move stays put. It would stir states by so little that h is noise there.
        useful = np.square(gradient).sum(axis=1) > _ROUNDING * abs(best.mean) * curvature
        newton = _Newton(space.hessian(bends), np.repeat(np.sqrt(curvature + 1e-300), policy.shape[1]))
        for damping in _DAMPINGS:
            step, fall = newton.step(gradient, damping)
            if fall <= negligible:
                return best.mean, best.policy
            if (trial := tried(best.policy - useful[:, None] * step)).mean < best.mean - 0.05 * fall:
                best, gained = trial, gained + best.mean - trial.mean
                break
        else:
            break
    return best.mean, best.policy


class _Newton:
    def __init__(self, hessian: np.ndarray, units: np.ndarray) -> None:
        values, vectors = np.linalg.eigh(hessian / units / units[:, None])
        self._curvatures, self._directions = np.abs(values), vectors / units[:, None]

    def step(self, gradient: np.ndarray, damping: float) -> tuple[np.ndarray, float]:
        """What to take from the policy, and by how much that lowers a linear function with this gradient."""
        along = gradient.ravel() @ self._directions
        step = along / np.maximum(self._curvatures, damping)
        return (self._directions @ step).reshape(gradient.shape), along @ step


def _bends(lookahead: _Lookahead, trial: _Trial, share: float) -> np.ndarray:
    """The Hessian in the actions at each state. A kink shows in a secant, over a share of the action's size."""
    actions, size = trial.actions, len(trial.actions)
    bends = _finite(trial.first_bends if size == 1 else lookahead(actions, size)[2])
    for n in range(size if lookahead.run.facts["kinked"] else 0):
        width = share * (np.median(np.abs(actions[n])) + 0.1 * actions[n].std()) + 1e-300
        above, below = (lookahead(actions + side * np.eye(size)[n, :, None])[1] for side in (width, -width))
        bends[n, n] = np.fmax(bends[n, n], (above[n] - below[n]) / (2 * width))
    return bends


def _finite(values: np.ndarray) -> np.ndarray:
    return values if np.isfinite(values).all() else np.nan_to_num(values)
