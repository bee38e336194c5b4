"""Plans for a linear-quadratic problem, with their exact costs."""

from __future__ import annotations

import numpy as np

from ..device import Paths
from ..errors import SolveError, located
from ..riccati.matrices import Matrices
from ..run import Run
from .plans import Plans, dither_budget


class QuadraticPlanner:
    def __init__(self, run: Run) -> None:
        self._run, start = run, Matrices(run)
        shift = np.eye(1 + start.states)
        shift[1:, 0] = start.centre - run.call("centre", sizes={"mirror": 1})["value"]
        self._moments = shift @ start.initial_moments @ shift.T

    def plan(self, estimates: np.ndarray, earlier: Plans | None = None, strict: bool = False) -> Plans:
        """A replica whose estimate has no plan keeps its `earlier` one. With `strict`, each must have a best policy."""
        run, inputs = self._run, self._run.upload({"estimated unknowns": estimates.T}, "float64")
        outputs = run.launch("plan", "float64", Paths(len(estimates), 0, 0), inputs, {"steps": run.steps, "mirror": 1})
        found = {name: run.device.to_numpy(values) for name, values in outputs.items()}
        if strict and found["unbounded"].any():
            what = "cost is unbounded below" if run.facts["sign"] > 0 else "reward is unbounded above"
            hint = "check the signs, or charge more for the controls"
            raise SolveError(located(run.facts["costs"][0], f"the {what}: a large action gains without limit", hint))
        budget = dither_budget(run, found["noise cost"], np.sqrt(np.abs(found["noise variance"])))
        curvature = found["believed curvature"]
        dither = np.where(curvature > 0, np.sqrt(budget / curvature), 1)
        cost = np.einsum("ij,ijr->r", self._moments, found["cost form"])
        costs = np.array([cost, cost + (dither**2 * found["true curvature"]).sum(axis=0)])
        plans = Plans(estimates.T, {"policy gains": found["policy gains"], "policy dither": dither}, costs=costs)
        if (good := plans.finite()).all():
            return plans
        if earlier is None:
            hint = "look for a division by zero, or shorten the horizon if a state that no control reaches explodes"
            raise SolveError(located(run.facts["costs"][0], "the best cost is not finite", hint))
        return plans.mended(good, earlier)
