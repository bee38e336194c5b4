"""Standalone packages: that they run alone, what they say, and how they are written."""

import ast
import json
import re
from pathlib import Path

import pytest
from samples import DECAY, STEERING, decay_mean, output_of

import ctlc
from ctlc.compiler.checker import check_source
from ctlc.compiler.target import find_target
from ctlc.output import MANIFEST, write_folder
from ctlc.package import package_files

WITHOUT_CTLC = """
import sys
for name in ("ctlc", "lark", "networkx", "platformdirs", "rich", "typer", *sys.argv[1:]):
    sys.modules[name] = None
"""


def files_of(source, backend="numba", name="spec.ctl"):
    return package_files(check_source(source, name), find_target(backend))


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_two_packages_run_in_one_process_without_ctlc(tmp_path, backend):
    (tmp_path / "decay.ctl").write_text(DECAY)
    output_of("-m", "ctlc", "compile", "decay.ctl", "--backend", backend, cwd=tmp_path)
    write_folder(tmp_path / "nested" / "steering", files_of(STEERING, backend))
    script = """
import decay_solver
from nested import steering
print(decay_solver.solve(params={"rate": 1}, seed=2, paths=300).value.mean)
print(steering.solve(params={"pull": 3}).value.mean)
for algorithm in ("simulate", "best"):
    try:
        steering.solve(algorithm)
    except steering.SpecError as error:
        print(str(error).splitlines()[0])
"""
    absent = {"numba": ["torch", "sympy"], "torch": ["numba"]}[backend]
    decay, steered, unsuited, unknown = output_of("-c", WITHOUT_CTLC + script, *absent, cwd=tmp_path).splitlines()
    solver = ctlc.compile(source=DECAY, backend=backend)
    assert float(decay) == solver.solve(params={"rate": 1}, seed=2, paths=300).value.mean
    assert float(steered) == pytest.approx(3, rel=1e-3)
    assert "spec.ctl, line 2" in unsuited and "no algorithm called 'best'" in unknown


def test_a_recompiled_package_runs_the_new_spec(tmp_path):
    script = "import made; print(made.solve(params={'noise_size': 0}, paths=1).value.mean)"
    for factor in (2, 3):  # files of the same size, perhaps in the same second
        write_folder(tmp_path / "made", files_of(DECAY.replace("-rate", f"-{factor} * rate")))
        assert float(output_of("-c", script, cwd=tmp_path)) == pytest.approx(decay_mean(rate=factor / 2))


def test_a_package_holds_only_what_it_needs_and_is_the_same_each_time():
    files = files_of(DECAY)
    assert {"simulate/driver.py", "_ctlc/stdlib/runtime/finite/rollouts.py"} <= set(files)
    assert not [name for name in files if re.search("langevin|torch|compiler|printer", name)]
    assert not [name for name, content in files.items() if re.search(rb"(?m)^\s*(from|import) ctlc\b", content)]
    assert files == files_of(DECAY)


def test_a_file_name_cannot_end_the_docstring():
    name = 'a"""\\N{x}.ctl'
    assert name in ast.get_docstring(ast.parse(files_of(DECAY, name=name)["__init__.py"]))


@pytest.fixture
def written(tmp_path):
    write_folder(tmp_path / "out", {"a.py": b"old", "gone/b.py": b"old", "kept/c.py": b"old"})
    return tmp_path / "out"


def test_rewriting_replaces_its_own_files_and_keeps_others(written):
    (written / "kept" / "notes.txt").write_bytes(b"mine")
    write_folder(written, {"a.py": b"new"})
    assert contents(written) | {MANIFEST: b""} == {"a.py": b"new", "kept/notes.txt": b"mine", MANIFEST: b""}
    assert sorted(path.name for path in written.iterdir()) == ["a.py", MANIFEST, "kept"]


@pytest.mark.parametrize(
    ("mine", "message"),
    [("a.py", "edited"), ("d.py", "not written by ctlc"), ("new", "not written by ctlc"), (MANIFEST, "did not write")],
)
def test_a_file_of_the_user_is_never_overwritten(written, mine, message):
    (written / mine).write_bytes(b"mine")
    before = contents(written)
    with pytest.raises(ctlc.SpecError, match=message):
        write_folder(written, {"a.py": b"new", "d.py": b"new", "new/e.py": b"new"})
    assert contents(written) == before


def test_other_folders_and_files_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"mine")
    for place in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(ctlc.SpecError, match="-o"):
            write_folder(place, {"a.py": b"new"})
    assert contents(tmp_path) == {"notes.txt": b"mine"}


def test_a_manifest_cannot_lead_outside_its_folder(written):
    outside = written.parent / "outside.py"
    outside.write_bytes(b"old")
    manifest = json.loads((written / MANIFEST).read_bytes())
    (written / MANIFEST).write_text(json.dumps(manifest | {"../outside.py": manifest["a.py"]}))
    write_folder(written, {"a.py": b"new"})
    assert outside.exists()


@pytest.mark.parametrize(("step", "nth"), [("write_bytes", 2), *(("rename", n) for n in (1, 3, 4, 5))])
def test_a_failure_part_way_changes_nothing(written, monkeypatch, step, nth):
    before, real, calls = contents(written.parent), getattr(Path, step), []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == nth:
            raise OSError(28, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(Path, step, failing)
    with pytest.raises(ctlc.SolveError, match="No space left"):
        write_folder(written, {"a.py": b"new", "new/e.py": b"new"})
    assert contents(written.parent) == before
