"""The gallery's practical problems, each solved with no options and set against a reference or a sensible rule."""

from pathlib import Path

import numpy as np
import pytest
from scipy import linalg, optimize, stats

import ctlc

SPECS = Path(__file__).parent.parent / "specs"


def solved(name):
    result = ctlc.compile(SPECS / f"{name}.ctl").solve()
    assert result.converged
    return result


def test_hedging_beats_the_black_scholes_delta():
    rng, price, held, pnl = np.random.default_rng(0), np.full(100000, 100.0), 0.0, 0.0
    for day in range(20):
        spread = 0.2 * np.sqrt((20 - day) / 250)
        delta = stats.norm.cdf(np.log(price / 100) / spread + spread / 2)
        moved = price * np.exp(0.2 / 250**0.5 * rng.standard_normal(price.size) - 0.04 / 500)
        pnl, price, held = pnl + delta * (moved - price) - 0.002 * price * np.abs(delta - held), moved, delta
    worst_tenth = np.sort(np.maximum(price - 100, 0) - pnl)[-10000:].mean()
    assert 0.8 * worst_tenth < solved("hedging_cvar").value.mean < 0.97 * worst_tenth


def test_execution_matches_riccati():
    exact = ctlc.compile(SPECS / "execution.ctl").solve("riccati").value.mean
    assert solved("execution").value.mean == pytest.approx(exact, rel=1e-3)


def test_the_battery_matches_dynamic_programming():
    """Whole units suffice, as the capacity and the power are whole."""
    forecast, gaps = ctlc.compile(SPECS / "battery.ctl").params["forecast"], np.linspace(-60, 60, 241)
    draws, weights = np.polynomial.hermite_e.hermegauss(41)
    values = np.zeros((5, gaps.size))
    for price in forecast[::-1]:
        ahead = [np.interp(0.7 * gaps[:, None] + 8 * draws, gaps, row) @ weights / weights.sum() for row in values]
        moves = [[move for move in (-1, 0, 1) if 0 <= level + move <= 4] for level in range(5)]
        values = [np.max([ahead[n + m] - (price + gaps) * m - 3 * abs(m) for m in moves[n]], 0) for n in range(5)]
    assert solved("battery").value.mean == pytest.approx(values[0][120], rel=3e-3)


def test_the_epidemic_fits_the_hospitals_for_less_than_constant_distancing():
    def peak(distancing):
        susceptible, infected, most = 999000, 1000, 0
        for _ in range(120):
            new = 0.6 * (1 - distancing) * susceptible * infected / 1e6
            susceptible, infected, most = susceptible - new, 0.8 * infected + new, max(most, infected)
        return 0.03 * most

    result = solved("epidemic")
    assert 0.03 * result.simulate(paths=4000).states["I"].mean(axis=0).max() == pytest.approx(2000, rel=0.01)
    assert result.value.mean < 0.5 * 240 * optimize.brentq(lambda d: peak(d) - 2000, 0, 0.8) ** 2


def test_the_pole_ends_upright():
    result = solved("cart_pole")
    assert result.reports["height"].mean > 0.999
    assert result.value.mean < result.baseline.mean / 10


def test_the_quadrotor_beats_its_linear_regulator():
    slopes, pushes = np.zeros((12, 12)), np.zeros((12, 4))
    slopes[:3, 3:6] = slopes[6:9, 9:] = np.eye(3)
    slopes[3, 7], slopes[4, 6], pushes[5] = 9.81, -9.81, 2
    pushes[9:] = np.array([[0, 1, 0, -1], [-1, 0, 1, 0], [1, -1, 1, -1]]) * [[0.17 / 0.0032]] * [[1], [1], [0.0548]]
    a, b = np.eye(12) + 0.02 * slopes, 0.02 * pushes
    cost = linalg.solve_discrete_are(a, b, np.diag(np.repeat([1, 0.1, 1, 0.01], 3)), 0.1 * np.eye(4))
    gain = np.linalg.solve(0.1 * np.eye(4) + b.T @ cost @ b, b.T @ cost @ a)
    rule = f"policy thrust = mass * g / 4 - {gain.tolist()} @ concat(position, velocity, angles, rates)"
    text = (SPECS / "quadrotor.ctl").read_text().replace("solve langevin", rule)
    regulator = ctlc.compile(source=text).solve(paths=4000).value.mean
    assert 0.8 * regulator < solved("quadrotor").value.mean < regulator
