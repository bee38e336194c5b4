"""A policy for one state, as a numpy file and as a torch module, against the formula written by hand."""

import copy
import functools
import json
import math
import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from kept_samples import ENDLESS, REGULATOR, SAVED, SOFT, UNKNOWN, solved, solver_of
from samples import output_of

import ctlc
from ctlc.stdlib.runtime.storage.saving import restored

WRITTEN = """\
const d = 20
param gains[d] = [1 / (1 + i) for i in range(d)]
param table[3] = [5, 6, 7]
param σ = 2
state x[d] = 0
state v = 0
control u[d] in [-0.5, 0.5]
control training
policy u = -gains * x * (1 + t) + mean(x)
policy training = erf(v) + table[floor(clip(v, 0, 2))] + (max(x)^2 if v > 0 else softplus(σ * v)) + atan2(v, σ)
horizon 1 steps 4
dx = u dt
dv = training dt
cost terminal = v
"""
EARLIER = ("langevin", "riccati", "endless_riccati", "policy_iteration", "relaxed", "pege")
RING = SOFT.replace("control u", "control u[2]").replace("u dt", "sum(u) dt").replace("u^2", "(u @ u - 1)^2")
OTHERS = {
    "cloud": (RING, "relaxed", {"iterations": 1, "paths": 256, "eval_paths": 256}),
    "convex learner": (UNKNOWN.replace("u^2", "u^2 + u^4"), "greedy", {"episodes": 3, "replicas": 1}),
    "extrapolated": (ENDLESS.replace(" step 0.1", ""), "policy_iteration", {"iterations": 2, "paths": 256}),
}
POINTS = np.random.default_rng(0).standard_normal((6, 21))


def written(t, point):
    x, v = point[:-1], point[-1]
    u = np.clip(-x / np.arange(1, 21) * (1 + min(t // 0.25, 3) * 0.25) + x.mean(), -0.5, 0.5)
    branch = x.max() ** 2 if v > 0 else math.log1p(math.exp(3 * v))
    return np.append(u, math.erf(v) + 5 + int(np.clip(v, 0, 2)) + branch + math.atan2(v, 3))


@pytest.fixture(scope="module")
def policy():
    return solver_of(WRITTEN).solve(params={"σ": 3}).policy


def test_one_state_and_many_get_the_written_action(policy):
    for t in (0, 0.25, 0.6, 1):
        expected = np.array([written(t, point) for point in POINTS])
        assert policy(t, POINTS) == pytest.approx(expected, abs=1e-13)
        assert np.array([policy(t, list(point)) for point in POINTS]) == pytest.approx(expected, abs=1e-13)
    assert policy.sample(0, POINTS[0], 3) == pytest.approx(np.tile(written(0, POINTS[0]), (3, 1)))


@functools.cache
def policy_of(name):
    if name not in OTHERS:
        return ctlc.load_result(SAVED / f"{name}.v1.npz").policy
    source, algorithm, options = OTHERS[name]
    return solver_of(source).solve(algorithm, **options).policy


def by_numpy_file(policy, folder):
    policy.export_numpy(folder / "exported.py")
    return runpy.run_path(folder / "exported.py")["policy"]


@pytest.mark.parametrize("name", [*EARLIER, *OTHERS])
def test_one_state_and_the_numpy_file_get_what_a_batch_gets(name, tmp_path, monkeypatch):
    policy, states = policy_of(name), np.array([[1.0], [-0.3], [4.0]])
    exported, expected = by_numpy_file(policy, tmp_path), {t: policy(t, states) for t in (0, 0.5, 1)}
    monkeypatch.setattr(type(restored(policy)), "actions", None)  # the slow way
    for t, actions in expected.items():
        assert np.array([policy(t, x) for x in states]) == pytest.approx(actions, rel=1e-9, abs=1e-12)
        assert exported(t, states) == pytest.approx(actions, rel=1e-9, abs=1e-12)
        assert np.ptp(actions, axis=0).all()


def test_an_exploring_policy_has_its_own_draws_at_each_step(tmp_path):
    policy = solver_of(UNKNOWN).learner("pege").ask()
    exported, expected = by_numpy_file(policy, tmp_path), [policy(t, [[1.0]]).item() for t in (0, 0.25, 0.5)]
    assert policy.exploring
    assert [each(t, [1.0]).item() for each in (policy, exported) for t in (0, 0.25, 0.5)] == pytest.approx(2 * expected)


def test_a_policy_that_draws_random_numbers_exports_them(tmp_path):
    """A cloud of coupled actions may be annealed. Only the back end's kernel can do that for one state."""
    plain = policy_of("cloud")
    steps = [replace(step, effort=replace(step.effort, moves=1, rounds=1, particles=8)) for step in plain._steps]
    policy = type(plain)(plain._engine, steps)
    assert by_numpy_file(policy, tmp_path)(0.5, [0.3]) == pytest.approx(policy(0.5, [0.3]), rel=1e-6)
    assert policy._decide(2, np.array([0.3])) is None


def test_a_policy_pickles_after_it_has_answered():
    for name in ("relaxed", "pege", "extrapolated"):
        action = policy_of(name)(0.5, [0.7])
        assert pickle.loads(pickle.dumps(policy_of(name)))(0.5, [0.7]) == action


def test_every_kind_of_operation_works_on_one_state(tmp_path, monkeypatch):
    source = """
        param A[11, 12] = [[sin(i + 3 * j) for j in range(12)] for i in range(11)]
        state x[12] = 0
        control a[11] in ball(2)
        control b[12] in simplex
        control c[9]
        policy a = A @ x
        policy b = tanh(A @ x) @ A + concat(x[1:], x[:1])
        let y = x[0]
        let odd = [y % 0.3, y // 0.3, abs(y)^x[1], 1 if not (y > 0 and x[1] < 0 or y == 5) else min(x)]
        let rest = [x[floor(clip(4 * y, -12, 11))], interp(y, [0, 1], [1, 3]), logsumexp(x), log1p(y^2) + sqrt(y^2)]
        policy c = concat(odd, rest, [sinh(y) + cosh(y) + tan(y) + atan(y) + cos(y) + sign(y) * t])
        horizon 3
        next x = x
        cost running = sum(a) + b[0] + sum(c)"""
    policy, states = solver_of(source).solve().policy, np.random.default_rng(1).standard_normal((40, 12))
    expected = policy(2, states)
    monkeypatch.setattr(type(policy), "actions", None)
    assert np.array([policy(2, x) for x in states]) == pytest.approx(expected, rel=1e-10)
    assert by_numpy_file(policy, tmp_path)(2, states) == pytest.approx(expected, rel=1e-10)


def test_elementary_functions_of_one_state_hold_over_the_whole_range(monkeypatch):
    source = "state x = 0\ncontrol u[7]\nhorizon 1\nnext x = x\ncost running = sum(u)\n"
    source += (
        "policy u = [min(exp(x), 1e300), tanh(x), sigmoid(x), softplus(x), max(log(abs(x)), -999), sin(x), cos(x)]"
    )
    policy = solver_of(source).solve().policy
    sizes = np.concatenate([[0, 1e-320, np.pi], np.geomspace(1e-300, 1e12, 40), np.linspace(0.01, 760, 3000)])
    states = np.concatenate([sizes, -sizes])[:, None]
    expected = policy(0, states)
    assert policy(0, [1e300]) == pytest.approx(policy(0, [[1e300]])[0])
    monkeypatch.setattr(type(policy), "actions", None)
    np.testing.assert_allclose([policy(0, x) for x in states], expected, rtol=1e-14, atol=1e-307)


def test_threads_share_a_policy(policy):
    def all_right(n):
        expected = written(n / 4, POINTS[n])
        return all(np.abs(policy(n / 4, POINTS[n]) - expected).max() < 1e-12 for _ in range(3000))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(all_right, range(4)))


@pytest.mark.parametrize(
    ("t", "x", "message"),
    [
        (-0.1, POINTS[0], "times from 0 to 1"),
        (1.1, POINTS[0], "times from 0 to 1"),
        (math.nan, POINTS[0], "times from 0 to 1"),
        ("now", POINTS[0], "must be a number"),
        (0, [1.0], r"shape \(21,\)"),
        (0, ["far"] * 21, "numbers"),
        (0, POINTS[0] * math.inf, "finite"),
    ],
)
def test_bad_calls_of_a_policy(policy, t, x, message):
    with pytest.raises(ctlc.SpecError, match=message):
        policy(t, x)


def test_an_exported_file_needs_only_numpy(policy, tmp_path):
    others = ["langevin", "relaxed", "pege"]
    policy.export_numpy(tmp_path / "written.py")
    for name in others:
        policy_of(name).export_numpy(tmp_path / f"{name}.py")
    script = f"""
import json, sys
sys.modules.update(dict.fromkeys(["ctlc", "numba", "scipy", "torch"]))
import written
points = {POINTS.tolist()}
found = [written.policy(0.6, points), written.policy(1, points[0])]
print(json.dumps([each.tolist() for each in found + [__import__(name).policy(0.5, [0.7]) for name in {others}]]))
"""
    many, one, *actions = json.loads(output_of("-c", script, cwd=tmp_path))
    assert np.array(many) == pytest.approx(np.array([written(0.6, point) for point in POINTS]), abs=1e-13)
    assert one == pytest.approx(written(1, POINTS[0]), abs=1e-13)
    assert np.array(actions) == pytest.approx(np.array([policy_of(name)(0.5, [0.7]) for name in others]))


def test_a_file_name_is_only_quoted_in_an_export(tmp_path):
    (spec := tmp_path / "a'''{x}.ctl").write_text(SOFT)
    ctlc.compile(spec).solve("riccati").policy.export_numpy(tmp_path / "made.py")
    assert output_of("-c", "import made; print(made.SPEC)", cwd=tmp_path).strip() == spec.name


@pytest.mark.torch
def test_the_torch_module_acts_and_differentiates(policy):
    import torch

    module, points = policy.to_torch(), torch.tensor(POINTS, requires_grad=True)
    expected = np.array([written(0.6, point) for point in POINTS])
    assert isinstance(module, torch.nn.Module)
    assert module(0.6, points.reshape(2, 3, 21)).detach().numpy() == pytest.approx(expected.reshape(2, 3, 21))
    assert torch.autograd.gradcheck(lambda x: module(0.6, x), points[0])
    single = copy.deepcopy(module).float()(torch.tensor(0.6), points.detach().float())
    assert single.dtype == torch.float32 and single.numpy() == pytest.approx(expected, abs=1e-5)
    network, x = solved("langevin").policy, torch.tensor([0.7], dtype=torch.float64)
    assert network.to_torch()(0.5, x).item() == pytest.approx(network(0.5, [[0.7]]).item())
    # The last gain of the regulator is -pull / (1 + pull dt).
    exact = solver_of(REGULATOR).solve("riccati").policy.to_torch()
    assert torch.autograd.functional.jacobian(lambda x: exact(0.75, x), x).item() == pytest.approx(-0.8)


@pytest.mark.torch
@pytest.mark.parametrize("name", ["relaxed", "pege", *OTHERS])
def test_the_torch_module_has_the_slope_of_any_policy(name):
    import torch

    policy, x = policy_of(name), torch.tensor([[0.7], [-0.2]], dtype=torch.float64, requires_grad=True)
    actions, states = policy.to_torch()(0.5, x), x.detach().numpy()
    assert actions.detach().numpy() == pytest.approx(policy(0.5, states), rel=1e-9)
    slopes = (policy(0.5, states + 1e-6) - policy(0.5, states - 1e-6)) / 2e-6
    assert torch.autograd.grad(actions.sum(), x)[0][:, 0].numpy() == pytest.approx(slopes.sum(axis=1), rel=1e-4)


@pytest.mark.torch
def test_a_result_on_torch_answers_one_state_as_quickly(monkeypatch):
    import torch

    policy = restored(ctlc.load_result(SAVED / "relaxed.v1.npz", backend="torch").policy)
    expected = policy(0.5, [[0.7]])[0]
    monkeypatch.setattr(type(policy), "actions", None)
    assert policy(0.5, [0.7]) == pytest.approx(expected, rel=1e-9)
    assert policy(0.5, torch.tensor([0.7])).dtype == torch.float32
