"""How long a chain takes to forget its start, and refusals of those that never do."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..errors import SolveError, located
from ..result import sample_mean
from .chains import Chains, advice, state_at

PILOT_CHAINS = 512
_BUDGET = 3e10  # arithmetic operations, before a chain is given up
_MOST_STEPS = 1 << 18
_SIGMAS = 4.5  # that chance does not reach
_COLLAPSED = 1e-9  # of the range that a state has covered


class NotSettled(SolveError):
    """The chain has no stationary law, or reaches it too slowly."""


@dataclass(frozen=True)
class Mixing:
    memory: int  # steps after which the law has settled and correlations are below about 0.2
    states: np.ndarray  # (states, samples), from the stationary law
    fixed: np.ndarray  # which states have settled on a single value

    @property
    def burn_in(self) -> int:
        """Steps that leave a bias far below the standard error of thousands of chains."""
        return 4 * self.memory


def settle(
    pilot: Chains, most: int | None = None, watch: Callable[[Chains], None] | None = None, kernel: str = "advance"
) -> Mixing:
    """Runs chains from the start for doubling times, until their states are independent of, and distributed as, before.

    It gives up after `most` steps: by default those of a few seconds, or what the options ask for if that is more.
    `watch` is called after each stretch.
    """
    run = pilot.run
    if most is None:
        affordable = int(np.clip(_BUDGET / (run.facts["work"] * pilot.count), 1024, _MOST_STEPS))
        most = max(affordable, 2 * run.options.get("burn_in", 0), run.options.get("length", 0))
    before, reach = pilot.states, np.zeros(run.facts["size"])
    for stretch in _stretches():
        first = pilot.age == 0
        pilot.advance(stretch, kernel)
        if watch:
            watch(pilot)
        both = pilot.seen(states := np.concatenate([before, after := pilot.states], axis=1))
        reach = np.maximum(reach, extent := np.ptp(both, axis=1))
        fixed = extent <= _COLLAPSED * reach
        restless = np.where(fixed, 0, _restlessness(both, fixed)) if not first else np.full(len(both), np.inf)
        if restless.max() <= 1:
            return Mixing(stretch, states, fixed)
        if pilot.age >= most and not first:
            break
        if pilot.age > 1000:
            run.tell("burning in", pilot.age / most)
        before = after
    name, place = state_at(run, int(restless.argmax()))
    raise NotSettled(
        located(
            place,
            f"the chain is not ergodic, or mixes too slowly: after {pilot.age:,} steps, "
            f"the state {name} still drifts, cycles or remembers where it was",
            "it needs a force that pulls it back and noise that mixes it; if it is only slow, set a longer burn_in"
            + advice(run),
        )
    )


def _stretches() -> Iterator[int]:
    """Each is about as long as all before it, and prime, so that no cycle hides by dividing it."""
    total = 0
    while True:
        stretch = max(total, 5)
        while any(stretch % divisor == 0 for divisor in range(2, int(stretch**0.5) + 1)):
            stretch += 1
        total += stretch
        yield stretch


def _restlessness(both: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """For each state, how far two looks at the chains are from independent and alike; above 1 is beyond chance.

    It goes by ranks and their squares, so that neither units nor heavy tails matter.
    """
    ranks = np.zeros_like(both)
    for n in np.flatnonzero(~fixed):
        _, which, counts = np.unique(both[n], return_inverse=True, return_counts=True)
        ranks[n] = (counts.cumsum() - counts / 2)[which] / both.shape[1] - 0.5
    before, after = np.split(np.concatenate([ranks, ranks**2]), 2, axis=1)
    change = sample_mean(after - before)
    drift = np.abs(change.mean) / (change.stderr + 1e-12)
    a, b = (each - each.mean(axis=1, keepdims=True) for each in (before, after))
    a, b = (each / (np.linalg.norm(each, axis=1, keepdims=True) + 1e-9) for each in (a, b))
    correlation = np.abs(np.einsum("in,jn->ij", b, a)).max(axis=1) * np.sqrt(min(a.shape[1], PILOT_CHAINS))
    return np.maximum(drift, correlation).reshape(2, -1).max(axis=0) / _SIGMAS


def require_one_class(pilot: Chains, mixing: Mixing) -> None:
    """Refuses a chain that, thrown far from where it has been, settles somewhere else.

    Chains that blow up out there, or are still on their way back, prove nothing.
    """
    states = mixing.states[:, :PILOT_CHAINS]
    angles = (pilot.seen(states) != states).any(axis=1)
    centre, spread = np.median(states, axis=1, keepdims=True), np.ptp(states, axis=1, keepdims=True)
    # A state with few values, such as a regime, means nothing in between them.
    rows = np.flatnonzero([len(np.unique(row)) > len(row) // 4 for row in states] & ~mixing.fixed & ~angles)
    if not rows.size:
        return
    thrown = states.copy()
    thrown[rows] = (centre + (states - centre) * np.geomspace(2, 100, states.shape[1]))[rows]
    scouts, looks = pilot.at(thrown), []
    for _ in range(2):
        scouts.advance(2 * mixing.burn_in, checked=False)
        looks.append(np.abs(scouts.states - centre)[rows] / spread[rows])
    earlier, later = (look.max(axis=0) for look in looks)
    away = (earlier > 1) & (earlier < 1e4) & (later < 1e4)
    if away.sum() < 8:
        return
    change = sample_mean(later[away] - earlier[away])
    if abs(change.mean) <= _SIGMAS * change.stderr + 1e-6 and change.stderr < 0.2 and (later[away] > 0.75).all():
        chain = np.flatnonzero(away)[later[away].argmin()]
        row = rows[looks[1][:, chain].argmax()]
        name, place = state_at(pilot.run, row)
        raise NotSettled(
            located(
                place,
                f"the chain is not ergodic, or mixes too slowly: from the start, the state {name} stays near "
                f"{centre[row, 0]:.3g}, but from elsewhere it stays near {scouts.states[row, chain]:.3g}",
                "averages over time depend on the start; add noise, bound the state, or discount the cost",
            )
        )


def tail_index(sizes: np.ndarray) -> float:
    """Hill's estimate of the order from which the moments of some positive numbers are infinite."""
    count = max(8, int(1.5 * np.sqrt(sizes.size)))
    top = np.partition(sizes.ravel(), -count - 1)[-count - 1 :]
    excess = np.log(top[1:] / top[0]).mean() if top[0] > 0 else 0.0
    return 1 / excess if excess > 0 else np.inf if excess == 0 else 0.0
