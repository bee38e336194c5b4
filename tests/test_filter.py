"""filter against the Kalman filter, Bayes' rule on a grid, and the closed form of the gain."""

import functools
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse, stats

import ctlc

SPECS = Path(__file__).parent.parent / "specs"

LINEAR = """
param unit = [1, 1, 1]
param origin = 0
param s = 0.3
param A = [[-0.5, 1, 0], [-1, -0.2, 0], [0, 0.5, -1]]
state x[3] ~ normal(origin, unit)
noise W[3]
noise V[2] correlation 0.6
horizon 1 steps 50
let y = (x - origin) / unit
dx = unit * (A @ y) dt + unit * [0, 0.5, 1] dW
observe dZ = [y[0], y[0] + t * y[2]] dt + s dV
"""
SCALAR = """
param well = 0
param sigma = 0
param h = [1, 0, 0]
param s = 0.5
param mode = 1
param width = 0.45
state x ~ mixture([0.5, 0.5], normal(-mode, width), normal(mode, width))
noise W
noise V
horizon 1 steps 50
dx = well * (x - x^3) dt + sigma dW
observe dZ = dot(h, [x, x^2, x^3]) dt + s dV
report above = 1 if x > 0 else 0
"""
SMALL = "state x ~ normal(0, 1)\nnoise V\nhorizon 1 steps 10\ndx = 0 dt\n"


@functools.cache
def compiled(source, backend="numba"):
    return ctlc.compile(source=source, backend=backend)


def kalman(increments, s, dt=0.02):
    step = np.eye(3) + dt * compiled(LINEAR).params["A"]
    noise = s**2 * dt * np.array([[1, 0.6], [0.6, 1]])
    means, covariances = [np.zeros(3)], [np.eye(3)]
    for k, dz in enumerate(increments):
        sensor, mean, covariance = dt * np.array([[1, 0, 0], [1, 0, k * dt]]), means[-1], covariances[-1]
        gain = covariance @ sensor.T @ np.linalg.inv(sensor @ covariance @ sensor.T + noise)
        means.append(step @ (mean + gain @ (dz - sensor @ mean)))
        covariances.append(step @ (covariance - gain @ sensor @ covariance) @ step.T + dt * np.diag([0, 0.25, 1]))
    return np.array(means), np.array(covariances)


def grid_filter(increments, params, dt=0.02):
    """The grid, and the posterior on it at each time."""
    p = compiled(SCALAR).params | params
    x = np.linspace(-4, 4, 801 if p["sigma"] else 40_001)
    laws = [stats.norm.pdf(x, -p["mode"], p["width"]) + stats.norm.pdf(x, p["mode"], p["width"])]
    moves = sparse.eye(len(x))
    if p["sigma"]:
        moves = stats.norm.pdf(x[:, None], x + p["well"] * (x - x**3) * dt, p["sigma"] * dt**0.5)
    for dz in increments:
        logs = -((dz - np.dot(p["h"], [x, x**2, x**3]) * dt) ** 2) / (2 * p["s"] ** 2 * dt)
        laws.append(moves @ (laws[-1] / laws[-1].sum() * np.exp(logs - logs.max())))
    return x, np.array(laws) / np.sum(laws, axis=1, keepdims=True)


def assert_follows_grid(result, params, tolerance):
    x, laws = grid_filter(result.observations, params)
    mean = laws @ x
    deviation = np.sqrt(laws @ x**2 - mean**2)
    assert np.abs((result.mean[:, 0] - mean) / deviation).max() < tolerance
    assert np.abs(np.sqrt(result.covariance[:, 0, 0]) / deviation - 1).max() < tolerance
    assert result.reports["above"].mean == pytest.approx(laws[-1, x > 0].sum(), abs=tolerance / 2)


@pytest.mark.parametrize(
    "params", [{}, {"s": 1e-4}, {"unit": [1e-3, 1, 1e4], "origin": 1e4}], ids=["plain", "informative", "units"]
)
def test_a_linear_model_gives_the_kalman_filter(backend, params):
    result = compiled(LINEAR, backend).solve(params=params, seed=3)
    unit = np.array(params.get("unit", np.ones(3)))
    means, covariances = kalman(result.observations, params.get("s", 0.3))
    deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    assert np.abs(((result.mean - params.get("origin", 0)) / unit - means) / deviations).max() < 0.08
    gaps = result.covariance / np.outer(unit, unit) - covariances
    assert np.abs(gaps / deviations[:, None] / deviations[..., None]).max() < 0.08
    assert np.abs(((result.truth - params.get("origin", 0)) / unit - means) / deviations).max() < 5
    assert (result.method, result.warnings) == ("feedback", [])


def test_a_linear_model_has_the_kalman_gain():
    result = compiled(LINEAR).solve()
    covariance = kalman(result.observations, 0.3)[1][-1]
    exact = covariance @ np.array([[1, 0, 0], [1, 0, 1]]).T @ np.linalg.inv(0.09 * np.array([[1, 0.6], [0.6, 1]]))
    assert result.gain([0, 0, 0]) == pytest.approx(exact, abs=0.05 * np.abs(exact).max())
    assert result.gain(np.zeros((5, 3))).shape == (5, 3, 2)
    with pytest.raises(ctlc.SpecError, match=r"shape \(3,\)"):
        result.gain([0, 0])


def test_particles_may_be_in_float32():
    result = compiled(LINEAR).solve(precision="float32", particles=4000)
    assert (np.abs(result.mean - kalman(result.observations, 0.3)[0]) < 5 * result.mean_stderr).all()


def test_a_fast_drift_does_not_swamp_a_small_spread():
    source = SMALL.replace("0 dt", "1e9 dt") + "observe dZ = (x - 1e9 * t) dt + dV"
    result = compiled(source).solve(observations=np.zeros(10))
    assert result.covariance[:, 0, 0] == pytest.approx(1 / (1 + np.arange(11) / 10), rel=0.05)


def test_feedback_moves_mass_between_modes_with_the_gain_of_poissons_equation(backend):
    result = compiled(SCALAR, backend).solve(observations=np.full(50, 0.01))
    assert result.method == "feedback" and result.truth is None
    assert_follows_grid(result, {}, 0.05)
    x, laws = grid_filter(result.observations, {})
    exact = -np.cumsum(laws[-1] * (x - laws[-1] @ x)) * (x[1] - x[0]) / laws[-1] / 0.25
    points = np.array([0.0, 0.5, 1.0])
    assert result.gain(points[:, None])[:, 0] == pytest.approx(np.interp(points, x, exact), rel=0.15)


@pytest.mark.parametrize(
    "params",
    [
        {"well": 1, "sigma": 0.7},
        {"width": 0.02, "s": 1},
        {"h": [0, 1, 0], "sigma": 0.5, "s": 0.1},
        {"h": [1, 0, 0.3], "s": 0.005},
    ],
    ids=["double well", "far modes", "hidden sign", "informative"],
)
def test_nonlinear_models_follow_bayes_rule(params):
    assert_follows_grid(compiled(SCALAR).solve(params=params, seed=1), params, 0.1)


def test_feedback_answers_where_weights_collapse():
    source = "state x[8] ~ uniform(0, 1)\nnoise V[8]\nhorizon 1 steps 4\ndx = 0 dt\nobserve dZ = exp(x) dt + 1e-3 dV"
    hidden = np.linspace(0.2, 0.8, 8)
    result = compiled(source).solve(observations=np.tile(np.exp(hidden) / 4, (4, 1)))
    deviations = 1e-3 / np.exp(hidden)
    assert np.abs((result.mean[-1] - hidden) / deviations).max() < 0.1
    assert np.sqrt(np.diag(result.covariance[-1])) == pytest.approx(deviations, rel=0.05)
    assert "weights collapse" in result.warnings[0]


def test_a_posterior_that_no_filter_follows_is_refused():
    source = "state x[4] ~ normal(0, 1)\nnoise V[4]\nhorizon 1 steps 4\ndx = 0 dt\nobserve dZ = x^2 dt + 1e-3 dV"
    with pytest.raises(ctlc.SolveError, match="line 5: the filter lost the posterior"):
        compiled(source).solve()


def test_a_known_start_bounds_and_a_policy():
    source = """
    state x = 0 in [0, inf]
    state clock = 5
    control u
    policy u = -x
    noise W[2]
    horizon 1 steps 20
    dx = u dt + dW[0]
    dclock = dt
    observe dZ = x dt + 1e3 dW[1]
    """
    result, prior = compiled(source).solve(), compiled(source + "report end = x").solve("simulate", paths=50_000)
    assert result.particles["x"].min() >= 0
    assert result.mean[-1] == pytest.approx([prior.reports["end"].mean, 6], abs=0.02)
    assert np.abs(result.covariance[:, 1]).max() < 1e-12


def test_a_sum_in_place_of_increments_is_noticed():
    sums = np.cumsum(compiled(LINEAR).solve().observations, axis=0)
    assert "increments dZ and not Z" in compiled(LINEAR).solve(observations=sums).warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observations": np.zeros((51, 2))}, r"must have shape \[50, 2\]"),
        ({"observations": np.zeros(50)}, r"must have shape \[50, 2\]"),
        ({"observations": np.full((50, 2), np.nan)}, "all finite"),
        ({"observations": [[1, 2], [3]]}, "all finite"),
        ({"observations": "z.csv"}, "all finite"),
        ({"particles": 1}, "whole number from 64"),
        ({"params": {"s": 0}}, "has no noise"),
    ],
)
def test_bad_calls(options, message):
    with pytest.raises(ctlc.SpecError, match=message):
        compiled(LINEAR).solve(**options)


@pytest.mark.parametrize(
    ("lines", "error", "message"),
    [
        ("", ctlc.SpecError, "needs an observation"),
        ("observe dZ = x dt + x dV", ctlc.SpecError, "line 5: the noise of the observation Z depends on a state"),
        ("observe dZ = [x, x] dt + dV", ctlc.SpecError, "line 5: some observation, or a combination"),
        ("observe dZ = log(x) dt + dV", ctlc.SolveError, "line 5: the observation Z is not finite"),
        ("observe dZ = x dt + dV\nstate y = 9\ndy = y^4 dt", ctlc.SolveError, "line 7: the state y blew up"),
        ("observe dZ = x dt + dV\nstate y = 0\ncontrol u\ndy = u dt", ctlc.SpecError, "no value for u"),
    ],
)
def test_bad_specs(lines, error, message):
    with pytest.raises(error, match=message):
        ctlc.compile(source=f"{SMALL}{lines}\nsolve filter").solve()


@pytest.mark.parametrize("name", ["tracking", "hidden_well"])
def test_the_gallery_keeps_the_hidden_path_in_sight(name):
    result = ctlc.compile(SPECS / f"{name}.ctl").solve(params={"steps": 200}, particles=2048)
    scores = (result.truth - result.mean) ** 2 / np.diagonal(result.covariance, axis1=1, axis2=2)
    assert 0.2 < scores.mean() < 3
