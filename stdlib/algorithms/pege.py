"""pege: phased exploration with greedy exploitation of unknown params."""

from ctlc.stdlib.learning import FEATURES, objection, plan

__all__ = ["FEATURES", "objection", "plan"]
