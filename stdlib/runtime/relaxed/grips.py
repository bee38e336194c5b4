"""With no entropy, a reference law must not sway the actions, though its unit may be far smaller than theirs.

It cannot simply be dropped, since it settles actions that nothing else does. So each U has a factor, its grip.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .law import Engine, Step
from .samples import Samples

_TIMES, _STATES = 5, 32
_SWAY = 2e-3  # the share by which halving a grip may move an action
_WEAKEST = 1e-24


def loosened(engine: Engine, steps: Sequence[Step], samples: Samples) -> np.ndarray | None:
    """Weaker grips, or None if none sways the actions."""
    times = np.unique(np.linspace(0, len(steps) - 1, _TIMES + 1)[:-1].astype(int)).tolist()
    states = {time: pilots for time in times if (pilots := samples.pilots(time)[:, :_STATES]).size}
    if not states:
        return None

    grips = np.full(len(engine.run.facts["references"]), engine.grips)
    found = {time: engine.at(time, steps[time], x, "detailed") for time, x in states.items()}
    held = np.hstack([each["mean action"] for each in found.values()])
    sizes, ends = np.abs(np.nan_to_num(held)).mean(axis=1) + 1e-12, np.cumsum([x.shape[1] for x in states.values()])

    def costs(actions: np.ndarray) -> np.ndarray:
        parts = zip(found, np.split(actions, ends[:-1], axis=1), strict=True)
        return np.hstack([engine.call("q", t, steps[t], found[t], all_actions=own)["value"] for t, own in parts])

    def sway(law: int) -> float:
        """It is 0 for an action that changes no cost, which would otherwise be set loose for ever."""
        other = replace(engine, grips=np.where(np.arange(len(grips)) == law, grips / 2, grips))
        moved = np.hstack([other.at(time, steps[time], x)["mean action"] for time, x in states.items()])
        shares = np.abs(np.nan_to_num(moved - held)).mean(axis=1) / sizes
        matters = shares.max() > _SWAY and (costs(np.where(shares[:, None] > _SWAY, moved, held)) < costs(held)).any()
        return float(shares.max()) if matters and grips[law] > _WEAKEST else 0.0

    sways = np.array([sway(law) for law in range(len(grips))])
    return np.where(sways > 0, grips * _SWAY / 10 / sways.clip(_SWAY, 1), grips) if sways.any() else None
