"""Problems that read the law of the state, against closed forms."""

import numpy as np
import pytest
from known_answers.finite import CROWD
from scipy import special, stats

import ctlc


def assert_covers(estimate, truth, within):
    assert np.all(estimate.stderr < within)
    assert np.all(np.abs(estimate.mean - truth) <= 4 * estimate.stderr + 1e-9)


def test_the_square_of_a_mean_is_not_biased_by_a_small_crowd():
    solver = ctlc.compile(
        source="state x = 0\nnoise N ~ exponential(1)\nhorizon 1\nnext x = N - 1\ncost terminal = E(x)^2"
    )
    values = [solver.solve(paths=64, seed=seed).value.mean for seed in range(200)]
    assert abs(np.mean(values)) < 4 * stats.sem(values) < 1 / 64 / 2


def test_a_mean_in_the_dynamics(backend):
    result = ctlc.compile(
        backend=backend,
        source="""
            state x ~ normal(2, 1)
            noise W
            horizon 1 steps 10
            dx = (0.5 * E(x) - x) dt + dW
            report moments = [E(x), E((x - E(x))^2)]
        """,
    ).solve(paths=20000)
    variance = 0.9**20 + 0.1 * (1 - 0.9**20) / (1 - 0.81)
    assert_covers(result.reports["moments"], [2 * 0.95**10, variance], within=0.02)
    alone = result.simulate(paths=1).states["x"]
    assert alone.shape == (1, 11)


def test_means_settle_as_closely_in_any_units():
    solver = ctlc.compile(source=CROWD)
    natural, *others = (
        solver.solve(paths=1024, params={"steps": 100, **units}).value.mean
        for units in ({}, {"ORIGIN": 1e6}, {"X": 1e-6})
    )
    assert others == pytest.approx([natural] * 2, rel=1e-4)


def test_costs_at_given_times():
    result = ctlc.compile(
        source="""
            learn a = 0
            state x = 0
            horizon 2 steps 8
            discount rate 0.1
            dx = a dt
            cost at [0, 0.5, 0.5, 2] = (x - [1, 2, 3, 4])^2
        """
    ).solve()
    times, targets = np.array([0, 0.5, 0.5, 2]), np.arange(1, 5)
    weights = np.exp(-0.1 * times)
    best = (weights * times * targets).sum() / (weights * times**2).sum()
    assert result.learned["a"] == pytest.approx(best, rel=1e-6)
    assert result.value.mean == pytest.approx((weights * (best * times - targets) ** 2).sum(), rel=1e-9)


def test_mean_field_control_splits_into_two_regulators():
    result = ctlc.compile(
        source="""
            state x = 1
            control u
            noise W
            horizon 1 steps 10
            dx = (E(x) + u) dt + 0.5 dW
            cost running = (x - E(x))^2 + 3 * E(x)^2 + u^2
        """
    ).solve()
    gap = mean = noise = 0.0
    for _ in range(10):
        noise += gap * 0.025
        gap, mean = 0.1 + gap / (1 + 0.1 * gap), 0.3 + 1.1**2 * mean / (1 + 0.1 * mean)
    assert result.value.mean == pytest.approx(mean + noise, rel=3e-3)


def test_a_volatility_is_recovered_from_option_prices():
    prices = [2 * stats.norm.cdf(0.15 * t**0.5) - 1 for t in (0.5, 1)]
    result = ctlc.compile(
        source="""
            param price = [0, 0]
            learn vol = 0.1 in [0, inf]
            state x = 0
            noise W
            horizon 1 steps 4
            dx = -vol^2 / 2 dt + vol dW
            cost at [0.5, 1] = (E(max(exp(x) - 1, 0)) - price)^2
        """
    ).solve(params={"price": prices})
    assert result.learned["vol"] == pytest.approx(0.3, abs=0.003)


def test_distances_between_normal_laws():
    result = ctlc.compile(
        source="""
            state x[2] ~ normal(0, 1)
            horizon 2
            next x = x
            report energy = energy_distance(x[0], normal(1, 1))
            report plane = energy_distance(x, normal(0, 2))
            cost running = mmd(x, normal(t, 1), 2)
        """
    ).solve(paths=40000)
    apart = 2 / np.sqrt(np.pi) * np.exp(-1 / 4) + special.erf(1 / 2)
    assert_covers(result.reports["energy"], 2 * apart - 4 / np.sqrt(np.pi), within=0.03)
    assert_covers(result.reports["plane"], np.sqrt(np.pi / 2) * (2 * 5**0.5 - 2**0.5 - 8**0.5), within=0.03)
    assert_covers(result.value, 2 * 4 / 6 * (1 - np.exp(-2 / 12)), within=0.02)


def test_a_fit_by_distance_keeps_its_noise():
    result = ctlc.compile(
        source="""
            learn m = 0
            learn s = 1 in [0, inf]
            state x = 0
            noise N ~ normal(0, 1)
            horizon 1
            next x = m + s * N
            cost terminal = energy_distance(x, normal(3, 0.2))
        """
    ).solve(iterations=400, paths=512, eval_paths=4096)
    assert [result.learned["m"], result.learned["s"]] == pytest.approx([3, 0.2], abs=0.01)


def test_a_mean_that_is_undefined_is_refused():
    solver = ctlc.compile(source="state x ~ normal(0, 1)\nhorizon 2\nnext x = x\ncost terminal = E(log(x))")
    with pytest.raises(ctlc.SolveError, match="line 4: the terminal cost is not finite"):
        solver.solve()
