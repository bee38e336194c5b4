"""`ctlc.compile` and `solve`, as a Python user calls them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import DECAY, decay_mean

import ctlc


def test_params_are_overridden_for_one_call(backend):
    solver = ctlc.compile(source=DECAY, backend=backend)
    changed = solver.solve(params={"rate": 2, "start": [3, 4], "noise_size": 0}, paths=64)
    assert changed.value.mean == pytest.approx(decay_mean(rate=2, start=7))
    plain = solver.solve(paths=4096)
    assert plain.value.mean == pytest.approx(decay_mean(), abs=4 * plain.value.stderr)
    assert solver.params["rate"] == 0.5


def test_solves_in_several_threads_match_solves_in_turn(backend):
    def value(solver, n):
        return solver.solve(params={"rate": n / 4}, seed=n, paths=2000).value

    solver = ctlc.compile(source=DECAY + "# not yet generated\n", backend=backend)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(value, [solver] * 8, range(8)))
    assert together == [value(solver, n) for n in range(8)]
    assert len({each.mean for each in together}) == 8


def test_consts_are_overridden_when_compiling():
    source = "const d = 2\nstate x[d] = 1\nhorizon 3\nnext x = 2 * x\ncost terminal = sum(x)"
    assert ctlc.compile(source=source, consts={"d": 3}).solve().value.mean == 24
    with pytest.raises(ctlc.SpecError, match="d is a const"):
        ctlc.compile(source=source).solve(params={"d": 3})


def test_the_callback_is_told_of_progress_and_can_stop_a_run():
    solver, told = ctlc.compile(source=DECAY), []
    solver.solve(paths=200_000, callback=told.append)
    fractions = [progress.fraction for progress in told]
    assert len(fractions) > 1 and fractions == sorted(fractions) and fractions[-1] == 1
    with pytest.raises(ZeroDivisionError):
        solver.solve(paths=100, callback=lambda _: 1 / 0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve simulat", "did you mean simulate"),
        ("solve simulate(path = 10)", "did you mean paths"),
        ("solve simulate(paths = 0.5)", "whole number"),
        ("solve langevin", "nothing to choose"),
        ("param bad = log(-rate)", "not a number"),
        ("report y = z", "z"),
    ],
)
def test_compile_reports_mistakes_before_any_solve(line, message):
    with pytest.raises(ctlc.SpecError, match=f"(?s)line 10.*{message}"):
        ctlc.compile(source=DECAY + line)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"path": "a.ctl", "source": DECAY}, "either"),
        ({"path": DECAY}, "source="),
        ({"path": 3}, "path of a spec"),
        ({"path": "missing.ctl"}, "cannot read missing.ctl"),
        ({"source": DECAY, "backend": "jax"}, "no back end called 'jax'"),
        ({"source": DECAY, "consts": [1]}, "consts must map"),
        ({"source": DECAY, "consts": {"d": 1}}, "const"),
    ],
)
def test_bad_calls_of_compile(arguments, message):
    with pytest.raises(ctlc.SpecError, match=message):
        ctlc.compile(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "simulat"}, "did you mean simulate"),
        ({"algorithm": "langevin"}, "nothing to choose"),
        ({"algorithm": {"rate": 1}}, "params="),
        ({"params": {"rat": 1}}, "did you mean rate"),
        ({"params": {"rate": "fast"}}, "not a number"),
        ({"params": {"rate": np.nan}}, "not a number"),
        ({"params": {"start": [1, 2, 3]}}, r"shape \[2\]"),
        ({"params": {"steps": 2.5}}, "whole number"),
        ({"rate": 1}, "rate is a param"),
        ({"paths": 0}, "whole number"),
        ({"precision": "half"}, "float32"),
        ({"device": "cuda"}, "torch back end"),
        ({"callback": 1}, "function"),
    ],
)
def test_bad_calls_of_solve(arguments, message):
    with pytest.raises(ctlc.SpecError, match=message):
        ctlc.compile(source=DECAY).solve(**arguments)


def test_a_printed_result_shows_its_warnings_and_estimates_take_a_format():
    result = ctlc.Result("simulate", 0, value=ctlc.Estimate(1.23456, 0.01), warnings=["mind the step"])
    assert "1.235" in str(result) and str(result).endswith("\nwarning: mind the step")
    assert f"{result.value:.2f}" == "1.23 ± 0.01"
    assert f"{ctlc.Estimate(np.array([1, 2.0]), np.array([0.1, 0.2])):.1f}" == "[1.0 ± 0.1, 2.0 ± 0.2]"
