"""Jacobian-vector products, against finite differences and against the reverse mode."""

import numpy as np
import pytest

from ctlc.compiler import arrays, graph
from ctlc.compiler.array_code import ArrayCode
from ctlc.compiler.checker import check_source
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Buffer, Level
from ctlc.compiler.naming import Names
from ctlc.compiler.tangents import Tangent
from ctlc.stdlib.runtime import numpy_ops


def derivatives(expression, size):
    """A function of x and v that gives the expression, its tangent along v, and its gradient."""
    problem = check_source(f"state x[{size}] = 0\nhorizon 1\nnext x = x\ncost terminal = {expression}")
    x, value = problem.states[0].buffer, problem.terminal
    tangent = Tangent({x: arrays.read(Buffer("v", (size,), Level.PATH))}).of(value)
    results = [arrays.scalar(value), arrays.scalar(tangent), Gradient(value, [x]).array(x)]
    assert not [each for each in graph.buffers_read([value]) if each != x]
    code = ArrayCode(Names(["xp", "x", "v", "paths"]), lambda key: key if isinstance(key, str) else key.name)
    names = [code.array(each, per_path=True) for each in results]

    def evaluate(x, v):
        scope = {"xp": numpy_ops, "x": x, "v": v, "paths": x.shape[1]}
        with np.errstate(all="ignore"):
            exec("\n".join(code.lines), scope)
        return [scope[name] for name in names]

    return evaluate


@pytest.mark.parametrize("size", [3, 12])
@pytest.mark.parametrize(
    "expression",
    [
        "log(1 + x @ x) * tanh(x[0] / (2 + cos(x[1])))",
        "sum(sin(outer(x, x) @ x))",
        "max(x) * min(x^2) + logsumexp(x)",
        "sum(concat(x[1:], [x[0] * x[1]])^3 * x)",
        "norm(clip(x, -0.5, 0.7)) + abs(x[2]) + (x[0] % 0.3) + atan2(x[0], x[1])",
        "x[floor(abs(x[0])) % 3]^2 + softplus(x[1])^x[2]",
    ],
)
def test_tangents_match_finite_differences(expression, size):
    evaluate = derivatives(expression, size)
    x, v = np.random.default_rng(size).normal(size=(2, size, 20))
    _, tangent, gradient = evaluate(x, v)
    difference = (evaluate(x + 1e-7 * v, v)[0] - evaluate(x - 1e-7 * v, v)[0]) / 2e-7
    np.testing.assert_allclose(tangent, difference, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(tangent, (gradient * v).sum(axis=0), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    ("expression", "x", "slope"),
    [
        ("sqrt(x[0]) if x[0] > 0 else 3 * x[0]", -1, 3),
        ("log(x[0]) if x[0] > 1 else x[0]", 0, 1),
        ("sqrt(max(x[0], 0))", -1, 0),
        ("exp(-1 / max(x[0], 0))", -1, 0),
        ("abs(x[0])^0.3", 0, 0),
        ("clip(x[0], 0, 1)", 1, 1),
        ("norm(x)", 0, 0),
    ],
)
def test_kinks_and_untaken_branches_agree_with_the_reverse_mode(expression, x, slope):
    _, tangent, gradient = derivatives(expression, 1)(np.full((1, 1), float(x)), np.ones((1, 1)))
    assert tangent.item() == gradient.item() == slope
