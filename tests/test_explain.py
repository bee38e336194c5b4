"""explain, against derivatives worked out by hand, by plain sympy and by finite differences."""

import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sympy
import test_expressions as every
from numpy_reference import reference

import ctlc
from ctlc.compiler import calculus
from ctlc.compiler.checker import check_source
from ctlc.compiler.equations import Equations, Policies
from ctlc.compiler.equations.evaluation import Point
from ctlc.compiler.operations import mul

SPECS = Path(__file__).parents[1] / "specs"
LONG = """
const d = 100
param A = outer(range(20), range(d)) / 2000
state x[d] ~ normal(0, 1)
state y[20] = 1
state M[10, 12] = 0.5
control u[20] in [-1, 1]
noise W[d]
noise V[20] correlation 0.3
horizon 1 steps 10
discount rate 0.1
dx = (concat(x[1:], [0]) - x / (1 + x @ x) + A.T @ u + x[::-1]) dt + tanh(x) * dW
dy = (A @ x - softmax(y)) dt + y * dV
dM = (outer(y[:10], x[3:15]) - M * max(M)) dt
cost running = logsumexp(x) + norm(u) + sum((x[1:] - x[:-1])^2) + min(y) + (1 if t >= 0.5 else 2) * x[7]
cost terminal = sum(abs(reshape(M, 120)))
"""
NAMES = """
param H = 1
param i = 2
param σ = pi
param 价格 = 1e-12
param _a__b_ = 1
param Y_x = 0.5
let v_1 = sin(x[0]) * H
state x[10] = 1
state Ω_a_b = 2
control w[3] in simplex
noise B
horizon 2 steps 20
dx = (i * x + v_1^2 + w[0]) dt + σ dB
dΩ_a_b = (价格 * _a__b_ + Y_x * Ω_a_b^x[2] + x[1] % 0.3 + atan2(x[3], x[2]) + erf(x[4])^2) dt
cost running = x @ x + (2 if x[0] > 0 and not x[1] < 1 or x[2] == 3 else x[5]) + softplus(x[6]) / sqrt(Ω_a_b)
"""
LAWS = """
state x[12] = 1
weights w[12], b, c[12]
learn k[2] = 1
control u[12]
policy u = avg(c * tanh(w @ (x - E(x)) + b - avg(b))) * k[0]
entropy 0.1
noise W[12]
horizon 1 steps 10
dx = (u + E(u^2)) dt + k[1] dW
cost running = u @ u + avg(w @ w)
cost at [0.5, 1] = (E([x[0], x[1]^2]) - 1)^2
cost terminal = avg(b * x[0])
"""
ACTIONS = """
state x[2] = 1
control a[2]
noise W[2]
entropy 0.1
horizon 1 steps 10
dx = (a + avg(a)^2) dt + (1 + a^2) * dW
reward running = -x @ x - sum(avg(a^2) - avg(a)^2)^2
solve relaxed
"""
CHAIN = """
state x[12] = 0
state z = 1
control u[12]
policy u = -0.1 * tanh(x) * z
noise N[12] ~ normal(0, 1)
horizon inf
next x = 0.5 * sin(x[::-1]) + u + N
next z = 0.5 * z + mean(x)
cost running = x @ x
"""
PRACTICE = """
state x = 1
control u
noise W
noise P ~ jumps(2, normal(0, 0.1))
horizon 1 steps 10
dx = u dt + dW + x * dP
stop when x > 3
cost running = u^2
"""
VARIED = {"long": LONG, "names": NAMES, "laws": LAWS, "actions": ACTIONS, "chain": CHAIN, "practice": PRACTICE}


def same(found, expected):
    return sympy.simplify(sympy.nsimplify(found - expected, rational=True)) == 0


def test_the_pendulum_is_as_in_a_textbook():
    explained = ctlc.explain(SPECS / "pendulum.ctl")
    q, p, u, y_q, y_p, damping = sympy.symbols("q p u Y_q Y_p damping")
    running = 2 * (1 - sympy.cos(q)) + (p**2 + u**2) / 10
    assert same(explained["H"], running + y_q * p + y_p * (sympy.sin(q) - damping * p + u))
    assert same(explained["dH/du"], y_p + u / 5)
    assert "    ∂H/∂q = Y_p·cos(q) + 2·sin(q)\n" in explained.text()
    assert r"\frac{\partial H}{\partial q} &= {Y}_{p}\,\operatorname{cos}" in explained.latex()
    assert repr(explained) == explained.text() and "$$\\begin{aligned}" in explained._repr_markdown_()


def test_the_workings_of_a_draw_and_of_a_guarded_division_are_not_shown():
    spec = "param a = 2\nstate x = 9\ncontrol u\nnoise D ~ poisson(x)\nhorizon 3\nnext x = max(x + u / a - D, 0)\n"
    explained = ctlc.explain(source=spec + "cost terminal = x")
    text = explained.text()
    assert "D: a fresh draw, from line 4." in text and "ξ" not in text and "= 0 else" not in text
    assert {each.name for each in explained["x(next)"].free_symbols} == {"x", "u", "a", "D"}


def test_the_gradient_is_that_of_plain_sympy_where_its_matrix_calculus_fails():
    spec = "param Q = eye(3) + 1\nstate x[3] = 1\nnoise W[3]\nhorizon 1\ndx = Q @ tanh(x) dt + x^2 * dW\n"
    explained = ctlc.explain(source=spec + "cost running = log(1 + x @ Q @ x)")
    Q, x, Y, Z = map(sympy.IndexedBase, ("Q", "x", "Y_x", "Z_x"))
    pairs = [(i, j) for i in range(3) for j in range(3)]
    H = sympy.log(1 + sum(x[i] * Q[i, j] * x[j] for i, j in pairs))
    H += sum(Y[i] * Q[i, j] * sympy.tanh(x[j]) for i, j in pairs) + sum(Z[i, i] * x[i] ** 2 for i in range(3))
    point = {each: 0.1 * n + 0.2 for n, each in enumerate(sorted(H.atoms(sympy.Indexed), key=str))}
    for name, expected in {"H": H, **{f"dH/dx[{i}]": H.diff(x[i]) for i in range(3)}}.items():
        assert float(explained[name].xreplace(point)) == pytest.approx(float(expected.xreplace(point)))


def test_sums_and_maxima_over_long_axes_evaluate_in_sympy():
    spec = "state x[9] = 1\nhorizon 1\ndx = 0 dt\ncost terminal = max(x) + sum(x / (1 + x @ x))"
    x, values = sympy.IndexedBase("x"), [3, 1, 4, 1, 5, 9, 2, 6, 5]
    found = ctlc.explain(source=spec)["g"].doit().subs({x[n]: each for n, each in enumerate(values)})
    assert found == 9 + sympy.Rational(sum(values), 1 + sum(each**2 for each in values))


def test_the_flat_derivative_and_the_particle_update_are_the_papers():
    explained = ctlc.explain(SPECS / "mean_field_network.ctl")
    w, b, c, x, price, tau, ds, noise = sympy.symbols("w b c x ∂H/∂u τ ds dB_c")
    assert same(explained["dH/dm"], price * c * sympy.tanh(w * x + b))
    assert same(explained["grad_w dH/dm"], explained["dH/dm"].diff(w))
    force, pull = sympy.Function("E")(sympy.Symbol("∇_c δH/δm")), sympy.Symbol("∂U/∂c")
    assert same(explained["dc"], -(force + tau * pull) * ds + sympy.sqrt(2 * tau) * noise)
    assert same(explained["dU/dc"], c / 4)


def test_particles_climb_a_reward():
    assert "da[0] = (∂H/∂a[0] - τ·(∂U/∂a[0]))·ds + " in ctlc.explain(source=ACTIONS).text()


def test_the_sensitivity_matrix_is_not_transposed():
    explained = ctlc.explain(source="state a = 0\nstate b = 0\nhorizon inf\nnext a = sin(b)\nnext b = 3 * a")
    assert explained["A[0, 1]"] == sympy.cos(sympy.Symbol("b")) and explained["A[1, 0]"] == 3


def test_the_text_of_one_step_means_what_the_spec_does():
    explained = ctlc.explain(
        source="""
        state q = 1 in [-9, 9]
        state p = 0
        noise W
        horizon 1
        discount rate 0.3
        let pull = sin(q) / (1 + p^2) - (q - p) * (q if p > 0 else -2 * p)
        dq = -(p - 0.4) dt
        dp = pull dt + exp(-q) dW
        cost running = pull^2 - 0.4 / (q * p) / 3 + (q^2 + 1)^-1.5 - (p - (q - 1 / p))
        """
    )
    text = re.sub(r"√(\w+)", r"√(\1)", explained.text().replace("(next)", "_next").replace("(0)", "_start"))
    words = {
        "·": "*",
        "²": "**2",
        "³": "**3",
        "^": "**",
        "√": "sqrt",
        "≤": "<=",
        "∂": "d",
        "/∂": "_by_",
        " = 0 ": " == 0 ",
    }
    lines = re.findall(r"(?m)^    (\S+) = (.*(?:\n {8}.*)*)", text.partition("Adjoint equation")[0])

    def python(text):
        text = re.sub(r"\s+", " ", text)
        for word in sorted(words, key=len, reverse=True):
            text = text.replace(word, words[word])
        return text

    def evaluated(**states):
        scope = {**vars(math), "ξ_W": -0.8, "Y_q": 1.5, "Y_p": -0.7, **states}
        for name, text in lines:
            scope[python(name)] = eval(python(text), scope)
        return scope

    q, p, h = 0.9, 0.3, 1e-7
    at, pull = evaluated(q=q, p=p), math.sin(q) / (1 + p**2) - (q - p) * q
    running = pull**2 - 0.4 / (q * p) / 3 + (q**2 + 1) ** -1.5 - (p - (q - 1 / p))
    onward = 1.5 * (q - (p - 0.4) * 0.01) - 0.7 * (p + 0.01 * pull - 0.08 * math.exp(-q))
    assert at["H"] == pytest.approx(0.01 * running + math.exp(-0.003) * onward)
    assert at["dH_by_q"] == pytest.approx((evaluated(q=q + h, p=p)["H"] - at["H"]) / h, rel=1e-5)
    assert at["dH_by_p"] == pytest.approx((evaluated(q=q, p=p + h)["H"] - at["H"]) / h, rel=1e-5)


@pytest.mark.parametrize("n", [every.SHORT, every.LONG])
@pytest.mark.parametrize("group", ["elementwise", "arrays", "indexed"])
def test_the_formula_of_every_function_has_numpys_value(n, group):
    problem, values = check_source(every.spec("state", "report", n, group)), every.inputs(n)
    equations = Equations(problem, Policies())
    data = {equations.statement.names[each.buffer]: each.value for each in problem.params}
    data = {name: each for name, each in data.items() if isinstance(each, np.ndarray)} | values
    point = Point(equations.formulas, {name: np.asarray(each, float)[..., None, None] for name, each in data.items()})
    for name, expression in zip(problem.reports, every.GROUPS[group], strict=True):
        expected = reference(expression, values | {"n": n})
        np.testing.assert_allclose(point[f"{name}(report)"][..., 0, 0], expected, atol=1e-9, err_msg=expression)


@pytest.mark.parametrize("name", VARIED)
def test_every_derivative_agrees_with_finite_differences(name):
    rows = ctlc.explain(source=VARIED[name]).verify()
    assert rows and [row for row in rows if row.verdict != "ok"] == []


@pytest.mark.parametrize(("spec", "wrong"), [(LAWS, {"∇_x H", "∇_b δH/δm"}), (CHAIN, {"𝒜"})], ids=["laws", "chain"])
def test_verify_finds_a_slope_that_is_wrong_by_a_hundredth(spec, wrong, monkeypatch):
    right = calculus.partial
    monkeypatch.setattr(calculus, "partial", lambda node, n: mul(1.01 if node.op == "tanh" else 1, right(node, n)))
    found = {row.formula for row in ctlc.explain(source=spec).verify() if row.verdict == "wrong"}
    assert wrong <= found and "∂H/∂x" not in found


def test_verify_passes_nothing_that_it_could_not_evaluate():
    spec = "state x = 1\nhorizon 1\ndx = 0 dt\ncost terminal = log(x - 100)"
    assert {row.formula: row.verdict for row in ctlc.explain(source=spec).verify()}["∂g/∂x"] == "not checked"


def test_verify_keeps_a_state_that_is_an_index_whole():
    spec = "state k = 2\nstate x[12] = 1\nhorizon 3\nnext k = k + 1\nnext x = x\ncost running = x[k]^2 + x[-k]^3"
    assert [row.verdict for row in ctlc.explain(source=spec).verify()] == ["not checked", "ok"]


def test_lets_may_be_deep():
    lets = "".join(f"let a{n + 1} = sin(a{n}) + a{n} / 100\n" for n in range(300))
    rows = ctlc.explain(source=f"state a0 = 0.3\nhorizon 1\nnext a0 = a0\n{lets}cost running = a300").verify()
    assert [row.verdict for row in rows] == ["ok"]


def test_the_text_does_not_grow_with_the_dimension():
    spec = "const d = 1\nparam A = eye(d)\nstate x[d] = 1\nhorizon 1\ndx = A @ tanh(x) dt\ncost running = sum(x^2)"
    small, large = (ctlc.explain(source=spec, consts={"d": d}).text() for d in (100, 900))
    assert small.replace("100, 100", "900, 900").replace("99", "899") == large and len(small.splitlines()) < 45
    assert "dx[i] = Σ_j(tanh(x[j])·A[i, j])·dt" in small


def test_axes_of_different_lengths_have_different_indices():
    assert not re.search(r"A\[(\w+), \1\]", ctlc.explain(source=LONG).text())


def test_the_guards_on_time_and_indices_do_not_show():
    spec = "param price = range(12)\nstate x = 0\nhorizon 1\n"
    spec += "dx = (price[floor(10 * t)] if t >= 0.5 else x if t == 0.25 else 0) dt"
    assert "dx = (price[floor(10·t)] if 0.5 ≤ t else x if t = 0.25 else 0)·dt" in ctlc.explain(source=spec).text()


def test_jumps_stops_and_constraints_show():
    text = ctlc.explain(source=PRACTICE).text()
    assert "x·dP" in text and "stops = 1 if 3 < x else 0" in text
    constrained = PRACTICE.replace("stop when x > 3", "constraint terminal x <= 0.5")
    assert "C_1 = x - 0.5" in ctlc.explain(source=constrained).text()


def test_a_name_of_the_spec_is_never_given_to_something_else():
    formulas = ctlc.explain(source=NAMES).formulas
    assert "H" not in formulas and sympy.Symbol("Y_x") in formulas["∂H′/∂Ω_a_b"].free_symbols


def test_the_latex_is_ascii_and_compiles(tmp_path):
    (spec := tmp_path / "a_b %#$&{~^\\é.ctl").write_text(NAMES, encoding="utf-8")
    others = "".join(ctlc.explain(source=each).latex(document=False) for each in (LONG, LAWS, ACTIONS, CHAIN))
    document = ctlc.explain(spec).latex().replace(r"\end{document}", others + r"\end{document}")
    (tmp_path / "all.tex").write_text(document, encoding="ascii")
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    done = subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout[-1000:]


def test_mistakes_are_named():
    with pytest.raises(ctlc.SpecError, match="either the path"):
        ctlc.explain()
    with pytest.raises(ctlc.SpecError, match="line 3: y is not declared"):
        ctlc.explain(source="state x = 0\nhorizon 1\ndx = y dt")
    with pytest.raises(KeyError, match="no formula called 'Hamiltonian'"):
        ctlc.explain(source=CHAIN)["Hamiltonian"]


def test_the_function_keeps_its_name_and_costs_nothing_to_import():
    code = "import sys, ctlc.explain, ctlc; assert callable(ctlc.explain) and 'sympy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
