"""Default estimates: martingales that lower their variance, and events too rare for the first paths to show."""

import numpy as np
import pytest
from known_answers import NATURAL
from known_answers.finite import FAR_CALL, REGULATOR, SQUARE
from scipy.stats import norm

import ctlc


def assert_covers(estimate, exact):
    assert np.all(np.abs(estimate.mean - exact) < 4 * estimate.stderr), (estimate, exact)


def variance(result, estimate):
    return estimate.stderr**2 * result.paths


def test_a_policys_value_is_steadied_and_its_paths_are_not():
    result = ctlc.compile(source=REGULATOR).solve(iterations=60)
    assert_covers(result.value, SQUARE(result, NATURAL))
    costs = result.simulate(paths=20_000).cost
    assert variance(result, result.value) < costs.var() / 10
    assert costs.min() > 0


def test_paths_that_are_counted_out_stay_plain():
    solver = ctlc.compile(source=FAR_CALL)
    free, counted = solver.solve(), solver.solve(paths=200_000)
    assert variance(counted, counted.value) == pytest.approx(free.simulate(paths=200_000).cost.var(), rel=0.2)
    assert variance(free, free.value) < variance(counted, counted.value) / 3


def test_reports_of_paths_that_stop_and_a_cost_on_a_date():
    result = ctlc.compile(
        source="""
            state x = 0
            noise W
            horizon 1 steps 40
            dx = dW
            stop when x <= -1
            cost at 0.5 = (x + 1)^3 - 2.4
            report cubes = [(x + 1)^3 - 3.9, 2]
        """
    ).solve()
    # By reflection, an odd power of x + 1 has the same mean as if no path stopped.
    assert_covers(result.value, 2.5 - 2.4 * (1 - 2 * norm.cdf(-np.sqrt(2))))
    cubes, plain = result.reports["cubes"], result.simulate(paths=20_000).states["x"][:, -1] + 1
    assert abs(cubes.mean[0] - 0.1) < 4 * cubes.stderr[0]
    assert variance(result, cubes)[0] < (plain**3).var() / 20


def test_many_states_and_noise_that_is_not_normal(backend):
    result = ctlc.compile(
        backend=backend,
        source="""
            state x[9] = 1
            noise N[9] ~ uniform(-1, 1)
            horizon 3
            next x = x + N
            cost running = 3 * sum(N)
            cost terminal = x @ x - 13
        """,
    ).solve()
    assert_covers(result.value, 5)
    assert variance(result, result.value) < result.simulate(paths=4000).cost.var() / 10


TAILS = """
    param levels = [3, 4, 4.5, 5]
    state above[4] = 0
    state below[4] = 0
    noise Z ~ normal(0, 1)
    horizon 1
    next above = above + (Z > levels)
    next below = below + (Z < -levels)
    report above = above
    report below = below
"""


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_the_tails_of_the_normal_generator(precision):
    found = ctlc.compile(source=TAILS).solve(params={"horizon": 1000}, paths=100_000, precision=precision).reports
    expected = 1e8 * norm.sf([3, 4, 4.5, 5])
    for side in found.values():
        assert np.all(np.abs(1e5 * side.mean - expected) < 4 * np.sqrt(expected))


def test_a_rare_event_is_not_given_as_impossible():
    solver = ctlc.compile(source=TAILS)
    rare = solver.solve(params={"levels": [4.1] * 4})
    assert_covers(rare.reports["above"], norm.sf(4.1))
    assert not rare.warnings
    assert "report above was the same on all" in solver.solve(params={"levels": [7] * 4}).warnings[0]
