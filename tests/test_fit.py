"""Real systems: posteriors from logs, and the ask-and-tell learner."""

import json

import numpy as np
import pytest
from learning_samples import TRAP, exact_posterior, solver_of, trap_cost, trap_episode
from samples import output_of

import ctlc
from ctlc.compiler.checker import check_source
from ctlc.compiler.target import find_target
from ctlc.output import write_folder
from ctlc.package import package_files

FEATURES = """
param c = [0, 0, 0]
param tilt = 0.5
unknown c ~ mvnormal([1, 0, 0], [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 2]])
state q = 0
state p = 0
state z = 0
control u
noise W[2] correlation [[1, 0.6], [0.6, 1]]
horizon 1 steps 4
dq = p dt
dp = (c[0] * sin(q) - c[1] * p + 3 * c[2] * tanh(u) + t) dt + NOISE dW[0]
dz = -z dt + 2 dW[1]
"""


@pytest.fixture
def logs():
    rng = np.random.default_rng(1)
    episodes = [trap_episode(lambda t, x: rng.normal(size=2), rng) for _ in range(6)]
    return [np.array(each) for each in zip(*episodes, strict=True)]


def trap_posterior(states, actions):
    changes = np.diff(states, axis=1).reshape(-1, 1)
    steps = [(a[None] / 10, dx, np.eye(1) / 10) for a, dx in zip(actions.reshape(-1, 2), changes, strict=True)]
    return exact_posterior([1, 0], np.eye(2), steps)


@pytest.mark.parametrize(("written", "noise"), [("0.3", lambda q: 0.3), ("(1 + tilt * q^2)", lambda q: 1 + 0.5 * q**2)])
def test_the_posterior_is_exact_for_features_and_correlated_noise(written, noise):
    """No unknown moves z, but its steps tell part of the noise of p."""
    rng = np.random.default_rng(0)
    states, actions, steps = rng.normal(size=(3, 5, 3)), rng.normal(size=(3, 4, 1)), []
    for episode, k in np.ndindex(3, 4):
        (q, p, z), change, u = states[episode, k], np.diff(states[episode], axis=0)[k], actions[episode, k, 0]
        regressors, scales = np.array([[np.sin(q), -p, 3 * np.tanh(u)], [0, 0, 0]]) / 4, np.diag([noise(q), 2])
        steps.append((regressors, change[1:] - np.array([k / 4, -z]) / 4, scales @ [[1, 0.6], [0.6, 1]] @ scales / 4))
    mean, covariance = exact_posterior([1, 0, 0], [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 2]], steps)
    result = solver_of(FEATURES.replace("NOISE", written)).solve("fit", states=states, actions=actions)
    assert result.posterior["mean"] == pytest.approx(mean)
    assert result.posterior["covariance"] == pytest.approx(covariance)
    assert result.policy is None


@pytest.mark.parametrize(("episodes", "steps"), [(1, 9001), (1303, 7), (4500, 1)])
def test_every_step_of_long_logs_counts_once_far_from_the_origin(episodes, steps):
    source = """
    param c = zeros(9)
    unknown c ~ normal(0.5, 1)
    state x = 1e7
    control u[7]
    noise N ~ normal(0, 1)
    horizon 1
    next x = x + c @ concat(u, [x - 1e7, cos(t)]) + N"""
    rng = np.random.default_rng(0)
    states, actions = 1e7 + rng.normal(size=(episodes, steps + 1, 1)), rng.normal(size=(episodes, steps, 7))
    waves = np.broadcast_to(np.cos(np.arange(steps))[:, None], (episodes, steps, 1))
    rows = np.concatenate([actions, states[:, :-1] - 1e7, waves], axis=2).reshape(-1, 9)
    precision, score = np.eye(9) + rows.T @ rows, 0.5 + rows.T @ np.diff(states, axis=1).ravel()
    result = solver_of(source).solve("fit", states=states, actions=actions, params={"horizon": steps})
    assert result.posterior["mean"] == pytest.approx(np.linalg.solve(precision, score), abs=1e-9)
    assert np.linalg.inv(result.posterior["covariance"]) == pytest.approx(precision, rel=1e-9, abs=1e-8)


def test_a_state_without_noise_pins_its_unknowns():
    source = """
    param A = zeros(2, 2)
    unknown A ~ normal(0, [[1, 1], [1, 0]])
    state x[2] = 1
    noise W
    horizon 1 steps 20
    dx = A @ x dt + [0, 1] * dW
    """.replace("zeros(2, 2)", "[[0.3, 1], [-2, 0]]")
    states = solver_of(source).solve("simulate", paths=1).simulate(paths=3).states["x"]
    result = solver_of(source).solve("fit", states=states)
    assert result.learned["A"][0] == pytest.approx([0.3, 1], abs=1e-6)
    assert result.learned["A"][1, 1] == 0
    assert result.posterior["covariance"][2, 2] == pytest.approx(1 / (1 + np.square(states[:, :-1, 0]).sum() / 20))


def test_fit_returns_the_greedy_policy_and_never_reads_the_truth(logs, backend):
    result = solver_of(TRAP, backend).solve("fit", states=logs[0], actions=logs[1], params={"B": 1e9})
    mean = trap_posterior(*logs)[0]
    cost, gains = trap_cost(mean, mean)
    assert result.learned["B"] == pytest.approx(mean)
    assert result.value.mean == pytest.approx(cost)
    assert result.policy(0, [1.0]) == pytest.approx(gains[0])
    assert not result.warnings


def test_without_a_planner_there_is_still_a_posterior(logs):
    solver = solver_of(TRAP.replace("B @ a dt", "B @ tanh(a) dt"))
    result = solver.solve("fit", states=logs[0], actions=logs[1])
    assert result.learned["B"] == pytest.approx(trap_posterior(logs[0], np.tanh(logs[1]))[0])
    assert result.policy is None and "linear in the controls" in result.warnings[-1]


@pytest.mark.parametrize(
    ("mixing", "message"),
    [([[1, 0], [0, 0]], "identify B[1]: nothing"), ([[1, 2], [0, 0]], "identify B[0], B[1]: they")],
)
def test_logs_that_cannot_identify_an_unknown_name_it(logs, mixing, message):
    result = solver_of(TRAP).solve("fit", states=logs[0], actions=logs[1] @ mixing)
    assert any(message in warning for warning in result.warnings)


def test_logs_noisier_than_the_spec_are_noticed(logs):
    result = solver_of(TRAP).solve("fit", states=5 * logs[0], actions=logs[1])
    assert "steps of x stray" in result.warnings[0]


def test_bad_arrays(logs):
    states, actions = logs
    holed = states.copy()
    holed[2, 7] = np.nan
    for options, message in [
        ({}, "fit needs logged episodes"),
        ({"states": states}, r"actions must be an array of shape \(episodes, 10, 2\)"),
        ({"states": states[:, 1:], "actions": actions}, r"\(episodes, 11, 1\).*\(6, 10, 1\)"),
        ({"states": states[1:], "actions": actions}, "5 episodes, but the actions hold 6"),
        ({"states": [states[0], states[1, 1:]], "actions": actions}, "equally long"),
        ({"states": holed, "actions": actions}, r"states\[2, 7, 0\] is NaN"),
        ({"log": "no such file.csv"}, "cannot read the log"),
    ]:
        with pytest.raises(ctlc.SpecError, match=message):
            solver_of(TRAP).solve("fit", **options)


def test_a_missing_value_is_named_even_if_no_regressor_reads_it():
    source = "param a = 0\nunknown a ~ normal(0, 1)\nstate x = 1\nstate clock = 0\nnoise W\nhorizon 1 steps 4\n"
    states = np.ones((3, 5, 2))
    states[1, 4, 1] = np.inf
    with pytest.raises(ctlc.SpecError, match=r"states\[1, 4, 1\] is inf: clock has no value"):
        ctlc.compile(source=source + "dx = a * x dt + dW\ndclock = 1 dt").solve("fit", states=states)


def lines_of(states, actions):
    rows = [[f"run {n}", k / 10, *states[n, k], *(actions[n, k] if k < 10 else ["", ""])] for n, k in np.ndindex(6, 11)]
    return ["episode,time,x,a[0],a1", *(",".join(map(str, row)) for row in rows)]


def test_a_csv_log_in_any_order(logs, tmp_path):
    lines = lines_of(*logs)
    (tmp_path / "log.csv").write_text("\ufeff" + "\r\n".join([lines[0], *lines[:0:-1]]), encoding="utf-8")
    assert solver_of(TRAP).solve("fit", log=tmp_path / "log.csv").learned["B"] == pytest.approx(
        trap_posterior(*logs)[0]
    )


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        (1, "episode,time,y,a0,a1", "line 1: there is no column x"),
        (5, "", "line 4: episode run 0 has a gap: no line for time 0.3"),
        (5, "run 0,0.3,nan,1,1", "line 5: the column x has 'nan'"),
        (5, "run 0,0.3,1,1", "line 5: the column a1 has nothing"),
        (5, "run 0,0.35,1,1,1", "line 5: the time 0.35 is not one of"),
        (5, "run 0,0.2,1,1,1", "line 5: episode run 0 already has the time 0.2, on line 4"),
        (5, "run 0,0.3,1,5,1,1", "line 5: there are 6 values"),
    ],
)
def test_bad_csv_logs(logs, tmp_path, line, text, message):
    lines = lines_of(*logs)
    lines[line - 1] = text
    (tmp_path / "log.csv").write_text("\n".join(lines))
    with pytest.raises(ctlc.SpecError, match=f"log.csv, {message}"):
        solver_of(TRAP).solve("fit", log=str(tmp_path / "log.csv"))


def teach(learner, episodes):
    told = []
    for _ in range(episodes):
        policy = learner.ask()
        told.append((*trap_episode(policy, np.random.default_rng(learner.episodes)), policy.exploring))
        learner.tell(*told[-1][:2])
    return [np.array(each) for each in zip(*told, strict=True)]


def test_ask_and_tell(backend):
    learner = solver_of(TRAP, backend).learner()
    states, actions, explored = teach(learner, 12)
    mean, covariance = trap_posterior(states, actions)
    assert np.flatnonzero(explored).tolist() == [0, 2, 5, 9]
    assert learner.posterior["covariance"] == pytest.approx(covariance)
    assert learner.result().learned["B"] == pytest.approx(mean)
    assert learner.ask().estimate["B"] == pytest.approx(trap_posterior(states[:10], actions[:10])[0])
    with pytest.raises(ctlc.SpecError, match="NaN"):
        learner.tell(states[0] * np.nan, actions[0])
    assert learner.episodes == 12 and learner.posterior["mean"] == pytest.approx(mean)


@pytest.mark.parametrize(
    ("algorithm", "options"), [("pege", {"schedule": [3]}), ("thompson", {}), ("epsilon_greedy", {})]
)
def test_a_resumed_learner_goes_on_as_if_it_had_not_stopped(tmp_path, algorithm, options):
    learner = solver_of(TRAP).learner(algorithm, seed=4, **options)
    teach(learner, 7)
    learner.save(tmp_path / "state")
    resumed = solver_of(TRAP).learner(resume=tmp_path / "state")
    assert np.array_equal(teach(resumed, 6)[1], teach(learner, 6)[1])
    assert [each.name for each in tmp_path.iterdir()] == ["state"]


def test_bad_saved_learners(tmp_path, monkeypatch):
    solver, file = solver_of(TRAP), tmp_path / "state.npz"
    solver.learner().save(file)
    content = file.read_bytes()
    with pytest.raises(ctlc.SpecError, match="other dynamics, noise or priors"):
        solver.learner(resume=file, params={"doubt": 2})
    with pytest.raises(ctlc.SpecError, match="keeps its algorithm"):
        solver.learner("greedy", resume=file)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(ctlc.SpecError, match="No space left"):
        solver.learner(seed=1).save(file)
    assert file.read_bytes() == content and len(list(tmp_path.iterdir())) == 1
    np.savez(tmp_path / "later.npz", header=json.dumps({"format": "ctlc learner", "version": 2}))
    file.write_bytes(content[:-200])
    for name, message in [("later.npz", "version 2"), ("state.npz", "damaged"), ("absent", "cannot read")]:
        with pytest.raises(ctlc.SpecError, match=message):
            solver.learner(resume=tmp_path / name)


def test_a_package_resumes_a_learner_without_ctlc(tmp_path):
    learner = solver_of(TRAP).learner()
    teach(learner, 4)
    learner.save(tmp_path / "state")
    write_folder(tmp_path / "trap", package_files(check_source(TRAP), find_target("numba")))
    code = "import sys; sys.modules['ctlc'] = None; import trap; "
    code += "print(trap.solver.learner(resume='state').ask()(0, [1.0]).tolist())"
    assert json.loads(output_of("-c", code, cwd=tmp_path)) == pytest.approx(learner.ask()(0, [1.0]))
