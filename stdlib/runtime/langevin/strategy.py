"""Which searches run on a problem, and with which kind of gradient."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from . import euler
from .bang_bang import GUIDED, is_bang_bang, settle, try_starts
from .barrier import search_again
from .calm import is_nearly_calm, start_without_noise
from .constraints import Constraints
from .flow import flow
from .heat import Heat
from .knots import start_with_few_knots
from .law_space import LawSpace, ShakenLawSpace
from .log_scale import start_without_feedback
from .lures import follow_lures, never_stops
from .network import add_neurons
from .search import Search
from .space import DifferenceSpace, ShakenSpace, Space
from .trust import find_trouble
from .units import refresh
from .warm_start import descend_without_noise, short_descent, solve_learn_values, solve_without_noise, warm_start

_NEURONS = 32
_MANY = 1000  # iterations; fewer leave too few for each start
_MOST_DIFFERENCED = 24  # entries


def optimise(search: Search, heat: Heat | None) -> np.ndarray | None:
    """Moves the search to the optimum, and returns the multipliers of any constraints."""
    facts, watch, fallback = search.run.facts, search.run.watch, _fallback(search)
    refresh(search)
    constraints = Constraints(search) if facts["constraints"] else None
    trouble = find_trouble(search) if fallback and (facts["switches"] or facts["roots"]) else None
    first, kind = search.saved(), LawSpace if facts["law"] else Space
    if not trouble:
        _descend(search, heat, kind, constraints)
        trouble = watch.extra("test that its gradients can be trusted", lambda: find_trouble(search))
        search.restart_budget()
    if trouble:
        if not (trouble.smoothed and fallback) or (search.planned and search.history):
            raise trouble.error
        _descend(search, heat, kind := fallback, constraints)
    search_again(search, first, kind)
    return constraints.conclude() if constraints else None


def _fallback(search: Search) -> type[Space] | None:
    """A gradient that does not rest on the slopes along paths."""
    facts = search.run.facts
    entries = sum(math.prod(shape) for _, shape, _ in facts["learned"])
    if facts["random"] and not (facts["network"] or facts["weights"]) and entries <= _MOST_DIFFERENCED:
        return DifferenceSpace
    return (ShakenLawSpace if facts["law"] else ShakenSpace) if facts["shakes"] else None


@dataclass(frozen=True)
class _Phase:
    """A descent, and how it alternates with updates of the multipliers where there are constraints."""

    descend: Callable[[Search], None]
    rounds: int = 10
    share: float = 1.0  # of what is left to spend
    slack: float = 1.0  # tolerances within which the constraints must hold


def _is_free(search: Search, heat: Heat | None) -> bool:
    """Whether the search may try other places than its start."""
    plain, enough = search.run.options.get("scheme") == "euler", search.planned is None or search.planned >= _MANY
    return enough and not (plain or search.resumed or search.history or heat)


def _has_exact_gradient(search: Search, heat: Heat | None, kind: type[Space]) -> bool:
    """That of the cost on fixed paths, which a line search needs."""
    law = search.run.facts["law"]
    return kind in GUIDED and not (search.run.options.get("scheme") == "euler" or heat or (law and law["distances"]))


def _descend(search: Search, heat: Heat | None, kind: type[Space], constraints: Constraints | None) -> None:
    free = _is_free(search, heat)
    if constraints and free and _has_exact_gradient(search, heat, kind):
        with search.portion(1 / 4):
            constraints.scout(short_descent)
    for phase in _phases(search, heat, kind, bool(constraints), explores=free and bool(search.run.facts["network"])):
        if constraints:
            constraints.enforce(phase.descend, phase.rounds, phase.share, phase.slack)
        else:
            phase.descend(search)


def _phases(
    search: Search, heat: Heat | None, kind: type[Space], constrained: bool, explores: bool
) -> Iterator[_Phase]:
    """Each is run before the next is chosen."""
    facts, options = search.run.facts, search.run.options
    plain = options.get("scheme") == "euler"
    polishes = search.resumed and search.planned is None and math.isinf(search.run.watch.seconds_left())
    if _has_exact_gradient(search, heat, kind):
        if not facts["random"]:
            yield _Phase(solve_without_noise, 1, 1 / 3)
            if explores and never_stops(search):
                yield _trial(follow_lures)
                yield _Phase(descend_without_noise, 1)
            yield from [_Phase(descend_without_noise, 20)] * constrained
            return
        if explores and any(facts["grows by factors"]):
            yield _trial(start_without_feedback)
        yield _Phase(short_descent if constrained else warm_start, 8, 1 / 3, slack=20)
        if not (facts["network"] or facts["weights"]):
            yield _Phase(solve_learn_values)
            return
        if explores and is_nearly_calm(search):
            yield _trial(start_without_noise)
    if search.run.watch.used() >= 1:
        return
    if explores and never_stops(search):
        yield _trial(follow_lures)
    if facts["network"] and facts["random"] and not search.point.sizes["neurons"]:
        add_neurons(search, options.get("particles", _NEURONS))
        refresh(search)
    if explores and kind not in GUIDED:
        yield _trial(functools.partial(start_with_few_knots, kind=kind))
    elif (explores or polishes) and kind in GUIDED and facts["guides"] and is_bang_bang(search):
        search.guided = True
        if explores or search.spread <= 1e-6 * abs(search.value):  # a policy that treats all paths alike may be stuck
            yield _trial(functools.partial(try_starts, kind=kind))
        if not constrained:
            yield _Phase(functools.partial(settle, kind=kind))
            return
    yield _Phase(functools.partial(euler.iterate if plain else flow, heat=heat, kind=kind))


def _trial(descend: Callable[[Search], None]) -> _Phase:
    """A phase that runs once, on a quarter of what is left."""

    def on_a_share(search: Search) -> None:
        with search.portion(1 / 4):
            descend(search)

    return _Phase(on_a_share, rounds=1)
