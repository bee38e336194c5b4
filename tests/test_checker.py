"""What the checker makes of sound specs, and of the files that they read."""

import re
from pathlib import Path

import numpy as np
import pytest

import ctlc
from ctlc.compiler.array_code import evaluate
from ctlc.compiler.checker import check_file, check_source
from ctlc.compiler.checker.distributions import NAMES
from ctlc.compiler.checker.functions import BUILTINS
from ctlc.compiler.graph import buffers_read

STILL = "state x = 0\nnext x = x\nhorizon 1\n"


def value_at(array, **states):
    buffers = {buffer: np.array(states[buffer.name], float)[..., None] for buffer in buffers_read(array.nodes)}
    return evaluate(array, buffers | {"paths": 1}).reshape(array.shape)


def test_statements_come_in_any_order_and_params_follow():
    solver = ctlc.compile(source="param b = f(a)\nlet f(y) = y * ones(n)\nparam a = 2\nconst n = 2\n" + STILL)
    assert solver.params["b"].tolist() == [2, 2]
    assert ctlc.compile(source="const n = 2\nparam b[n] = n\n" + STILL, consts={"n": 3}).params["b"].tolist() == [3] * 3


def test_values_and_functions_have_separate_names():
    params = ctlc.compile(
        source="param exp = 0\nparam pi = 3\nlet sin(a) = a\nparam y = sin(pi) + exp(exp)\n" + STILL
    ).params
    assert params["y"] == 4


def test_a_dx_line_splits_into_drift_and_shock_through_other_differentials():
    problem = check_source("state S = 1\nstate V = 0\nnoise W\nhorizon 1\ndV = V * dS - 1 dt\ndS = 3 * S dt + S^2 dW")
    motion = problem.states[1].motion
    assert value_at(motion.drift, S=2, V=5) == 5 * 6 - 1
    assert value_at(motion.shock, S=2, V=5, **{problem.step_draws[0].buffer.name: 0.5}) == 5 * 4 * 0.5


@pytest.mark.parametrize(
    ("basis", "features"),
    [
        ("polynomial(x, 2)", [2, 3, 4, 6, 9]),
        ("[x, x^2]\nbasis x[0] * x[1]", [2, 3, 4, 9, 6]),
        ("fourier(x[0], 2, 16)", [0.5**0.5, 0.5**0.5, 0, 1]),
        ("radial(x, [[2, 3], [0, 3]], 2)", [1, np.exp(-0.5)]),
    ],
)
def test_bases(basis, features):
    problem = check_source(f"state x[2] = 0\nnext x = x\nhorizon inf\nbasis {basis}")
    np.testing.assert_allclose(value_at(problem.basis.features, x=[2, 3]), features, atol=1e-15)


def test_an_expectation_is_computed_once_and_only_if_it_is_used():
    problem = check_source(STILL + "let unused = E(x^3)\ncost running = E(x) + E(2)\ncost terminal = E(x)^2")
    (expectation,) = problem.expectations
    assert value_at(expectation.value, x=7) == 7
    assert list(problem.features) == ["E(...)"]


def test_a_prior_covers_the_entries_in_row_major_order():
    problem = check_source(STILL + "param A = eye(2)\nunknown A ~ mvnormal([1, 2], [[2, 1], [1, 3]])")
    assert value_at(problem.unknowns[0].mean).tolist() == [1, 2, 1, 2]
    np.testing.assert_array_equal(value_at(problem.unknowns[0].covariance), np.kron(np.eye(2), [[2, 1], [1, 3]]))


def test_an_import_is_read_once_and_its_mistakes_name_its_file(tmp_path):
    files = {"main": "import a\nimport b\n" + STILL, "a": "import b\nsolve langevin", "b": "param rate = 1"}
    for name, text in files.items():
        (tmp_path / f"{name}.ctl").write_text(text)
    problem = check_file(tmp_path / "main.ctl")
    assert ([path.name for path in problem.files], problem.solves) == (["a.ctl", "b.ctl"], [])
    for text, message in (("\nparam rate = y", "b.ctl, line 2: y is not"), ("import a", "a.ctl -> b.ctl -> a.ctl")):
        (tmp_path / "b.ctl").write_text(text)
        with pytest.raises(ctlc.SpecError, match=message):
            check_file(tmp_path / "main.ctl")


def test_a_spec_is_utf8(tmp_path):
    spec = tmp_path / "saved.ctl"
    spec.write_text(STILL + "param é = 2", encoding="utf-8-sig", newline="\r\n")
    assert ctlc.compile(spec).params["é"] == 2
    spec.write_text(STILL + "param é = 2", encoding="cp1252")
    with pytest.raises(ctlc.SpecError, match="line 4: the file is not UTF-8"):
        ctlc.compile(spec)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffparam a\t=\t-2 * 3 / 4\r\n\r\n",
        "param a = -2 * 3 / 4  # no final newline",
        "param\u00a0a\u202f=\u200b \u22122 \u00d7 3 \u00f7 4\r",
        "\n  param a = \u20132 \u00b7\r\n\t3 / 4 \t\n\n",
    ],
)
def test_a_spec_as_people_save_it(tmp_path, saved):
    (tmp_path / "saved.ctl").write_bytes(
        (saved[:1] + STILL + saved[1:] if saved[0] == "\ufeff" else STILL + saved).encode()
    )
    assert ctlc.compile(tmp_path / "saved.ctl").params["a"] == -1.5


@pytest.mark.parametrize("n", [3, 11])
def test_each_turn_of_a_loop_has_the_shape_of_its_own_branch(n):
    params = ctlc.compile(
        source=f"""{STILL}
        param v = [2, 3]
        param sums = [sum(v if i > 0 else 1) for i in range({n})]
        param tests = [sum(i == 0 or v > 0) for i in range({n})]
        param rows = [v if i > 0 else 1 for i in range({n})]"""
    ).params
    assert params["sums"].tolist() == [1] + [5] * (n - 1)
    assert params["tests"].tolist() == [1] + [2] * (n - 1)
    assert params["rows"].tolist() == [[1, 1]] + [[2, 3]] * (n - 1)


def test_a_time_that_a_call_puts_off_the_grid_is_named():
    solver = ctlc.compile(source="param T = [0.5, 1]\nstate x = 0\ndx = dt\nhorizon 1\ncost at T = x")
    with pytest.raises(ctlc.SpecError, match=r"time 0\.5 \(element 0\) must lie on the time grid.* 7 steps"):
        solver.solve(params={"steps": 7})
    with pytest.raises(ctlc.SpecError, match=r"time 1\.25 \(element 1\) must lie between"):
        solver.solve(params={"T": [1, 1.25]})


@pytest.mark.parametrize("array", [np.array(["a"]), np.array([1j]), np.array([np.nan]), np.array([{}])])
def test_npy_holds_real_numbers(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ctlc.SpecError, match=r"line 1: a\.npy"):
        check_source('param a = npy("a.npy")\n' + STILL, folder=tmp_path)


REFERENCE = (Path(__file__).parents[1] / "docs" / "language.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example", re.findall(r"```ctl\n(.*?)```", REFERENCE, re.DOTALL), ids=lambda text: text[:20])
def test_the_examples_of_the_reference_are_sound(example):
    assert ctlc.compile(source=example).params


def test_the_reference_names_every_function_and_distribution():
    assert {*BUILTINS, *NAMES} <= set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", REFERENCE))))
