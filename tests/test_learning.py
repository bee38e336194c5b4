"""Learners in a simulated system: their regret, their posteriors and their planners."""

import pickle

import numpy as np
import pytest
from learning_samples import TRAP, solver_of, trap_cost
from scipy import interpolate, stats

import ctlc


def test_regret_of_a_fixed_belief_is_exact(backend):
    result = solver_of(TRAP, backend).solve("greedy", params={"doubt": 0}, episodes=5, replicas=2)
    cost, gains = trap_cost([1, 0])
    assert result.regret.mean == pytest.approx((cost - trap_cost([1, 1])[0]) * np.arange(1, 6))
    assert result.value.mean == pytest.approx(cost)
    assert result.policy(0.3, [2.0]) == pytest.approx(2 * gains[3])


def test_greedy_is_trapped_and_says_what_it_missed():
    result = solver_of(TRAP).solve("greedy", episodes=512)
    assert np.diff(result.regret.mean)[-1] > trap_cost([2**0.5, 0])[0] - trap_cost([1, 1])[0] - 0.02 > 0.05
    assert len(result.warnings) == 1
    assert "B[1]" in result.warnings[0] and "B[0]" not in result.warnings[0]


@pytest.mark.parametrize(
    ("algorithm", "low", "high"), [("pege", 1.7, 2.3), ("epsilon_greedy", 1.7, 2.3), ("thompson", 1, 2.3)]
)
def test_exploring_learners_escape(algorithm, low, high):
    result = solver_of(TRAP).solve(algorithm, episodes=4096, replicas=64)
    assert low < result.regret.mean[4095] / result.regret.mean[1023] < high
    assert result.learned["B"] == pytest.approx([1, 1], abs=0.1)
    assert not result.warnings


@pytest.mark.parametrize(
    ("options", "episodes"),
    [
        ({}, [0, 2, 5, 9]),
        ({"r": 2}, [0, 2, 7]),
        ({"schedule": "doubling"}, [0, 3, 8]),
        ({"schedule": [0, 3]}, [0, 1, 5, 9]),
    ],
)
def test_schedules(options, episodes):
    """With a prior that is certain and right, only exploration costs anything."""
    result = solver_of(TRAP).solve("pege", params={"guess": 1, "doubt": 0}, episodes=12, replicas=1, **options)
    assert np.flatnonzero(np.diff(result.regret.mean, prepend=0) > 1e-9).tolist() == episodes


def test_pathwise_regret_averages_to_the_expected_one():
    result = solver_of(TRAP).solve("pege", episodes=200, replicas=2000)
    paths = result.pathwise_regret["paths"]
    assert abs(paths[:, -1].mean() - result.regret.mean[-1]) < 4 * paths[:, -1].std() / 2000**0.5
    levels = result.pathwise_regret["levels"]
    assert result.pathwise_regret["quantiles"] == pytest.approx(np.quantile(paths, levels, axis=0))


def test_a_regret_that_one_replica_makes_up_is_flagged():
    source = """
    param b = 1
    unknown b ~ normal(1, 0.5)
    state x = 1
    control a
    noise W
    horizon 1 steps 10
    dx = b * a dt + dW
    cost running = x^2 + 1e-4 * a^2
    """
    assert "of the regret" in solver_of(source).solve("thompson", episodes=1, replicas=64).warnings[0]
    assert not solver_of(source).solve("thompson", episodes=1, replicas=8).warnings


def test_a_written_exploration_policy_is_what_runs():
    result = solver_of(TRAP + "explore a = [0, 2]").solve("pege", episodes=1, replicas=8)
    assert abs(result.regret.mean[0] - (4 + 5 - trap_cost([1, 1])[0])) < 4 * result.regret.stderr[0] < 0.2
    assert result.posterior["covariance"][0] == pytest.approx(np.diag([1, 1 / 5]))


@pytest.mark.torch
def test_back_ends_agree():
    ours, theirs = (solver_of(TRAP, each).solve("pege", episodes=60, replicas=64) for each in ("numba", "torch"))
    assert theirs.regret.mean == pytest.approx(ours.regret.mean, rel=1e-6)
    assert theirs.posterior["mean"] == pytest.approx(ours.posterior["mean"], abs=1e-6)


COUPLED = """
param A = [[-0.5, 1], [0, 0.3]]
param b = [0, 1]
param spread = 0.3
unknown A ~ normal(0, 1)
unknown b ~ normal(0, 1)
state x[2] ~ normal([101, 0], 1)
control u
noise W[2] correlation [[1, 0.7], [0.7, 1]]
horizon 1 steps 10
discount rate 0.5
let y = x - [100, 0]
dx = (A @ y + b * u + [t, 0]) dt + [0.5, 1 + spread * u] dW
reward running = -(y @ y + u^2 + 0.3 * u * y[0] + y[1])
reward terminal = -y[0]^2
"""


def test_posterior_regions_cover_the_truth_95_times_in_100():
    """Over truths drawn from the prior this holds exactly, however the episodes were chosen."""
    rng, solver, inside = np.random.default_rng(0), solver_of(COUPLED), []
    for seed in range(60):
        truth = rng.normal(size=6)
        params = {"A": truth[:4].reshape(2, 2), "b": truth[4:]}
        posterior = solver.solve("pege", params=params, episodes=15, replicas=32, seed=seed).posterior
        errors = (posterior["mean"] - truth)[..., None]
        inside.append((errors.mT @ np.linalg.solve(posterior["covariance"], errors)).ravel() < stats.chi2.ppf(0.95, 6))
    assert np.mean(inside) == pytest.approx(0.95, abs=0.025)


def test_the_quadratic_planner_agrees_with_riccati():
    solver = solver_of(COUPLED)
    result = solver.solve("thompson", episodes=20, replicas=4)
    known = solver.solve("riccati", params=result.learned)
    assert result.policy(0.4, [[99, 1], [102, 0]]) == pytest.approx(known.policy(0.4, [[99, 1], [102, 0]]))
    costs = result.simulate(paths=40000).cost
    assert abs(costs.mean() - result.value.mean) < 4 * costs.std() / 200
    assert (np.diff(result.regret.mean) >= 0).all()


def test_long_vectors():
    source = """
    param A = -eye(9) + 0.1
    unknown A ~ normal(0, 1)
    state x[9] = 1
    control u[9]
    noise W[9]
    horizon 1 steps 5
    dx = (A @ x + u) dt + dW
    cost running = x @ x + u @ u
    """
    solver = solver_of(source.replace("u[9]", "u").replace("u @ u", "u^2"))
    result = solver.solve("greedy", episodes=300, replicas=8)
    assert result.learned["A"] == pytest.approx(0.1 - np.eye(9), abs=0.12)
    assert result.value.mean == pytest.approx(solver.solve("riccati").value.mean, rel=1e-3)


SCALAR = """
param B = 1.5
param guess = 1.5
param doubt = 0
unknown B ~ normal(guess, doubt)
state x = 1
noise W
horizon 1 steps 20
"""
SHARES = np.linspace(1e-4, 1 - 1e-4, 301)
CONVEX = {
    "bounds, L1 and a nonlinear feature": (
        "control a in [-1, 2]\ndx = B * (sin(x) + a) dt + dW\ncost running = x^2 + 0.5 * abs(a) + 0.2 * a^2",
        np.linspace(-1, 2, 301),
        lambda x, a: 1.5 * (np.sin(x) + a),
        lambda x, a: x**2 + 0.5 * abs(a) + 0.2 * a**2,
    ),
    "entropy": (
        "control a[2] in simplex\ndx = B * (a[0] - a[1]) dt + dW\ncost running = 2 * sqrt(1 + x^2) + sum(a * log(a))",
        SHARES,
        lambda x, a: 1.5 * (2 * a - 1),
        lambda x, a: 2 * np.sqrt(1 + x**2) + a * np.log(a) + (1 - a) * np.log(1 - a),
    ),
}


def grid_value(drift, cost, choices):
    """The value of SCALAR at its start by dynamic programming on a grid, over the actions `choices(t, grid)`."""
    grid, (nodes, weights), value = (
        np.linspace(-7, 9, 161)[:, None],
        np.polynomial.hermite_e.hermegauss(9),
        np.zeros(161),
    )
    for step in reversed(range(20)):
        smoothed = interpolate.CubicSpline(grid[:, 0], value)(grid + nodes / 20**0.5) @ weights / weights.sum()
        actions = choices(step / 20, grid)
        ahead = interpolate.CubicSpline(grid[:, 0], smoothed)(grid + drift(grid, actions) / 20)
        value = (cost(grid, actions) / 20 + ahead).min(axis=1)
    return value[80]


@pytest.mark.parametrize("name", CONVEX)
def test_the_convex_planner_agrees_with_a_grid(name):
    lines, actions, drift, cost = CONVEX[name]
    solver, best = solver_of(SCALAR + lines), grid_value(drift, cost, lambda *_: actions)
    right = solver.solve("greedy", episodes=1, replicas=1)
    assert grid_value(drift, cost, lambda t, x: right.policy(t, x)[:, :1]) == pytest.approx(best, rel=2e-4)
    wrong = solver.solve("greedy", params={"guess": 0.5}, episodes=1, replicas=32)
    gap = grid_value(drift, cost, lambda t, x: wrong.policy(t, x)[:, :1]) - best
    assert abs(wrong.regret.mean[0] - gap) < 4 * wrong.regret.stderr[0] < gap


def test_mertons_investor_holds_the_same_share_at_any_wealth():
    solver = solver_of("""
        param mu = 0.05
        param gamma = 3
        unknown mu ~ normal(0.05, 0)
        state X = 500000
        control share in [0, 1]
        noise W
        horizon 20 steps 80
        dX = X * (0.02 + mu * share) dt + 0.35 * share * X dW
        reward terminal = X^(1 - gamma) / (1 - gamma)""")
    for gamma in (0.7, 1.001, 3):
        policy = solver.solve("greedy", params={"gamma": gamma}, episodes=1, replicas=1).policy
        assert policy(5, [[3e5], [6e5], [1e6]]) == pytest.approx(0.05 / 0.35**2 / gamma, rel=0.02)


def test_bounds_and_kinks_are_met_exactly():
    solver = solver_of(SCALAR + CONVEX["bounds, L1 and a nonlinear feature"][0])
    result = solver.solve("pege", params={"guess": 0, "doubt": 1}, episodes=100, replicas=4)
    assert result.policy(0.2, [[-4], [0], [3]]).ravel().tolist() == [2, 0, -1]
    assert result.learned["B"] == pytest.approx(1.5, abs=0.2)


def test_coupled_controls_in_a_ball(backend):
    """In one step with a quadratic cost, the best action solves a small problem of its own."""
    source = """
    param B = [[1, 0.8], [0, 1]]
    unknown B ~ normal([[1, 0.8], [0, 1]], 0)
    state x[2] ~ normal(0, 1)
    control a[2] in ball(1)
    noise n[2] ~ normal(0, 0.1)
    horizon 1
    next x = x + B @ a + n
    cost running = 0.1 * a @ a
    cost terminal = x @ x
    """
    policy, matrix = solver_of(source, backend).learner("greedy").ask(), np.array([[1, 0.8], [0, 1]])
    rim = np.stack([np.cos(angles := np.linspace(0, 2 * np.pi, 5000)), np.sin(angles)], axis=1)
    assert policy(0, [2, -1]) == pytest.approx(rim[np.square([2, -1] + rim @ matrix.T).sum(axis=1).argmin()], abs=0.05)
    inside = -np.linalg.solve(matrix.T @ matrix + 0.1 * np.eye(2), matrix.T @ [0.3, 0.2])
    assert policy(0, [0.3, 0.2]) == pytest.approx(inside, abs=0.02)


def test_a_policy_holds_no_closure():
    plans = solver_of(TRAP).solve("pege", episodes=3).policy.plans
    assert pickle.loads(pickle.dumps(plans)).tables.keys() == plans.tables.keys()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("B @ a dt", "(B[0] * B[1] * a[0]) dt", r"line 11: the drift of x is not linear in the unknown B"),
        ("B @ a dt", "sin(B @ a) dt", r"line 11: the drift of x is not linear in the unknown B"),
        ("+ dW", "+ B[0] dW", r"line 11: the noise of x depends on B"),
        ("x^2", "B[0] * x^2", r"line 13: the terminal cost depends on B"),
        ("x = 0", "x = B[0]", r"the initial value of x depends on B"),
        ("a[2]", "a[2] in [-1, B]", r"line 8: a bound of a depends on B"),
        ("x = 0", "x = 0 in [-1, 1]", r"the bounds of x hide steps"),
        ("B @ a dt", "sum(a) dt", r"line 5: no drift depends on B"),
        ("B @ a dt", "B @ tanh(a) dt", r"line 11: the planner needs the dynamics of x to be linear in the controls"),
        ("dx = B @ a dt + dW", "noise e ~ uniform(0, 1)\ndx = (B @ a + e) dt + dW", r"noise of x is not Gaussian"),
        ("unknown B ~ normal(guess, doubt)", "", r"nothing to learn"),
        ("horizon 1 steps count", "horizon inf", r"finite horizon"),
    ],
)
def test_refusals(old, new, message):
    with pytest.raises(ctlc.SpecError, match=message):
        ctlc.compile(source=TRAP.replace(old, new) + "solve pege")


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("pege", {"schedule": "fast"}),
        ("pege", {"schedule": [1.5]}),
        ("pege", {"schedule": []}),
        ("greedy", {"episodes": 0}),
        ("epsilon_greedy", {"epsilon": 2}),
    ],
)
def test_bad_options(algorithm, options):
    with pytest.raises(ctlc.SpecError, match=f"the option {next(iter(options))} cannot be"):
        solver_of(TRAP).solve(algorithm, **options)


@pytest.mark.parametrize(
    ("cost", "message"), [("-a @ a", "unbounded below"), ("(a @ a - 1)^2", "convex in the controls")]
)
def test_costs_that_no_planner_can_take(cost, message):
    with pytest.raises(ctlc.SolveError, match=f"line 12: .*{message}"):
        solver_of(TRAP.replace("= a @ a", f"= {cost}")).solve("pege")
