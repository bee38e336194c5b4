"""A back end is one folder, which needs no change to ctlc: tests/plug_in has one."""

import shutil
import sys

import numpy as np
import pytest
from kept_samples import SOLVES, answers, solved
from samples import DECAY, ROOT, output_of

import ctlc

FOLDER = ROOT / "tests" / "plug_in"


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)


@pytest.mark.parametrize("name", ["langevin", "crowd"])
def test_it_agrees_with_numba(name):
    source, algorithm, options = SOLVES[name]
    solvers = (ctlc.compile(source=source, backend=backend) for backend in ("plain", "numba"))
    result, expected = (each.solve(algorithm, precision="float64", **options) for each in solvers)
    assert result.backend == "plain" and result.value.mean == pytest.approx(expected.value.mean, rel=1e-6)
    for function, values in answers(expected).items():
        assert np.array(answers(result)[function]) == pytest.approx(np.array(values), rel=1e-6), function


def test_its_package_stands_alone(call, tmp_path):
    (tmp_path / "spec.ctl").write_text(SOLVES["riccati"][0] + "solve riccati\n")
    assert call("compile spec.ctl -o made --backend plain")[:2] == (0, "wrote made, which needs numpy, scipy\n")
    script = """
import sys
sys.modules.update(dict.fromkeys(["ctlc", "plain_backend", "numba", "torch"]))
import made
result = made.solve(seed=3)
result.save("r.npz")
print(result.policy(0.5, [0.4]).item(), *result.simulate(paths=3, seed=5).cost)
"""
    expected = answers(solved("riccati"))
    found = list(map(float, output_of("-c", script, cwd=tmp_path).split()))
    assert found == pytest.approx([*expected["policy"][0], *expected["simulate"]], rel=1e-9)
    sys.path.remove(str(FOLDER))
    served = answers(ctlc.load_result("r.npz"))  # by numba, where the back end is missing
    assert served.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(served[name], values, rtol=1e-9)


def test_the_cache_notices_an_edit_to_its_printer(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    script = f"import ctlc; ctlc.compile(source={DECAY!r}, backend='plain').solve(paths=4)"
    environment = {"CTLC_CACHE_DIR": str(tmp_path / "cache")}
    assert output_of("-c", script, cwd=tmp_path, env=environment) == ""
    with (tmp_path / "plain_backend" / "__init__.py").open("a") as printer:
        printer.write("HEADER += '; print(1)'\n")
    assert output_of("-c", script, cwd=tmp_path, env=environment) == "1\n"
