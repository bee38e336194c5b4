"""epsilon_greedy: a greedy learner that explores in episodes picked at random."""

from ctlc.stdlib.learning import FEATURES, objection, plan
from ctlc.stdlib.runtime.learning import schedules
from ctlc.stdlib.runtime.learning.experiment import solve

__all__ = ["FEATURES", "objection", "plan", "solve"]

OPTIONS = schedules.RULES["epsilon_greedy"]
