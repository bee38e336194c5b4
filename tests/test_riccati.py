"""riccati against closed forms, scipy, and its own simulated paths."""

import numpy as np
import pytest
from scipy import linalg

import ctlc

REGULATOR = "state x = 1\ncontrol u\nnoise W\n"


def solve(source, backend="numba", **options):
    return ctlc.compile(source=source, backend=backend).solve("riccati", **options)


def agrees(samples, exact):
    return abs(samples.mean() - exact) < 4 * samples.std() / len(samples) ** 0.5


def test_scalar_recursion_with_entropy():
    r = solve(REGULATOR + "entropy 0.5\nhorizon 1 steps 50\ndx = u dt + dW\ncost running = u^2\ncost terminal = x^2")
    dt, price = 1 / 50, 1.25  # the reference law adds tau / 2 to the price of u^2
    curvatures = 1 / (1 + dt * np.arange(51) / price)
    exact = curvatures[50] + dt * curvatures[:50].sum() - 0.25 * np.log(0.2)
    assert r.objective.mean == pytest.approx(exact, rel=1e-12)
    assert r.policy(0, [1.0]) == pytest.approx([-curvatures[50] / price])
    assert r.policy.sample(0, [1.0], 40000).var() == pytest.approx(0.2, rel=0.03)
    assert r.baseline.mean == pytest.approx(2)


def test_a_deterministic_plan_is_the_least_squares_one():
    r = solve("""
        param goal = [1, 3, 2, 5]
        state x = 2
        control u
        horizon 4
        discount factor 0.9
        next x = (1 + 0.1 * t) * x + u - 0.5
        reward running = -(x - goal[t])^2 - (u + 0.3 * x)^2 * 2
        reward terminal = -norm([x, 1])^2""")

    def residuals(actions):
        x, found = 2.0, []
        for t, (u, goal) in enumerate(zip(actions, [1, 3, 2, 5], strict=True)):
            found += [0.9 ** (t / 2) * each for each in (x - goal, 2**0.5 * (u + 0.3 * x))]
            x = (1 + 0.1 * t) * x + u - 0.5
        return np.array([*found, 0.81 * x, 0.81])

    offset = residuals(np.zeros(4))
    plan, (least,), *_ = np.linalg.lstsq(np.array([residuals(e) - offset for e in np.eye(4)]).T, -offset)
    assert r.value.mean == pytest.approx(-least)
    assert r.policy(0, 2.0) == pytest.approx(plan[:1])


def test_planning_again_with_other_params_for_short_and_long_states():
    solver = ctlc.compile(
        source="""
        param A = zeros([9, 9])
        param start = zeros(9)
        state y = 2
        state x[9] = start
        control u[2]
        horizon 3
        next y = y + x[t] - u[1]
        next x = A @ x + t * u[0] + y
        cost running = sum((x[1:] - x[:-1] - t)^2) + u @ u
        cost terminal = (sum(x) - y)^2"""
    )

    def residuals(actions, a, x):
        y, found = 2.0, []
        for t, u in enumerate(actions.reshape(3, 2)):
            found += [*(np.diff(x) - t), *u]
            x, y = a @ x + t * u[0] + y, y + x[t] - u[1]
        return np.array([*found, x.sum() - y])

    for drawn in np.random.default_rng(0).normal(size=(2, 10, 9)):
        a, start = drawn[1:] / 3, drawn[0]
        offset = residuals(np.zeros(6), a, start)
        plan, (least,), *_ = np.linalg.lstsq(np.array([residuals(e, a, start) - offset for e in np.eye(6)]).T, -offset)
        r = solver.solve("riccati", params={"A": a, "start": start})
        assert r.value.mean == pytest.approx(least)
        assert r.policy(0, [2, *start]) == pytest.approx(plan[:2])


CONTINUOUS = """
    param price = 1
    state x[2] ~ normal([1, 0], 0.3)
    control u[2]
    control fixed
    policy fixed = -0.2 * x[0]
    noise W[2] correlation 0.4
    entropy 0.6
    reference u ~ gibbs((u[0] - 1)^2 + u[0] * u[1] + u[1]^2)
    horizon 1 steps 10
    discount rate 0.3
    dx = ([x[1], -t * x[0]] + u + fixed) dt + (0.3 * x + 0.8 * u + 0.2) dW
    cost running = x @ x + price * u @ u + x[0] * u[1] + u[0]
    cost terminal = 2 * (x[0] - 1)^2
    report square = x * x
    report size = abs(x[0])"""
DISCRETE = """
    param price = 1
    state x ~ uniform(0, 2)
    control u
    noise N ~ exponential(0.5)
    noise C ~ choice([0.5, 1.5], [0.3, 0.7])
    entropy 0.5
    horizon 5
    next x = 0.8 * x + C * u + N
    cost running = (x - N)^2 + price * u^2
    report square = x * x"""


@pytest.mark.parametrize("source", [CONTINUOUS, DISCRETE], ids=["continuous", "discrete"])
def test_simulated_paths_have_the_exact_cost_and_reports(source, backend):
    r = solve(source, backend, paths=2000)
    paths = r.simulate(60000)
    assert agrees(paths.cost, r.value.mean)
    assert agrees(
        paths.states["x"].reshape(60000, len(paths.t), -1)[:, -1, 0] ** 2, np.ravel(r.reports["square"].mean)[0]
    )
    assert np.all(r.reports["square"].stderr == 0)
    assert r.simulate(60000, params={"price": 3}).cost.mean() > paths.cost.mean() + 0.5


def test_continuous_algebraic_equation():
    r = solve("""
        state x[2] = [1, 0]
        control u
        horizon inf
        dx = [x[1], u] dt
        cost running = x[0]^2 + 2 * x[1]^2 + u^2""")
    assert r.policy(0, np.eye(2)) == pytest.approx(np.array([[-1], [-2]]), abs=1e-12)
    assert r.grad_h([1, 1]) - r.grad_h([0, 0]) == pytest.approx([6, 6])
    assert r.baseline is None
    assert np.abs(r.simulate(1).states["x"][0, -1]).max() < 0.05


def test_average_cost_of_many_states():
    rng = np.random.default_rng(0)
    a, b = 0.4 * rng.normal(size=(12, 12)), rng.normal(size=(12, 3))
    source = """
        param A = zeros([12, 12])
        param B = zeros([12, 3])
        state x[12] = 0
        control u[3]
        noise N[12] ~ normal(0, 0.5)
        horizon inf
        next x = A @ x + B @ u + N
        cost running = x @ x + u @ u
        report energy = x @ x"""
    r, exact = solve(source, params={"A": a, "B": b}), linalg.solve_discrete_are(a, b, np.eye(12), np.eye(3))
    assert r.value.mean == pytest.approx(0.25 * np.trace(exact))
    closed = a + b @ r.policy(0, np.eye(12)).T
    assert r.reports["energy"].mean == pytest.approx(np.trace(linalg.solve_discrete_lyapunov(closed, np.eye(12) / 4)))


LIMIT = """
    state x[2] = [1, -1]
    control u
    noise W[2]
    entropy 0.3
    discount rate 0.5
    dx = [x[1] + 1, 0.5 * x[0] + u] dt + [0.4 * x[0] + 0.1, 0.3 * u + 0.2] * dW
    cost running = x @ x + u^2 + 0.5 * u * x[0] + x[1]
"""


def test_the_infinite_horizon_is_the_limit_of_long_ones_and_short_steps():
    stepped, long = solve(LIMIT + "horizon inf step 0.1"), solve(LIMIT + "horizon 60 steps 600")
    assert stepped.objective.mean == pytest.approx(long.objective.mean, rel=1e-9)
    assert stepped.value.mean == pytest.approx(long.value.mean, rel=1e-9)
    assert stepped.h([1, -1]) == pytest.approx(long.objective.mean)
    fine, instant = solve(LIMIT + "horizon inf step 0.1", params={"step": 1e-5}), solve(LIMIT + "horizon inf")
    assert instant.objective.mean == pytest.approx(fine.objective.mean, rel=1e-4)
    assert instant.policy(0, [2, 1]) == pytest.approx(fine.policy(0, [2, 1]), rel=1e-4)


def test_a_state_that_costs_nothing_may_grow():
    r = solve(REGULATOR + "state y = 1\nhorizon inf\ndx = u dt + dW\ndy = (y + x + u) dt\ncost running = x^2 + u^2")
    assert r.value.mean == pytest.approx(1)
    assert r.policy(0, [1, 5]) == pytest.approx([-1])


def test_far_from_the_origin_and_in_odd_units():
    lines = "control u\nnoise W\nhorizon 1 steps 20\n"
    near = solve(lines + "state x = 1\ndx = u dt + dW\ncost running = x^2 + u^2")
    far = solve(lines + "state x = 1e7 + 1\ndx = 1e-6 * u dt + dW\ncost running = (x - 1e7)^2 + 1e-12 * u^2")
    assert far.value.mean == pytest.approx(near.value.mean, rel=1e-8)


def test_an_average_cost_does_not_depend_on_a_far_start():
    result = solve(
        "state x = 0\ncontrol u\nnoise W\nhorizon inf\ndx = u dt + 0.01 dW\ncost running = (x - 1e7)^2 + u^2"
    )
    assert result.value.mean == pytest.approx(1e-4, rel=1e-9)


def test_a_stiff_penalty_acts_as_a_constraint_until_rounding_hides_the_rest():
    solver = ctlc.compile(
        source="""
        param stiffness = 1e12
        param tau = 0
        state x = 7e6
        state v = 0
        control u
        entropy tau
        horizon 100 steps 100
        dx = v dt
        dv = u dt
        cost running = u^2
        cost terminal = stiffness * (x^2 + v^2)"""
    )
    r, least = solver.solve("riccati"), 12 * 7e6**2 / (100 * (100**2 - 1))
    assert r.value.mean == pytest.approx(least, rel=1e-9)
    assert r.simulate(1).cost == pytest.approx(least, rel=1e-6)
    soft = solver.solve("riccati", params={"tau": 2})
    assert soft.value.mean == pytest.approx(least + 50, rel=1e-9)
    assert soft.objective.mean == pytest.approx(2 * least + 100 * np.log(2), rel=1e-9)
    with pytest.raises(ctlc.SolveError, match="line 12.*rounding hides"):
        solver.solve("riccati", params={"stiffness": 1e18})


MIXED = """
    param X = [1, 1, 1]
    param U = [1, 1]
    state x[3] ~ normal(X, 0.3 * X)
    control u[2]
    noise W[3]
    entropy 0.3
    reference u ~ normal(0, U)
    let y = x / X
    let v = u / U
    dx = X * [y[1] + v[1], y[2] - y[0] + 0.3, 0.4 * y[2] + v[0]] dt + X * (0.5 + 0.2 * (y + v[0])) * dW
    cost running = (y[0] + y[1])^2 + y[2] + y[2]^2 + v @ v + 0.2 * v[0] * y[1]
    report energy = y @ y
"""


@pytest.mark.parametrize("horizon", ["2 steps 30", "inf step 0.05", "inf"])
def test_states_and_actions_whose_units_differ_by_1e12(horizon):
    plain, odd = (
        solve(f"{MIXED}horizon {horizon}", params=params) for params in ({}, {"X": [1e-6, 1, 1e6], "U": [1e6, 1e-6]})
    )
    assert odd.objective.mean == pytest.approx(plain.objective.mean, rel=1e-9)
    assert odd.reports["energy"].mean == pytest.approx(plain.reports["energy"].mean, rel=1e-9)


@pytest.mark.parametrize("noise", ["0.3", "(0.3 + 0.4 * x)"])
def test_many_copies_of_a_problem_cost_as_many_times_one(noise):
    """With 40 states the steps come in several blocks, and multiplicative noise needs an iterative solver."""
    for horizon, pull in (("2 steps 50", "sin(3 * t)"), ("inf", "0.2")):
        one, many = (
            solve(f"""
                state x[{d}] = 1
                control u[{d}]
                noise W[{d}]
                entropy 0.2
                discount rate 0.3
                horizon {horizon}
                dx = ({pull} * x + u) dt + {noise} * dW
                cost running = sum((x - {pull})^2) + u @ u
                report energy = x @ x""")
            for d in (1, 40)
        )
        for name in ("value", "objective", "baseline", "step_bias"):
            if expected := getattr(one, name):
                assert getattr(many, name).mean == pytest.approx(40 * expected.mean, rel=1e-9), name
        assert many.reports["energy"].mean == pytest.approx(40 * one.reports["energy"].mean, rel=1e-9)


def test_a_second_thread_finds_the_same_step_bias(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    lines = "horizon 1 steps 70\ndx = (x + u) dt + dW\ncost running = x @ x + u @ u"
    one, many = (solve(f"state x[{d}] = 1\ncontrol u[{d}]\nnoise W[{d}]\n{lines}") for d in (1, 90))
    assert many.step_bias.mean == pytest.approx(90 * one.step_bias.mean, rel=1e-9)


def test_a_free_action_reaches_the_goal_at_once():
    r = solve(REGULATOR + "horizon 1 steps 10\ndx = u dt + dW\ncost running = x^2")
    assert r.value.mean == pytest.approx(0.1 + 9 * 0.01)
    assert r.policy(0, 1.0) == pytest.approx([-10]) and r.policy(0.9, 1.0) == pytest.approx([0])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            "horizon 1\ndx = (u + sin(x)) dt\ncost running = u^2",
            r"line 5.*`sin\(x\)` in the dynamics of x is not linear",
        ),
        ("horizon 1\ndx = u * x dt\ncost running = u^2", "line 5.*this product"),
        ("horizon 1\ndx = u dt\ncost running = u^2\ncost terminal = x + x^4", "line 7.*this power.*not quadratic"),
        ("horizon 1\ndx = u dt\ncost running = u^2\nentropy 1\nreference u ~ gibbs(u^4)", "line 8.*not Gaussian"),
        ("horizon 1\ndx = u dt\ncost running = u^2\ncontrol v in [0, 1]", "line 7.*v has bounds"),
        ("horizon inf\ndx = u dt\ncost running = t * u^2", "line 6.*depend on t"),
    ],
)
def test_other_problems_are_refused_at_their_term(lines, message):
    with pytest.raises(ctlc.SpecError, match=message):
        ctlc.compile(source=REGULATOR + lines + "\nsolve riccati")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("horizon 2\ndx = u dt\ncost running = u^2\ncost terminal = -x^2", "unbounded below"),
        ("horizon 1\ndx = -x dt\ncost running = x^2 + u", "unbounded below"),
        ("horizon inf\ndx = u dt\ncost running = u^2 - x^2", "unbounded below"),
        ("horizon inf\ndx = (u - x) dt\ncost running = x^2 - u^2 / 10", "unbounded below"),
        ("horizon inf\ndx = x dt\ncost running = x^2 + u^2", "not stabilisable"),
        ("horizon inf\ndx = (x + u) dt + 2 * u dW\ncost running = x^2 + u^2", "not stabilisable"),
        ("horizon 1\ndx = u dt\ncost running = u^2\nentropy 1\nreference u ~ gibbs(-u^2)", "cannot be normalised"),
        ("horizon 1\ndx = (sqrt(0.505 - t) * x + u) dt\ncost running = u^2", "dynamics at t = 0.51 is not finite"),
        ("param q = -1\nhorizon 1\ndx = u dt\ncost running = u^2 + log(q) * x", "running cost is not finite"),
    ],
)
def test_problems_without_an_answer_name_the_cause(lines, message):
    with pytest.raises(ctlc.SolveError, match=message):
        solve(REGULATOR + lines)
