"""Starting from an earlier result, and ending early: by the callback, by the time limit, and by Ctrl-C."""

import itertools
import signal
import threading
from dataclasses import replace

import numpy as np
import pytest
from kept_samples import CHAIN, CROWD, ENDLESS, HIDDEN, REGULATOR, SOFT, UNKNOWN, solved, solver_of
from samples import STEERING

import ctlc
from ctlc.stdlib.runtime import watch
from ctlc.stdlib.runtime.run import Run

ENDLESSLY = {"iterations": 10**6, "paths": 512}
SEARCHES = [(REGULATOR, "langevin"), (SOFT, "relaxed"), (ENDLESS, "policy_iteration")]


def optimum(source, **params):
    return solver_of(source).solve("riccati", params=params).objective.mean


def is_near(estimate, value, share=0.01):
    return abs(estimate.mean - value) < share * value + 4 * estimate.stderr


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only as kernels run, by a millisecond a launch and a microsecond a path."""
    now, launch = [0.0], Run.launch

    def timed(run, kernel, precision, paths, *rest):
        found = launch(run, kernel, precision, paths, *rest)
        now[0] += 1e-3 + 1e-6 * paths.count
        return found

    monkeypatch.setattr(Run, "launch", timed)
    monkeypatch.setattr(watch, "monotonic", lambda: now[0])
    return now


@pytest.fixture
def press():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(("source", "algorithm"), SEARCHES)
def test_a_callback_stops_a_search_which_keeps_its_answer(source, algorithm):
    last = 70 if algorithm == "langevin" else 6
    result = solver_of(source).solve(algorithm, callback=lambda now: now.iteration >= last, **ENDLESSLY)
    assert (len(result.history), result.stopped) == (last, "callback") and "the callback stopped" in result.warnings[0]
    assert is_near(result.objective, optimum(source), 0.02)


def test_only_true_stops_a_run():
    result = solver_of(REGULATOR).solve(iterations=30, eval_paths=64, algorithm="langevin", callback=lambda _: 12)
    assert (len(result.history), result.stopped) == (30, None)


def test_estimates_and_episodes_end_where_they_are_stopped():
    some = solver_of(REGULATOR + "policy u = 0").solve(paths=10**9, callback=lambda _: True)
    assert some.paths < 10**5 and some.stopped == "callback" and is_near(some.value, 1.25, 0)
    whole, part = (
        solver_of(UNKNOWN).solve("pege", episodes=8, replicas=2, callback=stop)
        for stop in (None, lambda now: now.fraction >= 0.5)
    )
    assert np.array_equal(part.regret.mean, whole.regret.mean[: len(part.regret.mean)]) and len(part.regret.mean) < 8


@pytest.mark.parametrize(("source", "algorithm"), SEARCHES)
def test_a_time_limit_holds_with_the_final_estimate(source, algorithm, clock):
    result = solver_of(source).solve(algorithm, time_limit=2, **ENDLESSLY)
    assert 1.5 <= clock[0] <= 2 and result.stopped == "time_limit" and is_near(result.objective, optimum(source))
    clock[0] = 100
    assert len(result.simulate(paths=3).cost) == 3


def test_a_time_limit_bounds_the_paths_of_an_estimate(clock):
    result = solver_of(REGULATOR + "policy u = 0").solve(paths=10**9, time_limit=0.5)
    assert clock[0] <= 0.5 and 3e5 < result.paths < 5e5 and is_near(result.value, 1.25, 0)


def test_a_generous_limit_changes_nothing():
    plain, limited = (solver_of(REGULATOR).solve("langevin", iterations=80, time_limit=each) for each in (None, 1e4))
    assert limited.stopped is None and np.array_equal(plain.history, limited.history)
    assert limited.value.mean == pytest.approx(plain.value.mean, rel=1e-12) and limited.baseline


def test_a_limit_that_cannot_be_kept_is_reported(clock):
    result = solver_of(REGULATOR).solve("langevin", time_limit=1e-3)
    assert "no baseline" in result.warnings[0] and "though its time limit was 0.001 s" in result.warnings[1]
    assert result.baseline is None and not result.converged and is_near(result.value, 1.25, 0)
    for source, algorithm in ((HIDDEN, "filter"), (CHAIN, "grad_lstd")):
        with pytest.raises(ctlc.SolveError, match="time limit stopped the run.*before there was an answer"):
            solver_of(source).solve(algorithm, time_limit=1e-3)


@pytest.mark.parametrize("limit", [0, -1, "soon", np.nan, True])
def test_bad_time_limits(limit):
    with pytest.raises(ctlc.SpecError, match="positive number of seconds"):
        solver_of(CROWD).solve(time_limit=limit)


@pytest.mark.parametrize(("source", "algorithm"), SEARCHES)
def test_ctrl_c_keeps_the_best_result_within_a_second(source, algorithm, press, clock):
    last, pressed = 70 if algorithm == "langevin" else 6, []

    def user(now):
        if now.iteration == last and not pressed:
            pressed.append(clock[0])
            press()

    result = solver_of(source).solve(algorithm, callback=user, **ENDLESSLY)
    assert clock[0] - pressed[0] < 1 and result.stopped == "interrupt" and "Ctrl-C" in result.warnings[0]
    assert is_near(result.objective, optimum(source), 0.02)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_aborts_when_repeated_or_when_there_is_nothing_to_keep(press):
    with pytest.raises(KeyboardInterrupt):
        solver_of(REGULATOR).solve("langevin", callback=lambda _: (press(), press()))
    with pytest.raises(KeyboardInterrupt):
        solver_of(HIDDEN).solve("filter", callback=lambda _: press())
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_programs_own_handler_and_its_other_threads_are_left_alone(press):
    presses, results = itertools.count(), []

    def solve(callback=None):
        results.append(solver_of(REGULATOR).solve("langevin", iterations=5, eval_paths=64, callback=callback))

    thread = threading.Thread(target=solve)
    thread.start()
    thread.join()
    signal.signal(signal.SIGINT, lambda *_: next(presses))
    solve(lambda _: press())
    assert next(presses) >= 5 and [each.stopped for each in results] == [None, None]


@pytest.fixture(scope="module")
def earlier():
    return solver_of(REGULATOR).solve("langevin", particles=4, eval_paths=256)


def test_a_start_is_the_first_point_even_from_a_file(earlier, tmp_path):
    earlier.save(tmp_path / "r.npz")
    again = solver_of(REGULATOR).solve("langevin", start=ctlc.load_result(tmp_path / "r.npz"), iterations=0)
    assert is_near(again.value, optimum(REGULATOR), 0.002) and again.policy.sizes["neurons"] == 4
    assert again.policy(0.5, [[0.6]]) == pytest.approx(earlier.policy(0.5, [[0.6]]), abs=1e-3)


def test_a_start_is_resampled_to_other_steps(earlier):
    finer = solver_of(REGULATOR).solve("langevin", start=earlier, iterations=0, params={"steps": 12})
    for t in (0.3, 0.6, 0.99):
        assert finer.policy(t, [[0.6]]) == pytest.approx(earlier.policy(t, [[0.6]]), abs=1e-3)


@pytest.mark.parametrize(("source", "algorithm"), SEARCHES)
def test_a_search_goes_on_from_its_start_to_the_new_optimum_sooner(source, algorithm):
    solver, params = solver_of(source), {"pull": 1.02}
    start, fresh = (solver.solve(algorithm, params=each) for each in (None, params))
    before = start.policy(0.5, [[0.6]])
    resumed = solver.solve(algorithm, params=params, start=start)
    assert resumed.converged and len(resumed.history) <= len(fresh.history)
    # One iteration of relaxed solves this problem exactly, from any start.
    assert algorithm == "relaxed" or resumed.history["value"][0] != fresh.history["value"][0]
    far = solver.solve(algorithm, params={"pull": 5}, start=start)
    assert is_near(resumed.objective, optimum(source, **params)) and is_near(far.objective, optimum(source, pull=5))
    assert start.policy(0.5, [[0.6]]) == before


def test_a_start_chooses_the_minimum_and_is_held_to_new_bounds():
    wells = "param side = 0\nparam top = 9\nlearn k = 0.1 in [-9, top]\nstate x = 0\nhorizon 1\nnext x = k\n"
    solver = solver_of(wells + "cost terminal = (x^2 - 1)^2 + side * x")
    right = solver.solve(params={"side": -0.1})
    assert solver.solve(params={"side": 0.1}, start=right).learned["k"] == pytest.approx(0.987, abs=1e-3)
    assert solver.solve(params={"top": 0.5}, start=right, iterations=0).learned["k"] == 0.5


def test_a_start_under_which_paths_fail_is_left():
    solver = solver_of(
        "param top = 4\nlearn k = 0\nstate x = 0\nhorizon 1\nnext x = k\ncost terminal = -log(top - x) - x"
    )
    result = solver.solve(params={"top": 2}, start=solver.solve())
    assert result.learned["k"] == pytest.approx(1, abs=1e-4) and "afresh" in result.warnings[0]


def test_starts_that_do_not_fit_are_refused(earlier):
    wider = REGULATOR + "state y = 0\ndy = x dt\n"
    for source, arguments, message in [
        (wider, {"start": earlier}, "its states are x, and these are x, y"),
        (STEERING, {"start": earlier}, "its learn values are none, and these are u"),
        (REGULATOR, {"start": earlier, "particles": 9}, "it has 4 particles"),
        (REGULATOR, {"start": solved("riccati")}, "a result of riccati"),
        (REGULATOR, {"start": "r.npz"}, "must be a result"),
        (REGULATOR, {"start": replace(earlier, simulate=None)}, "lost its functions"),
        (REGULATOR, {"start": solved("riccati"), "algorithm": "riccati"}, "takes no start"),
    ]:
        with pytest.raises(ctlc.SpecError, match=message):
            solver_of(source).solve(**{"algorithm": "langevin", **arguments})


def test_policy_iteration_in_continuous_time_resumes_from_a_file_and_says_when_it_had_one_step(tmp_path):
    source = ENDLESS.replace(" step 0.1", "")
    solver, few = solver_of(source), {"algorithm": "policy_iteration", "paths": 512}
    stopped = solver.solve(callback=lambda now: now.iteration >= 7, **few)
    assert "not for continuous time" in stopped.warnings[-1]
    solver.solve(start=stopped, iterations=2, **few).save(tmp_path / "r.npz")
    resumed = solver.solve(start=ctlc.load_result(tmp_path / "r.npz"), iterations=1, **few)
    assert is_near(resumed.value, optimum(source))
    assert resumed.policy(0, [1.0]) == pytest.approx((1 - 5**0.5) / 2, abs=0.03)


def test_a_stopped_search_returns_its_start_unless_it_has_beaten_it(earlier):
    solver, options = solver_of(REGULATOR), {"algorithm": "langevin", "start": earlier, "scheme": "euler", "paths": 2}
    kept = solver.solve(step=0.3, callback=lambda now: now.iteration >= 5, **options)
    assert kept.policy(0.5, [[0.6]]) == earlier.policy(0.5, [[0.6]])


def test_multipliers_carry_over_and_a_stopped_search_warns_of_its_constraints():
    solver = solver_of(REGULATOR + "constraint terminal x <= 0.1\n")
    first = solver.solve("langevin", paths=256, eval_paths=256, particles=4)
    stopped = solver.solve("langevin", params={"steps": 8}, eval_paths=256, start=first, callback=lambda _: True)
    assert first.multipliers.min() > 0.5 and stopped.multipliers == pytest.approx(first.multipliers)
    assert "constraints may not hold" in stopped.warnings[-1]
