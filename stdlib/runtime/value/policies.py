"""The policies that policy iteration chooses among, and the buffers from which kernels compute them."""

from __future__ import annotations

import itertools

import numpy as np

from ..device import Paths
from ..endless.chains import STATES, Chains
from ..endless.features import Features
from ..errors import UNDEFINED, SolveError, located
from ..model import Values
from ..numerics.tall import gram_inverse, product
from .equations import discount_factor
from .scaling import Scaling, scaling

_DEPENDENT = 1e-12  # relative, of squares
_EVEN = 0.1  # a relative change in curvature that does not slow Newton's method much


def quantiles(values: np.ndarray, levels: np.ndarray | float) -> np.ndarray:
    """As numpy's, which takes several times longer to select them than to sort."""
    return np.interp(levels * (len(values) - 1), np.arange(len(values)), np.sort(values))


class Space:
    """The policies on some states, as combinations of functions that are orthonormal there."""

    def __init__(self, chains: Chains, states: np.ndarray, affine: bool, scaled: Scaling | None = None) -> None:
        self._chains, self.states, self.scaled = chains, states, scaled
        self._latest: tuple[np.ndarray | None, np.ndarray] = (None, np.zeros(0))  # weights made here, and their policy
        low, high, spread = states.min(axis=1), states.max(axis=1), states.std(axis=1)
        gain = 1 / np.where(spread > 1e-13 * np.abs(states).max(axis=1), spread, np.inf)
        scalings = Features.fitted(chains.run, states).buffers | {"low": low, "high": high}
        scalings |= {"centre": states.mean(axis=1), "gain": gain}
        standard = (states - scalings["centre"][:, None]) * gain[:, None]
        for n, ramps in enumerate(chains.run.facts["ramps"]):
            slope = np.zeros_like(gain)
            if not affine:
                slope = chains.buffers["policy slope"][n] * chains.buffers["policy gain"] * spread
            knots = quantiles(product(slope[None], standard)[0], np.linspace(0, 1, ramps + 1))
            scalings |= {f"index {n}": slope, f"knots {n}": knots}
        self._buffers = {f"policy {name}": values for name, values in scalings.items()}
        run, count = chains.run, states.shape[1]
        shape = run.facts["free actions"], run.facts["policy features"]
        zeros = {"policy weights": shape, "policy slope": (shape[0], len(states)), "target actions": (shape[0], count)}
        given = {name: np.zeros(each) for name, each in zeros.items()} | {"state weight": np.ones(count)}
        self._inputs = run.upload(given | self._buffers | {STATES: states}, "float64")
        if not np.isfinite(gram := self._mean("gram")).all():
            message = "the basis is not finite on states that the chain visits"
            raise SolveError(located(run.facts["basis"], message, UNDEFINED))
        self._affine, sizes = slice(1 + len(states)), np.sqrt(np.diag(gram))
        sizes[(sizes == 0) | (affine & (np.arange(len(sizes)) > len(states)))] = np.inf
        squares, directions = np.linalg.eigh(gram / sizes / sizes[:, None])
        kept = squares > _DEPENDENT * squares[-1]
        self._to_weights = directions.T[kept] / np.sqrt(squares[kept, None]) / sizes
        self._affine_policies = gram[self._affine] @ self._to_weights.T
        self._affine_inverse = gram_inverse(gram[self._affine, self._affine])

    def _launch(self, result: str, given: Values) -> np.ndarray:
        run, flags = self._chains.run, {"pairs": int(result == "moments"), "squares": int(result == "gram")}
        inputs = self._inputs | run.upload(given, "float64")
        found = run.launch("policy_sums", "float64", Paths(self.states.shape[1], run.seed, 0), inputs, flags)
        return run.device.to_numpy(found[result])

    def _mean(self, result: str, given: Values | None = None) -> np.ndarray:
        return self._launch(result, given or {}) / self.states.shape[1]

    def actions(self, policy: np.ndarray) -> np.ndarray:
        return self._launch("actions", {"policy weights": policy @ self._to_weights})

    def nearest(self, actions: np.ndarray) -> np.ndarray:
        return self._mean("moments", {"target actions": actions}) @ self._to_weights.T

    def policy(self, buffers: Values) -> np.ndarray:
        if buffers["policy weights"] is self._latest[0]:
            return self._latest[1]
        return self.nearest(self._launch("actions", buffers))

    def hessian(self, bends: np.ndarray) -> np.ndarray:
        """In the policy, from that in the actions at each state. Where those are all alike, their mean serves."""
        usual = bends.mean(axis=2)
        if (np.diag(usual) > 0).all():
            units = np.outer(*[np.sqrt(np.diag(usual))] * 2)
            spread = np.abs(bends - usual[..., None]).max(axis=2) / units
            if spread.sum(axis=1).max() <= _EVEN * np.linalg.eigvalsh(usual / units)[0]:
                return np.kron(usual, np.eye(len(self._to_weights)))
        pairs = itertools.combinations_with_replacement(size := range(len(bends)), 2)
        grams = {pair: self._mean("gram", {"state weight": bends[pair]}) for pair in pairs}
        blocks = {pair: self._to_weights @ gram @ self._to_weights.T for pair, gram in grams.items()}
        return np.block([[blocks[min(a, b), max(a, b)] for b in size] for a in size])

    def buffers(self, policy: np.ndarray) -> Values:
        """Beyond the visited box, the policy goes on with its mean slope."""
        if self.scaled:
            return self._scale_free(self.actions(policy), self.scaled.amounts[:, None])
        affine = policy @ self._affine_policies.T @ self._affine_inverse
        # Features overlap, and agree only on these states. So all that is affine goes to the affine ones.
        weights = (policy - affine @ self._affine_policies) @ self._to_weights
        weights[:, self._affine] += affine
        slope = affine[:, 1:]
        if self._chains.run.facts["constrained"]:
            # Raw actions beyond a bound mean little: the direction is that of the feasible ones.
            feasible = self._chains.call("feasible", self.states, {"raw actions": self.actions(policy)})["actions"]
            within = (self._mean("moments", {"target actions": feasible})[:, self._affine] @ self._affine_inverse)[
                :, 1:
            ]
            slope = within * np.fmax(1, np.vecdot(within, slope) / (np.vecdot(within, within) + 1e-300))[:, None]
        weights[:, 1 : self._affine.stop] -= slope
        self._latest = weights, policy
        return self._buffers | {"policy slope": slope, "policy weights": weights}

    def _scale_free(self, actions: np.ndarray, amounts: np.ndarray) -> Values:
        """Exactly so, or an intercept of mere rounding would ruin a state that has shrunk by as much."""
        shares = (actions / self.states**amounts).mean(axis=1, keepdims=True)
        weights = np.zeros((len(shares), self._to_weights.shape[1]))
        weights[:, :1] = shares * ~amounts
        unscaled = {"policy centre": np.zeros(1), "policy gain": np.ones(1)}
        return self._buffers | unscaled | {"policy slope": shares * amounts, "policy weights": weights}


def steepened(buffers: Values) -> Values:
    """The same policy within the visited box, with three times the slope outside it."""
    slope, weights = buffers["policy slope"], buffers["policy weights"].copy()
    weights[:, 1 : 1 + slope.shape[1]] -= 2 * slope
    return buffers | {"policy slope": 3 * slope, "policy weights": weights}


def first_policy(chains: Chains) -> Values:
    """Zero, or else well inside the bounds. It is fitted around the start, since those may move with the states."""
    states, scaled = chains.states * chains.generator().uniform(0.8, 1, chains.states.shape), scaling(chains)
    space = Space(chains, states, True, scaled)
    actions, rate = np.nan_to_num(chains.call("interior", states)["actions"]), 1 - discount_factor(chains.run)
    if rate and scaled:
        # Under fixed amounts, the cost could tell nothing of what the state is worth.
        actions = np.where(scaled.amounts[:, None], np.sign(actions) * states * rate / chains.run.dt, actions)
    return space.buffers(space.nearest(actions))
