"""The command line: its arguments, streams and exit statuses."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from samples import DECAY, STEERING, decay_mean, output_of, python

import ctlc
from ctlc import Estimate, Result
from ctlc.arguments import option_value
from ctlc.stdlib.runtime.display.table import summary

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
        "  step bias      0 ± 0",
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
        "step_bias": Estimate(48444729.4, 13.0),
        "bound": Estimate(1.0, np.nan),
        "learned": {"k": np.array([[1.0, 2.5]])},
        "particles": {"w": np.ones((5, 64, 2))},
        "posterior": {},
    }
    result = Result("any", 0, True, value=value, objective=value, converged=False, policy=print, **fields)
    assert [" ".join(line.split()) for line in summary("a.ctl", result).splitlines()] == [
        *("a.ctl: any, seed 0, NOT converged", "value (reward) 1234.57 ± 0.12"),
        *("baseline 1.2346e-09 ± 2.0e-12", "step bias 48444729 ± 13", "bound 1 ± nan"),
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
        ("run specs/merton.ctl", "ctlc examples merton"),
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
        ("run decay.ctl --sweep rate=1,fast", "--sweep rate"),
        ("run decay.ctl --sweep rate=1,2 --set rate=3", "both swept and set"),
        ("run decay.ctl --sweep rate=1,2 --report a.html", "does not go with"),
        ("run decay.ctl --csv", "needs --sweep"),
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


def test_a_result_is_saved_and_reported(call, folder):
    status, out, _ = call("run decay.ctl --json --option paths=100 --out r.npz --report r.html")
    assert status == 0 and ctlc.load_result("r.npz").to_dict() == json.loads(out)
    assert "position" in (folder / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    "flags",
    ["--out no/r.npz", "--report .", "--out decay.ctl", "--out a.csv", "--out wrong.ctl", "--out r --report ./r"],
)
def test_a_bad_output_is_refused_before_the_solve(call, folder, monkeypatch, flags):
    (folder / "a.csv").write_text("1\n")
    (folder / "decay.ctl").write_text(DECAY + 'param a = csv("a.csv")')
    before = {file: file.read_bytes() for file in folder.iterdir()}
    monkeypatch.setattr(ctlc.Solver, "solve", lambda *_, **__: pytest.fail("it solved"))
    assert call(f"run decay.ctl {flags}")[:2] == (2, "")
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_an_output_that_fails_leaves_the_others(call, monkeypatch):
    def full(*_):
        raise ctlc.SpecError("no space left")

    monkeypatch.setattr(Result, "save", full)
    status, out, err = call("run decay.ctl --option paths=100 --out r.npz")
    assert status == 1 and "value (cost)" in out and "no space left" in err


@pytest.mark.parametrize("line", ["--help", "run --help", "check decay.ctl", "examples"])
def test_quick_commands_import_no_heavy_library(line):
    done = python("-X", "importtime", "-m", "ctlc", *line.split())
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported and not imported & {"numba", "torch", "matplotlib"}


def test_explain_prints_and_verifies(call, folder, monkeypatch):
    (folder / "steer.ctl").write_text(STEERING)
    explanation = ctlc.explain("steer.ctl")
    assert call("explain steer.ctl")[1].strip() == explanation.text().strip()
    status, out, _ = call("explain steer.ctl --latex --verify")
    document, _, comments = out.partition("\\end{document}\n")
    assert status == 0 and "documentclass" in document and comments.endswith("ok\n")
    assert all(line.startswith("%") for line in comments.splitlines())
    wrong = explanation.verify()[0]._replace(verdict="wrong")
    monkeypatch.setattr(type(explanation), "verify", lambda _: [wrong])
    assert call("explain steer.ctl --verify")[0] == 1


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
def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_result_so_far():
    screen, terminal = os.openpty()
    command = [*COMMAND, "run", "decay.ctl", "--option", "paths=1e9", "--json", "--out", "r.npz"]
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
        while not re.search(rb"estimating.*0:00:0[1-9]", shown) and (more := os.read(screen, 4096)):
            shown += more
        process.send_signal(signal.SIGINT)
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    result = json.loads(process.communicate()[0])
    assert (process.returncode, result["stopped"]) == (130, "interrupt") and result["paths"] < 1e9
    assert result["value"]["mean"] == pytest.approx(decay_mean(), abs=5 * result["value"]["stderr"])
    assert ctlc.load_result("r.npz").to_dict() == result
    assert b"estimating" in shown and b"Traceback" not in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the cursor is left hidden"
