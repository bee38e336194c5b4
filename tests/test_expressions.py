"""Every operator and function against numpy, on short (unrolled) and long (looped) dimensions."""

import re

import numpy as np
import pytest
from numpy_reference import reference

import ctlc
from ctlc.compiler.checker import literal

# x, y: vectors of size n. z: a positive one. A: n by n. B: n by 2. s: a scalar. k: the number 2.
ELEMENTWISE = [
    *("x + y", "x - s", "x * y", "x / z", "-x", "+x", "x // z", "x % z", "x // -z", "x % -z", "B * [1, -2]"),
    *("z ^ y", "x ** 3", "z ^ -2", "z ^ 0.5", "z ^ -0.5", "z ^ 1.5", "2 ^ x", "x ^ k", "x ^ 0", "-x ^ 2", "z ^ k ^ s"),
    *("x < y", "x <= x", "x > s", "x >= y", "x == x", "x != y", "-1 < x < y", "x > 0 and y > 0", "x > 0 or not y > 0"),
    *("x if x > y else s", "log(x) if x > 0 else 0", "1 if s > 9 else 2 if s > -9 else 3"),
    *(f"{name}(z)" for name in ("log", "log1p", "sqrt")),
    *(f"{name}(x)" for name in ("exp", "abs", "sign", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "erf")),
    *("sigmoid(x)", "softplus(x)", "relu(x)", "floor(x)", "sign(x - x)", "softplus(900 * x)", "sigmoid(900 * x)"),
    *("atan2(y, x)", "clip(x, -0.5, z)", "min(x, y)", "max(x, s, 0)", "min(x, inf)", "pi * s"),
    *("ceil(x)", "round(3 * x)", "round(floor(5 * x) / 2)", "asin(tanh(x))", "acos(sign(x) / (1 + (x > 0)))"),
]
ON_ARRAYS = [
    *("sum(x)", "sum(A)", "sum(A, axis = 0)", "sum(B, axis = -1)", "mean(B)", "mean(A, axis = 1)", "sum(x[:0])"),
    *("prod(x)", "prod(B, axis = 0)", "prod(x * (x > 0))", "norm(x)", "norm(A, axis = 0)", "len(B)"),
    *("min(x)", "max(A)", "max(A, axis = 0)", "min(B, axis = 1)"),
    *("softmax(x)", "softmax(B, axis = 0)", "logsumexp(900 * x)", "logsumexp(A, axis = 1)"),
    *("x @ y", "A @ x", "x @ A", "A.T @ B", "x @ A @ y", "dot(x, y)", "dot(A, x)", "outer(x, y)", "trace(A)"),
    *(
        "diag(A)",
        "diag(x)",
        "eye(n) @ x",
        "diag(x) @ A @ diag(z)",
        "zeros(n) + s",
        "ones(2, n) @ x",
        "range(n) * s",
        "range(n, 0, -1) * x",
    ),
    *("cross(x[:3], y[:3])", "reshape(B, 2, -1)", "reshape(A, n * n)", "concat(x, s, y)", "concat(A, B, axis = 1)"),
    *("interp(x, [-1, 0, 2], [3, 1, 4])", "interp([s, -9, 99], range(n) - 1, y)"),
]
INDEXED = [
    *("x[0]", "x[-1]", "x[1:]", "x[:-1]", "x[::-1]", "x[1::2]", "x[:999]", "A[1]", "A[:, 1]", "A[1, -1]", "A[1:, ::2]"),
    *("x[:, None] * y[None, :2]", "x[[2, 0, 0]]", "A[[0, 1], [2, 1]]", "exp(x)[1:] - exp(x)[:-1]"),
    *("x[k]", "x[-k]", "A[k]", "A[k - 1, k]", "B[:, k - 1]", "(A @ x)[k]", "x[floor(z) % n]", "[s, 2 * s, 5][k]"),
    *("[x, y]", "[[s, 1], [0, s]]", "[i * x[i] for i in range(n)]", "[x[(i + 1) % n] - x[i - 1] for i in range(n)]"),
    *("[[A[j, i] for j in range(n)] for i in range(n)]", "[sum(x[:i + 1]) for i in range(n)]"),
    *("[row @ x for row in A]", "sum([x[i] * y[n - 1 - i] for i in range(1, n)])"),
]
# Above size 8 these need a matrix that follows from the params.
FACTORISED = ["inv(A)", "solve(A, x)", "solve(A, B)", "cholesky(A @ A.T + eye(n))", "inv([[0, s], [k, 0]])"]
GROUPS = {"elementwise": ELEMENTWISE, "arrays": ON_ARRAYS, "indexed": INDEXED, "factorised": FACTORISED}
SHORT, LONG = 3, 11


def inputs(n):
    draw = np.random.default_rng(n).normal
    shapes = {"x": n, "y": n, "A": (n, n), "B": (n, 2), "s": ()}
    return {name: draw(size=shape) for name, shape in shapes.items()} | {"z": np.exp(draw(size=n)), "k": np.array(2.0)}


def declarations(kind, values):
    for name, value in values.items():
        yield f"{kind} {name}{list(value.shape) or ''} = {value.tolist()}"
        yield f"next {name} = {name}" if kind == "state" else ""


def spec(kind, result, n, group):
    lines = [f"const n = {n}", "state clock = 0", "next clock = clock", "horizon 1", *declarations(kind, inputs(n))]
    return "\n".join(lines + [f"{result} r{number} = {expression}" for number, expression in enumerate(GROUPS[group])])


def assert_agrees(found, expression, n):
    expected = reference(expression, {**inputs(n), "n": n})
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-13, strict=True, err_msg=expression)


@pytest.mark.parametrize(
    ("n", "group"),
    [(LONG, "elementwise"), (LONG, "arrays"), (LONG, "indexed"), (SHORT, "indexed"), (SHORT, "factorised")],
)
def test_kernels_compute_as_numpy_does(backend, n, group):
    reports = ctlc.compile(source=spec("state", "report", n, group), backend=backend).solve("simulate").reports
    for number, expression in enumerate(GROUPS[group]):
        assert_agrees(reports[f"r{number}"].mean, expression, n)


@pytest.mark.parametrize("n", [SHORT, LONG])
@pytest.mark.parametrize("group", GROUPS)
def test_params_follow_as_numpy_computes_them(n, group):
    params = ctlc.compile(source=spec("param", "param", n, group)).params
    for number, expression in enumerate(GROUPS[group]):
        assert_agrees(params[f"r{number}"], expression, n)


@pytest.mark.parametrize("group", GROUPS)
def test_constants_are_folded_as_numpy_computes_them(group):
    values = inputs(SHORT) | {"n": np.array(SHORT)}
    for expression in GROUPS[group]:
        written = re.sub(r"\b[xyzABskn]\b", lambda name: f"({values[name[0]].tolist()})", expression)
        assert_agrees(literal(written), expression, SHORT)


def test_each_path_reads_at_its_own_index(backend):
    source = """
        param table = range(12)^2
        state k ~ choice(range(-3, 3))
        state long[12] ~ normal(0, 1)
        state short[3] ~ normal(0, 1)
        state picked[5] = 0
        horizon 1
        next k = k
        next long = long
        next short = short
        next picked = [table[k], long[k], exp(long)[2 * k], short[k], sum(outer(long, long)[k])]
    """
    states = ctlc.compile(source=source, backend=backend).solve(paths=2).simulate(paths=70).states
    k, long, short, path = states["k"][:, 0].astype(int), states["long"][:, 0], states["short"][:, 0], np.arange(70)
    expected = [(k % 12) ** 2, long[path, k], np.exp(long[path, 2 * k]), short[path, k], long[path, k] * long.sum(1)]
    assert len(set(k)) == 6
    np.testing.assert_allclose(states["picked"][:, 1].T, expected, rtol=1e-12)


def test_functions_imports_and_data_files(tmp_path):
    table = np.arange(24.0).reshape(12, 2) / 7
    np.save(tmp_path / "table.npy", table)
    np.savetxt(tmp_path / "table.csv", table, delimiter=",", header="strike,price", comments="")
    (tmp_path / "tools.ctl").write_text("param scale = 3\nlet hinge(x, at) = scale * relu(x - at)\n")
    (tmp_path / "spec.ctl").write_text("""
        import tools
        let spread(x, low, high) = hinge(x, low) - hinge(at = high, x = x)
        param strike = csv("table.csv", "strike")
        state x = 0
        next x = x + csv("table.csv")[t, 1]
        horizon 12
        report total = x
        report payoff = spread(strike, 1, 2)
        report gram = npy("table.npy").T @ csv("table.csv")
    """)
    found = ctlc.compile(tmp_path / "spec.ctl").solve(params={"scale": 5}).reports
    assert found["total"].mean == pytest.approx(table[:, 1].sum())
    np.testing.assert_allclose(found["payoff"].mean, 5 * np.clip(table[:, 0] - 1, 0, 1), atol=1e-14)
    np.testing.assert_allclose(found["gram"].mean, table.T @ table)
