"""The command line: its arguments, streams and exit statuses."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from samples import DECAY, decay_mean, output_of, python

import ctlc
from ctlc import Estimate, Result
from ctlc.arguments import option_value
from ctlc.summary import summary

COMMAND = [sys.executable, "-m", "ctlc"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "decay.ctl").write_text(DECAY)
    (tmp_path / "wrong.ctl").write_text(DECAY.replace("-rate", "-rat"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_json_is_the_result_of_the_same_call_in_python(call, backend):
    flags = "--seed 3 --option paths=500 --set rate=1/4 start=[3,4] --precision float32 --device cpu"
    status, out, err = call(f"run decay.ctl --json --solve simulate --backend {backend} {flags}")
    solver = ctlc.compile("decay.ctl", backend=backend)
    result = solver.solve(seed=3, paths=500, params={"rate": 0.25, "start": [3, 4]}, precision="float32")
    assert (status, err) == (0, "")
    assert json.loads(out) == result.to_dict()
    assert result.value.mean == pytest.approx(decay_mean(rate=0.25, start=7), abs=4 * result.value.stderr)


def test_the_summary_shows_the_value_and_reports(call):
    status, out, _ = call("run decay.ctl --set noise_size=0 --set rate=0 --option paths=10")
    assert status == 0
    assert out.splitlines() == [
        "decay.ctl: simulate, seed 0, 10 paths",
        "  value (cost)   3 ± 0",
        "  reports",
        "    position[0]  1 ± 0",
        "    position[1]  2 ± 0",
    ]


def test_the_summary_shortens_fields_of_every_kind():
    value = Estimate(1234.5678, 0.123)
    fields = {
        "regret": Estimate(np.arange(100.0), np.full(100, 0.5)),
        "eigenvalues": Estimate(np.array([0, -1 + 2j]), np.array([0, 0.1])),
        "baseline": Estimate(1.2345678e-9, 2e-12),
        "bound": Estimate(1.0, np.nan),
        "learned": {"k": np.array([[1.0, 2.5]])},
        "particles": {"w": np.ones((5, 64, 2))},
        "posterior": {},
    }
    result = Result("any", 0, True, value=value, objective=value, converged=False, policy=print, **fields)
    assert [" ".join(line.split()) for line in summary("a.ctl", result).splitlines()] == [
        *("a.ctl: any, seed 0, NOT converged", "value (reward) 1234.57 ± 0.12"),
        *("baseline 1.2346e-09 ± 2.0e-12", "bound 1 ± nan"),
        *("learned", "k [[1, 2.5]]", "particles", "w array of shape (5, 64, 2), from 1 to 1"),
        *("eigenvalues[0] 0 ± 0", "eigenvalues[1] -1.00+2.00j ± 0.10"),
        *(f"regret[{n}] {n}.00 ± 0.50" for n in range(3)),
        *("... 96 more", "regret[99] 99.00 ± 0.50"),
    ]


def test_warnings_go_to_standard_error(call, monkeypatch):
    monkeypatch.setattr(ctlc.Solver, "solve", lambda *_, **__: Result("simulate", 0, warnings=["take care"]))
    status, out, err = call("run decay.ctl --json")
    assert (status, json.loads(out)["warnings"], err) == (0, ["take care"], "warning: take care\n")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("4096", 4096), ("1e-3", 0.001), ("2^10", 1024), ("inf", np.inf), ("true", True)],
        *[("euler", "euler"), ('"a, b"', "a, b"), ("[r, σ]", ["r", "σ"]), ('["r", "s"]', ["r", "s"])],
        *[("r,s", ["r", "s"]), ("[1, 2]", [1, 2]), ("1,2.5", [1, 2.5]), ("[[1], [.5]]", [[1], [0.5]])],
    ],
)
def test_option_values(text, value):
    assert np.array_equal(option_value(text), value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run wrong.ctl", "wrong.ctl, line 7"),
        ("compile wrong.ctl", "did you mean rate"),
        ("run missing.ctl", "cannot read missing.ctl"),
        ("run .", "cannot read"),
        ("run", "SPEC"),
        ("run decay.ctl --set rate", "NAME=VALUE"),
        ("run decay.ctl --set rat=1", "did you mean rate"),
        ("run decay.ctl --set rate=fast", "--set rate"),
        ("run decay.ctl --set start=[1,[2]]", "not a number"),
        ("run decay.ctl --option path=1", "did you mean paths"),
        ("run decay.ctl --option paths=many", "whole number"),
        ("run decay.ctl --option params=1", "not an option"),
        ("run decay.ctl --option self=1", "self"),
        ("run decay.ctl --solve best", "no algorithm called"),
        ("run decay.ctl --seed -1", "whole number"),
        ("run decay.ctl --backend jax", "no back end"),
        ("run decay.ctl --const d=1", "const"),
        ("launch decay.ctl", "launch"),
    ],
)
def test_a_mistake_has_status_2(call, line, message):
    status, out, err = call(line)
    assert (status, out) == (2, "") and message in err


def test_a_failed_run_has_status_1(call):
    status, out, err = call("run decay.ctl --set rate=-1e200")
    assert (status, out) == (1, "") and "the state x[0] blew up at t = 0.2" in err


def test_check_goes_through_every_spec_and_compiles_nothing(call, folder, monkeypatch):
    monkeypatch.setenv("CTLC_CACHE_DIR", str(folder / "cache"))
    assert call("check decay.ctl") == (0, "decay.ctl: ok\n", "")
    status, out, err = call("check wrong.ctl decay.ctl")
    assert (status, out) == (2, "decay.ctl: ok\n") and "line 7" in err and "^^^" in err
    assert not (folder / "cache").exists()


def test_version():
    assert output_of("-m", "ctlc", "--version") == f"ctlc {ctlc.__version__}\n"


def test_an_ascii_terminal_gets_the_result(folder):
    (folder / "decay.ctl").write_text(DECAY.replace("position", "σ"), encoding="utf-8")
    done = python("-m", "ctlc", "run", "decay.ctl", env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and "+-" in done.stdout


@posix
def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "run", "decay.ctl"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@posix
def test_a_terminal_shows_progress_and_ctrl_c_ends_the_run():
    screen, terminal = os.openpty()
    command = [*COMMAND, "run", "decay.ctl", "--option", "paths=1e9"]
    process = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # the end of a terminal's output
        while b"estimating" not in shown and (more := os.read(screen, 4096)):
            shown += more
        process.send_signal(signal.SIGINT)
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert (process.communicate()[0], process.returncode) == (b"", 130)
    assert b"estimating" in shown and b"Traceback" not in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the cursor is left hidden"
