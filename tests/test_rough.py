"""Problems where the gradient along a path misleads."""

import numpy as np
import pytest
from references import least_cost
from scipy.stats import norm

import ctlc


def test_a_policy_for_a_jump_in_the_cost():
    result = ctlc.compile(
        source="""
            state x = 0
            control u
            noise W
            horizon 1 steps 4
            dx = u dt + dW
            cost running = u^2
            cost terminal = 2 if x > 0 else 0
        """
    ).solve(eval_paths=400000)
    optimum = least_cost(
        np.linspace(-5, 5, 1000),
        np.linspace(-2, 0, 41),
        4,
        lambda x, u: x + u / 4,
        lambda x: 0 * x + 0.5,
        lambda x, u: u * u / 4,
        lambda x: 2.0 * (x > 0),
        0,
    )
    assert result.value.mean == pytest.approx(optimum, rel=0.01)


def test_a_policy_for_a_diffusion_that_sticks_at_zero():
    result = ctlc.compile(
        source="""
            state v = 0.1
            control u
            noise W
            horizon 1 steps 20
            dv = (0.04 + u - v) dt + sqrt(max(v, 0)) dW
            cost running = u^2
            cost terminal = (v - 0.5)^2
        """
    ).solve(eval_paths=400000, iterations=400, paths=2048)
    optimum = least_cost(
        np.r_[np.linspace(-0.5, 1, 300), np.linspace(1.02, 6, 100)],
        np.linspace(-0.6, 0.5, 45),
        20,
        lambda x, u: x + (0.04 + u - x) / 20,
        lambda x: np.sqrt(np.maximum(x, 0) / 20),
        lambda x, u: u * u / 20,
        lambda x: (x - 0.5) ** 2,
        0.1,
    )
    assert result.value.mean == pytest.approx(optimum, rel=0.015)


def test_a_barrier_that_few_paths_cross():
    result = ctlc.compile(
        source="""
            state x = -1
            control u
            noise W
            horizon 1 steps 25
            dx = (6 * x * (1 - x^2) + u) dt + 0.6 dW
            cost running = u^2 / 2
            cost terminal = (x - 1)^2
        """
    ).solve(particles=8)
    optimum = least_cost(
        np.linspace(-1.8, 1.8, 400),
        np.linspace(-1, 6, 57),
        25,
        lambda x, u: x + (6 * x * (1 - x * x) + u) / 25,
        lambda x: 0 * x + 0.12,
        lambda x, u: u * u / 50,
        lambda x: (x - 1) ** 2,
        -1,
    )
    assert result.value.mean == pytest.approx(optimum, rel=0.02)


def test_a_bang_bang_policy_is_not_left_short():
    """In a favourable game with little time, bold play is all but best. One search alone ends 2% below it."""
    source = """
        state x = 0.5
        control u in [0, 1]
        noise W
        horizon 1 steps 25
        dx = 0.2 * u dt + 0.6 * u dW
        stop when x >= 1 or x <= 0
        reward terminal = x >= 1
    """
    # The flow of bold play's density through the upper end, from its sine series.
    n = np.arange(1, 20)
    rates, tilt = 0.18 * (n * np.pi) ** 2 + 0.2**2 / 0.72, np.exp(0.1 / 0.36)
    late = tilt * (0.36 * n * np.pi * np.sin(n * np.pi / 2) * np.exp(-rates) / rates).sum()
    bold = 1 / (1 + tilt**-2) - late
    assert ctlc.compile(source=source).solve(particles=4).value.mean == pytest.approx(bold, rel=0.003)


def test_a_jump_that_no_noise_smooths_is_refused():
    source = "state x = 1\ncontrol u\nhorizon 3\nnext x = x + u\ncost running = x^2 + (1 if abs(u) > 0.1 else 0)"
    with pytest.raises(ctlc.SolveError, match="line 5: the cost jumps"):
        ctlc.compile(source=source).solve()


def test_a_chance_constraint():
    """With one step, the least push that leaves a tenth of the paths above 0.5."""
    result = ctlc.compile(
        source="""
            state x = 0
            control u
            noise W
            horizon 1 steps 1
            dx = u dt + dW
            cost running = u^2
            constraint terminal (1 if x > 0.5 else 0) <= 0.1
        """
    ).solve()
    assert result.policy(0, [0.0])[0] == pytest.approx(0.5 - 1.28155, abs=0.03)
    assert not any("same on all" in warning for warning in result.warnings)


def test_a_jump_in_a_cost_at_a_given_time():
    source = "learn a = 0\nstate x = 0\nnoise W\nhorizon 2 steps 2\ndx = a dt + dW\ncost at 1 = (x > 0) + a^2 / 2"
    assert ctlc.compile(source=source).solve().learned["a"] == pytest.approx(-0.3722, abs=0.03)


SKEWED = "learn a = 0\nstate x = 0\nnoise W\nhorizon 1 steps 1\ndx = (1 + a) dW\n"


def test_a_jump_where_a_path_passes_a_mean():
    """Alone, a path is always at its own mean."""
    result = ctlc.compile(source=SKEWED + "cost terminal = E(x > E(x) + 1) + a^2 / 2").solve(
        iterations=100, eval_paths=1024
    )
    choices = np.linspace(-0.9, 0, 901)
    assert result.learned["a"] == pytest.approx(
        choices[np.argmin(norm.sf(1 / (1 + choices)) + choices**2 / 2)], abs=0.03
    )


def test_a_jump_in_a_mean_itself_is_refused():
    with pytest.raises(ctlc.SolveError, match="line 6: the cost jumps"):
        ctlc.compile(source=SKEWED + "cost terminal = (1 if E(x^2) > 0.8 else 0) + a^2").solve()


def test_a_jump_that_is_only_reported_is_no_trouble():
    source = SKEWED.replace("learn a = 0", "weights w\nlet a = avg(w)")
    result = ctlc.compile(source=source + "cost terminal = x^2 + a^2\nreport high = E(x > 1)").solve(
        iterations=60, eval_paths=1024
    )
    assert result.particles["w"].mean() == pytest.approx(-0.5, abs=0.03)
