"""What the statements mean, seen through `solve simulate`, and the code that is generated for them."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy_reference import reference

import ctlc
from ctlc.build import generate_algorithm
from ctlc.compiler.checker import check_source
from ctlc.compiler.graph import walk
from ctlc.compiler.target import find_target

GROWTH = """
    param rate = 1
    param vol = 0.2
    state S = 1
    noise W
    horizon 1 steps 8
    dS = rate * S dt + vol * S dW
    cost running = S
    report mean = S
    report square = S^2
"""


def test_euler_has_weak_order_one():
    solver, errors = ctlc.compile(source=GROWTH), []
    for steps in (4, 8, 16):
        found, h = solver.solve(params={"steps": steps}, paths=400_000).reports, 1 / steps
        assert abs(found["square"].mean - ((1 + h) ** 2 + 0.04 * h) ** steps) < 4 * found["square"].stderr
        errors.append(np.e - found["mean"].mean)
    assert -np.polyfit(np.log([4, 8, 16]), np.log(errors), 1)[0] == pytest.approx(1, abs=0.15)


def test_one_seed_gives_the_same_bits_on_one_thread_and_two():
    here = ctlc.compile(source=GROWTH).solve(paths=5000, seed=7).value
    script = "import ctlc, sys; print(ctlc.compile(source=sys.argv[1]).solve(paths=5000, seed=7).value.mean.hex())"
    for threads in "12":
        environment = os.environ | {"NUMBA_NUM_THREADS": threads}
        printed = subprocess.check_output([sys.executable, "-c", script, GROWTH], env=environment, text=True)
        assert printed.strip() == here.mean.hex()
    assert ctlc.compile(source=GROWTH).solve(paths=5000, seed=8).value.mean != here.mean


def test_continuous_time_against_a_loop_in_numpy(backend):
    source = """
        param h = 0.1
        state S = 1
        state pnl = 2 * S
        state stock = 1 in [0.2 + t / 10, inf]
        state lagged = 0
        state B = 0
        control u in [-stock, 0.9]
        noise W
        horizon 0.7 steps 0.7 / h
        discount rate -0.5
        policy u = 3 * (S - 1)
        dB = dW
        dS = t dt + 0.8 * S dW
        dpnl = u * dS + dstock
        dstock = -2 dt
        next lagged = S + dt
        reward running = pnl
        reward running = t * u
        reward terminal = lagged + t
    """
    paths = ctlc.compile(source=source, backend=backend).solve(paths=2).simulate(paths=30)
    S, pnl, stock, lagged, reward = np.ones(30), 2, 1, 0, 0
    for step, dW in enumerate(np.diff(paths.states["B"]).T):
        t, u = step / 10, np.clip(3 * (S - 1), -stock, 0.9)
        reward += np.exp(0.5 * t) * (pnl + t * u) / 10
        dS, dstock = t / 10 + 0.8 * S * dW, max(stock - 0.2, 0.2 + (t + 0.1) / 10) - stock
        S, pnl, stock, lagged = S + dS, pnl + u * dS + dstock, stock + dstock, S + 0.1
        np.testing.assert_allclose(paths.controls["u"][:, step], u, atol=1e-13)
    np.testing.assert_allclose(paths.t, np.arange(8) / 10)
    np.testing.assert_allclose(paths.states["pnl"][:, -1], pnl)
    np.testing.assert_allclose(paths.cost, reward + np.exp(0.35) * (lagged + 0.7))


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_rounding_does_not_tip_a_test_of_time(precision):
    """Step 49 of these has t = 0.9999999999999999."""
    terms = {
        "t >= 1": 49 * 5,
        "t - 3 > 0": 49 * 3 - 1,
        "t <= 5": 49 * 5 + 1,
        "t == 1 or t % 2 == 0": 4,
        "ceil(t) != t // 1": 48 * 6,
        "hourly[floor(t)]": 49 * 15,
        "floor(t) <= 0": 49,
        "range(294)[49 * t]": 293 * 147,
    }
    source = f"param hourly = range(6)\nstate x[8] = 0\nhorizon 6 steps 294\nnext x = x + [{', '.join(terms)}]\n"
    result = ctlc.compile(source=source + "state y = 0\ndy = 0 dt\nreport x = x").solve(precision=precision)
    assert result.reports["x"].mean.tolist() == list(terms.values())


def test_a_product_with_a_diagonal_matrix_takes_one_loop():
    problem = check_source("state S[500] = 1\nnoise W[500]\nhorizon 1\ndS = diag(0.2 * S) @ dW + S @ eye(500) dt")
    assert max(len(node.axes) for node in walk(problem.states[0].next.nodes)) == 1


def test_discrete_time_moves_all_states_at_once(backend):
    source = """
        param price = [1, 3, 2, 5]
        state a = 0
        state b = 1
        state ring[12] = range(12)
        horizon 4
        discount factor 0.5
        next a = b
        next b = a + b
        next ring = concat(ring[-1], ring[:-1])
        cost running = price[t] * b
        cost terminal = 16 * a + t
        report ring = ring
    """
    result = ctlc.compile(source=source, backend=backend).solve()
    assert result.value.mean == pytest.approx(1 + 3 / 2 + 2 * 2 / 4 + 5 * 3 / 8 + (16 * 3 + 4) / 16)
    np.testing.assert_array_equal(result.reports["ring"].mean, np.roll(np.arange(12), 4))


def test_long_states_read_each_other_from_before_the_step(backend):
    moves = {
        "s": "s + 1",
        "q": "p",
        "p": "-q",
        "r": "r[::-1] * s",
        "M": "M.T + q",
        "v": "v * s + v[0]",
        "w": "w + q[:9]",
    }
    shapes = {"s": (), "M": (10, 10), "w": (9,)}
    values = {name: np.random.default_rng(ord(name)).normal(size=shapes.get(name, 10)) for name in moves}
    lines = ["horizon 3", *(f"state {name}{list(x.shape) or ''} = {x.tolist()}" for name, x in values.items())]
    lines += [f"next {name} = {expression}\nreport {name} = {name}" for name, expression in moves.items()]
    found = ctlc.compile(source="\n".join(lines), backend=backend).solve().reports
    for _ in range(3):
        values = {name: reference(expression, values) for name, expression in moves.items()}
    for name, expected in values.items():
        np.testing.assert_allclose(found[name].mean, expected, rtol=1e-12, err_msg=name)


def test_a_path_that_fails_names_the_state_and_the_time():
    source = "param p = 2\nstate x[2] = [0, p]\nstate fuel = 1\nhorizon 5 steps 100\ndx = x^3 dt\n"
    solver = ctlc.compile(source=source + "dfuel = (sqrt(1.02 - t) if p == 0 else 0) dt")
    x, steps = np.float64(2), 0
    with np.errstate(over="ignore"):
        while np.isfinite(x):
            x, steps = x + 0.05 * x**3, steps + 1
    with pytest.raises(ctlc.SolveError, match=re.escape(f"line 5: the state x[1] blew up at t = {steps / 20:g}\n")):
        solver.solve()
    with pytest.raises(ctlc.SolveError, match=r"line 6: the state fuel is undefined at t = 1\.1\n"):
        solver.solve(params={"p": 0})


def test_names_of_python_and_of_generated_code_are_free(backend):
    names = [
        "lambda",
        "None",
        "class",
        "np",
        "xp",
        "scratch",
        "tile",
        "range",
        "exp",
        "where",
        "seed",
        "step",
        "steps",
        "paths",
        "values",
        "i",
        "v",
        "nan",
        "_",
        "σ",
        "sigma",
        "中",
    ]
    kinds = ["state", "param", "let"]
    lines = ["horizon 2 steps 1", "state clock = 1", "dclock = 0 dt"]
    for number, name in enumerate(names):
        kind = kinds[number % 3]
        lines += [f"let {name} = {number} * clock * ones(9)" if kind == "let" else f"{kind} {name}[9] = {number}"]
        lines += [f"d{name} = 0 dt"] if kind == "state" else []
    lines.append(f"report import = sum(exp(clock) * ({' + '.join(f'{name}^2' for name in names)}))")
    found = ctlc.compile(source="\n".join(lines), backend=backend).solve().reports["import"].mean
    assert found == pytest.approx(9 * np.e * sum(number**2 for number in range(len(names))))


@pytest.mark.parametrize(("algorithm", "policy"), [("simulate", "policy u = -x"), ("langevin", "")])
def test_generated_code_does_not_grow_with_the_dimension(algorithm, policy):
    source = f"""
        const d = 2
        param A = eye(d) / 2
        state x[d] ~ normal(0, 1)
        control u[d]
        noise W[d]
        horizon 1
        dx = (A @ x + u + [x[(i + 1) % d] for i in range(d)]) dt + softmax(x) dW
        cost running = u @ u + sum((x[1:] - x[:-1])^2)
        {policy}
    """

    def lines(d):
        sources = generate_algorithm(check_source(source, consts={"d": d}), algorithm, find_target("numba"), "ctlc")
        return len(sources.kernels["kernels.py"].splitlines()), sources.algorithm.count("xp.")

    assert lines(20) == lines(1000)
