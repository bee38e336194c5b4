"""When each algorithm plans anew and when it explores. A round is a run of episodes that share one plan."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..options import Rule, one_of, positive, whole
from ..run import Run
from .posterior import Posterior

_LONGEST_ROUND = 10**9


def _schedule(value: Any) -> str | list[int]:
    try:
        if isinstance(value, str):
            return one_of("power", "doubling")(value)
        if lengths := [whole(0, _LONGEST_ROUND)(each) for each in np.atleast_1d(value)]:
            return lengths
    except ValueError:
        pass
    raise ValueError('"power", "doubling" or a list of whole numbers: the greedy episodes after each exploration')


def _share(value: Any) -> float:
    try:
        if (number := positive(value) if np.any(value) or isinstance(value, str | bool) else whole(0, 0)(value)) <= 1:
            return number
    except ValueError:
        pass
    raise ValueError("a number from 0 to 1")


_SHARED: dict[str, Rule] = {"episodes": whole(1, 10**7), "replicas": whole(1, 10**5)}
RULES: dict[str, dict[str, Rule]] = {
    "pege": _SHARED | {"schedule": _schedule, "r": positive, "dither": positive},
    "greedy": _SHARED | {"lag": _share},
    "epsilon_greedy": _SHARED | {"lag": _share, "epsilon": _share, "dither": positive},
    "thompson": _SHARED | {"lag": _share},
}


def rounds(run: Run, lag: float) -> Iterator[tuple[int, int]]:
    """The first episode of each round and its length, without end. `lag` is the default of that option."""
    first = 0
    for number in itertools.count():
        if run.algorithm == "pege":
            length = 1 + (_greedy_episodes(run, number) if number else 0)
        else:
            length = max(1, int(first * run.options.get("lag", lag)))
        yield first, length
        first += length


def _greedy_episodes(run: Run, cycle: int) -> int:
    schedule = run.options.get("schedule", "power")
    if isinstance(schedule, list):
        return schedule[min(cycle, len(schedule)) - 1]
    logarithm = cycle * math.log(2) if schedule == "doubling" else run.options.get("r", 1) * math.log(cycle)
    return math.floor(math.exp(min(logarithm, math.log(_LONGEST_ROUND))) * (1 + 1e-13))


def exploring(run: Run, first: int, length: int, count: int, replicas: int) -> np.ndarray:
    """Which of a round's first `count` episodes explore, as (count, replicas).

    A cycle of pege is an exploration, an update and greedy episodes, so each exploration ends a round.
    """
    episodes = np.arange(first, first + count)[:, None]
    if run.algorithm == "epsilon_greedy":
        chance = run.options.get("epsilon", 1 / np.sqrt(1 + episodes))
        return generator(run, "coins", first).random((count, replicas)) < chance
    return np.broadcast_to((episodes == first + length - 1) & (run.algorithm == "pege"), (count, replicas))


def estimates(run: Run, posterior: Posterior, first: int) -> np.ndarray:
    """What a round plans for."""
    return posterior.draw(generator(run, "draws", first)) if run.algorithm == "thompson" else posterior.mean()


def generator(run: Run, purpose: str, episode: int) -> np.random.Generator:
    return np.random.default_rng([run.seed, ("coins", "draws", "dither").index(purpose), episode])
