"""The dual bound against optima found in other ways, under good and poor policies."""

import functools

import numpy as np
import pytest
from scipy import optimize

import ctlc
from ctlc.stdlib.runtime import bound
from ctlc.stdlib.runtime.bound.inner import Inner
from ctlc.stdlib.runtime.bound.penalty import Penalty
from ctlc.stdlib.runtime.bound.solvers import interior_point, projected_gradient
from ctlc.stdlib.runtime.bound.stages import Stages
from ctlc.stdlib.runtime.display.table import summary
from ctlc.stdlib.runtime.result import Estimate, Result

REGULATOR = """
param Q = [[1, 0.2], [0.2, 0.5]]
state x[2] ~ normal([1, -0.5], 0.3)
control u
noise W[2]
horizon 1 steps 10
discount rate 0.3
dx = ([[0, 1], [-1, 0.5]] @ x + [0, 1] * u) dt + (0.3 + 0.4 * x + [0, 0.3] * u) dW
cost running = x @ Q @ x + 0.1 * u^2
cost terminal = x @ x
solve langevin
"""
THRUSTER = """
param fuel = 0.5
state x = 1.5
control u in [-1, 1]
noise W
horizon 2 steps 10
dx = u dt + 0.5 dW
cost running = x^2 + 0.1 * u^2 + fuel * abs(u)
cost terminal = x^2
solve langevin
"""
PRICES = 2 + np.sin(np.arange(24) / 2) + 0.5 * np.cos(np.arange(24) ** 2)
BATTERY = f"""
param price = {PRICES.tolist()}
state level = 0
control charge in [-min(level, 0.3), min(1 - level, 0.2)]
horizon 24
next level = level + charge
reward running = -price[t] * charge - 0.1 * abs(charge)
solve langevin
"""


@functools.cache
def solver(source, backend="numba"):
    return ctlc.compile(source=source, backend=backend)


def stages_of(source):
    """A problem's functions, without compiling a kernel."""
    stages = Stages(solver(source)._run("langevin", None, None))
    assert stages.is_convex()
    return stages


@functools.cache
def thruster_optimum():
    """Dynamic programming on a grid."""
    x, u, dt = np.linspace(-6, 7, 1301), np.linspace(-1, 1, 201)[:, None], 0.2
    kernel = np.exp(-((np.arange(-150, 151) * 0.01) ** 2) / (2 * 0.25 * dt))
    value = x**2
    for _ in range(10):
        expected = np.convolve(np.pad(value, 150, "edge"), kernel / kernel.sum(), "valid")
        value = ((x**2 + 0.1 * u**2 + 0.5 * abs(u)) * dt + np.interp(x + u * dt, x, expected)).min(axis=0)
    return np.interp(1.5, x, value)


def battery_optimum():
    """A linear program in what is bought and what is sold."""
    level = np.hstack([np.tri(24), -np.tri(24)])
    costs, limits = np.concatenate([PRICES + 0.1, 0.1 - PRICES]), [(0, 0.2)] * 24 + [(0, 0.3)] * 24
    return -optimize.linprog(costs, np.vstack([level, -level]), np.repeat([1, 0], 24), bounds=limits).fun


OPTIMA = {
    "regulator": (REGULATOR, lambda: solver(REGULATOR).solve("riccati").value.mean),
    "thruster": (THRUSTER, thruster_optimum),
}


@pytest.mark.parametrize("name", OPTIMA)
def test_the_bound_is_valid_and_tight_under_a_good_policy(name):
    source, optimum = OPTIMA[name]
    result = solver(source).solve()
    assert 0.992 * optimum() < result.bound.mean < optimum() + 3 * result.bound.stderr


@pytest.mark.parametrize("name", OPTIMA)
@pytest.mark.parametrize("iterations", [0, 2])
def test_the_bound_is_valid_under_a_poor_policy(name, iterations):
    source, optimum = OPTIMA[name]
    results = [solver(source).solve(iterations=iterations, seed=seed, eval_paths=20_000) for seed in range(5)]
    means, errors = np.array([(each.bound.mean, each.bound.stderr) for each in results]).T
    assert all(each.value.mean > 1.01 * optimum() for each in results)
    assert means.mean() < optimum() + 3 * np.linalg.norm(errors) / len(errors)


@pytest.mark.parametrize("iterations", [0, 30])
def test_without_noise_the_bound_is_the_optimum(iterations, backend):
    found = solver(BATTERY, backend).solve(iterations=iterations).bound
    assert found.stderr == 0 and battery_optimum() - 1e-9 <= found.mean < battery_optimum() + 1e-4


def test_each_back_end_bounds_a_noisy_problem(backend):
    found = solver(THRUSTER, backend).solve(iterations=60, eval_paths=20_000).bound
    assert 0.95 * thruster_optimum() < found.mean < thruster_optimum() + 3 * found.stderr


def test_there_is_no_bound_for_params_that_break_convexity_or_when_it_is_turned_off():
    quick = {"iterations": 2, "eval_paths": 256}
    assert solver(THRUSTER).solve(params={"fuel": -0.01}, **quick).bound is None
    assert solver(REGULATOR).solve(params={"Q": [[1, 2], [2, 1]]}, **quick).bound is None
    assert solver(THRUSTER).solve(bound_paths=0, **quick).bound is None


def test_the_penalty_has_mean_zero_under_another_policy_but_not_with_foresight():
    stages = stages_of(REGULATOR)
    rng = np.random.default_rng(0)

    def policy(t, x):
        return -x[:, 1:]

    penalty = Penalty(stages, stages.sample(policy, rng, 16), rng, pairs=1)
    own = stages.sample(policy, np.random.default_rng(1), 40_000)
    other = stages.sample(lambda t, x: np.sin(3 * x[:, :1]), np.random.default_rng(1), 40_000)
    slopes, moves = penalty.slopes(own, pairs=1), other.points - own.points
    adapted, ahead = (slopes * moves).sum(axis=(0, 2)), (slopes[:-1] * moves[1:]).sum(axis=(0, 2))
    assert abs(adapted.mean()) < 3 * adapted.std() / 200
    assert abs(ahead.mean()) > 10 * ahead.std() / 200


def _open_loop(domain, cost):
    return f"""
state x[3] = [2, -1, 0.5]
control u[3] {domain}
horizon 4
next x = 0.9 * x + 0.5 * u
cost running = {cost}
cost terminal = x @ x
solve langevin
"""


def _idle(t, x):
    return np.full((len(x), 3), 1 / 3)


@pytest.mark.parametrize(
    ("domain", "cost", "running", "limits"),
    [
        ("in ball(1)", "x @ x", lambda x, u: x @ x, [("ineq", lambda u: 1 - (u * u).sum(axis=1))]),
        ("in simplex", "u @ u", lambda x, u: u @ u, [("eq", lambda u: u.sum(axis=1) - 1), ("ineq", np.ravel)]),
        ("", "sum(cosh(u))", lambda x, u: np.cosh(u).sum(), []),
        ("in [0, inf]", "sum(u) + logsumexp(x)", lambda x, u: u.sum() + np.logaddexp.reduce(x), [("ineq", np.ravel)]),
    ],
)
def test_every_iterate_gives_a_bound_and_the_last_is_tight(domain, cost, running, limits):
    def total(actions):
        x, spent = np.array([2, -1, 0.5]), 0
        for u in actions.reshape(4, 3):
            x, spent = 0.9 * x + 0.5 * u, spent + running(x, u)
        return spent + x @ x

    constraints = [{"type": kind, "fun": lambda u, f=f: f(u.reshape(4, 3))} for kind, f in limits]
    optimum = optimize.minimize(total, np.full(12, 1 / 3), method="SLSQP", constraints=constraints, tol=1e-12).fun
    stages = stages_of(_open_loop(domain, cost))
    sample = stages.sample(_idle, np.random.default_rng(0), 1)
    for search in (projected_gradient, interior_point)[: 1 + stages.boxed]:
        with np.errstate(all="ignore"):
            found = [search(Inner(stages, sample, 0 * sample.points), 1.0, 1e-7, n)[0] for n in (1, 2, 4, 16, 200)]
        assert max(found) < optimum + 1e-7
    assert found[-1] > optimum - 1e-5


def test_a_problem_whose_cost_falls_without_end_gets_no_bound():
    stages = stages_of(_open_loop("in [0, inf]", "-1e-4 * u[0]").replace("x @ x", "x[1]^2"))
    assert bound.dual_bound(stages.run, _idle, Estimate(1.0, 0.0)) is None


def test_a_large_regulator_is_bounded_closely_under_its_exact_policy():
    source = """
const d = 40
state x[d] = 1
control u[d]
noise W[d]
horizon 1 steps 8
dx = (cos(outer(range(d), range(d) + 1)) @ x / sqrt(d) + u) dt + 0.5 dW
cost running = x @ x + 0.1 * u @ u
cost terminal = x @ x
solve langevin
"""
    exact = solver(source).solve("riccati")
    found = bound.dual_bound(stages_of(source).run, exact.policy, exact.value)
    assert found.mean == pytest.approx(exact.value.mean, rel=1e-6)


@pytest.mark.parametrize(
    ("value", "found", "words"),
    [
        ((101, 0.3), (100, 0.3), "within 1% of optimal"),
        ((101, 0.3), (100, 0.5), "within 1.9% of optimal"),
        ((-50, 0), (-50.1, 0), "within 0.2% of optimal"),
        ((0.2, 0), (-0.1, 0), "within 0.3 of optimal"),
    ],
)
def test_the_summary_says_how_close_the_value_is(value, found, words):
    assert words in summary("spec", Result("langevin", 0, value=Estimate(*value), bound=Estimate(*found)))
