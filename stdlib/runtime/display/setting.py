"""What pictures need and a result's fields lack, from the run behind one of its functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..run import Run
from ..storage.saving import restored
from .functions import Region
from .marks import entries

_CHAINS = 1024


def run_behind(function: Any) -> Run:
    """Of `eigenfunctions` or `gain`."""
    return restored(function).args[0].run


def stationary_region(run: Run) -> Region:
    from ..endless.chains import Chains
    from ..endless.mixing import PILOT_CHAINS, settle

    pilot = Chains(run).started(PILOT_CHAINS)
    burn_in, chains = settle(pilot).burn_in, pilot.started(_CHAINS)
    chains.advance(burn_in)
    names, _ = entries({name: np.zeros(shape) for name, shape, _ in run.facts["states"]}, 0)
    return Region(names, chains.states.T)
