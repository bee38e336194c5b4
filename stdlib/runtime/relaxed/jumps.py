"""Refuses costs and dynamics that jump with the state, because the adjoint is a gradient and cannot see a jump."""

from __future__ import annotations

import numpy as np

from ..errors import SolveError, located
from ..run import Run

_HALVINGS = 44


def require_no_jumps(run: Run, states: np.ndarray, actions: np.ndarray) -> None:
    """Halves segments between recorded states, always keeping the half over which a term changes more."""
    rng, count = np.random.default_rng(run.seed), states.shape[-1]
    laws = run.facts["draw laws"]
    draws = np.reshape(
        [rng.standard_normal(count) if law == "normal" else rng.random(count) for law in laws], (-1, count)
    )
    for number, place in enumerate(run.facts["switching terms"]):
        for time in np.unique(np.linspace(0, run.steps, 5).astype(int)):
            given = {"all actions": actions[min(time, run.steps - 1)], "all draws": draws}
            sizes = {"paths": count, "step": int(min(time, run.steps - 1))}

            def term(points: np.ndarray, given: dict = given, sizes: dict = sizes, number: int = number) -> np.ndarray:
                return run.call(f"term {number}", {**given, "all states": points}, sizes)["value"]

            a, b = states[time], states[rng.integers(len(states), size=count), :, rng.permutation(count)].T
            at_a, at_b = term(a), term(b)
            unit = np.nanmax(np.abs(at_b - at_a), axis=1, keepdims=True, initial=0) + 1e-6 * np.abs(at_a) + 1e-300
            for _ in range(_HALVINGS):
                at_middle = term(middle := (a + b) / 2)
                first = (np.abs(at_middle - at_a) / unit).max(axis=0) > (np.abs(at_b - at_middle) / unit).max(axis=0)
                a, at_a = np.where(first, a, middle), np.where(first, at_a, at_middle)
                b, at_b = np.where(first, middle, b), np.where(first, at_middle, at_b)
            if (np.abs(at_b - at_a) > 1e-3 * unit).any():
                message = "this term jumps as the state changes, and the adjoint of relaxed cannot see a jump"
                raise SolveError(located(place, message, "smooth it, as with sigmoid(x / width) for x > 0"))
