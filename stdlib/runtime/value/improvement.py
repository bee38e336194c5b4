"""The greedy step: the policy that minimises the cost of one step plus h after it, on average over visited states."""

from __future__ import annotations

import functools
import itertools
from dataclasses import replace

import numpy as np

from ..device import Paths
from ..endless.chains import STATES, Chains, of_states
from ..endless.features import Features
from ..errors import UNDEFINED, SolveError, located
from ..model import Values
from ..numerics.tall import mean_products, product, regression
from .averages import Averager
from .critic import Critic
from .equations import discount_factor

_MOST_HALVINGS = 6
_MOST_NEWTON_STEPS = 8
_DEPENDENT, _ROUNDING = 1e-12, 1e-14  # relative, of squares
_FAR, _SIZES = 1e15, 4.0 ** np.arange(-20, 21)  # of an action


class _Space:
    """The policies on some states, as combinations of functions that are orthonormal there."""

    def __init__(self, chains: Chains, states: np.ndarray, affine: bool) -> None:
        self._chains, self._states = chains, states
        low, high, spread = states.min(axis=1), states.max(axis=1), states.std(axis=1)
        gain = 1 / np.where(spread > 1e-13 * np.abs(states).max(axis=1), spread, np.inf)
        scalings = Features.fitted(chains.run, states).buffers | {"low": low, "high": high}
        scalings |= {"centre": states.mean(axis=1), "gain": gain}
        standard = (states - scalings["centre"][:, None]) * gain[:, None]
        for n, ramps in enumerate(chains.run.facts["ramps"]):
            slope = np.zeros_like(gain)
            if not affine:
                slope = chains.buffers["policy slope"][n] * chains.buffers["policy gain"] * spread
            knots = np.quantile(product(slope[None], standard), np.linspace(0, 1, ramps + 1))
            scalings |= {f"index {n}": slope, f"knots {n}": knots}
        self._buffers = {f"policy {name}": values for name, values in scalings.items()}
        values = of_states(chains.run, "policy features", self._buffers, states)
        if not np.isfinite(values).all():
            message = "the basis is not finite on states that the chain visits"
            raise SolveError(located(chains.run.facts["basis"], message, UNDEFINED))
        self._affine = values[: 1 + len(states)]
        sizes = np.sqrt(np.diag(gram := mean_products(values, values)))
        sizes[(sizes == 0) | (affine & (np.arange(len(sizes)) > len(states)))] = np.inf
        squares, directions = np.linalg.eigh(gram / sizes / sizes[:, None])
        kept = squares > _DEPENDENT * squares[-1]
        self._to_weights = directions.T[kept] / np.sqrt(squares[kept, None]) / sizes
        self.functions = product(self._to_weights, values)

    def nearest(self, actions: np.ndarray) -> np.ndarray:
        return mean_products(actions, self.functions)

    def buffers(self, policy: np.ndarray) -> Values:
        """Beyond the visited box, the policy goes on with its mean slope."""
        raw = product(policy, self.functions)
        affine = regression(self._affine, raw)
        # Features overlap, and agree only on these states. So all that is affine goes to the affine ones.
        weights = (policy - self.nearest(product(affine, self._affine))) @ self._to_weights
        weights[:, : len(self._affine)] += affine
        # Raw actions beyond a bound mean little: the direction is that of the feasible ones.
        slope = regression(self._affine, self._chains.call("feasible", self._states, {"raw actions": raw})["actions"])
        slope = slope[:, 1:]
        slope *= np.fmax(1, (slope * affine[:, 1:]).sum(axis=1) / (np.square(slope).sum(axis=1) + 1e-300))[:, None]
        weights[:, 1 : len(self._affine)] -= slope
        return self._buffers | {"policy slope": slope, "policy weights": weights}


def steepened(buffers: Values) -> Values:
    """The same policy within the visited box, with three times the slope outside it."""
    slope, weights = buffers["policy slope"], buffers["policy weights"].copy()
    weights[:, 1 : 1 + slope.shape[1]] -= 2 * slope
    return buffers | {"policy slope": 3 * slope, "policy weights": weights}


def first_policy(chains: Chains) -> Values:
    """Zero, or else well inside the bounds. It is fitted around the start, since those may move with the states."""
    states = chains.states * chains.generator().uniform(0.8, 1, chains.states.shape)
    space = _Space(chains, states, affine=True)
    return space.buffers(space.nearest(np.nan_to_num(chains.call("interior", states)["actions"])))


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


def improved(starts: Chains, critic: Critic, states: np.ndarray, length: int, affine: bool) -> Values:
    """The buffers of a policy on the way to the greedy one, that does no worse on episodes from `starts`."""
    space = _Space(starts, states, affine)
    present = space.nearest(of_states(starts.run, "raw policy", starts.buffers, states))
    greedy = _greedy(starts, critic, space, states, present)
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
        usual = np.minimum(np.abs(loss), np.quantile(np.abs(loss), 0.98)) if loss.size else loss
        if np.isfinite(loss).all() and loss.sum() <= 3 * np.linalg.norm(usual) + 1e-9 * np.nansum(np.abs(before)):
            return buffers
    return starts.buffers


def _greedy(chains: Chains, critic: Critic, space: _Space, states: np.ndarray, present: np.ndarray) -> np.ndarray:
    facts, lookahead = chains.run.facts, _Lookahead(chains, states, critic)
    found = [_descend(lookahead, space, present)]
    if facts["constrained"]:  # an action that is held on a bound has no gradient, so start afresh from inside too
        found.append(_descend(lookahead, space, space.nearest(chains.call("interior", states)["actions"])))
    if facts["kinked"]:  # as at the corner of abs(u), where Newton's method sees no way down
        scanned = _scanned(lookahead, product(present, space.functions))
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


def _descend(lookahead: _Lookahead, space: _Space, policy: np.ndarray) -> tuple[float, np.ndarray]:
    """Newton's method with the damping of Levenberg and Marquardt."""
    functions, size = space.functions, len(policy)

    def mean(trial: np.ndarray) -> float:
        value = float(lookahead(product(trial, functions))[0].mean())
        return value if np.isfinite(value) else np.inf

    least, gained = mean(policy), 0.0
    for attempt in range(_MOST_NEWTON_STEPS if np.isfinite(least) else 0):
        actions = product(policy, functions)
        slopes, bends = (np.nan_to_num(each) for each in lookahead(actions, size)[1:])
        gradient = space.nearest(slopes)
        for n in range(size if lookahead.run.facts["kinked"] else 0):
            # A kink shows in a secant, over a width that shrinks as the search goes on.
            width = 0.3 * 0.5**attempt * (np.median(np.abs(actions[n])) + 0.1 * actions[n].std()) + 1e-300
            above, below = (lookahead(actions + side * np.eye(size)[n, :, None])[1] for side in (width, -width))
            bends[n, n] = np.fmax(bends[n, n], (above[n] - below[n]) / (2 * width))
        hessian = np.block([[space.nearest(functions * each) for each in row] for row in bends])
        # Each action in its own units. One that has no curvature steps by about its own size.
        curvature = np.abs(np.einsum("aan->an", bends)).mean(axis=1)
        if not curvature.all():
            curvature = np.where(
                curvature > 0, curvature, np.linalg.norm(gradient, axis=1) / _reach(lookahead, actions)
            )
        units = np.repeat(np.sqrt(curvature + 1e-300), len(functions))
        # An action that only rounding would move stays put. It would stir states by so little that h is noise there.
        useful = np.square(gradient).sum(axis=1) > _ROUNDING * abs(least) * curvature
        values, vectors = np.linalg.eigh(hessian / units / units[:, None])
        along = vectors.T @ (gradient.ravel() / units)
        for damping in np.geomspace(1e-4, 1e8, 21):
            step = along / np.maximum(np.abs(values), damping)
            if along @ step <= 1e-3 * gained + _ROUNDING * abs(least):
                return least, policy
            trial = policy - useful[:, None] * (vectors @ step / units).reshape(policy.shape)
            if (value := mean(trial)) < least - 0.05 * along @ step:
                least, policy, gained = value, trial, gained + least - value
                break
        else:
            break
    return least, policy
