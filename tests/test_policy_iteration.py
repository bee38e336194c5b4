"""policy_iteration, against Riccati's equation and closed forms."""

from pathlib import Path

import numpy as np
import pytest
from scipy import linalg

import ctlc


def compiled(source, backend="numba"):
    return ctlc.compile(source=source.replace("; ", "\n"), backend=backend)


def test_an_unstable_regulator_with_average_cost(backend):
    source = """
    param A = [[1.1, 0.2], [0, 1]]; state x[2] = 0; control u; noise N[2] ~ normal(0, 0.1); horizon inf
    next x = A @ x + [0, u] + N; cost running = x @ x + u^2; basis polynomial(x, 2)
    """
    result = compiled(source, backend).solve("policy_iteration", paths=2048)
    a, b = np.array([[1.1, 0.2], [0, 1]]), np.array([[0.0], [1.0]])
    exact = linalg.solve_discrete_are(a, b, np.eye(2), np.eye(1))
    gain = -np.linalg.solve(1 + b.T @ exact @ b, b.T @ exact @ a)
    assert result.converged
    np.testing.assert_allclose(result.policy(0, np.eye(2)), gain.T, rtol=0.03)
    assert result.value.mean == pytest.approx(0.01 * np.trace(exact), rel=3e-3)


def test_growth_with_a_bound_that_moves_and_no_basis(tmp_path):
    solver = ctlc.compile(Path(__file__).parent.parent / "specs" / "growth.ctl")
    result = solver.solve(paths=4096)
    constant = (np.log(0.62) + 0.38 / 0.62 * np.log(0.38)) / 0.05
    assert result.value.mean == pytest.approx(constant + np.log(0.1) / 0.62, abs=2e-3)
    paths = result.simulate(paths=50, steps=200)
    np.testing.assert_allclose(paths.controls["eaten"] / paths.states["harvest"][:, :-1], 0.62, atol=0.02)
    assert paths.cost.mean() == pytest.approx(result.value.mean, abs=0.3)
    result.save(tmp_path / "growth.npz")
    assert ctlc.load_result(tmp_path / "growth.npz").h([0.3]) == result.h([0.3])
    assert len(solver.solve(paths=512, iterations=3).history) == 3


def test_bang_bang_control_of_a_diffusion():
    source = "state x = 1; control u in [-1, 1]; noise W; horizon inf step 0.02; dx = u dt + dW; cost running = x^2"
    result = compiled(source + "; basis polynomial(x, 4)").solve("policy_iteration", paths=2048)
    assert result.policy(0, [[-0.5], [0.5], [40.0]]).ravel().tolist() == [1, -1, -1]
    assert 0.5 < result.value.mean < 0.52  # 0.5 in continuous time


def test_a_queue_whose_long_tail_the_fit_leaves_out():
    source = "state x = 1 in [0, inf]; control u in [0, inf]; noise N ~ exponential(1); horizon inf"
    result = compiled(source + "; next x = x + N - u; cost running = x + u^2 / 2").solve("policy_iteration")
    x, u = np.arange(300) / 10, np.arange(100) / 10
    arrivals, h = -np.diff(np.exp(-np.append(0, x[:150] + 0.05))), np.zeros(300)
    for _ in range(60):  # relative value iteration on a grid
        ahead = np.correlate(np.pad(h, (99, 149), "edge"), arrivals)
        h = (x[:, None] + u**2 / 2 + ahead[np.arange(300)[:, None] - np.arange(100) + 99]).min(axis=1)
        average, h = h[0], h - h[0]
    assert result.value.mean == pytest.approx(average, rel=0.01)


def test_a_search_that_goes_astray_goes_back():
    source = """
    state x = 3; state p = 0; control u in [-2, 2]; noise W; horizon inf step 0.05; discount rate 0.3
    dx = p dt; dp = (sin(x) - 0.1 * p + u) dt + 0.3 dW; cost running = 2 * (1 - cos(x)) + 0.1 * p^2 + 0.1 * u^2
    """
    result = compiled(source).solve("policy_iteration", seed=1)
    paths = result.simulate(paths=400, steps=500)
    assert result.value.mean == pytest.approx(paths.cost.mean(), rel=0.03)
    assert np.cos(paths.states["x"][:, -1]).mean() > 0.9  # it has swung up


def test_a_state_that_no_control_can_hold_is_refused():
    source = """
    state x[2] = 1; control u; noise N ~ normal(0, 1); horizon inf; discount factor 0.95
    next x = [1.2 * x[0] + N, x[1] + u]; cost running = x @ x + u^2; basis x^2
    """
    with pytest.raises(ctlc.SolveError, match="blew up|infinite|without bound"):
        compiled(source).solve("policy_iteration", paths=512, iterations=8)


def test_there_must_be_a_control_to_choose():
    with pytest.raises(ctlc.SpecError, match="no control to choose"):
        compiled("state x = 0; horizon inf; next x = x; cost running = x; solve policy_iteration")


def test_the_baseline_and_the_step_bias_of_a_regulator():
    result = ctlc.compile(
        source="""
            state x = 0
            control u
            noise W
            horizon inf step 0.2
            dx = (u - x) dt + dW
            cost running = x^2 + u^2
        """
    ).solve("policy_iteration")
    gain = -result.policy(0, [1.0])[0]

    def average_cost(gain, step):
        return (1 + gain**2) * step / (1 - (1 - step * (1 + gain)) ** 2)

    assert result.baseline.mean == pytest.approx(average_cost(0, 0.2), rel=0.01)
    assert result.step_bias.mean == pytest.approx(average_cost(gain, 0.1) - average_cost(gain, 0.2), rel=0.1)
