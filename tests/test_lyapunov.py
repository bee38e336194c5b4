"""lyapunov against closed forms and published exponents."""

import functools
from pathlib import Path

import numpy as np
import pytest

import ctlc

SPECS = Path(__file__).parent.parent / "specs"
HENON = """
param unit = 1
param b = 0.3
state x[2] = 0
horizon inf
next x = [1 - 1.4 * x[0]^2 + x[1] / unit, b * unit * x[0]]
"""
PRODUCT = "state x = 1\nnoise N ~ uniform(0.5, 1.2)\nhorizon inf\nnext x = N * x + 1"
SPROTT = [0.41922, -1.62319]  # Chaos and Time-Series Analysis


@functools.cache
def compiled(source, backend="numba"):
    return ctlc.compile(source=f"{source}\nsolve lyapunov", backend=backend)


def assert_near(estimate, exact, tolerance):
    assert estimate.mean == pytest.approx(exact, abs=tolerance)
    assert (np.abs(estimate.mean - exact) <= 5 * estimate.stderr + 1e-5).all()


@pytest.mark.parametrize("unit", [1, 1e9])
def test_henon_map(backend, unit):
    found = compiled(HENON, backend).solve(params={"unit": unit}, length=1000).exponents
    assert_near(found, SPROTT, 0.002)
    assert found.mean.sum() == pytest.approx(np.log(0.3), abs=1e-9)


def test_a_singular_jacobian_has_minus_infinity():
    found = compiled(HENON).solve(params={"b": 0}).exponents
    assert np.isfinite(found.mean[0]) and found.mean[1] == -np.inf


def test_a_burst_that_the_pilot_did_not_see_loses_no_vector():
    source = """
    state n = 0\nstate x[2] = 0\nhorizon inf\nnext n = (n + 1) % 1000
    next x = x - (0.99 if n >= 960 else 0) * [1, 1] * (x[0] + x[1]) / 2
    """
    found = compiled(source).solve(length=20000, paths=8).exponents.mean
    assert found[2] == pytest.approx(0.04 * np.log(0.01), rel=1e-3)


def test_many_states_and_a_count(backend):
    source = "state x[10] = 1\nnoise N[10] ~ normal(0, 1)\nhorizon inf\n"
    source += "next x = (range(10) + 1) / 8 * x + x[9] / 8 * (range(10) < 9) + N"
    exact = np.log(np.arange(10, 0, -1) / 8)
    assert_near(compiled(source, backend).solve(paths=16).exponents, exact, 1e-4)
    assert_near(compiled(source, backend).solve(paths=16, count=2).exponents, exact[:2], 1e-4)


def test_lorenz_with_no_step_has_the_exponents_of_the_equation():
    assert_near(ctlc.compile(SPECS / "lorenz.ctl").solve(paths=128, length=8000).exponents, [0.9056, 0, -14.5723], 0.03)


def test_a_coarse_step_is_pointed_out():
    result = compiled("state x = 1\nhorizon inf step 0.25\ndx = -x dt").solve()
    assert result.exponents.mean == pytest.approx([4 * np.log(0.75)])
    assert result.step_bias.mean == pytest.approx([8 * np.log(0.875) - 4 * np.log(0.75)])
    assert "half that step" in result.warnings[0]


def test_geometric_brownian_motion():
    result = compiled("state x = 1\nnoise W\nhorizon inf\ndx = 0.1 * x dt + x dW").solve(p=2, length=600, paths=16384)
    assert_near(result.exponents, [-0.4], 0.1)
    assert_near(result.moment_exponents, [1.2], 0.15)


def test_moment_exponents_of_a_random_product(backend):
    p = np.array([0, -3, 10])
    result = compiled(PRODUCT, backend).solve(p=list(p), length=40)
    assert_near(result.moment_exponents, np.log((1.2 ** (p + 1) - 0.5 ** (p + 1)) / (0.7 * (p + 1))), 0.01)


def test_the_largest_moment_may_lie_in_a_direction_that_paths_leave():
    source = "state x[2] = 1\nnoise N ~ lognormal(-0.5, 0.8)\nhorizon inf\nnext x = [exp(-0.1), N] * x"
    result = compiled(source).solve(p=2, length=100)
    assert_near(result.exponents, [-0.1, -0.5], 0.01)
    assert_near(result.moment_exponents, [0.28], 0.01)


def test_standard_errors_cover_the_exact_exponent():
    exact = (1.2 * np.log(1.2) - 0.5 * np.log(0.5)) / 0.7 - 1
    runs = [compiled(PRODUCT).solve(seed=seed, paths=64, length=200).exponents for seed in range(100)]
    assert 0.8 < np.std([(run.mean[0] - exact) / run.stderr[0] for run in runs]) < 1.25


def test_the_gallery_has_a_pareto_tail():
    p = np.array([1, 2, 3])
    assert_near(
        ctlc.compile(SPECS / "random_growth.ctl").solve(length=100).moment_exponents, 0.02 * p**2 - 0.05 * p, 0.002
    )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("state x = 2\nhorizon inf\nnext x = x^2", {}, "line 3: the state x blew up"),
        ("state x ~ uniform(-2, 2)\nhorizon inf step 0.01\ndx = (x + 1) * x * (2 - x) dt", {}, "several attractors"),
        ("state x = 1\nnoise N ~ normal(0, 1)\nhorizon inf\nnext x = N * x", {"p": -1.5, "length": 64}, "is infinite"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(ctlc.SolveError, match=message):
        compiled(source).solve(**options)


@pytest.mark.parametrize(
    "options", [{"p": "two"}, {"p": [1, np.inf]}, {"p": [[1], [2, 3]]}, {"count": 2}, {"paths": 1}]
)
def test_bad_options(options):
    with pytest.raises(ctlc.SpecError, match="cannot be"):
        compiled(PRODUCT).solve(**options)
