"""pege: phased exploration with greedy exploitation of unknown params."""

from ctlc.stdlib.learning import FEATURES, objection, plan
from ctlc.stdlib.runtime.learning import learner, schedules
from ctlc.stdlib.runtime.learning.experiment import solve

__all__ = ["FEATURES", "learner", "objection", "plan", "solve"]

OPTIONS = schedules.RULES["pege"]
