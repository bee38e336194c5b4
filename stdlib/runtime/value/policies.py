"""The policies that policy iteration chooses among, and the buffers from which kernels compute them."""

from __future__ import annotations

import functools

import numpy as np

from ..endless.chains import Chains, of_states
from ..endless.features import Features
from ..errors import UNDEFINED, SolveError, located
from ..model import Values
from ..numerics.tall import mean_products, product

_DEPENDENT = 1e-12  # relative, of squares
_EVEN = 0.1  # a relative change in curvature that does not slow Newton's method much


def quantiles(values: np.ndarray, levels: np.ndarray | float) -> np.ndarray:
    """As numpy's, which takes several times longer to select them than to sort."""
    return np.interp(levels * (len(values) - 1), np.arange(len(values)), np.sort(values))


class Space:
    """The policies on some states, as combinations of functions that are orthonormal there."""

    def __init__(self, chains: Chains, states: np.ndarray, affine: bool) -> None:
        self._chains, self.states = chains, states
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
        values = of_states(chains.run, "policy features", self._buffers, states)
        if not np.isfinite(values).all():
            message = "the basis is not finite on states that the chain visits"
            raise SolveError(located(chains.run.facts["basis"], message, UNDEFINED))
        self._values, self._affine = values, values[: 1 + len(states)]
        sizes = np.sqrt(np.diag(gram := mean_products(values, values)))
        sizes[(sizes == 0) | (affine & (np.arange(len(sizes)) > len(states)))] = np.inf
        squares, directions = np.linalg.eigh(gram / sizes / sizes[:, None])
        kept = squares > _DEPENDENT * squares[-1]
        self._to_weights = directions.T[kept] / np.sqrt(squares[kept, None]) / sizes
        self._affine_policies = gram[: len(self._affine)] @ self._to_weights.T
        self._affine_inverse = np.linalg.pinv(gram[: len(self._affine), : len(self._affine)], 1e-9, hermitian=True)

    @functools.cached_property
    def _functions(self) -> np.ndarray:
        return product(self._to_weights, self._values)

    def actions(self, policy: np.ndarray) -> np.ndarray:
        return product(policy @ self._to_weights, self._values)

    def nearest(self, actions: np.ndarray) -> np.ndarray:
        return mean_products(actions, self._values) @ self._to_weights.T

    def policy(self, buffers: Values) -> np.ndarray:
        if buffers["policy weights"] is self._latest[0]:
            return self._latest[1]
        return self.nearest(of_states(self._chains.run, "raw policy", buffers, self.states))

    def hessian(self, bends: np.ndarray) -> np.ndarray:
        """In the policy, from that in the actions at each state. Where those are all alike, their mean serves."""
        usual = bends.mean(axis=2)
        if (np.diag(usual) > 0).all():
            units = np.outer(*[np.sqrt(np.diag(usual))] * 2)
            spread = np.abs(bends - usual[..., None]).max(axis=2) / units
            if spread.sum(axis=1).max() <= _EVEN * np.linalg.eigvalsh(usual / units)[0]:
                return np.kron(usual, np.eye(len(self._to_weights)))
        return np.block([[mean_products(self._functions * each, self._functions) for each in row] for row in bends])

    def buffers(self, policy: np.ndarray) -> Values:
        """Beyond the visited box, the policy goes on with its mean slope."""
        affine = policy @ self._affine_policies.T @ self._affine_inverse
        # Features overlap, and agree only on these states. So all that is affine goes to the affine ones.
        weights = (policy - affine @ self._affine_policies) @ self._to_weights
        weights[:, : len(self._affine)] += affine
        # Raw actions beyond a bound mean little: the direction is that of the feasible ones.
        feasible = self._chains.call("feasible", self.states, {"raw actions": self.actions(policy)})["actions"]
        slope = (mean_products(feasible, self._affine) @ self._affine_inverse)[:, 1:]
        slope *= np.fmax(1, (slope * affine[:, 1:]).sum(axis=1) / (np.square(slope).sum(axis=1) + 1e-300))[:, None]
        weights[:, 1 : len(self._affine)] -= slope
        self._latest = weights, policy
        return self._buffers | {"policy slope": slope, "policy weights": weights}


def steepened(buffers: Values) -> Values:
    """The same policy within the visited box, with three times the slope outside it."""
    slope, weights = buffers["policy slope"], buffers["policy weights"].copy()
    weights[:, 1 : 1 + slope.shape[1]] -= 2 * slope
    return buffers | {"policy slope": 3 * slope, "policy weights": weights}


def first_policy(chains: Chains) -> Values:
    """Zero, or else well inside the bounds. It is fitted around the start, since those may move with the states."""
    states = chains.states * chains.generator().uniform(0.8, 1, chains.states.shape)
    space = Space(chains, states, affine=True)
    return space.buffers(space.nearest(np.nan_to_num(chains.call("interior", states)["actions"])))
