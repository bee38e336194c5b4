"""epsilon_greedy: a greedy learner that explores in episodes picked at random."""

from ctlc.stdlib.learning import FEATURES, objection, plan

__all__ = ["FEATURES", "objection", "plan"]
