"""Kills, races, damage and full disks: nothing is lost, and nothing stale or damaged is used."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from kept_samples import REGULATOR, SOFT, solved
from samples import DECAY

import ctlc
from ctlc.output import write_folder
from ctlc.stdlib.runtime.storage import machine_code

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork"),
]
GROWTH = "param gain = 3\nstate x = 1\ncontrol u\npolicy u = gain * x\nhorizon 2\nnext x = u\ncost terminal = x\n"


def started(task, *arguments):
    """A forked process, which is quick to start. It keeps none of this one's generated modules."""

    def afresh():
        for name in [name for name in sys.modules if name.startswith("ctlc_")]:
            del sys.modules[name]
        task(*arguments)

    (process := multiprocessing.get_context("fork").Process(target=afresh, daemon=True)).start()
    return process


def status(process):
    process.join(120)
    return process.exitcode


def solve(precision="float64"):
    assert ctlc.compile(source=GROWTH).solve(precision=precision).value.mean == 9


def solve_without_compiling():
    machine_code._compiled = ctlc.api._Compilation._store_algorithm = None
    solve()


def killed_at(nth, task, *arguments):
    """Runs a task until it is about to put its nth file in place."""
    calls = itertools.count(1)

    def deadly(real):
        return lambda *paths: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == nth else real(*paths)

    Path.replace, Path.rename = deadly(Path.replace), deadly(Path.rename)
    task(*arguments)


def files(folder):
    return sorted(file for file in folder.rglob("*") if file.is_file())


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    ctlc.compile(source=DECAY).solve(paths=1)  # so that forks find the compilers loaded
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CTLC_CACHE_DIR", str(folder := tmp_path_factory.mktemp("filled")))
        assert status(started(solve)) == 0
    return folder


@pytest.fixture
def empty(filled, tmp_path, monkeypatch):
    monkeypatch.setenv("CTLC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "cache"


@pytest.fixture
def warm(filled, empty):
    return shutil.copytree(filled, empty)


def test_processes_compile_one_spec_at_once(empty):
    processes = [started(solve, precision) for precision in ("float64", "float32", "float64")]
    assert [status(each) for each in processes] == [0] * 3
    assert status(started(solve_without_compiling)) == 0
    assert not list(empty.rglob(".ctlc-*"))


def test_a_compilation_that_is_killed_again_and_again_gets_done(empty):
    kills = 0
    while (ended := status(started(killed_at, 3, solve))) == -signal.SIGKILL and kills < 30:
        kills += 1
    assert ended == 0 and kills > 3


@pytest.mark.parametrize("damage", ["cut short", "changed"])
@pytest.mark.parametrize("pattern", ["index_*", "*.py", "*.npz", "*.bytecode", "*.o"])
def test_a_damaged_cache_is_made_again(warm, pattern, damage):
    assert status(started(solve_without_compiling)) == 0
    for file in (found := list(warm.rglob(pattern))):
        content = file.read_bytes()
        half = content[: len(content) // 2]
        file.write_bytes(half if damage == "cut short" else half + bytes(byte ^ 1 for byte in content[len(half) :]))
    assert found and status(started(solve)) == 0
    assert status(started(solve_without_compiling)) == 0


def test_an_edit_that_leaves_valid_code_is_not_used(warm):
    (kernels,) = warm.glob("kernels_*/kernels.py")
    assert " * x" in kernels.read_text()
    kernels.write_text(kernels.read_text().replace(" * x", " + x"))
    assert status(started(solve)) == 0


def test_a_cache_that_is_deleted_under_a_solver_is_made_again(warm):
    def carry_on():
        solver = ctlc.compile(source=GROWTH)
        result = solver.solve()
        shutil.rmtree(warm)
        assert result.policy(0, [2.0]) == 6 and solver.solve(params={"gain": 2}).value.mean == 4

    assert status(started(carry_on)) == 0


def test_a_read_only_cache_is_used_and_what_it_lacks_is_compiled(warm, capfd):
    def refusing(event, arguments):  # permissions would not stop root
        writes = event in ("os.mkdir", "os.rename") or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if writes and str(arguments[0]).startswith(str(warm)):
            raise PermissionError(30, "Read-only file system")

    before = files(warm)
    for task in (solve_without_compiling, lambda: ctlc.compile(source=GROWTH + "report end = x").solve()):
        assert status(started(lambda task=task: sys.addaudithook(refusing) or task())) == 0
        assert capfd.readouterr().err.count("CTLC_CACHE_DIR") == 1
    assert files(warm) == before


def with_room_for(size, task):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    task()


def test_a_full_disk_costs_only_the_cache(empty):
    def refused():
        with pytest.raises(ctlc.SolveError, match="free some space"):
            solve()

    assert status(started(with_room_for, 100, refused)) == 0

    def with_large_machine_code():
        ctlc.compile(source=GROWTH + "report odd = sin(x) + erf(x) + tanh(x)^x + atan(x)").solve()

    assert status(started(with_room_for, 12_000, with_large_machine_code)) == 0
    assert list(empty.rglob("kernels.py")) and not list(empty.rglob("*.o")) and not list(empty.rglob(".ctlc-*"))


def test_a_save_that_is_killed_or_finds_no_room_leaves_the_earlier_file(tmp_path):
    solved("riccati").save(file := tmp_path / "r.npz")
    before, later = file.read_bytes(), solved("langevin")

    def refused():
        with pytest.raises(ctlc.SpecError, match="File too large"):
            later.save(file)

    assert status(started(with_room_for, 1000, refused)) == 0 and files(tmp_path) == [file]
    assert status(started(killed_at, 1, later.save, file)) == -signal.SIGKILL
    assert file.read_bytes() == before


@pytest.mark.parametrize("earlier", [True, False])
def test_a_package_that_is_killed_is_never_a_mixture_and_can_be_written_again(tmp_path, earlier):
    old, new = (dict.fromkeys(["__init__.py", "model.py", f"{age}/a.py"], age.encode()) for age in ("old", "new"))
    for nth in itertools.count(1):
        folder, mine = tmp_path / str(nth), {"notes.txt": b"mine"} if earlier else {}

        def held(folder=folder):
            found = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files(folder)}
            return {name: content for name, content in found.items() if not name.startswith((".ctlc-", "ctlc-"))}

        if earlier:
            write_folder(folder, old)
            (folder / "notes.txt").write_bytes(b"mine")
        if status(started(killed_at, nth, write_folder, folder, new)) == 0:
            break
        assert "__init__.py" not in held() or held() == old | mine
        write_folder(folder, new)
        assert held() == new | mine and not list(folder.glob(".ctlc-*"))
    assert nth > 4


def test_processes_write_one_package_in_turn(tmp_path):
    versions = [{f"{n}.py": b"%d" % version for n in range(40)} for version in range(4)]
    processes = [started(write_folder, tmp_path / "out", each) for each in versions]
    assert [status(each) for each in processes] == [0] * 4
    assert {file.name: file.read_bytes() for file in (tmp_path / "out").glob("*.py")} in versions


def test_a_fork_after_a_solve_solves(backend):
    solver = ctlc.compile(source=DECAY, backend=backend)
    expected = solver.solve(paths=50_000).value  # enough to start the threads

    def again():
        assert solver.solve(paths=50_000).value == expected

    assert status(started(again)) == 0


def test_threads_compile_and_solve_at_once(empty):
    def one(pull):
        result = ctlc.compile(source=(SOFT, REGULATOR)[pull % 2]).solve("riccati", params={"pull": pull})
        return result.value, result.policy(0.5, [1.0]).item(), result.simulate(paths=2000).cost.tolist()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(one, range(1, 7))) == list(map(one, range(1, 7)))
