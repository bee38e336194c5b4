"""`stop when` and jumps, against closed forms."""

import numpy as np
import pytest
from scipy import optimize
from scipy.stats import norm

import ctlc
from ctlc.compiler.checker import check_source


def solve(source, **options):
    return ctlc.compile(source=source).solve(**options)


def assert_near(estimate, exact, slack=0.0):
    assert np.all(np.abs(estimate.mean - np.asarray(exact)) <= 4 * estimate.stderr + slack), (estimate, exact)


EXIT = """
    param centre = 0
    param rate = 0
    state x = centre + 0.3
    noise W
    horizon 12 steps 120
    discount rate rate
    dx = dW
    stop when abs(x - centre) >= 1
    cost terminal = 1
    report time = t
    report above = x >= centre + 1
    report distance = abs(x - centre)
"""


@pytest.mark.parametrize("centre", [0, 1e5])
def test_exit_from_an_interval_is_right_on_a_coarse_grid(centre):
    result = solve(EXIT, paths=40_000, params={"centre": centre, "rate": 0.5})
    assert_near(result.value, np.cosh(0.3) / np.cosh(1))
    assert_near(result.reports["time"], 1 - 0.3**2)  # tests at grid points alone would give 1.3
    assert_near(result.reports["above"], 0.65)
    assert_near(result.reports["distance"], 1, 1e-5)


def test_simulated_paths_stop_whole_and_stay_on_the_boundary():
    paths = solve(EXIT, paths=10).simulate(paths=4000)
    assert list(paths.states) == ["x"]
    assert np.abs(paths.states["x"]).max() == pytest.approx(1)
    assert np.mean(np.abs(paths.states["x"][:, -1]) > 1 - 1e-9) > 0.999
    on_boundary = np.abs(paths.states["x"][:, 5]) > 1 - 1e-9
    assert np.ptp(paths.states["x"][on_boundary, 5:], axis=1).max() == 0
    images = 0.3 + 4 * np.arange(-3, 4)
    inside = sum(
        sign * np.diff(norm.cdf([[-1], [1]], x, 0.5**0.5), axis=0) for sign, x in ((1, images), (-1, 2 - images))
    )
    assert on_boundary.mean() == pytest.approx(1 - inside.sum(), abs=0.03)


def test_a_knock_out_option_with_a_curved_margin(backend):
    source = """
        param barrier = 90
        state x = log(100)
        noise W
        horizon 1 steps 20
        dx = -0.02 dt + 0.2 dW
        stop when not exp(x) > barrier
        reward terminal = 0 if exp(x) <= barrier else max(exp(x) - 100, 0) + 1
    """

    def price(barrier):
        def unbarred(spot):
            call = spot * norm.cdf(np.log(spot / 100) / 0.2 + 0.1) - 100 * norm.cdf(np.log(spot / 100) / 0.2 - 0.1)
            return call + norm.cdf(np.log(spot / barrier) / 0.2 - 0.1)

        return unbarred(100) - 100 / barrier * unbarred(barrier**2 / 100)

    solver = ctlc.compile(source=source, backend=backend)
    result = solver.solve(
        paths=100_000 if backend == "numba" else 20_000, sensitivities=["barrier"] * (backend == "numba")
    )
    assert_near(result.value, price(90))
    assert_near(result.step_bias, 0, 0.01)
    if backend == "numba":
        assert_near(result.sensitivities["barrier"], (price(90.01) - price(89.99)) / 0.02, 0.003)


def test_exit_from_a_ball_in_many_dimensions():
    source = """
        state x[12] = 0
        noise W[12]
        horizon 0.5 steps 250
        dx = dW
        stop when norm(x) >= 1
        cost running = 12
        report out = norm(x) >= 1
        report square = x @ x
    """
    result = solve(source, paths=4000)
    assert_near(result.value, 1, 0.005)
    assert_near(result.reports["out"], 1, 1e-6)
    assert_near(result.reports["square"], 1, 1e-3)


def test_a_crossing_without_noise_is_interpolated():
    source = """
        state x = 0
        state y = 0
        horizon 2 steps 4
        dx = 0.8 dt
        dy = 3 dt
        stop when x >= 1 and t >= 0.5
        stop when y > 100
        cost running = 1
        cost at [1, 1.5] = [10, 100]
        report end = [x, y, t]
    """
    result = solve(source)
    assert result.value.mean == pytest.approx(11.25)
    assert result.reports["end"].mean == pytest.approx([1, 3.75, 1.25])


def test_a_barrier_that_is_watched_on_dates_only():
    source = """
        state x = 0
        noise W
        horizon 1 steps 10
        dx = dW
        stop when x >= 0.5 and t == 0.3
        report early = t < 1
    """
    assert_near(solve(source, paths=20_000).reports["early"], norm.sf(0.5 / 0.3**0.5))


def test_a_correlated_state_stops_where_the_noise_takes_it():
    source = """
        state x = 0
        state y = 0
        noise W[2] correlation 0.6
        horizon 20 steps 100
        dx = dt + dW[0]
        dy = 2 * dW[1]
        stop when x >= 1
        report time = t
        report y = y
    """
    reports = solve(source, paths=100_000).reports
    assert_near(reports["time"], 1)
    assert_near(reports["y"], 0)


def test_least_time_without_noise():
    source = """
        state x = 0
        state v = 0
        control u in [-1, 1]
        horizon 3 steps 60
        dx = v dt
        dv = u dt
        stop when x >= 1
        cost running = 1
        cost terminal = 10 * (1 - x)^2
    """
    result = solve(source)
    assert result.value.mean + 2 * result.step_bias.mean == pytest.approx(2**0.5, abs=1e-3)


def test_ruin_in_discrete_time_is_a_hard_stop():
    source = """
        state x = 2
        noise coin ~ choice([-1, 1])
        horizon 200
        next x = x + coin
        stop when x == 0 or x >= 5
        cost running = 1
        report won = x == 5
    """
    result = solve(source, paths=20_000)
    assert_near(result.value, 6)
    assert_near(result.reports["won"], 0.4)
    assert result.step_bias is None


def test_a_jump_over_the_boundary_stops_where_it_lands():
    source = """
        state x = 1
        noise P ~ jumps(1, exponential(1))
        horizon 40 steps 2000
        dx = 2 dt - dP
        stop when x < 0
        report ruined = x < 0
        report deficit = max(-x, 0)
    """
    result = solve(source, paths=10_000)
    assert_near(result.reports["ruined"], np.exp(-0.5) / 2, 0.003)  # Cramér and Lundberg's formula
    assert_near(result.reports["deficit"], np.exp(-0.5) / 2, 0.003)


def test_the_gradient_sees_the_boundary():
    source = """
        learn level = 0.3
        state x = 0
        noise W
        horizon 10 steps 50
        discount rate 0.5
        dx = dW
        stop when x >= level
        reward terminal = x if x >= level else 0
    """
    result = solve(source, paths=8192, iterations=20, eval_paths=20_000)
    best = optimize.minimize_scalar(lambda level: -level * np.exp(-level), bounds=(0, 3))
    assert result.learned["level"] == pytest.approx(best.x, abs=0.08)
    assert_near(result.value, -best.fun, 0.002)


def test_a_constraint_on_where_paths_stop():
    source = """
        param chance = 0.7
        learn push = 0.1
        state x = 0
        noise W
        horizon 5 steps 25
        dx = push dt + dW
        stop when abs(x) >= 1
        reward terminal = -push^2
        constraint terminal (x >= 1) >= chance
    """
    result = solve(source, paths=4096, iterations=60, eval_paths=4096, sensitivities=["chance"])
    push = np.log(0.7 / 0.3) / 2  # the chance of leaving upwards is sigmoid(2 push)
    assert result.learned["push"] == pytest.approx(push, abs=0.03)
    assert result.sensitivities["chance"].mean == pytest.approx(-result.multipliers[0], rel=1e-4)


def test_jumps_have_their_cumulants_at_the_limit_of_the_rate(backend):
    source = """
        param rate = 4
        state x[2] = 0
        state y = 0
        noise P[2] ~ jumps(rate, normal([0.5, -1], 0.2))
        noise Q ~ jumps(2 * t, uniform(0, 1))
        horizon 1 steps 4
        dx = dP
        dy = dQ
        cost terminal = x[0]^2 + y^2
        report mean = concat(x, y)
        report together = (x[0] - 2) * (x[1] + 4)
        report none = x[0] == 0
    """
    solver = ctlc.compile(source=source, backend=backend)
    result = solver.solve(paths=100_000)
    assert_near(result.reports["mean"], [2, -4, 0.375])
    assert_near(result.reports["together"], -2)
    assert_near(result.reports["none"], np.exp(-4))
    assert_near(result.value, 4 + 4 * 0.29 + 0.375**2 + 0.75 / 3)
    assert_near(result.step_bias, 0.4375**2 - 0.375**2 + 0.125 / 3)
    assert result.step_bias.stderr < 0.02  # independent runs would give 0.2
    with pytest.raises(ctlc.SpecError, match="at least rate . horizon steps"):
        solver.solve(params={"rate": 4.1})


def test_a_rate_that_follows_the_path():
    source = """
        param start = 1
        state n = start
        noise P ~ jumps(0.5 * n, choice([1]))
        horizon 1 steps 50
        dn = dP
        cost terminal = n
    """
    assert_near(solve(source, paths=20_000).value, 1.01**50)
    with pytest.raises(ctlc.SolveError, match="rate of jumps"):
        solve(source, paths=100, params={"start": 101})


DIFFUSION = "state x[2] = 0\ncontrol u\nnoise W[2]\nhorizon 1\ndx = u dt + dW\ncost running = u^2\n"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("stop when x > 1", "single test"),
        ("stop when x[0] == 1", "how near"),
        ("stop when sum(x > 1) > 0", "how near"),
        ("stop when u > 1", "cannot depend on the control u"),
        ("stop when x[0] > 1\nreport m = E(x)", "not defined where paths stop"),
        ("stop when x[0] > 1\nconstraint running x >= 1", "cannot be combined"),
        ("noise P ~ jumps(-1, normal(0, 1))", "not negative"),
        ("noise P ~ jumps(1, 0.5)", "not a distribution"),
        ("noise P ~ jumps(1, normal([0, 0], 1))", "P is a scalar"),
        ("noise P ~ jumps(1, normal(0, 1))\nreport p = P", "jump process P is not a value"),
        ("state y ~ jumps(1, normal(0, 1))\ndy = 0 dt", "a process, not a law"),
        ("constraint terminal x", "compares two values"),
        ("constraint terminal x == 1", "cannot use =="),
        ("constraint terminal u <= 1", "cannot depend on the control u"),
        ("constraint running 1 <= 2", "nothing can change"),
    ],
)
def test_mistakes(lines, message):
    with pytest.raises(ctlc.SpecError, match=message):
        check_source(DIFFUSION + lines)


@pytest.mark.parametrize("line", ["stop when x[0] > 1", "noise P ~ jumps(1, normal(0, 1))"])
def test_algorithms_that_would_ignore_them_refuse(line):
    with pytest.raises(ctlc.SpecError, match="riccati does not handle"):
        solve(DIFFUSION + line, algorithm="riccati")


def test_a_state_with_jumps_is_no_diffusion():
    source = "state x = 0\nstate y = 0\nnoise P ~ jumps(1, normal(0, 1))\nhorizon 1\ndx = dt + dP\ndy = 2 * dx"
    assert [state.motion for state in check_source(source).states] == [None, None]


def test_a_hard_stop_is_watched_as_a_switch():
    source = """
        learn level = 0.2
        state x ~ uniform(0, 1)
        horizon 1
        next x = 0.6
        stop when x >= level
        reward terminal = x
    """
    assert solve(source).learned["level"] == pytest.approx(0.6, abs=0.05)
