"""thompson: every episode follows the best policy for a draw from the posterior."""

from ctlc.stdlib.learning import FEATURES, objection, plan

__all__ = ["FEATURES", "objection", "plan"]
