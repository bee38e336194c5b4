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

    def actions(grips: np.ndarray) -> np.ndarray:
        other = replace(engine, grips=grips)
        return np.nan_to_num(np.hstack([other.at(t, steps[t], x)["mean action"] for t, x in states.items()]))

    grips = np.full(len(engine.run.facts["references"]), engine.grips)
    held = actions(grips)
    sizes = np.abs(held).mean(axis=1) + 1e-12
    sways = np.array(
        [(np.abs(actions(grips * (1 - own / 2)) - held).mean(axis=1) / sizes).max() for own in np.eye(len(grips))]
    )
    swaying = (sways > _SWAY) & (grips > _WEAKEST)
    return np.where(swaying, grips * _SWAY / 10 / sways.clip(_SWAY, 1), grips) if swaying.any() else None
