"""The flow of particles, against Theorems 4 to 6 of Szpruch's slides and against Gibbs laws."""

import numpy as np
import pytest
from scipy import integrate, optimize

import ctlc

# The flat derivative is 2 (x - 1) a + b^2 / 2, with x the time integral of the mean of a.
SOURCE = """
param tau = 0.25
state x = 0
weights a, b
entropy tau
horizon 1 steps 4
dx = avg(a) dt
cost running = 0.5 * avg(b^2)
cost terminal = (x - 1)^2
"""
GIBBS_MEAN, GIBBS_VARIANCE = 2 / 2.25, 0.25 / 1.25  # of a, and of b


@pytest.fixture(scope="module")
def solver():
    return ctlc.compile(source=SOURCE)


def plain(solver, iterations, step, **options):
    return solver.solve(scheme="euler", iterations=iterations, step=step, **options)


def test_without_entropy_the_cost_falls_at_the_squared_gradient(solver):
    before, after = (plain(solver, n, 1e-4, params={"tau": 0}) for n in (0, 1))
    a, b = before.particles["a"], before.particles["b"]
    squared_gradient = (2 * (a.mean() - 1)) ** 2 + (b**2).mean()
    assert (before.value.mean - after.value.mean) / 1e-4 == pytest.approx(squared_gradient, rel=1e-3)


def test_with_entropy_the_objective_falls_at_the_rate_of_theorem_4(solver):
    """The laws stay Gaussian, so the score in the theorem's integrand is known at every time."""
    tau, step, iterations = 0.25, 0.005, 60
    before, after = (plain(solver, n, step, particles=8000) for n in (0, iterations))

    def rate(s):
        mean = GIBBS_MEAN * (1 - np.exp(-(2 + tau) * s))
        variance = GIBBS_VARIANCE + (1 - GIBBS_VARIANCE) * np.exp(-2 * (1 + tau) * s)
        return (2 * (mean - 1) + tau * mean) ** 2 + (1 + tau - tau / variance) ** 2 * variance

    fall = before.objective.mean - after.objective.mean
    assert fall == pytest.approx(integrate.quad(rate, 0, step * iterations)[0], rel=0.03)


def test_the_particles_approach_the_gibbs_law_exponentially(solver):
    times = np.array([0.0, 0.3, 0.6, 0.9])
    clouds = [plain(solver, round(s / 0.005), 0.005, particles=8000).particles for s in times]
    mean_gaps = [GIBBS_MEAN - cloud["a"].mean() for cloud in clouds]
    variance_gaps = [cloud["b"].var() - GIBBS_VARIANCE for cloud in clouds]
    assert np.polyfit(times, np.log(mean_gaps), 1)[0] == pytest.approx(-2.25, rel=0.05)
    assert np.polyfit(times, np.log(variance_gaps), 1)[0] == pytest.approx(-2.5, rel=0.05)


def test_the_default_scheme_settles_on_the_gibbs_law(backend):
    result = ctlc.compile(source=SOURCE, backend=backend).solve(particles=2000)
    a, b = result.particles["a"], result.particles["b"]
    assert [a.mean(), a.var(), b.var()] == pytest.approx([GIBBS_MEAN, 1, GIBBS_VARIANCE], rel=0.05)
    divergence = GIBBS_MEAN**2 / 2 + (GIBBS_VARIANCE - 1 - np.log(GIBBS_VARIANCE)) / 2
    optimum = (GIBBS_MEAN - 1) ** 2 + GIBBS_VARIANCE / 2 + 0.25 * divergence
    assert result.objective.mean == pytest.approx(optimum, rel=5e-3)


def test_a_plain_step_that_is_too_long_is_refused(solver):
    with pytest.raises(ctlc.SolveError, match="diverged with step 50"):
        plain(solver, 400, 50)


TILTED = "state x = 0\nweights a\nentropy 0.5\nhorizon 1 steps 4\ndx = avg(a) dt\ncost terminal = (x - 1)^2\n"


@pytest.mark.parametrize(
    ("law", "potential", "reach"),
    [("uniform(-1, 1)", lambda a: 0 * a, 1), ("gibbs((a^2 - 1)^2)", lambda a: (a**2 - 1) ** 2, 4)],
)
def test_other_references_match_quadrature(law, potential, reach):
    grid = np.linspace(-reach, reach, 4001)
    reference = np.exp(-potential(grid)) / np.exp(-potential(grid)).sum()

    def objective(tilt):
        law = reference * np.exp(tilt * grid) / (reference * np.exp(tilt * grid)).sum()
        return (law @ grid - 1) ** 2 + 0.5 * law @ np.log(law / reference), law @ grid

    optimum, mean = objective(optimize.minimize_scalar(lambda tilt: objective(tilt)[0]).x)
    result = ctlc.compile(source=f"{TILTED}reference a ~ {law}").solve(particles=1000)
    assert result.particles["a"].mean() == pytest.approx(mean, abs=0.03)
    assert result.objective.mean == pytest.approx(optimum, abs=4 * result.objective.stderr)
    assert np.abs(result.particles["a"]).max() <= reach


def test_a_reference_that_cannot_be_normalised_is_refused():
    with pytest.raises(ctlc.SolveError, match=r"line 7: exp\(-U\) cannot be normalised"):
        ctlc.compile(source=f"{TILTED}reference a ~ gibbs(a)").solve()
