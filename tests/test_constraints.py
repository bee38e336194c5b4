"""Constraints in expectation, against Lagrange's conditions solved by hand."""

import numpy as np
import pytest

import ctlc

REACH = """
param goal = 2
param most = inf
state x = 0
control u in [-most, most]
noise W
horizon 1 steps 5
dx = u dt + dW
cost running = 3 * u^2
constraint terminal x >= goal
"""


@pytest.mark.parametrize(("goal", "cost", "multiplier"), [(2, 12, 12), (-1, 0, 0)])
def test_a_multiplier_is_the_slope_of_the_least_cost(goal, cost, multiplier):
    result = ctlc.compile(source=REACH).solve(params={"goal": goal}, eval_paths=4096)
    assert result.value.mean == pytest.approx(cost, abs=0.03)
    assert result.multipliers == pytest.approx([multiplier], abs=0.2)


def test_a_constraint_that_cannot_be_met_is_refused():
    with pytest.raises(ctlc.SolveError, match="line 10: this constraint cannot be met"):
        ctlc.compile(source=REACH).solve(params={"most": 1})


def test_a_running_constraint_holds_at_each_time_of_a_reward():
    result = ctlc.compile(
        source="""
            state x = 0
            control u
            horizon 4
            next x = x + u
            reward running = -(u - 1)^2
            constraint running x <= t / 4 + 0.5
        """
    ).solve()
    assert result.simulate(paths=1).states["x"][0] == pytest.approx(np.arange(5) * 1.5 / 4, abs=1e-4)
    assert result.multipliers == pytest.approx([0, 0, 0, 0, 2 * (1 - 1.5 / 4)], abs=1e-3)


def test_exactly_the_iterations_asked_for_run():
    assert len(ctlc.compile(source=REACH).solve(iterations=150, eval_paths=256).history) == 150


def test_the_step_bias_counts_what_a_finer_step_does_to_a_constraint():
    def least_cost(steps):
        growth = 1 + 2 / steps
        return (growth**steps - 1) ** 2 * steps / sum(growth ** (2 * k) for k in range(steps))

    spec = "state x = 1\ncontrol u\nhorizon 1 steps 10\ndx = (2 * x + u) dt\ncost running = u^2\n"
    result = ctlc.compile(source=spec + "constraint terminal x <= 1").solve()
    assert result.step_bias.mean == pytest.approx(least_cost(20) - least_cost(10), rel=0.05)
