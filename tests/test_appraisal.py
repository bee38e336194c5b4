"""`step_bias` and `sensitivities`, against closed forms."""

import numpy as np
import pytest
from scipy.stats import norm

import ctlc
from ctlc.stdlib.runtime.display.table import summary


def solve(source, **options):
    return ctlc.compile(source=source).solve(**options)


def assert_near(estimate, exact, slack=0.0):
    assert np.all(np.abs(estimate.mean - np.asarray(exact)) <= 4 * estimate.stderr + slack), (estimate, exact)


DECAY = """
    param pull = 2
    state x[10] = 1
    noise W[10]
    horizon 1 steps 5
    dx = -pull * x dt + dW
    reward terminal = mean(x^2)
"""


def euler_square(steps, pull=2):
    kept = (1 - pull / steps) ** 2
    return kept**steps + (1 - kept**steps) / (1 - kept) / steps


def test_step_bias_is_the_change_on_the_same_noise():
    result = solve(DECAY, paths=20_000)
    assert_near(result.step_bias, euler_square(10) - euler_square(5))
    assert result.step_bias.stderr < 0.002  # independent runs would give 0.009
    assert "too coarse" in result.warnings[0]
    assert "step bias" in summary("decay", result)
    assert not solve(DECAY, paths=20_000, params={"steps": 100}).warnings


def test_step_bias_and_sensitivities_through_the_law():
    result = solve(DECAY.replace("mean(x^2)", "E(x[0])^2"), paths=8192, sensitivities=["pull"])
    assert_near(result.step_bias, 0.8**20 - 0.6**10, 1e-9)
    assert_near(result.sensitivities["pull"], -2 * 0.6**9, 1e-6)


OPTION = """
    param strike = [100, 110]
    param origin = 0
    param drift = 0
    param extra = 0
    param digital = 0
    param chances = [0.5, 0.5]
    const size = 1
    state x = origin + 100
    noise W
    noise P ~ jumps(extra, choice([1, 3], chances))
    horizon 1 steps 2
    dx = drift dt + 20 dW + dP
    let gain = x - origin - strike
    reward terminal = sum(gain > 0 if digital else max(gain, 0))
"""
DEVIATIONS = np.array([0, -0.5])


def test_sensitivities_at_a_kink_by_arrays_and_by_the_horizon():
    found = solve(OPTION, paths=100_000, sensitivities=["strike", "drift", "horizon"]).sensitivities
    assert_near(found["strike"], -norm.cdf(DEVIATIONS))
    assert_near(found["drift"], norm.cdf(DEVIATIONS).sum())
    assert_near(found["horizon"], 10 * norm.pdf(DEVIATIONS).sum())
    assert found["strike"].stderr.max() < 0.002


@pytest.mark.parametrize("params", [{}, {"drift": 1e-7}, {"origin": -1e6, "strike": [100, 110]}])
def test_sensitivities_of_a_cost_that_jumps(params):
    found = solve(
        OPTION, paths=200_000, params=params | {"digital": 1}, sensitivities=["strike", "drift"]
    ).sensitivities
    assert_near(found["strike"], -norm.pdf(DEVIATIONS) / 20)
    assert_near(found["drift"], norm.pdf(DEVIATIONS).sum() / 20)
    assert found["drift"].stderr < 0.001


def test_a_sensitivity_at_the_edge_of_a_params_range():
    def calls(shift):
        z = DEVIATIONS + shift / 20
        return 20 * (z * norm.cdf(z) + norm.pdf(z)).sum()

    found = solve(OPTION, paths=200_000, sensitivities="extra").sensitivities["extra"]
    assert_near(found, (calls(1) + calls(3)) / 2 - calls(0))
    assert found.stderr < 0.05


def test_a_param_far_from_the_origin():
    source = """
        param goal = 1e6 + 0.5
        state x ~ normal(1e6, 1)
        horizon 1
        next x = x
        cost terminal = exp(-(x - goal)^2 / 2)
    """
    assert_near(solve(source, sensitivities=["goal"]).sensitivities["goal"], -np.exp(-1 / 16) / 4 / 2**0.5)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (["strik"], "did you mean strike"),
        (["size"], "is a const"),
        (["steps"], "no derivative by steps"),
        (["chances"], "no derivative by chances"),
        (3, "a list of params"),
    ],
)
def test_mistakes_in_the_option(asked, message):
    with pytest.raises(ctlc.SpecError, match=message):
        solve(OPTION, sensitivities=asked)


def test_a_value_that_jumps_has_no_sensitivity():
    result = solve("param a = 1\nstate x = a\nhorizon 1\nnext x = x\ncost terminal = x >= 1", sensitivities=["a"])
    assert np.isnan(result.sensitivities["a"].mean)
    assert "no derivative by a" in result.warnings[0]


def test_an_optimum_moves_with_its_bounds():
    source = """
        param cap = 1
        param radius = 2
        param most = 3
        state x = 0
        control u in [0, cap]
        control v[2] in ball(radius)
        learn k = 0 in [-inf, most]
        horizon 1 steps 4
        dx = (u + 3 * v[0] + 4 * v[1] + 2 * k) dt
        reward terminal = x
        reward running = -0.1 * u^2
    """
    result = solve(source, sensitivities=["cap", "radius", "most"])
    assert [each.mean for each in result.sensitivities.values()] == pytest.approx([0.8, 5, 2], rel=1e-3)
    assert result.step_bias.mean == 0


def test_an_optimum_on_a_kink_is_solved_for_again():
    source = """
        param goal = 2
        state x = 0
        control u
        horizon 1
        next x = x + u
        cost running = u^2
        cost terminal = 10 * abs(x - goal)
    """
    assert solve(source, sensitivities=["goal"]).sensitivities["goal"].mean == pytest.approx(4, rel=0.01)


def test_riccatis_exact_step_bias_is_the_one_that_simulation_finds():
    solver = ctlc.compile(
        source="""
            state x = 1
            control u
            noise W
            horizon 1 steps 5
            dx = (x * t + u) dt + 0.5 dW
            cost running = x^2 + u^2
            cost terminal = x^2
        """
    )
    exact, simulated = solver.solve("riccati").step_bias, solver.solve("langevin", eval_paths=1 << 20).step_bias
    assert abs(exact.mean) > 10 * simulated.stderr
    assert exact.mean == pytest.approx(simulated.mean, abs=4 * simulated.stderr + 2e-3)
