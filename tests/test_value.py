"""grad_lstd and lstd, against closed forms."""

import functools
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import linalg

import ctlc

QUICK = {"paths": 1024, "length": 400}
LINEAR = """
param a = 0.7; param alpha = 0.9; param centre = 0; param start = 0
state x = centre + start
noise N ~ normal(0, 1)
horizon inf; discount factor alpha
next x = centre + a * (x - centre) + N
cost running = (x - centre)^2
report square = (x - centre)^2
"""
SCALAR = "state x = 1; noise N ~ normal(0, 1); horizon inf; "


@functools.cache
def compiled(source, backend="numba"):
    return ctlc.compile(source=source.replace("; ", "\n"), backend=backend)


def assert_within_error(estimate, exact, largest_error):
    assert np.all(estimate.stderr < largest_error)
    assert np.all(np.abs(estimate.mean - exact) < 4.5 * estimate.stderr)


@pytest.mark.parametrize(
    ("algorithm", "trace"), [("grad_lstd", None), ("grad_lstd", 0.5), ("lstd", None), ("lstd", 0.8)]
)
def test_discounted_value_of_a_linear_chain(backend, algorithm, trace):
    result = compiled(LINEAR + "basis [x^2]", backend).solve(algorithm, params={"start": 2}, trace=trace, **QUICK)
    theta = 1 / (1 - 0.9 * 0.49)
    assert_within_error(result.theta, theta, 0.02)
    assert_within_error(result.value, theta * (4 + 9), 0.15)
    assert_within_error(result.reports["square"], 1 / 0.51, 0.05)
    assert result.h([2.0]) == pytest.approx(theta * (4 + 9), rel=0.02)
    np.testing.assert_allclose(result.grad_h([[1.0], [-2.0]]), [[2 * theta], [-4 * theta]], rtol=0.03)


def test_poissons_equation_and_its_control_variate():
    result = compiled(LINEAR + "basis [x^2]").solve(params={"alpha": 1})
    variance = 1 / 0.51
    assert_within_error(result.theta, variance, 2e-3)
    assert_within_error(result.value, variance, 1e-3)
    assert_within_error(result.asymptotic_variance["plain"], 2 * variance**2 * 1.49 / 0.51, 0.5)
    assert result.asymptotic_variance["controlled"].mean < result.asymptotic_variance["plain"].mean / 50
    assert result.h([0.0]) == pytest.approx(-(variance**2), rel=0.02)


@pytest.mark.parametrize("size", [2, 9])
def test_the_jacobian_is_not_transposed(size):
    source = f"""
    param F = zeros({size}, {size}); state x[{size}] ~ normal(0, 1); noise N[{size}] ~ normal(0, 1)
    horizon inf; discount factor 0.9; next x = F @ x + N; cost running = x @ x; basis polynomial(x[:2], 2)
    """
    matrix = 0.3 * np.eye(size)
    matrix[0, :2] = 0.7, 0.5
    result = compiled(source).solve(params={"F": matrix}, **QUICK)
    exact = linalg.solve_discrete_lyapunov(0.9**0.5 * matrix.T, np.eye(size))
    assert_within_error(result.theta, [0, 0, exact[0, 0], 2 * exact[0, 1], exact[1, 1]], 0.03)
    assert_within_error(result.value, 10 * np.trace(exact), 1)


def test_standard_errors_cover_the_truth():
    solver = compiled(LINEAR + "basis [x^2]")
    results = [solver.solve(seed=seed, params={"a": 0.9, "alpha": 1, "start": 30}, **QUICK) for seed in range(60)]
    for estimates in ([each.theta for each in results], [each.value for each in results]):
        scores = np.array([(each.mean - 1 / 0.19) / each.stderr for each in estimates])
        assert abs(scores.mean()) < 0.45
        assert 0.7 < scores.std() < 1.3


def test_the_bias_of_a_short_burn_in_is_in_the_error():
    solver = compiled(LINEAR + "basis [x^2]; cost running = 0.01 * x^4")  # the fit depends on where the states are
    settled, hasty = (solver.solve(params={"start": 30}, burn_in=steps, **QUICK) for steps in (None, 0))
    assert 10 * settled.theta.stderr < abs(hasty.theta.mean - settled.theta.mean) < 2 * hasty.theta.stderr
    assert "burn_in is too short" in hasty.warnings[0]


@pytest.mark.parametrize(("basis", "centre"), [("polynomial(x, 9)", 1e5), ("[x, x^2, x^3]", 1e4)])
def test_an_ill_conditioned_basis_far_from_the_origin(basis, centre):
    result = compiled(LINEAR + f"basis {basis}").solve(params={"centre": centre}, precision="float32", **QUICK)
    assert result.grad_h([centre + 1]) == pytest.approx(2 / 0.559, rel=0.02)
    assert result.h([centre]) == pytest.approx(9 / 0.559, rel=0.02)
    assert "float64 was used" in result.warnings[0]


def test_theta_is_that_of_the_written_monomials():
    result = compiled(LINEAR + "basis polynomial(x, 9)").solve(params={"centre": 0.5}, **QUICK)
    assert_within_error(result.theta, np.array([-1, 1, 0, 0, 0, 0, 0, 0, 0]) / 0.559, 0.03)


def test_a_degenerate_basis_gives_h_and_no_confident_theta():
    result = compiled(LINEAR + "basis [x, x^2, 2 * x^2, relu(x - 100)]").solve(**QUICK)
    assert result.grad_h([1.0]) == pytest.approx(2 / 0.559, rel=0.02)
    assert np.isinf(result.theta.stderr).tolist() == [False, True, True, True]


def test_a_diffusion_with_no_step_is_solved_in_continuous_time():
    source = "state x = 0; noise W; horizon inf; discount rate 500; dx = -1000 * x dt + sqrt(2000) dW"
    result = compiled(source + "; cost running = 1000 * x^2; basis [x^2]").solve()
    assert_within_error(result.theta, 0.4, 6e-4)
    assert "extrapolated" in result.warnings[0]


def test_a_slow_chain_with_noise_in_its_jacobian():
    """Its adjoints are taken in many launches, each of which must meet the noise of the run ahead."""
    source = SCALAR + "next x = (0.97 + 0.05 * N) * x + 0.2; cost running = x^2; basis [x, x^2]"
    square = 1 / (1 - 0.97**2 - 0.05**2)
    result = compiled(source).solve("grad_lstd", paths=256, length=2000, precision="float32")
    assert_within_error(result.theta, [0.4 * 0.97 * square / 0.03, square], 25)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_drift_with_no_slope_in_any_unit_of_time(unit):
    source = "param T = 1; state x = 0 in [0, inf]; noise W; horizon inf; dx = -1 / T dt + 1 / sqrt(T) dW"
    result = compiled(source + "; cost running = x; basis [x, x^2]").solve("lstd", params={"T": unit}, length=4000)
    assert_within_error(result.value, 0.5, 0.02)


def test_an_angle_may_wind_for_ever():
    source = "state x = 0; noise N ~ normal(0, 1); horizon inf; next x = x + N; cost running = cos(x)"
    result = compiled(source + "; discount factor 0.5; basis fourier(x, 1, 2 * pi)").solve(**QUICK)
    assert_within_error(result.theta, [1 / (1 - 0.5 * np.exp(-0.5)), 0], 0.01)


def test_gradients_have_far_less_variance_on_speed_scaling():
    solver = ctlc.compile(Path(__file__).parent.parent / "specs" / "speed_scaling.ctl")
    ours, theirs = solver.solve(**QUICK), solver.solve("lstd", trace=0.99, **QUICK)
    assert np.all(theirs.theta.stderr > 3 * ours.theta.stderr)
    assert abs(ours.value.mean - theirs.value.mean) < 0.02


def test_memory_does_not_grow_with_length():
    solver, peaks = compiled(LINEAR + "basis [x^2]"), []
    for length in (400, 800_000, 2_400_000):
        tracemalloc.start()
        solver.solve(paths=256, length=length)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("next x = x + N; cost running = x^2", "line 4: the chain is not ergodic"),
        ("next x = 1.5 * x + N; cost running = x^2", "line 4: the state x blew up"),
        ("next x = sqrt(x) + N; cost running = x^2", "line 4: the state x is undefined at t = 2"),
        ("next x = tanh(5 * x) + 0.05 * N; cost running = x", "line 4: .* from elsewhere it stays near -"),
        ("next x = exp(0.7 * N - 0.25) * x + 1; cost running = log(x)", "line 4: the second moment of the sensitivity"),
        ("next x = 0.5 * x + N; cost running = 1 if x > 1 else 0", "line 5: the cost jumps"),
        ("next x = 0.5 * floor(x) + N; cost running = x^2", "line 4: the next value of x jumps"),
        ("next x = 0.5 * x + 0 * N; cost running = x^2", "line 6: the basis is degenerate"),
    ],
)
def test_a_chain_that_cannot_be_trusted_is_refused(lines, cause):
    with pytest.raises(ctlc.SolveError, match=cause):
        compiled(f"{SCALAR}{lines}; basis [x]; solve grad_lstd").solve()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("state x = 0; horizon 5; next x = x; cost running = x", "needs an infinite horizon"),
        (SCALAR + "next x = N", "needs a running cost"),
        (SCALAR + "control u; next x = u + N; cost running = x", "no value for u"),
        (SCALAR + "next x = N + sin(t); cost running = x", "time"),
    ],
)
def test_a_problem_of_another_kind_is_refused(source, cause):
    with pytest.raises(ctlc.SpecError, match=cause):
        compiled(source + "; solve grad_lstd")


def test_mistakes_in_a_call():
    solver = compiled(LINEAR + "basis [x^2]")
    with pytest.raises(ctlc.SpecError, match="from 0 to 1"):
        solver.solve(trace=2)
    with pytest.raises(ctlc.SpecError, match="at most 1"):
        solver.solve(params={"alpha": 1.1})
    with pytest.raises(ctlc.SolveError, match="too short"):
        solver.solve(params={"a": 0.99}, burn_in=0, length=20)
    with pytest.raises(ctlc.SpecError, match=r"shape \(1,\)"):
        solver.solve(**QUICK).h([1.0, 2.0])
