"""The mean of interacting actions, against quadrature of the Gibbs law in the last step, whose cost to go is known."""

import functools
import pickle
from dataclasses import replace

import numpy as np
import pytest
from kept_samples import solver_of
from scipy import optimize, special
from test_deployment import by_numpy_file, policy_of

import ctlc
from ctlc.stdlib.runtime.relaxed import quick
from ctlc.stdlib.runtime.relaxed.policy import Policy

BALL = """
    param tau = 0.3
    param price = 1
    state x[3] = 0.5
    control u[3] in ball(2)
    control v in [-inf, 1]
    noise W[3]
    reference v ~ gibbs(-v)
    entropy tau
    horizon 0.5 steps 2
    dx = (u + [v, 0, 0]) dt + 0.5 dW
    cost running = price * u @ u + v^2
    cost terminal = 2 * x @ x"""
STATES = np.array([[0, 0, 0], [0.5, 0.2, -0.1], [-1, 1, 0.5], [3, 0, -2], [-20, 10, 5.0]])


@functools.cache
def solved(**params):
    return solver_of(BALL).solve("relaxed", params=params, iterations=1, paths=256, eval_paths=64)


def mean_and_variance(values, logs):
    weights = special.softmax(logs)
    mean = (weights * values).sum()
    return mean, (weights * (values - mean) ** 2).sum()


def by_quadrature(x, tau, price):
    """The mean action and the law's deviation. The law of u is symmetric about the slope of the cost to go."""
    nodes, weights = np.polynomial.legendre.leggauss(200)
    radius, cosine, v = 1 + nodes[:, None], nodes, 1 - np.geomspace(1e-9, 100, 20000)

    def law(slope):
        steepness = np.linalg.norm(slope)
        logs = np.log(np.outer(weights, weights) * radius**2) - (price * radius + steepness * cosine) * radius / tau
        along, square = mean_and_variance(radius * cosine, logs)[0], mean_and_variance(radius**2, logs)[0]
        mean, variance = mean_and_variance(v, np.log(1 - v) + v - (v + slope[0]) * v / tau)
        return np.append(along * slope / steepness, mean), np.sqrt(square - along**2 + variance)

    def excess(slope):
        action = law(slope)[0]
        return 4 * (x + 0.25 * (action[:3] + np.eye(3)[0] * action[3])) - slope

    found = optimize.root(excess, 2 * x + 0.1)
    assert np.abs(found.fun).max() < 1e-6
    return law(found.x)


def searching(policy):
    """As if the solve had had to look for each law in its whole window."""
    steps = [replace(step, effort=replace(step.effort, flows=0), scale=1 + 0 * step.scale) for step in policy._steps]
    return Policy(policy._engine, steps, quick=True)


@pytest.mark.parametrize(("tau", "price"), [(0.3, 1), (0.03, 0.1)])
def test_the_mean_action_is_that_of_quadrature_near_and_far(tau, price, monkeypatch):
    policy = solved(tau=tau, price=price).policy
    monkeypatch.setattr(Policy, "_generous", None)  # the solve's own cloud
    for x, action in zip(STATES, policy(0.25, STATES), strict=True):
        exact, deviation = by_quadrature(x, tau, price)
        assert np.linalg.norm(action - exact) < 0.015 * deviation
        assert np.linalg.norm(action[:3]) <= 2 and action[3] <= 1


def test_the_answer_is_the_same_however_it_is_asked_for(tmp_path, monkeypatch):
    result = solved(tau=0.3, price=1)
    expected = result.policy(0.25, STATES)
    result.save(tmp_path / "r.npz")
    for policy in (
        result.policy,
        ctlc.load_result(tmp_path / "r.npz").policy,
        pickle.loads(pickle.dumps(result)).policy,
    ):
        assert (np.array([policy(0.25, x) for x in STATES]) == expected).all()
    assert by_numpy_file(result.policy, tmp_path)(0.25, STATES) == pytest.approx(expected, rel=1e-9, abs=1e-12)
    monkeypatch.setattr(type(result.policy.shortcuts()[0].decision), "compiled", property(lambda _: None))
    without_numba = Policy(result.policy._engine, result.policy._steps, quick=True)
    assert without_numba(0.25, STATES) == pytest.approx(expected, rel=1e-9, abs=1e-12)


@pytest.fixture
def hurried(monkeypatch):
    """A policy whose cloud has too few flows to reach the furthest states, and one as earlier releases saved it."""
    monkeypatch.setattr(quick, "_FLOWS", 2)
    policy = solved(tau=0.3, price=1).policy
    return Policy(policy._engine, policy._steps, quick=True), Policy(policy._engine, policy._steps)


def test_the_solves_own_cloud_answers_where_the_quick_one_has_not_converged(hurried, tmp_path):
    found, clouds = (each(0.25, STATES) for each in hurried)
    assert (found[-1] == clouds[-1]).all() and (found[1] != clouds[1]).all()
    assert np.array([hurried[0](0.25, x) for x in STATES]) == pytest.approx(found, rel=1e-9, abs=1e-12)
    assert by_numpy_file(hurried[0], tmp_path)(0.25, STATES) == pytest.approx(found, rel=1e-9, abs=1e-12)


@pytest.mark.torch
def test_the_torch_module_has_slopes_whichever_cloud_answers(hurried):
    import torch

    policy, states = hurried[0], STATES[[1, -1]]
    actions = policy.to_torch()(0.25, x := torch.tensor(states, requires_grad=True))
    assert actions.detach().numpy() == pytest.approx(policy(0.25, states), rel=1e-9)
    slopes = (policy(0.25, states + 1e-6) - policy(0.25, states - 1e-6)).sum(axis=1) / 2e-6
    assert torch.autograd.grad(actions.sum(), x)[0].sum(axis=1).numpy() == pytest.approx(slopes, rel=1e-4)


def test_a_law_that_was_searched_for_gets_one_cloud_only_if_it_has_one_mode():
    policy = searching(solved(tau=0.3, price=1).policy)
    assert np.isfinite(policy._shortcuts(1, STATES.T)).all()
    engine = replace(policy._engine, run=policy.run.with_params({"price": -1}))
    assert np.isnan(Policy(engine, policy._steps, quick=True)._shortcuts(1, STATES.T)).all()


def test_a_law_with_several_modes_is_weighed_over_its_whole_window():
    policy, a = searching(policy_of("cloud")), np.linspace(-3, 3, 301)
    squares, first, pushes = a[:, None] ** 2 + a**2, a[:, None], a[:, None] + a

    def mean(slope):
        return mean_and_variance(first, -((squares - 1) ** 2 + slope * pushes) / 0.5 - squares / 2)[0]

    for x in (-0.1, 0.4, 2.0):
        exact = optimize.brentq(lambda m, x=x: mean(2 * (x + 0.5 * m)) - m, -2, 2)
        assert policy._shortcuts(3, np.array([[x]])) == pytest.approx(exact, abs=1e-3)
