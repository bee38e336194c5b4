"""Which problems get a bound. No kernel is compiled: only the proof is run."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctlc
from ctlc.stdlib.runtime.bound.stages import Stages

TEMPLATE = """
param a = 0.5
param p = 1.5
param Q = [[2, 1], [1, 1]]
state x[{d}] = 1
state z = 1
control u[{d}] {domain}
noise w ~ normal(0, 1)
horizon 3
next x = {move}
next z = sin(z) + w
cost running = {cost}
solve langevin
"""


def proved(cost="u @ u", move="x + u + w", domain="", d=2, extra="", **params):
    source = TEMPLATE.format(cost=cost, move=move, domain=domain, d=d) + extra
    run = ctlc.compile(source=source)._run("langevin", params, None)
    stages = Stages(run) if "bound" in run.facts else None
    return stages if stages and stages.is_convex() else None


CONVEX = [
    "norm(x - u) + norm(x)^3 + sqrt(1 + u @ u)",
    "logsumexp(a * x) + log(1 + exp(u[0])) + sum(softplus(u))",
    "max(abs(x)) - min(u) + sum(max(x - z, 0)^2)",
    "sum(x^4 + abs(u)^p + cosh(x)) + exp(x @ x)",
    "-sum(log(x) + sqrt(u)) + sum(x * log(x))",
    "z^2 * (x @ x) + exp(w) * norm(u) + sin(z) * sum(u)",
    "sum(abs(x[1:] - x[:-1])) * (2 - t) + 2^u[0]",
]
NOT_CONVEX = [
    "sum(x^3)",
    "(x @ x - 1)^2",
    "log(1 + x @ x)",
    "sum(sqrt(abs(x)))",
    "x @ u",
    "1e9 * x @ x - 1e-9 * u @ u",
    "min(x^2)",
    "sum(abs(abs(x) - 1))",
    "sum(1 / x)",
    "z * (x @ x)",
    "w * norm(x)",
    "(x @ x + exp(u[0])) / z + (u @ u if w > 0 else 0)",
    "x @ x if z > 0 else -x @ x",
    "u @ u + x @ x + w * x @ u",
    "norm(x) * (1 - t)",
    "x @ x if x[0] > 0 else 1",
    "exp(-x @ x)",
    "-logsumexp(x)",
    "max(x) + log(sum(exp(u - max(x)) + 1))^2",
    "sum(max(x, -1)^2)",
    "norm(x) * norm(u)",
    "sqrt(x @ x - 1)",
    "sum(clip(x, 0, 1))",
]


@pytest.mark.parametrize("d", [2, 12])
def test_convex_costs_are_proved_and_lookalikes_are_not(d):
    assert [cost for cost in CONVEX if not proved(cost, d=d)] == []
    assert [cost for cost in NOT_CONVEX if proved(cost, d=d)] == []


@pytest.mark.parametrize(
    ("cost", "params"),
    [
        ("x @ Q @ x + norm(u)", {"Q": [[1, 3], [0, 1]]}),
        ("sqrt(x @ Q @ x)", {"Q": [[1, 2], [2, 1]]}),
        ("exp(z) * (x @ Q @ x)", {"Q": [[1, 2], [2, 1]]}),
        ("a * norm(x)", {"a": -0.1}),
        ("sum(abs(x)^p)", {"p": 0.5}),
        ("sum(x^p)", {"p": 3}),
        ("x @ x + u @ u + a * x @ u", {"a": 2.001}),
    ],
)
def test_params_decide_at_run_time(cost, params):
    assert proved(cost) and not proved(cost, **params)


def test_a_controls_domain_gives_its_sign():
    assert proved("sum(u^3 + 1 / u)", domain="in [a, 2]")
    assert not proved("sum(u^3 + 1 / u)", domain="in [a, 2]", a=-1)


def test_dynamics_and_limits_must_be_linear_in_what_controls_move():
    assert proved(move="exp(w) * x + z * u", domain="in [-min(x, 1), 2 - x]")
    assert not proved(move="x + x * u")
    assert not proved(move="max(x + u, 0)")
    assert not proved(domain="in [0, x^2]")
    assert not proved(domain="in [0, max(x, 1)]")
    assert not proved(domain="in ball(1 + abs(x[0]))")


def test_trained_values_may_shape_only_the_policy():
    assert proved(extra="learn k = 0\npolicy u = tanh(k * x)")
    assert not proved(move="x + u + k", extra="learn k = 0")
    assert not proved(extra="weights k\npolicy u = avg(k * x)\nentropy 0.1")


def _combined(inner):
    one = st.sampled_from(
        ["-({})", "abs({})", "({})^2", "({})^3", "({})^p", "sqrt({})", "log({})", "exp({})", "z * {}"]
    )
    two = st.sampled_from(
        ["({} + {})", "({} - {})", "max({}, {})", "min({}, {})", "norm([{}, {}])", "logsumexp([{}, {}])"]
    )
    return st.builds(str.format, one, inner) | st.builds(str.format, two, inner, inner)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.recursive(st.sampled_from(["x[0]", "u[1]", "(a - x[1])", "(x[0] + 2 * u[0])"]), _combined, max_leaves=4))
def test_what_is_proved_lies_above_the_tangents_of_its_minorant(cost):
    if not (stages := proved(cost)):
        return
    rng = np.random.default_rng(0)
    here, there = stages.blank((500,)), stages.blank((500,))
    here.points[:], there.points[:] = rng.standard_normal((2, *here.points.shape))
    here.given[:, 0] = there.given[:, 0] = rng.standard_normal(500)
    widths = np.full(len(stages.facts["kinks"]["running"]), 0.3)
    value, slope = (stages.call(f"running {name}", here, kink_widths=widths) for name in ("smooth", "gradient"))
    with np.errstate(all="ignore"):
        tangent = value + (slope * (there.points - here.points)).sum(axis=1)
        assert not (tangent > stages.call("running exact", there) + 1e-9 * (1 + np.abs(tangent))).any()
