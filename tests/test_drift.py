"""The drift check against chains whose nonlinear generator is known."""

import subprocess
import sys

import numpy as np
import pytest

import ctlc
from ctlc.drift import check_drift
from ctlc.drift.candidate import Candidate, with_candidate

AUTOREGRESSION = (
    "param a = 0.7\nlet square(y) = y^2\nstate x = 0\nnoise N ~ normal(0, 1)\nhorizon inf\nnext x = a * x + N"
)
DIFFUSION = "state x = 3\nnoise W\nhorizon inf\ndx = -x dt + dW"
OSCILLATOR = "state q = 1\nstate p = 0\nnoise W\nhorizon inf\ndq = p dt\ndp = (-q - p) dt + dW"
QUEUE = "state x = 1 in [0, inf]\nnoise N ~ exponential(1)\nhorizon inf\nnext x = x + N - 2"
COUPLED = "state x[10] = 1\nnoise W[10]\nhorizon inf\ndx = (0.11 * sum(x) - x) dt + dW"


@pytest.fixture
def spec(tmp_path):
    def write(source):
        (tmp_path / "chain.ctl").write_text(source)
        return tmp_path / "chain.ctl"

    return write


@pytest.mark.parametrize(
    ("source", "v", "exact"),
    [
        (AUTOREGRESSION, "0.25 * square(x)", lambda x: np.log(2) / 2 - 0.005 * x**2),
        (DIFFUSION, "0.9 * x^2", lambda x: 0.9 - 0.18 * x**2),
        (QUEUE, "x / 2", lambda x: np.log(2) - 1 + 0 * x),
    ],
)
def test_the_nonlinear_generator(spec, source, v, exact):
    x = np.array([2.0, 30, 4000])
    found = Candidate(with_candidate(spec(source), v, {})).generator(x[None])
    assert found == pytest.approx(exact(x), rel=1e-6, abs=0.02)


@pytest.mark.parametrize(
    ("source", "v", "said"),
    [
        (AUTOREGRESSION, "0.25 * x^2", "holds"),  # the threshold is (1 - a^2) / 2
        (AUTOREGRESSION, "0.26 * x^2", "not negative far away"),
        (AUTOREGRESSION, "0.6 * x^2", "no mean"),
        (AUTOREGRESSION, "abs(x)", "holds"),
        (AUTOREGRESSION, "x", "does not grow"),
        (DIFFUSION, "x^2 / 2", "H(V) <= -0.49 W + 0.99 1_C, with W = 1 + V"),
        (DIFFUSION, "1.1 * x^2", "not negative far away"),
        (DIFFUSION, "log(1 + x^2)", "no coercive W"),
        (DIFFUSION, "log(x)", "undefined"),
        (OSCILLATOR, "0.2 * (q^2 + q * p + p^2)", "holds"),
        (QUEUE, "x / 2", "no coercive W"),
        (QUEUE, "1.2 * x", "no mean"),
        ("state x = 1e6\nnoise W\nhorizon inf\ndx = (1e6 - x) dt + 1e-3 dW", "5e5 * (x - 1e6)^2", "holds"),
        ("state x = 0 in [0, 1]\nnoise W\nhorizon inf\ndx = dW", "x", "holds: the states are bounded"),
    ],
)
def test_verdicts(spec, source, v, said):
    verdict = check_drift(spec(source), v)
    assert said in verdict.text
    assert verdict.holds == ("holds" in said or "1_C" in said)


def test_it_finds_a_thin_set_where_the_condition_fails(spec):
    q, p = check_drift(spec(OSCILLATOR), "0.2 * (q^2 + p^2)").failures[-1]
    assert abs(q) > 100 and abs(p) < 1
    furthest = check_drift(spec(COUPLED), "0.01 * sum(x^2)").failures[-1]
    assert furthest / furthest.mean() == pytest.approx(np.ones(10), abs=0.1)


@pytest.mark.parametrize(
    ("v", "message"),
    [
        ("y^2", "--drift, line 1: y is not declared"),
        ("x +", "--drift, line 1: something is missing"),
        ("[x, x]", "a single number"),
        ("a", "depends on no state"),
        ("N * x", "V cannot depend on the noise N"),
        ("t * x", "does not depend on the time"),
        ("E(x) * x", "does not handle E"),
        ("x\nparam b = 1", "--drift"),
        ("", "a value is missing"),
    ],
)
def test_bad_candidates(spec, v, message):
    with pytest.raises(ctlc.SpecError, match=message):
        check_drift(spec(AUTOREGRESSION), v)


@pytest.mark.parametrize(("v", "status", "said"), [("x^2 / 2", 0, "holds"), ("2 * x^2", 1, "H(V)"), ("y", 2, "")])
def test_the_command(spec, v, status, said):
    command = [sys.executable, "-m", "ctlc", "check", spec(DIFFUSION), "--drift", v]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, bool(done.stderr)) == (status, status == 2)
    assert said in done.stdout
