"""Problems where a descent from the action nearest zero ends far from the optimum."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.ndimage import gaussian_filter1d

import ctlc

NORMALS, WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def solved(source, **options):
    result = ctlc.compile(source=source).solve(**({"paths": 512, "particles": 8, "bound_paths": 0} | options))
    assert result.converged
    return result


def test_a_put_in_the_money_is_not_exercised_at_once():
    put = """
        param strike = 40
        state S = 36
        state alive = 1
        control exercise in [0, 1]
        noise z ~ normal(0, 1)
        horizon 11
        discount factor exp(-0.006)
        next S = S * exp(0.004 + 0.2 * sqrt(0.1) * z)
        next alive = alive * (1 - exercise)
        reward running = alive * exercise * (strike - S)
    """
    logs, values = np.linspace(-2, 2, 2001), np.zeros(2001)
    for _ in range(11):
        held = np.interp(logs + 0.004, logs, gaussian_filter1d(values, 0.2 * 0.1**0.5 / 0.002))
        values = np.maximum(40 - 36 * np.exp(logs), np.exp(-0.006) * held)
    for options in ({}, {"iterations": 2000}, {"start": solved(put, params={"strike": 50})}):
        assert solved(put, **options).value.mean == pytest.approx(values[1000], rel=0.007)


def test_a_store_that_starts_empty_learns_to_hold():
    """A round trip of one step seldom pays its fees."""
    result = solved("""
        state price = 50
        state level = 0
        control buy in [max(-1, -level), min(1, 3 - level)]
        noise shock ~ normal(0, 6)
        horizon 16
        next price = 50 + 0.8 * (price - 50) + shock
        next level = level + buy
        reward running = -price * buy - 1.5 * abs(buy)
    """)
    prices, values = np.linspace(-10, 110, 481), np.zeros((4, 481))
    moves = stats.norm.pdf(prices[:, None], 50 + 0.8 * (prices - 50), 6)
    for _ in range(16):
        ahead = values @ (moves / moves.sum(axis=0))
        values = np.array(
            [
                np.max([-prices * (after - now) - 1.5 * abs(after - now) + ahead[after] for after in near], axis=0)
                for now, near in enumerate([(0, 1), (0, 1, 2), (1, 2, 3), (2, 3)])
            ]
        )
    assert result.value.mean == pytest.approx(values[0, 240], rel=0.03)


@pytest.mark.parametrize(("wealth", "gamma"), [(5e5, 2.5), (1e-7, 0.8)])
def test_consumption_in_money_over_decades(wealth, gamma):
    result = solved(
        """
        param start = 1
        param gamma = 2
        state X = start
        control pi
        control c in [0, inf]
        noise W
        horizon 20 steps 80
        dX = (0.03 * X + 0.05 * pi * X - c) dt + 0.2 * pi * X dW
        reward running = c^(1 - gamma) / (1 - gamma)
        reward terminal = X^(1 - gamma) / (1 - gamma)
        """,
        params={"start": wealth, "gamma": gamma},
    )
    # The value is a multiple of the utility of wealth, and the best pi is the same at all times.
    power, factor, pi = 1 - gamma, 1.0, 0.05 / 0.04 / gamma

    def worth(share):
        growth = 1 + (0.03 + 0.05 * pi - share) / 4 + 0.1 * pi * NORMALS
        return (share**power / 4 + factor * WEIGHTS @ growth**power) / power

    for _ in range(80):
        factor = -power * optimize.minimize_scalar(lambda share: -worth(share), bounds=(1e-4, 1)).fun
    assert result.value.mean == pytest.approx(factor * wealth**power / power, rel=0.005)
    poorer, richer = result.policy(10, [[wealth / 2], [wealth]])
    assert richer[1] == pytest.approx(2 * poorer[1], rel=0.15)


def test_a_budget_spent_through_a_square_root():
    result = solved("""
        state goodwill = 0
        state spent = 0
        control a in [0, inf]
        noise e ~ normal(0, 5)
        horizon 8
        next goodwill = goodwill + sqrt(a) + e
        next spent = spent + a
        reward running = goodwill
        constraint terminal spent <= 1e6
    """)
    length = np.linalg.norm(np.arange(8))  # by Cauchy and Schwarz
    assert result.value.mean == pytest.approx(1e3 * length, rel=0.002)
    assert result.multipliers == pytest.approx([length / 2e3], rel=0.02)


def test_least_variance_in_money():
    result = solved("""
        state X = 1e6
        control a
        noise W
        horizon 1 steps 4
        dX = (0.02 * X + 0.06 * a) dt + 0.2 * a dW
        cost terminal = (X - E(X))^2
        constraint terminal X >= 1.1e6
    """)
    least = (1.1e6 - 1e6 * 1.005**4) ** 2 / ((1 + 0.3**2 / 4) ** 4 - 1)  # Li and Ng's frontier
    assert result.value.mean == pytest.approx(least, rel=0.03)


def test_least_time_to_a_target_that_the_first_path_misses():
    result = solved("""
        state x = 0
        state y = 0
        control heading
        horizon 3000 steps 50
        dx = (5 * cos(heading) + 2) dt
        dy = 5 * sin(heading) dt
        stop when x > 1e5 or (x + 3000)^2 + (y - 4000)^2 <= 300^2
        cost running = 1
    """)
    least = optimize.brentq(lambda time: np.hypot(3000 + 2 * time, 4000) - 300 - 5 * time, 1, 3000)
    assert result.value.mean == pytest.approx(least, rel=0.003)


def test_quotes_that_set_the_rates_of_jumps():
    result = solved("""
        state q = 0
        state profit = 0
        control ask in [0, inf]
        noise N ~ jumps(40 * exp(-1.5 * ask))
        horizon 1 steps 60
        dq = dN
        dprofit = ask * dN
        reward terminal = profit - 0.2 * q
    """)
    assert result.value.mean == pytest.approx(40 / 1.5 * np.exp(-1 - 1.5 * 0.2), rel=0.015)


def test_a_store_whose_constraints_hold_at_a_start_that_costs_nothing():
    result = solved("""
        state level = 0
        control buy in [-1e4, 1e4]
        horizon 48
        next level = level + buy
        reward running = -(50 + 25 * sin(t / 4) + 10 * sin(t)) * buy
        constraint running level >= 0
        constraint running level <= 4e4
    """)
    times, sums = np.arange(48), np.tri(48)
    prices, room = 50 + 25 * np.sin(times / 4) + 10 * np.sin(times), np.repeat([4e4, 0], 48)
    best = optimize.linprog(prices, np.vstack([sums, -sums]), room, bounds=(-1e4, 1e4))
    assert result.value.mean == pytest.approx(-best.fun, rel=1e-4)


def test_a_choice_among_regimes():
    result = solved("""
        state x = 2
        control regime[3] in simplex
        noise shock ~ normal(0, 0.5)
        horizon 16
        next x = 0.95 * x + dot(regime, [0, 0.6, -0.8]) + shock
        cost running = x^2 + dot(regime, [0, 0.5, 0.7])
    """)
    xs, pushes, values = np.linspace(-7, 7, 701), np.linspace(-0.8, 0.6, 71)[:, None], np.zeros(701)
    for _ in range(16):
        ahead = np.interp(0.95 * xs + pushes, xs, gaussian_filter1d(values, 25))
        values = xs**2 + (np.maximum(pushes * 0.5 / 0.6, -pushes * 0.7 / 0.8) + ahead).min(axis=0)
    assert result.value.mean == pytest.approx(values[450], rel=0.01)


def test_a_little_noise_adds_little_to_the_cost_of_a_swing_up():
    result = solved(
        """
        state q = 0
        state p = 0
        control u in [-2.5, 2.5]
        noise W
        horizon 8 steps 160
        next q = q + 0.05 * (p + 0.05 * (u - 9.81 * sin(q) - 0.1 * p))
        dp = (u - 9.81 * sin(q) - 0.1 * p) dt + 0.1 dW
        cost running = 1 + cos(q) + 0.01 * u^2
        """,
        paths=64,
        eval_paths=1024,
    )
    assert result.value.mean < 7.9  # a dynamic programme on a grid gives 7.5, and one more swing costs over 8.7
