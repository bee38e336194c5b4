"""The driver of pege."""

from .learning import learner, schedules
from .learning.experiment import solve

__all__ = ["OPTIONS", "learner", "solve"]

OPTIONS = schedules.RULES["pege"]
