"""Saved and pickled results: that they answer as before, wherever they are read, and that bad files are refused."""

import io
import json
import multiprocessing
import os
import pickle
import shutil
import zipfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from kept_samples import REGULATOR, SAVED, SOFT, SOLVES, UNKNOWN, answers, solved, solver_of
from samples import output_of

import ctlc
from ctlc.compiler.checker import check_source
from ctlc.compiler.target import find_target
from ctlc.output import write_folder
from ctlc.package import package_files
from ctlc.stdlib.runtime.solver import _inspected


def reloaded(result, folder):
    result.save(folder / "result.npz")
    return ctlc.load_result(folder / "result.npz")


def edited(file, change):
    """Rewrites the JSON in a saved result."""
    with zipfile.ZipFile(io.BytesIO(file.read_bytes())) as old, zipfile.ZipFile(file, "w") as new:
        contents = json.loads(old.read("contents.json"))
        change(contents)
        for name in old.namelist():
            new.writestr(name, json.dumps(contents) if name == "contents.json" else old.read(name))
    return file


@pytest.mark.parametrize("name", SOLVES)
def test_a_result_is_the_same_once_saved_or_pickled(name, tmp_path):
    result = solved(name)
    expected, loaded = answers(result), reloaded(result, tmp_path)
    for copy in (loaded, reloaded(loaded, tmp_path), pickle.loads(pickle.dumps(loaded))):
        assert type(copy) is type(result) and copy.to_dict() == result.to_dict()
        assert answers(copy) == expected and expected
        assert (copy.spec.text, copy.options) == (SOLVES[name][0], SOLVES[name][2] | {"seed": 3})


@pytest.mark.parametrize("file", sorted(SAVED.glob("*.npz")), ids=lambda file: file.stem)
def test_files_from_earlier_releases_answer_as_they_did(file):
    result, expected = ctlc.load_result(file), json.loads(file.with_suffix(".json").read_text())
    assert result.to_dict()["value"] == expected["value"]
    found = answers(result)
    for name, values in expected["answers"].items():
        assert np.array(found[name]) == pytest.approx(np.array(values), rel=1e-4), name


def test_a_file_carries_its_imports_data_consts_and_params(tmp_path, monkeypatch):
    (home := tmp_path / "specs").mkdir()
    (tmp_path / "targets.csv").write_text("secret,target\n77777,1\n77777,2\n")
    (home / "gains.ctl").write_text("param gain = 1\n")
    lines = ["import gains", "const n = 1", 'param target[2] = csv("../targets.csv", "target")', "state x[n] = 0"]
    lines += [
        "control u[n]",
        "policy u = gain * (target[t] - x)",
        "horizon 2",
        "next x = x + u",
        "cost running = u @ u",
    ]
    (home / "track.ctl").write_text("\n".join(lines))
    result = ctlc.compile(home / "track.ctl", consts={"n": 2}).solve(params={"gain": 0.5})
    result.save(tmp_path / "r.npz")
    shutil.rmtree(home)
    (tmp_path / "targets.csv").write_text("target\n9\n9\n")
    (tmp_path / "gains.ctl").write_text("not a spec")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CTLC_CACHE_DIR", str(tmp_path / "another machine"))
    loaded = ctlc.load_result("r.npz")
    assert not (tmp_path / "another machine").exists(), "loading compiles nothing"
    assert loaded.policy(1, [[0, 1]]).tolist() == [[1, 0.5]]
    assert (loaded.spec.name, loaded.params["gain"]) == ("track.ctl", 0.5)
    assert not any((table == 77777).any() for table in loaded.spec.tables.values())
    for part, message in (("tables", "was not stored"), ("imports", "no gains.ctl")):
        result.save("r.npz")
        edited(tmp_path / "r.npz", lambda contents, part=part: contents["spec"][part].update(dict={}))
        with pytest.raises(ctlc.SpecError, match=message):
            ctlc.load_result("r.npz").policy(1, [[0, 1]])


def test_results_of_fit_and_of_a_learner_can_be_saved(tmp_path):
    paths = solved("pege").simulate(paths=4)
    states, actions = paths.states["x"][..., None], paths.controls["u"][..., None]
    learner = solver_of(UNKNOWN).learner()
    learner.tell(states, actions)
    for result in (learner.result(), solver_of(UNKNOWN).solve("fit", states=list(states), actions=actions)):
        assert answers(reloaded(result, tmp_path)) == answers(result)


def test_numpy_alone_reads_the_numbers(tmp_path):
    solved("filter").save(tmp_path / "r.npz")
    with np.load(tmp_path / "r.npz", allow_pickle=False) as file:
        stored = json.loads(file["contents.json"])["fields"]["mean"]
        assert np.array_equal(file[stored["array"]], solved("filter").mean)


def test_damaged_and_foreign_files_are_refused(tmp_path):
    file, result = tmp_path / "r.npz", solved("langevin")
    result.save(file)
    whole = file.read_bytes()
    np.savez(foreign := io.BytesIO(), x=np.ones(3))
    for content in (b"", b"text", foreign.getvalue(), *(whole[:end] for end in range(1, len(whole), 499))):
        file.write_bytes(content)
        with pytest.raises(ctlc.SpecError, match="not a result that ctlc saved, or it is damaged"):
            ctlc.load_result(file)
    expected, refused = result.policy(0.5, [[1.0]]), 0
    for place in range(0, len(whole), 61):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            loaded = ctlc.load_result(file)
        except ctlc.SpecError:
            refused += 1
        else:  # the byte was one that means nothing, such as a date
            assert loaded.to_dict() == result.to_dict() and loaded.policy(0.5, [[1.0]]) == expected
    assert refused > len(whole) / 61 / 2
    for path, message in ((tmp_path / "absent.npz", "No such file"), (tmp_path, "cannot read"), (3, "path")):
        with pytest.raises(ctlc.SpecError, match=message):
            ctlc.load_result(path)


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    solved("riccati").save(file := tmp_path / "r.npz")
    with pytest.raises(ctlc.SpecError, match="version 99.*upgrade"):
        ctlc.load_result(edited(file, lambda contents: contents.update(version=99, spec=None)))


def test_only_listed_kinds_and_methods_are_made(tmp_path):
    for kind, change in (("policy", {"kind": "builtins:print"}), ("method", {"arguments": {"name": "__init__"}})):
        solved("langevin").save(file := tmp_path / "r.npz")
        edited(file, lambda c, k=kind, new=change: [each.update(new) for each in c["objects"] if each["kind"] == k])
        with pytest.raises(ctlc.SpecError, match="damaged"):
            answers(ctlc.load_result(file))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("langevin", {"neurons": 4000}, "has shape"),
        ("langevin", {"neurons": -4}, "'neurons' is -4"),
        ("langevin", {"neurons": 2.5}, "'neurons' is 2.5"),
        ("langevin", {"knots": 0}, "0 entries"),
        ("riccati", {"knots": 1}, "1 entries, and entry 3"),
        ("riccati", {"steps": 10**6}, "entries"),
    ],
)
def test_edited_sizes_reach_no_kernel(name, change, message, tmp_path):
    def edit(contents):
        for each in contents["objects"]:
            each["arguments"].get("sizes", {"dict": {}})["dict"].update(change)

    loaded = ctlc.load_result(edited(shutil.copy(SAVED / f"{name}.v1.npz", tmp_path / "r.npz"), edit))
    with pytest.raises(ctlc.SpecError, match=f"damaged or has been edited.*{message}"):
        loaded.simulate(paths=3)


@pytest.mark.parametrize("name", ["langevin", "riccati", "policy_iteration", "relaxed", "pege"])
def test_arrays_of_the_wrong_shape_reach_no_kernel(name, tmp_path):
    with np.load(SAVED / f"{name}.v1.npz") as file, zipfile.ZipFile(tmp_path / "r.npz", "w") as new:
        new.writestr("contents.json", file["contents.json"])
        for key in set(file) - {"contents.json"}:
            with new.open(f"{key}.npy", "w") as member:
                np.save(
                    member, file[key][:0] if key.startswith(("policy/", "simulate/")) and file[key].ndim else file[key]
                )
    loaded = ctlc.load_result(tmp_path / "r.npz")
    for use in (lambda: loaded.policy(0.5, [1.0]), lambda: loaded.policy(0.5, [[1.0]]), loaded.simulate):
        with pytest.raises(ctlc.SpecError, match="damaged|for 0 steps"):
            use()


@pytest.mark.parametrize("name", SOLVES)
def test_every_launch_of_a_solve_passes_the_inspection(name, monkeypatch):
    monkeypatch.setattr(ctlc.Solver, "_run", lambda *given, run=ctlc.Solver._run: _inspected(run(*given)))
    assert answers(solved.__wrapped__(name))


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    solved("riccati").save(file := tmp_path / "r.npz")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ctlc.SpecError, match="No space"):
        solved("langevin").save(file)
    assert os.listdir(tmp_path) == ["r.npz"] and ctlc.load_result(file).algorithm == "riccati"
    for path in (tmp_path, tmp_path / "absent" / "r.npz", None):
        with pytest.raises(ctlc.SpecError, match="the result"):
            solved("riccati").save(path)


def test_workers_take_solvers_and_policies_and_return_results():
    solver, policy = solver_of(SOFT), solved("langevin").policy
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(solver.solve, "riccati", params={"pull": 2}).result()
        assert pool.submit(policy, 0.5, [[1.0]]).result() == policy(0.5, [[1.0]])
    assert answers(result) == answers(solver.solve("riccati", params={"pull": 2}))


def test_a_package_loads_the_results_of_its_own_spec(tmp_path):
    source = REGULATOR + "policy u = -pull * x\n"
    write_folder(tmp_path / "made", package_files(check_source(source), find_target("numba")))
    solved("riccati").save(tmp_path / "other.npz")
    script = """
import pickle, sys
sys.modules["ctlc"] = None
import made
made.solve(params={"pull": 3}, paths=64).save("own.npz")
print(pickle.loads(pickle.dumps(made.load_result("own.npz"))).policy(0, [[2.0]]).item())
try:
    made.load_result("other.npz")
except made.SpecError as error:
    print(error)
"""
    action, refusal = output_of("-c", script, cwd=tmp_path).splitlines()
    assert float(action) == ctlc.load_result(tmp_path / "own.npz").policy(0, [[2.0]]).item() == -6
    assert "differ" in refusal


@pytest.mark.torch
def test_a_result_moves_between_back_ends(tmp_path):
    import torch

    result = ctlc.compile(source=SOFT, backend="torch").solve("riccati", seed=3)
    result.save(tmp_path / "r.npz")
    assert isinstance(ctlc.load_result(tmp_path / "r.npz").policy(0.5, torch.ones(1)), torch.Tensor)
    for name, values in answers(ctlc.load_result(tmp_path / "r.npz", backend="numba")).items():
        assert np.array(values) == pytest.approx(np.array(answers(result)[name]), rel=1e-9)
