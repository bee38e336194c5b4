"""The greedy step: the policy that minimises the cost of one step plus h after it, on average over visited states."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from ..endless.chains import Chains
from ..endless.features import Features
from ..errors import UNDEFINED, SolveError, located
from ..model import Values, host_draws
from ..numerics.tall import mean_products, product, regression, triangle
from .averages import Averager
from .critic import Critic
from .equations import discount_factor

_MOST_HALVINGS = 6
_MOST_NEWTON_STEPS = 8
_DEPENDENT = 1e-7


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
        values = chains.call("policy features", states, self._buffers)["values"]
        if not np.isfinite(values).all():
            message = "the basis is not finite on states that the chain visits"
            raise SolveError(located(chains.run.facts["basis"], message, UNDEFINED))
        self._affine, count = values[: 1 + len(states)], states.shape[1]
        sizes = np.sqrt(np.square(values).mean(axis=1))
        sizes[(sizes == 0) | (affine & (np.arange(len(sizes)) > len(states)))] = np.inf
        _, singular, directions = np.linalg.svd(triangle(values.T / sizes) / np.sqrt(count), full_matrices=False)
        kept = singular > _DEPENDENT * singular[0]
        self._to_weights = directions[kept] / singular[kept, None] / sizes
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


@dataclass(frozen=True)
class _Lookahead:
    """Each state is tried with one draw of the noise and with its mirror image."""

    chains: Chains
    states: np.ndarray
    buffers: Values

    def __call__(self, function: str, actions: np.ndarray, **more: np.ndarray) -> np.ndarray:
        buffers = (
            self.buffers | {"raw actions": np.tile(actions, 2)} | {k.replace("_", " "): v for k, v in more.items()}
        )
        (values,) = self.chains.call(function, self.states, buffers).values()
        return np.add(*np.split(values, 2, axis=-1)) / 2


def improved(starts: Chains, critic: Critic, states: np.ndarray, length: int, affine: bool) -> Values:
    """The buffers of a policy on the way to the greedy one, that does no worse on episodes from `starts`."""
    space = _Space(starts, states, affine)
    present = space.nearest(starts.call("raw policy", states)["actions"])
    greedy = _greedy(starts, critic, space, states, present)
    first_sweep = 2**31 + (next(starts.sweeps) << 12) % 2**30  # all policies meet the same noise

    def costs(buffers: Values) -> np.ndarray:
        chains = replace(starts, buffers=buffers, sweeps=itertools.count(first_sweep)).at(starts.states)
        running = Averager(critic.h, 1).sums(chains, length, checked=False)["discounted cost"]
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
    facts = chains.run.facts
    drawn = host_draws(facts["step draws"], states.shape[1], chains.generator())
    noise = {
        name: np.concatenate([drawn[name], (law == "uniform") - drawn[name]], axis=-1)
        for name, _, law in facts["step draws"]
    }
    lookahead = _Lookahead(chains, np.tile(states, 2), noise | critic.buffers())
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


def _scanned(lookahead: _Lookahead, actions: np.ndarray) -> np.ndarray:
    """The best action at each state by itself, from ever finer grids along each coordinate."""
    least, reach = lookahead("lookahead", actions), 1 + np.quantile(np.abs(actions), 0.75, axis=1)
    for zoom in (1, 1 / 4, 1 / 16):
        for n, centre in enumerate(actions.copy()):
            for offset in (0.25, -0.25, 0.5, -0.5, 1, -1):
                trial = actions.copy()
                trial[n] = centre + offset * zoom * reach[n]
                better = (values := lookahead("lookahead", trial)) < least
                actions, least = np.where(better, trial, actions), np.where(better, values, least)
    return actions


def _descend(lookahead: _Lookahead, space: _Space, policy: np.ndarray) -> tuple[float, np.ndarray]:
    """Newton's method with the damping of Levenberg and Marquardt."""
    functions, size = space.functions, len(policy)

    def mean(trial: np.ndarray) -> float:
        value = float(lookahead("lookahead", product(trial, functions)).mean())
        return value if np.isfinite(value) else np.inf

    least, gained = mean(policy), 0.0
    for attempt in range(_MOST_NEWTON_STEPS if np.isfinite(least) else 0):
        actions = product(policy, functions)
        gradient = space.nearest(np.nan_to_num(lookahead("lookahead gradient", actions)))
        bends = np.nan_to_num([lookahead("lookahead curvature", actions, action_direction=e) for e in np.eye(size)])
        for n in range(size if lookahead.chains.run.facts["kinked"] else 0):
            # A kink shows in a secant, over a width that shrinks as the search goes on.
            width = 0.3 * 0.5**attempt * (np.median(np.abs(actions[n])) + 0.1 * actions[n].std()) + 1e-300
            above, below = (
                lookahead("lookahead gradient", actions + side * np.eye(size)[n, :, None]) for side in (width, -width)
            )
            bends[n, n] = np.fmax(bends[n, n], (above[n] - below[n]) / (2 * width))
        hessian = np.block([[space.nearest(functions * each) for each in row] for row in bends])
        # Each action in its own units. One that has no curvature steps by about its own size.
        flat = np.linalg.norm(gradient, axis=1) / (1 + np.linalg.norm(policy, axis=1))
        curvature = np.abs(np.einsum("aan->an", bends)).mean(axis=1)
        units = np.repeat(np.sqrt(np.where(curvature > 0, curvature, flat) + 1e-300), len(functions))
        values, vectors = np.linalg.eigh(hessian / units / units[:, None])
        along = vectors.T @ (gradient.ravel() / units)
        for damping in np.geomspace(1e-4, 1e8, 21):
            step = along / np.maximum(np.abs(values), damping)
            if along @ step <= 1e-3 * gained + 1e-14 * abs(least):
                return least, policy
            trial = policy - (vectors @ step / units).reshape(policy.shape)
            if (value := mean(trial)) < least - 0.05 * along @ step:
                least, policy, gained = value, trial, gained + least - value
                break
        else:
            break
    return least, policy
