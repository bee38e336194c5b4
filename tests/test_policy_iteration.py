"""policy_iteration, against Riccati's equation and closed forms."""

from pathlib import Path

import numpy as np
import pytest
from scipy import linalg

import ctlc
from ctlc.stdlib.runtime.endless.chains import Chains
from ctlc.stdlib.runtime.run import Run
from ctlc.stdlib.runtime.value.scaling import scaling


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


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_short_episodes_inherit_the_rest_and_a_quadratic_takes_one_newton_step(precision, monkeypatch):
    source = """
    state x[2] = 1; control u[2]; noise N[2] ~ normal(0, 0.3); horizon inf; discount factor 0.9
    next x = [x[0] + x[1], x[1]] + u + N; cost running = x @ x + 9 * (u @ u + u[0] * u[1]); basis polynomial(x, 2)
    """
    launches, launch = [], Run.launch
    monkeypatch.setattr(Run, "launch", lambda run, *given: launches.append(given[:2]) or launch(run, *given))
    result = compiled(source).solve("policy_iteration", paths=10000, length=1, iterations=25, precision=precision)
    a, b, r = 0.9**0.5 * np.array([[1, 1], [0, 1]]), 0.9**0.5 * np.eye(2), np.array([[9, 4.5], [4.5, 9]])
    exact = linalg.solve_discrete_are(a, b, np.eye(2), r)
    np.testing.assert_allclose(result.theta.mean[2:], [exact[0, 0], 2 * exact[0, 1], exact[1, 1]], rtol=0.03)
    assert ("episodes", precision) in launches
    assert launches.count(("lookahead", "float64")) <= 3 * 25  # the start, the Hessian, and the step


def test_the_gradient_of_episodes_sees_a_dead_zone():
    source = "state x = 0; control u; noise N ~ normal(0, 1); horizon inf; discount factor 0.9; next x = x + u + N"
    result = compiled(source + "; cost running = x^2 + 4 * abs(u)").solve("policy_iteration")
    x = np.linspace(-8, 8, 321)
    moves, h = np.exp(-((x[:, None] - x) ** 2) / 2), np.zeros_like(x)
    for _ in range(150):  # value iteration on a grid
        h = x**2 + (4 * np.abs(x[:, None] - x) + 0.9 * moves @ h / moves.sum(axis=1)).min(axis=1)
    assert result.value.mean == pytest.approx(h[160], rel=0.01)
    assert (result.h([2.0]) - result.h([0.0])) == pytest.approx(h[200] - h[160], rel=0.05)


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


def test_a_problem_is_taken_for_scale_free_only_if_every_term_is():
    solver = compiled("""
    param income = 0; param impact = 0; param loss = 0; param aversion = 3; state wealth = 1e6
    control eaten in [0, inf]; control held; noise R ~ normal(0.04, 0.2); noise U ~ uniform(0, 1); horizon inf
    next wealth = wealth + income + R * held - impact * held^2 - eaten - (loss if U < 0.001 else 0)
    discount factor 0.95; reward running = eaten^(1 - aversion) / (1 - aversion); solve policy_iteration
    """)

    def found(**params):
        return scaling(Chains(solver.restored_run("policy_iteration", params, {}, {})))

    assert found().power == -2 and found().amounts.all()
    assert found(aversion=0.5).power == 0.5
    assert not any([found(income=1e3), found(impact=1e-8), found(loss=1e3)])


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
