"""Draws and densities of every distribution against scipy."""

import numpy as np
import pytest
from scipy import stats

import ctlc
from ctlc.compiler import arrays
from ctlc.compiler.array_code import evaluate
from ctlc.compiler.checker import check_source

PATHS = 20_000
COVARIANCE = np.array([[2, -0.8], [-0.8, 0.5]])
CHANCES = np.arange(1, 13) / 78


def mixed(method):
    return lambda x: 0.3 * getattr(stats.norm(-2, 0.5), method)(x) + 0.7 * getattr(stats.uniform(0, 3), method)(x)


SCALAR_LAWS = {
    "normal(1, 2)": (stats.norm(1, 2).cdf, stats.norm(1, 2).pdf),
    "uniform(-1, 3)": (stats.uniform(-1, 4).cdf, stats.uniform(-1, 4).pdf),
    "exponential(2)": (stats.expon(0, 2).cdf, stats.expon(0, 2).pdf),
    "lognormal(0.5, 0.3)": (stats.lognorm(0.3, 0, np.exp(0.5)).cdf, stats.lognorm(0.3, 0, np.exp(0.5)).pdf),
    "mixture([0.3, 0.7], normal(-2, 0.5), uniform(0, 3))": (mixed("cdf"), mixed("pdf")),
}
DRAWN_ONLY = {
    "gamma(0.3, 2)": stats.gamma(0.3, 0, 2),
    "student_t(2.5)": stats.t(2.5),
    "bernoulli(0.2)": stats.bernoulli(0.2),
}
STARTS = {
    **{f"only{n}": law for n, law in enumerate(DRAWN_ONLY)},
    **{f"scalar{n}": law for n, law in enumerate(SCALAR_LAWS)},
    "filled[10]": "normal(range(10), 1)",
    "pair[2]": f"mvnormal([1, -1], {COVARIANCE.tolist()})",
    "wide[10]": "mvnormal(0, 0.5 + 0.5 * eye(10))",
    "die": "choice([2, 4, 6])",
    "loaded": "choice(range(12), (range(12) + 1) / 78)",
    "row[2]": "rows([[i, i^2] for i in range(12)])",
    "cluster[2]": "mixture([0.25, 0.75], normal([-9, -9], 1), normal([9, 9], 1))",
}


@pytest.fixture(scope="module")
def drawn():
    """Each state at the start, and under "noise" and "increment" the draws of two steps."""
    lines = [f"state {name} ~ {law}\nnext {name.split('[')[0]} = 0" for name, law in STARTS.items()]
    lines += ["noise N ~ exponential(1 + t)", "state noise = 0", "next noise = N"]
    lines += ["noise W[3] correlation [[1, 0.6, 1], [0.6, 1, 0.6], [1, 0.6, 1]]", "state B[3] = 0", "dB = dW"]
    lines += ["noise P ~ jumps(0.2)", "state count = 0", "dcount = dP"]
    states = ctlc.compile(source="\n".join([*lines, "horizon 8 steps 2"])).solve(paths=2).simulate(paths=PATHS).states
    steps = {"noise": states["noise"][:, 1:], "increment": np.diff(states["B"], axis=1)}
    steps["count"] = states["count"][:, -1]
    return {name: values[:, 0] for name, values in states.items()} | steps


def assert_follows(sample, cdf):
    assert stats.kstest(sample, cdf).pvalue > 1e-3


@pytest.mark.parametrize(("n", "law"), list(enumerate(SCALAR_LAWS)))
def test_scalar_laws(drawn, n, law):
    assert_follows(drawn[f"scalar{n}"], SCALAR_LAWS[law][0])


@pytest.mark.parametrize(("n", "law"), list(enumerate(DRAWN_ONLY.values())), ids=list(DRAWN_ONLY))
def test_laws_that_are_only_drawn_from(drawn, n, law):
    sample = drawn[f"only{n}"]
    # Spreading each atom over its probability makes a discrete law uniform too.
    below, upto = law.cdf(np.nextafter(sample, -np.inf)), law.cdf(sample)
    assert_follows(below + (upto - below) * np.random.default_rng(0).random(PATHS), stats.uniform.cdf)


def test_jumps_with_no_law_are_counted(drawn):
    shares = np.bincount(drawn["count"].astype(int))[:6] / PATHS
    np.testing.assert_allclose(shares, stats.poisson.pmf(range(6), 0.2 * 8), atol=0.01)


def noise_of(law, state, *draws):
    """The noise that these standard draws give, where its law reads the state x."""
    problem = check_source(f"state x = 1\nnoise N ~ {law}\nnext x = N\nhorizon 1")
    values = {draw.buffer: each for draw, each in zip(problem.step_draws, draws, strict=True)}
    values |= {problem.states[0].buffer: np.full(len(draws[0]), state), "paths": len(draws[0])}
    return evaluate(problem.states[0].next, values)


@pytest.mark.parametrize("mean", [0, 0.01, 3, 9.99, 10, 14, 60, 1000])
def test_poisson_steps_up_within_a_hundred_thousandth_of_each_true_quantile(mean):
    counts = np.unique(stats.poisson.ppf(np.linspace(2e-4, 1 - 2e-4, 2000), mean))
    chances = [stats.poisson.cdf(counts - 1, mean) + 1e-5, stats.poisson.cdf(counts, mean) - 1e-5]
    normals = np.concatenate([*stats.norm.ppf(chances), [-9, 9]])
    *inner, lowest, highest = noise_of("poisson(x)", mean, normals)
    assert inner == [*counts, *counts]
    assert 0 <= lowest <= counts[0] and counts[-1] <= highest


@pytest.mark.parametrize("shape", [0.05, 1, 40])
def test_gamma_keeps_the_first_try_that_is_accepted(shape):
    rng = np.random.default_rng(1)
    draws = [each(400_000) for _ in range(5) for each in (rng.standard_normal, rng.random)]
    assert_follows(noise_of("gamma(x, 3)", shape, *draws), stats.gamma(shape, 0, 3).cdf)


@pytest.mark.parametrize("law", ["poisson(x)", "bernoulli(x)", "bernoulli(-x + 1)"])
def test_an_argument_that_leaves_its_range_on_a_path_gives_no_draw(law):
    assert np.isnan(noise_of(law, -0.5, np.array([0.3]))).all()


def test_entries_and_states_are_independent(drawn):
    assert_follows((drawn["filled"] - np.arange(10)).ravel(), stats.norm.cdf)
    columns = np.column_stack([drawn["filled"], drawn["noise"], *(drawn[f"scalar{n}"] for n in range(5))])
    np.testing.assert_allclose(np.corrcoef(columns.T), np.eye(17), atol=0.03)


def test_mvnormal(drawn):
    np.testing.assert_allclose(drawn["pair"].mean(axis=0), [1, -1], atol=0.04)
    np.testing.assert_allclose(np.cov(drawn["pair"].T), COVARIANCE, rtol=0.05)
    np.testing.assert_allclose(np.cov(drawn["wide"].T), 0.5 + 0.5 * np.eye(10), atol=0.04)


def test_choices(drawn):
    values, counts = np.unique(drawn["die"], return_counts=True)
    assert values.tolist() == [2, 4, 6]
    assert stats.chisquare(counts).pvalue > 1e-3
    assert stats.chisquare(np.bincount(drawn["loaded"].astype(int)), PATHS * CHANCES).pvalue > 1e-3


def test_a_row_and_a_component_are_drawn_whole(drawn):
    np.testing.assert_array_equal(drawn["row"][:, 1], drawn["row"][:, 0] ** 2)
    assert stats.chisquare(np.bincount(drawn["row"][:, 0].astype(int), minlength=12)).pvalue > 1e-3
    sides = drawn["cluster"] > 0
    np.testing.assert_array_equal(sides[:, 0], sides[:, 1])
    assert sides.mean() == pytest.approx(0.75, abs=0.01)


def test_a_noise_is_drawn_afresh_from_the_law_of_its_step(drawn):
    assert_follows(drawn["noise"][:, 0], stats.expon(0, 1).cdf)
    assert_follows(drawn["noise"][:, 1], stats.expon(0, 5).cdf)


def test_brownian_increments_have_their_correlation_even_a_singular_one(drawn):
    correlation = [[1, 0.6, 1], [0.6, 1, 0.6], [1, 0.6, 1]]
    covariance = np.cov(drawn["increment"].reshape(PATHS, 6).T)
    np.testing.assert_allclose(covariance, 4 * np.kron(np.eye(2), correlation), atol=0.15)


def density(declaration, law, points):
    problem = check_source(f"state x = 0\ndx = 0 dt\nhorizon 1\ncontrol {declaration}\nreference u ~ {law}")
    potential = arrays.scalar(problem.action_references[0].potential)
    return np.exp(-evaluate(potential, {problem.controls[0].buffer: points.T, "paths": len(points)}))


@pytest.mark.parametrize("law", SCALAR_LAWS)
def test_densities(law):
    points = np.array([0.2, 1.1, 2.9, *([-2.2, 4] if law.startswith(("normal", "mixture")) else [])])
    np.testing.assert_allclose(density("u", law, points), SCALAR_LAWS[law][1](points), rtol=1e-12)


def test_density_of_mvnormal():
    points = np.random.default_rng(0).normal(size=(5, 2))
    expected = stats.multivariate_normal([1, -1], COVARIANCE).pdf(points)
    np.testing.assert_allclose(density("u[2]", STARTS["pair[2]"], points), expected, rtol=1e-12)
