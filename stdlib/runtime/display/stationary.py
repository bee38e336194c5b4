"""The region that a chain visits, for results that have no paths of their own."""

from __future__ import annotations

import numpy as np

from ..run import Run
from .functions import Region
from .marks import entries

_CHAINS = 1024


def stationary_region(run: Run) -> Region:
    from ..endless.chains import Chains
    from ..endless.mixing import PILOT_CHAINS, settle

    pilot = Chains(run).started(PILOT_CHAINS)
    burn_in, chains = settle(pilot).burn_in, pilot.started(_CHAINS)
    chains.advance(burn_in)
    names, _ = entries({name: np.zeros(shape) for name, shape, _ in run.facts["states"]}, 0)
    return Region(names, chains.states.T)
