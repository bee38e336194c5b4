"""fit: the posterior of unknown params from logged episodes, and its greedy policy."""

from ctlc.stdlib.learning import FEATURES, plan
from ctlc.stdlib.learning import posterior_objection as objection

__all__ = ["FEATURES", "objection", "plan"]
