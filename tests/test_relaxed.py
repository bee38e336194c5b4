"""relaxed against riccati, dynamic programming on a grid, and Gibbs laws that can be integrated directly."""

import numpy as np
import pytest
from known_answers.relaxed import gears_on_a_grid
from scipy import ndimage, optimize, special

import ctlc
from ctlc.stdlib.runtime.relaxed.common import Grid

SCALAR = """
    param tau = 0.5
    param price = 1
    param final = 1
    state x = start
    control u
    noise W
    entropy tau
    horizon 1 steps 10
    dx = u dt + dW
    cost running = price * u^2
    cost terminal = final * x^2
    report end = x
    param start = 1"""
GEARS = """
    param quartic = 1
    state x = 0.3
    control u
    noise W
    reference u ~ gibbs(u^2 / 2)
    entropy 0.2
    horizon 1 steps 10
    dx = u dt + 0.5 dW
    cost running = x^2 + quartic * (u^2 - 1)^2
    cost terminal = x^2"""


def compiled(source, backend="numba"):
    return ctlc.compile(source=source, backend=backend)


def close(estimate, exact, relative=2e-3):
    return abs(estimate.mean - exact) < 4 * estimate.stderr + relative * abs(exact)


def test_a_regulator_has_the_law_and_the_adjoint_of_riccati(backend):
    solver = compiled(SCALAR, backend)
    r, exact = solver.solve("relaxed"), solver.solve("riccati")
    for field in ("objective", "value", "baseline"):
        assert close(getattr(r, field), getattr(exact, field).mean)
    assert close(r.reports["end"], exact.reports["end"].mean)
    assert r.converged and not r.warnings
    states = np.array([[-1.0], [0.5], [2.0]])
    assert r.policy(0.3, states) == pytest.approx(exact.policy(0.3, states), abs=0.01)
    assert r.policy.sample(0, [1.0], 20000).var() == pytest.approx(0.2, rel=0.04)
    # After the step from t = 0.3 the value is curvature * x^2 plus a constant.
    curvature, action = 1 / (1 + 0.6 / 1.25), exact.policy(0.3, [2.0])[0]
    y, z = r.adjoint(0.3, [2.0])
    assert y == pytest.approx([2 * curvature * (2 + 0.1 * action)], rel=0.01)
    assert z == pytest.approx(np.array([[2 * curvature]]), rel=0.01)
    assert r.q(0.3, [2.0], states) == pytest.approx(states[:, 0] ** 2 + y * states[:, 0], abs=1e-6)


def test_step_bias_is_that_of_the_same_law_on_half_steps():
    r = compiled(SCALAR + "\ndiscount rate 0.5\ncost running = 3 * t").solve("relaxed", eval_paths=1 << 15)
    gains = [r.policy(n / 10, [1.0])[0] for n in range(10)]

    def value(parts):
        square, cost, dt = 1.0, 0.0, 0.1 / parts
        for n in range(10 * parts):
            gain = gains[n // parts]
            cost += np.exp(-0.5 * n * dt) * dt * (gain**2 * square + 0.2 + 3 * n * dt)
            square = (1 + gain * dt) ** 2 * square + dt
        return cost + np.exp(-0.5) * square

    assert close(r.value, value(1))
    assert close(r.step_bias, value(2) - value(1), 0.01) and r.step_bias.stderr < 0.1 * abs(r.step_bias.mean)


def test_no_action_sees_the_future():
    r = compiled(SCALAR).solve("relaxed", params={"tau": 0.01, "price": 0.01})
    paths = r.simulate(20000)
    x, u = paths.states["x"], paths.controls["u"]
    shocks = np.diff(x, axis=1) - 0.1 * u
    for step in range(1, 10):
        assert u[:50, step] == pytest.approx(r.policy(step / 10, x[:50, step, None])[:, 0], rel=0.02, abs=0.02)
        assert abs(np.corrcoef(u[:, step], shocks[:, step:].sum(axis=1))[0, 1]) < 0.03
    # An action that saw its own step's noise would cancel it, and pay less than that noise's variance.
    assert r.value.mean > 0.1


def test_the_classical_solution_is_the_limit_of_zero_entropy():
    solver = compiled(SCALAR)
    classical = solver.solve("riccati", params={"tau": 0})
    runs = [solver.solve("relaxed", params={"tau": tau}, eval_paths=20000) for tau in (1, 0.1, 0.001, 0)]
    gaps = [abs(r.policy(0, [1.0])[0] - classical.policy(0, [1.0])[0]) for r in runs]
    widths = [r.policy.sample(0, [1.0], 2000).std() for r in runs]
    assert gaps[0] > 5 * gaps[1] > 25 * gaps[2] and gaps[3] < 2e-3
    assert widths[0] > 2 * widths[1] > 10 * widths[2] > 50 * widths[3]
    assert close(runs[3].objective, classical.value.mean)


def test_a_law_with_two_modes(backend):
    r, (objective, forward, state) = compiled(GEARS, backend).solve("relaxed"), gears_on_a_grid()
    assert close(r.objective, objective)
    draws = r.policy.sample(0, [state], 20000)
    assert (draws > 0).mean() == pytest.approx(forward, abs=0.02)
    assert (np.abs(draws) < 0.3).mean() < 0.02


def test_particles_that_are_left_out_have_no_weight(monkeypatch):
    """Without headroom, some launches have too few and must be repeated."""
    solver = compiled(GEARS)
    needed, launches = Grid.needed, []

    def noted(grid, tilt):
        launches.append((grid.expected, needed(grid, tilt)))
        return launches[-1][1]

    def outcome():
        r = solver.solve("relaxed", iterations=2, paths=512, particles=64, eval_paths=512)
        return [r.objective.mean, *r.history["value"]]

    monkeypatch.setattr(Grid, "needed", noted)
    monkeypatch.setattr("ctlc.stdlib.runtime.relaxed.common._HEADROOM", 1)
    lean = outcome()
    assert min(launches)[0] < 48 and any(given < wanted for given, wanted in launches)
    monkeypatch.setattr(Grid, "expected", 64)
    assert outcome() == lean


def test_many_actions_that_do_not_interact():
    """Nine copies of the gears, beside a bounded action whose cost changes with time."""
    r = compiled("""
        state x[9] = 0.3
        control b in [0, 1]
        control u[9]
        noise W[9]
        entropy 0.2
        horizon 1 steps 10
        dx = u dt + 0.5 dW
        cost running = x @ x + sum((u^2 - 1)^2) + (1 + t) * b
        cost terminal = x @ x""").solve("relaxed", paths=2048, eval_paths=4096)
    rates = (1 + np.arange(10) / 10) / 0.2
    assert close(r.objective, 9 * gears_on_a_grid()[0] - 0.2 * np.log(-np.expm1(-rates) / rates).mean())


def test_twenty_states_and_twenty_actions():
    solver = compiled("""
        const d = 20
        param A = [[0.3 * cos(i * (j + 1)) for j in range(d)] for i in range(d)]
        state x[d] = 1
        control u[d]
        noise W[d]
        entropy 0.2
        horizon 1 steps 10
        dx = (A @ x + u + 0.3 * A.T @ u) dt + 0.5 dW
        cost running = x @ x + u @ (eye(d) + A @ A.T) @ u
        cost terminal = x @ x""")
    r, exact = solver.solve("relaxed"), solver.solve("riccati")
    assert close(r.objective, exact.objective.mean)
    assert r.policy(0, np.ones(20)) == pytest.approx(exact.policy(0, np.ones(20)), abs=0.02)


@pytest.mark.parametrize(
    "source",
    [
        """state x[2] ~ normal([1, 0], 0.3)
        control u
        noise W[2] correlation 0.4
        entropy 0.6
        horizon 1 steps 8
        discount rate 0.3
        dx = [x[1], u - t * x[0]] dt + (0.3 * x + 0.8 * u + 0.2) dW
        cost running = x @ x + u^2 + u
        cost terminal = 2 * (x[0] - 1)^2""",
        """state x ~ uniform(0, 2)
        control u
        noise C ~ choice([0.5, 1.5], [0.3, 0.7])
        entropy 0.5
        horizon 4
        next x = 0.8 * x + C * u + 0.3
        reward running = -x^2 - u^2
        basis polynomial(x, 2)""",
        """state x[2] = [1, -2]
        control u[2]
        noise W[2]
        reference u ~ normal([3, 0], [0.5, 2])
        entropy 0.3
        horizon 1 steps 5
        dx = [x[1] + u[0], 2 * u[1]] dt + dW
        cost running = x @ x + (1 + 4 * t) * u[0]^2 + (u[1] - 1)^2 + x[0] * u[1]""",
    ],
    ids=["control of the diffusion", "discrete time on a basis", "prices that change with time"],
)
def test_other_linear_quadratic_problems(source):
    solver = compiled(source)
    r, exact = solver.solve("relaxed"), solver.solve("riccati")
    assert close(r.objective, exact.objective.mean) and close(r.value, exact.value.mean)
    costs = r.simulate(20000).cost
    assert abs(costs.mean() - exact.value.mean) < 4 * costs.std() / 20000**0.5


def test_a_cost_that_is_not_linear_in_the_law():
    r = compiled(SCALAR.replace("price * u^2", "avg(u)^2 + 3 * avg((u - avg(u))^2)")).solve()
    curvatures = 1 / (1 + 0.1 * np.arange(11) / 1.25)
    assert close(r.objective, curvatures[10] + 0.1 * curvatures[:10].sum() + 0.25 * np.log(13))
    assert r.policy.sample(0, [1.0], 20000).var() == pytest.approx(1 / 13, rel=0.04)


def test_bounded_actions_of_every_kind():
    """The terminal cost is linear, so the adjoint is 1 and the law the same everywhere."""
    r = compiled("""
        state x = 0
        control a[2] in simplex
        control b in [0, 2]
        control c[2] in ball(1)
        entropy 0.5
        horizon 1 steps 4
        dx = (a[0] + c[0]) dt
        cost running = (b - a[1])^2 + c[1] + 3
        cost terminal = x""").solve()
    first, b, angle, radius = np.random.default_rng(0).random((4, 10**6))
    c = np.sqrt(radius) * np.array([np.cos(2 * np.pi * angle), np.sin(2 * np.pi * angle)])
    weights = np.exp(-(first + c.sum(axis=0) + (2 * b - 1 + first) ** 2 + 3) / 0.5)
    assert close(r.objective, -0.5 * np.log(weights.mean()), 5e-3)
    draws = r.policy.sample(0, [0.0], 5000)
    means = np.array([first, 1 - first, 2 * b, *c]) @ weights / weights.sum()
    assert draws.mean(axis=0) == pytest.approx(means, abs=0.03)
    assert r.policy(0, [[0.0]])[0] == pytest.approx(means, abs=0.003)
    assert draws[:, :2].sum(axis=1) == pytest.approx(1) and draws[:, :3].min() >= 0
    assert draws[:, 2].max() <= 2 and np.linalg.norm(draws[:, 3:], axis=1).max() <= 1


def test_a_single_action_whose_cost_changes_with_time_and_is_undefined_in_part():
    r = compiled("""
        state x = 0
        control u
        entropy 0.5
        horizon 1 steps 8
        dx = u dt
        cost running = (u - 2 * t)^2 - 2 * log(u) + 2
        cost terminal = x""").solve("relaxed")
    u, t = np.linspace(1e-9, 8, 8001), np.arange(8)[:, None] / 8
    weights = np.exp(-((u - 2 * t) ** 2 - 2 * np.log(u) + 2 + u) / 0.5 - u**2 / 2) * 1e-3 / np.sqrt(2 * np.pi)
    assert close(r.objective, -0.5 * np.log(weights.sum(axis=1)).mean())
    assert r.policy(0.75, [0.0])[0] == pytest.approx(weights[6] @ u / weights[6].sum(), abs=2e-3)


def test_a_weakly_noisy_oscillator_is_brought_to_rest():
    r = compiled("""
        state x[2] = [0, 1]
        control u in [-1, 1]
        noise W
        entropy 0.02
        horizon 6 steps 50
        dx = [(1 - x[1]^2) * x[0] - x[1] + u, x[0]] dt + [0.05 * dW, 0]
        cost running = x @ x + u^2""").solve(paths=1024)
    assert r.converged and r.value.mean < 0.2 * r.baseline.mean


def test_a_pendulum_is_swung_up():
    r = compiled("""
        state q = 2
        state p = 0
        control u in [-2, 2]
        noise W
        entropy 0.05
        horizon 3 steps 60
        dq = p dt
        dp = (sin(q) + u) dt + 0.3 dW
        cost running = 2 * (1 - cos(q)) + 0.1 * p^2 + 0.1 * u^2
        cost terminal = 4 * (1 - cos(q)) + p^2""").solve(paths=1024, eval_paths=4096)
    # Soft dynamic programming on a grid, with the law tabulated by its price.
    gap, dt, u, prices = 0.05, 0.05, np.linspace(-1.995, 1.995, 400), np.sinh(np.linspace(-5, 5, 2001))
    logs = -(0.1 * u**2 + np.outer(prices, u)) / 0.05
    means, frees = special.softmax(logs, axis=1) @ u, -0.05 * (special.logsumexp(logs, axis=1) - np.log(len(u)))
    q, p = np.meshgrid(np.arange(-30, 71) * gap, np.arange(-60, 41) * gap, indexing="ij")
    value = 4 * (1 - np.cos(q)) + p**2
    for _ in range(60):
        later, price = ndimage.gaussian_filter(value, (0, 0.3 * dt**0.5 / gap), mode="nearest"), 0 * q
        for table in [np.gradient(later, gap, axis=1)] * 5 + [later]:
            mean = np.interp(price, prices, means)
            places = [(q + dt * p) / gap + 30, (p + dt * (np.sin(q) + mean)) / gap + 60]
            found = ndimage.map_coordinates(table, places, order=3 if table is later else 1, mode="nearest")
            price = price if table is later else price + 0.7 * (found - price)
        value = found + dt * (2 * (1 - np.cos(q)) + 0.1 * p**2 + np.interp(price, prices, frees) - price * mean)
    assert r.converged and close(r.objective, value[70, 60])


def test_a_state_that_stays_put_under_the_reference_law_has_any_units():
    solver = compiled("""
        param unit = 1
        param origin = 0
        state x = origin
        control u
        entropy 0.2
        horizon 1 steps 10
        dx = unit * u dt
        cost running = u^2 / 2 + 2 * sqrt(0.1 + ((x - origin) / unit - 1)^2)""")

    def cost(means):
        return np.mean(0.6 * means**2 + 2 * np.sqrt(0.1 + ((means.cumsum() - means) / 10 - 1) ** 2)) + 0.1 * np.log(6)

    best = optimize.minimize(cost, np.zeros(10)).fun
    for params in ({}, {"unit": 1e-6}, {"unit": 1e6}, {"origin": 1e6}):
        assert solver.solve("relaxed", params=params).objective.mean == pytest.approx(best, rel=1e-4)


def test_without_entropy_the_reference_law_does_not_hold_back_large_actions():
    r = compiled(SCALAR).solve("relaxed", params={"tau": 0, "start": 5e5})
    assert close(r.objective, 5e5**2 / 2)


def test_a_right_to_stop_is_saved_though_random_actions_would_use_it_up():
    r = compiled("""
        state offer ~ normal(100, 15)
        state unsold = 1
        control accept in [0, 1]
        noise e ~ normal(100, 15)
        entropy 0
        horizon 50
        next offer = e
        next unsold = unsold * (1 - accept)
        reward running = unsold * accept * offer""").solve("relaxed", paths=1024, eval_paths=4096)
    best = 0
    for _ in range(50):
        z = (best - 100) / 15
        best = 100 + 15 * (z * special.ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
    assert r.converged and close(r.objective, best)


def test_mertons_investor_holds_the_same_share_at_any_wealth():
    r = compiled("""
        state X = 500000
        control share in [0, 1]
        noise W
        entropy 0
        horizon 30 steps 60
        dX = X * (0.02 + 0.05 * share) dt + 0.2 * share * X dW
        reward terminal = -X^(-2)""").solve("relaxed", paths=1024, eval_paths=1024)
    assert r.converged and r.policy(15, [[3e5], [1e6], [3e6]]) == pytest.approx(0.05 / 0.2**2 / 3, rel=0.05)


def test_options_are_obeyed_and_a_seed_repeats():
    solver, seen = compiled(SCALAR), []
    r = solver.solve("relaxed", iterations=3, paths=256, eval_paths=500, particles=8, step=0.7, callback=seen.append)
    assert list(r.history["paths"]) == [256] * 3 and r.paths == 500
    assert [each.iteration for each in seen if each.phase == "solving"] == [1, 2, 3]
    assert solver.solve("relaxed", seed=3).objective == solver.solve("relaxed", seed=3).objective != r.objective
    with pytest.raises(ctlc.SpecError, match="at least 2"):
        solver.solve("relaxed", paths=1)
    for call in (lambda: r.policy(2, [1.0]), lambda: r.policy.sample(0, [1.0], 0), lambda: r.q(0, [1.0], [1.0, 2.0])):
        with pytest.raises(ctlc.SpecError):
            call()


@pytest.mark.parametrize(
    ("source", "params", "message"),
    [
        (SCALAR, {"price": -1}, "unbounded below"),
        (SCALAR, {"final": -4}, "unbounded below"),
        (GEARS, {"quartic": -1e-4}, "unbounded below"),
        (GEARS.replace("terminal = x^2", "terminal = sqrt(1 + x^2)"), {"quartic": -1}, "the cost is unbounded below:"),
        (SCALAR + "\nreference u ~ gibbs(u)", {}, "line 15.*cannot be normalised"),
        (SCALAR + "\ncost terminal = 1 if x > 0 else 0", {}, "line 15.*jumps"),
    ],
    ids=["concave", "Riccati blows up", "far away", "beside a curved value", "reference", "jump"],
)
def test_problems_without_an_answer_name_the_cause(source, params, message):
    with pytest.raises(ctlc.SolveError, match=message):
        compiled(source).solve("relaxed", params=params)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("entropy tau", "", "needs an entropy line"),
        ("report end = x", "reference u ~ choice([-1, 1])", "line 13.*with a density"),
        ("report end = x", "learn k = 0\ncost terminal = k^2", "line 13.*no learn values"),
        ("price * u^2", "abs(u - avg(u))", "line 11.*mixes a control with an avg"),
    ],
)
def test_problems_that_do_not_suit_are_refused(old, new, message):
    with pytest.raises(ctlc.SpecError, match=message):
        compiled(SCALAR.replace(old, new)).solve("relaxed")
