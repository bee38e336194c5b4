"""What must hold before derivatives along a chain tell the truth about its value function."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..endless.chains import Chains, state_at
from ..endless.features import Features
from ..endless.mixing import Mixing, settle, tail_index
from ..errors import Place, SolveError, located
from ..model import host_draws
from ..result import sample_mean

_MOST_DOUBLINGS, _OLDEST = 12, 1 << 20
_DOUBTFUL_INDEX, _FURTHER_LOOKS = 4.0, 32


def settle_with_sensitivity(pilot: Chains, decay: float) -> Mixing:
    """As `settle`, until also the trace has settled. That needs the sensitivity times `decay` to die out."""
    pilot.buffers["probe decay"] = np.array(decay)
    pilot.set("probe", np.zeros_like(pilot.states))
    looks: list[np.ndarray] = []

    def look(chains: Chains) -> None:
        looks.append(np.abs(chains.get("probe")))

    mixing = settle(pilot, watch=look, kernel="probe")
    for _ in range(_MOST_DOUBLINGS):
        if not np.isfinite(looks[-1]).all():
            break
        growth = sample_mean(np.log1p(looks[-1]) - np.log1p(looks[-2]))
        if (np.abs(growth.mean) <= 0.1 + 4 * growth.stderr).all():
            del looks[:-2]
            if (index := _tail_index(looks)) < _DOUBTFUL_INDEX:
                for _ in range(_FURTHER_LOOKS):
                    pilot.advance(mixing.memory, "probe")
                    look(pilot)
                index = _tail_index(looks)
            if index > 2:
                return mixing
            break
        if pilot.age > _OLDEST:
            break
        mixing = replace(mixing, memory=pilot.age)
        pilot.advance(pilot.age, "probe")
        look(pilot)
    name, place = state_at(pilot.run, int(np.nan_to_num(looks[-1], nan=np.inf).max(axis=1).argmax()))
    raise SolveError(
        located(
            place,
            f"the second moment of the sensitivity of {name} to earlier states outgrows the discount, "
            "so the estimate of theta would have infinite variance",
            "use solve lstd, or shorten the trace with an option such as trace = 0.5",
        )
    )


def _tail_index(looks: list[np.ndarray]) -> float:
    sizes = np.concatenate(looks, axis=1)
    return tail_index((sizes / (np.median(sizes, axis=1, keepdims=True) + 1e-300)).max(axis=0))


def require_no_jumps(chains: Chains, features: Features, states: np.ndarray, hint: str) -> None:
    """Bisects between visited states for a place where a test flips, and refuses if anything jumps there."""
    facts = chains.run.facts
    if not facts["switches"]:
        return
    generator = chains.generator()
    low, high = states, states[:, generator.permutation(states.shape[1])]
    drawn = host_draws(facts["step draws"], states.shape[1], generator) | features.inputs

    def count(points: np.ndarray) -> np.ndarray:
        return chains.call("switches", points, drawn)["count"]

    side = count(low)
    for _ in range(44):
        middle = (low + high) / 2
        same = count(middle) == side
        low, high = np.where(same, middle, low), np.where(same, high, middle)

    def jumps(values: list[np.ndarray]) -> np.ndarray:
        usual, below, above = map(np.atleast_2d, values)
        return (np.abs(above - below) > 1e-3 * usual.std(axis=1, keepdims=True) + 1e-9 * np.abs(below)).any(axis=1)

    def refuse(place: Place, what: str) -> SolveError:
        return SolveError(located(place, f"{what} jumps as the states change, and gradients cannot see a jump", hint))

    sides = [states, low, high]
    if jumps([chains.call("cost", each)["cost"] for each in sides]).any():
        raise refuse(facts["costs"][0], "the cost")
    if jumps([features.values(each) for each in sides]).any():
        raise refuse(facts["basis"], "the basis")
    ahead = [chains.call("step", each, drawn)["states"] for each in sides]
    # An angle may wrap round, if neither the basis nor the cost can tell.
    seen = [np.vstack([features.values(each), chains.call("cost", each)["cost"]]) for each in ahead]
    if (rows := jumps(ahead)).any() and jumps(seen).any():
        name, place = state_at(chains.run, int(rows.argmax()))
        raise refuse(place, f"the next value of {name}")
