"""greedy: every episode follows the best policy for the posterior mean."""

from ctlc.stdlib.learning import FEATURES, objection, plan

__all__ = ["FEATURES", "objection", "plan"]
