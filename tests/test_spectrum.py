"""spectrum against Hermite's polynomials, finite chains and a finite-difference generator."""

import functools
from pathlib import Path

import numpy as np
import pytest
from scipy import linalg

import ctlc

SPECS = Path(__file__).parent.parent / "specs"
WELL = "state x = 1\nnoise W\nhorizon inf step 0.02\ndx = (x - x^3) dt + sqrt(0.5) dW\n"
AUTOREGRESSION = "param a = 0.7\nstate x = 0\nnoise N ~ normal(0, 1)\nhorizon inf\nnext x = a * x + N\n"


@functools.cache
def compiled(source, backend="numba"):
    return ctlc.compile(source=f"{source}\nsolve spectrum", backend=backend)


def double_well_eigenvalues():
    """Those of the Schrödinger operator to which the generator is similar."""
    x, h = np.linspace(-3, 3, 3001, retstep=True)
    potential = (x - x**3) ** 2 + (1 - 3 * x**2) / 2
    return -linalg.eigvalsh_tridiagonal(potential + 0.5 / h**2, np.full(3000, -0.25 / h**2), "i", (0, 3))


def test_ornstein_uhlenbeck_far_from_the_origin(backend):
    source = "state x = 1e4\nnoise W\nhorizon inf\ndx = 50 * (1e4 - x) dt + 0.01 dW"
    result = compiled(source, backend).solve()
    assert result.eigenvalues.mean == pytest.approx([0, -50, -100, -150], rel=1e-5)
    assert result.spectral_gap.mean == pytest.approx(50)
    z = np.array([-1.0, 0.5, 2.0])
    hermite = np.array([z**0, z, (z**2 - 1) / 2**0.5]).T
    assert np.abs(result.eigenfunctions(1e4 + 1e-3 * z[:, None])[:, :3]) == pytest.approx(np.abs(hermite), abs=0.1)
    assert result.eigenfunctions([1e4]).shape == (4,)


def test_an_oscillator_has_complex_pairs():
    source = "state q = 1\nstate p = 0\nnoise W\nhorizon inf step 0.02\ndq = p dt\ndp = (-4 * q - p) dt + dW\n"
    result, root = compiled(source + "basis polynomial([q, p], 2)").solve(count=6), -0.5 + 3.75**0.5 * 1j
    assert result.eigenvalues.mean == pytest.approx([0, root, root.conjugate(), -1, 2 * root, 2 * root.conjugate()])
    along_q, along_p = result.eigenfunctions(np.eye(2))[:, 1]
    assert along_q / along_p == pytest.approx(root + 1)


def test_the_default_basis_resolves_a_double_well():
    found = ctlc.compile(SPECS / "metastable.ctl").solve().eigenvalues
    assert found.mean == pytest.approx(double_well_eigenvalues(), rel=0.01, abs=1e-5)
    assert (np.abs(found.mean - double_well_eigenvalues()) <= 4 * found.stderr + 1e-5).all()


def test_discrete_time_is_p_minus_i(backend):
    result = compiled(AUTOREGRESSION + "basis polynomial(x, 3)", backend).solve(params={"a": -0.7}, length=200)
    assert result.eigenvalues.mean == pytest.approx([0, 0.49 - 1, -0.343 - 1, -0.7 - 1], abs=0.01)
    assert result.spectral_gap.mean == pytest.approx(0.3, abs=1e-6)


def test_standard_errors_cover_the_exact_eigenvalue():
    solver = compiled(AUTOREGRESSION + "basis polynomial(x, 3)")
    runs = [solver.solve(seed=seed, paths=256, length=20, count=3).eigenvalues for seed in range(60)]
    assert 0.75 < np.std([(run.mean[2] + 0.51) / run.stderr[2] for run in runs]) < 1.35


def test_a_chain_on_two_points_has_two_eigenvalues():
    source = "state x = 0\nnoise U ~ uniform(0, 1)\nhorizon inf\nnext x = 1 if U < (0.8 if x > 0.5 else 0.1) else 0"
    assert compiled(source).solve().eigenvalues.mean == pytest.approx([0, -0.3], abs=0.003)
    with pytest.raises(ctlc.SolveError, match="gives only 2 of 3 eigenvalues"):
        compiled(source).solve(count=3)


def test_bounds_reflect():
    found = compiled("state x = 0.5 in [0, 1]\nnoise W\nhorizon inf step 1e-4\ndx = dW").solve(count=2, length=8000)
    assert found.eigenvalues.mean[1] == pytest.approx(-(np.pi**2) / 2, rel=0.04)


def test_polynomials_without_a_variance_are_not_eigenfunctions():
    result = compiled("state x = 0\nnoise W\nhorizon inf step 0.01\ndx = -x dt + sqrt(1 + x^2 / 2) dW").solve()
    assert result.eigenvalues.mean == pytest.approx([0, -1, -1.5], abs=0.02)


def test_a_poor_basis_is_refused():
    with pytest.raises(ctlc.SolveError, match="line 5: the basis does not resolve eigenvalue 1"):
        compiled(WELL + "basis [x]").solve()


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("state x = 0\nnoise N ~ normal(0, 1)\nhorizon inf\nnext x = x + N", ctlc.SolveError, "not ergodic"),
        (WELL.replace("0.5", "0.01"), ctlc.SolveError, "not ergodic"),
        ("state x = 1\nhorizon inf\nnext x = x / 2", ctlc.SolveError, "settle on one point"),
        (AUTOREGRESSION + "basis [log(x)]", ctlc.SolveError, "line 6: feature 0 of the basis is not finite"),
        ("state x = 0 in [0, 1]\nnoise W\nhorizon inf\ndx = dW", ctlc.SpecError, "needs a time step"),
        ("state x = 0\nnoise W\nhorizon 1\ndx = dW", ctlc.SpecError, "needs an infinite horizon"),
    ],
)
def test_refusals(source, error, message):
    with pytest.raises(error, match=message):
        compiled(source).solve()
