"""langevin with no options, against answers from elsewhere."""

import numpy as np
import pytest
from scipy import optimize, stats

import ctlc


def solve(source, **options):
    return ctlc.compile(source=source).solve(**options)


def assert_optimal(estimate, optimum, within=2e-3):
    """No better than the optimum, and within a share of it."""
    assert estimate.stderr < within * abs(optimum)
    assert -4 * estimate.stderr - 1e-9 < estimate.mean - optimum < within * abs(optimum) + 3 * estimate.stderr


def scalar_riccati(a, noise, horizon, steps):
    """The least cost from x = 1 of dx = (a x + u) dt + noise dW with running cost x^2 + u^2, and the first gain."""
    dt, slope, constant = horizon / steps, 0.0, 0.0
    for _ in range(steps):
        constant += slope * noise**2 * dt
        gain = (1 + a * dt) * slope / (1 + dt * slope)
        slope = dt + (1 + a * dt) * slope * (1 + a * dt - gain * dt)
    return slope + constant, gain


REGULATOR = """
param a = 0
param length = 1
param action = 1
param money = 1
param origin = 0
param duration = 1
state x = origin + length
control u
noise W
horizon duration steps 25
dx = (a * (x - origin) + u * length / action) / duration dt + 0.5 * length / sqrt(duration) dW
cost running = money * (((x - origin) / length)^2 + (u / action)^2) / duration
"""


@pytest.mark.parametrize(
    "params",
    [{}, {"a": 8}, {"origin": 1e6}]
    + [{name: factor} for name in ("length", "action", "money", "duration") for factor in (1e-6, 1e6)],
    ids=str,
)
def test_a_regulator_in_any_units(params):
    result = solve(REGULATOR, params=params)
    optimum, gain = scalar_riccati(params.get("a", 0), 0.5, 1, 25)
    assert result.converged
    assert_optimal(result.value, optimum * params.get("money", 1))
    action = result.policy(0, [params.get("origin", 0) + params.get("length", 1)])
    assert action[0] / params.get("action", 1) == pytest.approx(-gain, rel=0.05)


def test_the_baseline_is_the_cost_of_doing_nothing():
    baseline = solve(REGULATOR).baseline
    assert baseline.mean == pytest.approx(1 + 0.25 * 0.48, abs=4 * baseline.stderr)


@pytest.mark.parametrize("iterations", [0, 1, 7, 130])
def test_exactly_the_iterations_asked_for_run(iterations):
    assert len(solve(REGULATOR, iterations=iterations).history) == iterations


def test_a_search_cut_short_says_so():
    result = solve(REGULATOR, params={"a": 8}, iterations=6)
    assert not result.converged
    assert "not converged" in result.warnings[0]


def test_a_seed_fixes_the_answer():
    first, again, other = (solve(REGULATOR, seed=seed, iterations=60).value for seed in (3, 3, 4))
    assert first == again != other


MERTON = """
state wealth = 1
control share
noise W
horizon 1 steps 20
dwealth = wealth * share * 0.09 dt + wealth * share * 0.3 dW
reward terminal = -1 / wealth^2
"""


def test_a_control_in_the_diffusion_finds_mertons_share():
    result = solve(MERTON)
    assert result.policy(0.5, [1.0])[0] == pytest.approx(0.09 / (3 * 0.3**2), abs=0.04)


def test_a_bounded_order_matches_the_newsvendor():
    result = solve("""
        state stock = 0
        control order in [0, inf]
        noise demand ~ exponential(10)
        horizon 1
        next stock = stock + order - demand
        cost terminal = max(stock, 0) + 3 * max(-stock, 0)
    """)
    assert_optimal(result.value, 10 * np.log(4))


def test_a_cost_that_is_infinite_on_the_bound():
    result = solve("""
        state cake = 100
        control bite in [0, cake]
        horizon 9
        next cake = cake - bite
        reward running = log(bite)
        reward terminal = log(cake)
    """)
    assert result.value.mean == pytest.approx(10 * np.log(10), rel=1e-8)


def test_kinks_without_noise_match_a_linear_program():
    price = 30 + 20 * np.sin(np.arange(24) ** 2)
    result = solve("""
        param price = 30 + 20 * sin(range(24)^2)
        state level = 0
        control charge in [max(-level, -1), min(3 - level, 1)]
        horizon 24
        next level = level + charge
        cost running = price[t] * charge + 2 * abs(charge)
    """)
    levels = np.kron([1, -1], np.tril(np.ones((24, 24))))
    limits = np.repeat([3, 0], 24)
    program = optimize.linprog(np.r_[price + 2, 2 - price], np.vstack([levels, -levels]), limits, bounds=(0, 1))
    assert result.value.mean == pytest.approx(program.fun, rel=1e-4)


def test_a_system_that_blows_up_when_left_alone():
    result = solve("""
        state x = 1
        control u
        horizon 3 steps 60
        dx = (x^3 + u) dt
        cost running = x^2 + u^2
    """)

    def cost(states):
        x = np.r_[1, states]
        return 0.05 * (x[:-1] ** 2 + (np.diff(x) / 0.05 - x[:-1] ** 3) ** 2).sum()

    assert result.value.mean == pytest.approx(optimize.minimize(cost, np.zeros(60)).fun, rel=1e-5)
    assert result.baseline is None


def test_a_start_on_a_saddle_is_left():
    result = solve("learn k = 0\nstate x = 0\nhorizon 1\nnext x = k\ncost terminal = (x^2 - 4)^2")
    assert abs(result.learned["k"]) == pytest.approx(2, abs=1e-5)


def test_a_control_in_a_ball_leaves_its_edge():
    result = solve("""
        state x[2] = [3, 4]
        control u[2] in ball(2)
        horizon 4
        next x = x + u
        cost running = (x + u) @ (x + u)
    """)
    assert result.value.mean == pytest.approx(3**2 + 1**2, abs=1e-3)


STEP = """
state x = 0
noise W
horizon 1 steps 4
dx = a dt + dW
cost terminal = 1 if x > 0.5 else 0
cost running = a^2
"""


def test_a_jump_in_the_cost_is_solved_for_learn_values():
    best = optimize.minimize_scalar(lambda a: stats.norm.cdf(a - 0.5) + a**2).x
    assert solve(STEP + "learn a = 0").learned["a"] == pytest.approx(best, abs=0.02)


def test_a_test_whose_branches_meet_is_no_jump():
    huber = STEP.replace("1 if x > 0.5 else 0", "x^2 if abs(x) < 1 else 2 * abs(x) - 1")
    assert solve(huber + "control a").converged


@pytest.mark.parametrize("terminal", ["x", "-3 * x^2", "-log(1 + x^2)"])
def test_an_unbounded_problem_is_refused(terminal):
    running = "u^2" if "3" in terminal else "0"
    source = (
        f"state x = 1\ncontrol u\nhorizon 1 steps 4\ndx = u dt\ncost running = {running}\ncost terminal = {terminal}"
    )
    with pytest.raises(ctlc.SolveError, match=r"line 2: the problem is unbounded"):
        solve(source)


@pytest.mark.parametrize("seed", range(2))
def test_leverage_that_only_eulers_scheme_rewards_is_passed_over(seed):
    """One step at a leverage of 100 multiplies wealth by about -6 or 8, and either way this reward nears zero."""
    result = solve(MERTON, seed=seed, eval_paths=20000)
    assert result.value.mean == pytest.approx(-np.exp(-2 * 0.3**2 / 6), abs=0.005)
