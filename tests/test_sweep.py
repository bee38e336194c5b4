"""Sweeps over params, from Python and from the command line."""

import csv
import io
import json

import numpy as np
import pytest
from samples import DECAY, decay_mean, python

import ctlc


@pytest.fixture
def solver():
    return ctlc.compile(source=DECAY)


@pytest.fixture(autouse=True)
def spec(tmp_path):
    (tmp_path / "decay.ctl").write_text(DECAY)


def test_a_grid_matches_the_closed_form(solver):
    found = ctlc.sweep(solver, {"rate": [0, 1], "steps": np.array([5, 10, 20])}, params={"noise_size": 0}, paths=2)
    rows = found.rows()
    assert [(row["rate"], row["steps"]) for row in rows] == [(r, k) for r in (0, 1) for k in (5, 10, 20)]
    assert [row["value"] for row in rows] == pytest.approx([decay_mean(r["rate"], steps=r["steps"]) for r in rows])
    assert "reports.position[1].stderr" in rows[0] and found._repr_html_().count("<tr>") == 7


def test_points_share_their_noise(solver):
    a, b = ctlc.sweep(solver, {"start": [[1, 2], [2, 2]]}, paths=50, seed=4).results
    assert a.value.stderr > 0.01
    assert b.value.mean - a.value.mean == pytest.approx(decay_mean(start=1), rel=1e-9)


def test_a_mistake_at_any_point_comes_before_the_first_solve(solver):
    with pytest.raises(ctlc.SpecError, match="at steps=-1"):
        ctlc.sweep(solver, {"steps": [5, -1]}, callback=pytest.fail, paths=2)


@pytest.mark.parametrize("grid", [{}, [1], {"rate": 1}, {"rate": []}, {"rate": "12"}, {"rate": ["a"]}, {"rat": [1]}])
def test_a_bad_grid_is_refused(solver, grid):
    with pytest.raises(ctlc.SpecError):
        ctlc.sweep(solver, grid)


def test_ctrl_c_keeps_the_finished_points(solver):
    def interrupt(now):
        if now.phase.startswith("3/"):
            raise KeyboardInterrupt

    found = ctlc.sweep(solver, {"rate": [1, 2, 3, 4]}, callback=interrupt, paths=2)
    assert found.interrupted and [point.params for point in found.points] == [{"rate": 1}, {"rate": 2}]


def test_ctrl_c_before_a_point_has_an_answer_prints_the_earlier_ones(tmp_path):
    script = """if True:
        import signal, ctlc, ctlc.cli
        solve = ctlc.Solver.solve
        def interrupted(self, *arguments, **options):
            assert options["callback"] is None  # processes that share a solve take none
            if options["params"]["rate"] == 3:
                signal.raise_signal(signal.SIGINT)
            return solve(self, *arguments, **options)
        ctlc.Solver.solve = interrupted
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ctlc.cli.main()"""
    done = python("-c", script, "run", tmp_path / "decay.ctl", "--sweep", "rate=1,2,3", "--option", "paths=2")
    assert (done.returncode, [line.split()[0] for line in done.stdout.splitlines()]) == (130, ["rate", "1", "2"])


def test_the_table(call):
    status, out, _ = call("run decay.ctl --sweep rate=0 start=[1,2],[3,4] --set noise_size=0 --option paths=2")
    assert status == 0 and out.splitlines() == [
        "rate  start   value  position[0]  position[1]",
        "0     [1, 2]  3 ± 0  1 ± 0        2 ± 0",
        "0     [3, 4]  7 ± 0  3 ± 0        4 ± 0",
    ]


def test_a_failed_point_leaves_the_others(call, tmp_path):
    status, out, err = call("run decay.ctl --sweep rate=-1e200,1/4 --option paths=100 --csv --out table.csv")
    failed, fine = csv.DictReader(io.StringIO(out))
    assert status == 1 and "at rate=-1e+200" in err and out == (tmp_path / "table.csv").read_text()
    assert failed["value"] == "" and "blew up" in failed["notes"]
    alone = json.loads(call("run decay.ctl --set rate=0.25 --option paths=100 --json")[1])
    assert float(fine["value"]) == alone["value"]["mean"]
    listed = json.loads(call("run decay.ctl --sweep rate=range(2)/4 --option paths=100 --json")[1])
    assert listed[1] == {"params": {"rate": 0.25}, "error": None, **alone}
