"""Gradients against sympy and central differences: of single expressions, and through the adjoint sweep."""

import numpy as np
import pytest
import sympy
from numpy_reference import reference
from test_expressions import GROUPS, LONG, SHORT, inputs, spec

from ctlc.cache import Cache, source_digest
from ctlc.compiler import arrays
from ctlc.compiler.array_code import evaluate
from ctlc.compiler.checker import check_source
from ctlc.compiler.derivatives import Gradient
from ctlc.compiler.graph import Buffer, Level, buffers_read
from ctlc.compiler.hoisting import hoist
from ctlc.compiler.problem import DT
from ctlc.compiler.target import find_target
from ctlc.stdlib.finite.adjoint import sweep_kernel
from ctlc.stdlib.finite.closed_loop import ClosedLoop
from ctlc.stdlib.runtime.device import Paths, sized


def gradient_at(problem, objective, values):
    """The gradient of a node by each value that it reads."""
    data = {param.buffer: param.value for param in problem.params if isinstance(param.value, np.ndarray)}
    given = {buffer: np.asarray(values[buffer.name]) for buffer in buffers_read([objective]) if buffer.name in values}
    gradient = Gradient(objective, given)
    data |= {buffer: value[..., None] if buffer.level == Level.PATH else value for buffer, value in given.items()}
    return {b.name: evaluate(gradient.array(b), data | {"paths": 1}).reshape(b.shape) for b in given}


@pytest.mark.parametrize(
    ("n", "group"), [(n, g) for n in (SHORT, LONG) for g in GROUPS if (n, g) != (LONG, "factorised")]
)
def test_every_function_against_central_differences(n, group):
    problem, values = check_source(spec("state", "report", n, group)), inputs(n)
    draw = np.random.default_rng(0).normal
    for expression, report in zip(GROUPS[group], problem.reports.values(), strict=True):
        weights = draw(size=report.shape)
        objective = arrays.inner(arrays.read(Buffer("weights", report.shape, Level.FIXED)), report)
        found = gradient_at(problem, objective, values | {"weights": weights})
        moves = {name: draw(size=value.shape) for name, value in values.items() if name != "k"}
        ahead, behind = (
            reference(expression, values | {"n": n} | {name: values[name] + h * move for name, move in moves.items()})
            for h in (1e-6, -1e-6)
        )
        slope = sum(np.sum(found.get(name, 0) * move) for name, move in moves.items())
        assert slope == pytest.approx(np.sum(weights * (ahead - behind)) / 2e-6, rel=1e-6, abs=1e-6), expression


def test_the_hamiltonian_against_sympy():
    problem = check_source("""
        param Q = [[2, 0.5, 0], [0.1, 1, -0.3], [0, 0.4, 3]]
        state x[3] = 0
        learn y[3] = 0
        control u[3]
        noise W[3]
        horizon 1
        dx = (Q @ tanh(x) + cross(x, u)) dt + x * u dW
        cost running = log(1 + x @ Q @ x) + norm(u - x) + logsumexp(x * u) + y @ softmax(u)
    """)
    x, u, y = (sympy.Matrix(sympy.symbols(f"{name}:3", real=True)) for name in "xuy")
    Q, powers = sympy.Matrix(problem.params[0].value), u.applyfunc(sympy.exp)
    expected = y.dot(Q @ x.applyfunc(sympy.tanh) + x.cross(u)) + sympy.log(1 + x.dot(Q @ x)) + (u - x).norm()
    expected += sympy.log(sum(x.multiply_elementwise(u).applyfunc(sympy.exp))) + y.dot(powers) / sum(powers)
    drift = arrays.inner(arrays.read(problem.learned[0].buffer), problem.states[0].motion.drift)
    point = np.random.default_rng(1).normal(size=(3, 3))
    parts = [gradient_at(problem, node, dict(zip("xuy", point, strict=True))) for node in (drift, problem.running)]
    exact = sympy.lambdify([*x, *u, *y], [sympy.diff(expected, symbol) for symbol in (*x, *u, *y)])(*point.ravel())
    np.testing.assert_allclose(np.ravel([parts[0][name] + parts[1][name] for name in "xuy"]), exact, rtol=1e-12)


@pytest.mark.parametrize("n", [SHORT, LONG])
@pytest.mark.parametrize(
    ("expression", "at", "slope"),
    [
        *((kink, 0, 0) for kink in ("norm(x)", "abs(x)", "sqrt(x)", "x^1.5", "abs(x)^0.3", "atan2(x, x)")),
        *((untaken, -1, 0) for untaken in ("sqrt(max(x, 0))", "log(x) if x > 0 else 0", "x^0.7 if x > 0 else 0")),
        ("1 / x if x != 0 else 2 * x", 0, 2),
        ("exp(x) if x < 0 else x", 900, 1),
        ("softplus(x) + sigmoid(-x) + tanh(x)", 900, 1),
        ("clip(x, 0, 1)", 0, 1),
    ],
)
def test_kinks_and_untaken_branches_have_finite_slopes(n, expression, at, slope):
    problem = check_source(f"state x[{n}] = 0\nnext x = x\nhorizon 1\ncost terminal = sum({expression})")
    np.testing.assert_array_equal(gradient_at(problem, problem.terminal, {"x": np.full(n, at)})["x"], slope)


SWEPT = {
    "weights in avg and a control in the diffusion": """
        state x[2] ~ normal(0, 1)
        control u in [-0.3, 0.3]
        weights w[2], b, c
        noise W[2] correlation 0.4
        horizon 1 steps 6
        discount rate 0.3
        policy u = avg(c * tanh(w @ x + b))
        dx = [x[1], sin(x[0]) + u] dt + (0.5 + u) dW + avg(b^2) * avg(c * x) dt
        cost running = x @ x + abs(u) + (sqrt(x[0]) if x[0] > 0 else 0)
        cost terminal = norm(x) + avg(c * x[0])
    """,
    "long matrices of learn values": """
        param A = [[sin(i + 2 * j) for j in range(10)] for i in range(10)]
        learn K[9, 10] = 0
        learn start[10] = 0
        learn schedule[6] = 0
        state x[10] = start^2
        state gain = 0 in [-0.5, inf]
        noise W[10]
        horizon 6 steps 6
        dx = 0.1 * (A @ x + concat(tanh(K @ x), schedule[t])) dt + 0.1 * softmax(x) dW
        dgain = x[1:] @ dx[:-1]
        reward terminal = gain - max(x) + x[floor(4 * sigmoid(x[0]))]
    """,
    "the default network": """
        state x[9] ~ uniform(-1, 1)
        control u[9]
        control share[2] in simplex
        noise N[9] ~ lognormal(0, 0.1)
        horizon 6
        next x = N * (0.5 * x + 0.2 * share[0] * u)
        cost running = log(1 + x @ x) + u @ u
    """,
}


class _Ones(dict):
    """Any other switch of the kernel is on."""

    def __missing__(self, name):
        return 1


def sweeper(source):
    """A function from the trained values to the sweep's results, and the buffers that it takes."""
    problem, target, cache = check_source(source), find_target("numba"), Cache()
    loop = ClosedLoop(problem)
    kernel, fixed = hoist(sweep_kernel(loop, target.stores_activations))
    files = {name: text.encode() for name, text in target.emit([kernel], "ctlc").items()}
    stored = cache.store("kernels", files, source_digest(target.runtime))
    device = cache.module(next(path for path in stored if path.endswith("/kernels.py"))).open_device("cpu")
    params = {param.buffer: param.value for param in problem.params}
    params[DT] = evaluate(arrays.scalar(problem.dt), params)
    known = {buffer.name: value for buffer, value in params.items()}
    known |= {name: evaluate(array, params) for name, array in fixed.results.items()}
    sizes = _Ones(steps=6, knots=3, particles=5, neurons=5)

    def sweep(values, **integers):
        arrays_ = {name: device.array(value, "float64") for name, value in (known | values).items()}
        found = device.launch("sweep", "float64", Paths(21, 0, 0), arrays_, _Ones(sizes | integers))
        return {name: device.to_numpy(value) for name, value in found.items()}

    shapes = {each.name: sized(each.shape, sizes) for each in kernel.inputs() if each.name not in known}
    return sweep, shapes, [buffer.name for buffer in loop.trained]


@pytest.mark.parametrize("name", SWEPT)
def test_the_sweep_gives_the_gradient_of_the_paths_cost(name):
    sweep, shapes, trained = sweeper(SWEPT[name])
    draw = np.random.default_rng(2).normal
    point = {each: 0.6 * draw(size=shape) for each, shape in shapes.items()}
    point |= {each: np.abs(point[each]) for each in point.keys() & {"policy scale"}}  # a negative one means logarithms
    gradients = sweep(point)
    for each in trained:
        move = draw(size=shapes[each])
        ahead, behind = (sweep(point | {each: point[each] + h * move})["path cost"].sum() for h in (1e-6, -1e-6))
        assert abs(ahead - behind) > 1e-9
        assert np.sum(gradients[f"{each} gradient"] * move) == pytest.approx((ahead - behind) / 2e-6, rel=1e-6), each
    mirrored, both = sweep(point, mirror=-1), sweep(point, sides=2)
    np.testing.assert_array_equal(both.pop("path cost"), [*gradients["path cost"], *mirrored["path cost"]])
    for each, total in both.items():
        np.testing.assert_allclose(total, gradients[each] + mirrored[each], rtol=1e-10, atol=1e-10)
