"""greedy: every episode follows the best policy for the posterior mean."""

from ctlc.stdlib.learning import FEATURES, objection, plan
from ctlc.stdlib.runtime.learning import schedules
from ctlc.stdlib.runtime.learning.experiment import solve

__all__ = ["FEATURES", "objection", "plan", "solve"]

OPTIONS = schedules.RULES["greedy"]
