"""The optimisers' arithmetic against the textbook formulas, on vectors long enough to be worked in blocks."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from ctlc.stdlib.runtime import numpy_ops
from ctlc.stdlib.runtime.langevin.curvature import Curvature, Trial
from ctlc.stdlib.runtime.langevin.steps import run_stage

SIZE = 20_001


@pytest.mark.parametrize("held", [False, True])
def test_the_direction_is_that_of_bfgs_updates(held):
    rng = np.random.default_rng(0)
    hessian, free = rng.uniform(1, 9, SIZE), rng.random(SIZE) > 0.3 * held
    trials = [Trial(x, 0.0, hessian * x * (5 if n == 20 else 1)) for n, x in enumerate(rng.normal(size=(35, SIZE)))]
    trials[25] = Trial(trials[25].x, 0.0, -9 * trials[25].gradient)  # two pairs without curvature
    curvature, pairs = Curvature(trials[0].x), []
    for old, new in itertools.pairwise(trials):
        curvature.add(old, new)
        pairs.append(((new.x - old.x) * free, (new.gradient - old.gradient) * free))
    pairs = [(s, y) for s, y in pairs[-30:] if s @ y > 0]
    assert len(pairs) == 28

    def inverse(vector, count):
        s, y = pairs[count - 1]
        if not count:
            return vector * (s @ y) / (y @ y)
        inner = inverse(vector - y * (s @ vector) / (s @ y), count - 1)
        return inner + s * (s @ vector - y @ inner) / (s @ y)

    found = curvature.direction(new.gradient, free if held else None)
    np.testing.assert_allclose(found, -inverse(new.gradient * free, len(pairs)), atol=1e-9)


@pytest.mark.parametrize("bound", [np.inf, 1.0])
def test_a_stage_takes_adams_steps_and_averages_them(bound):
    rng = np.random.default_rng(1)
    start, unit, gradients = rng.uniform(-1, 1, SIZE), rng.uniform(1, 2, SIZE), rng.normal(size=(12, SIZE))
    gradients[5, [3, -3]] = np.nan, np.inf
    given, ends = iter(gradients.copy()), np.full(SIZE, bound)
    run = SimpleNamespace(watch=SimpleNamespace(stopping=bool), device=SimpleNamespace(to_numpy=np.asarray))
    space = SimpleNamespace(
        search=SimpleNamespace(run=run, fresh=int, moderate_change=lambda: 3.0),
        **{"start": start, "unit": unit, "low": -ends, "high": ends, "bounded": bound < np.inf},
        **{"ops": numpy_ops, "array": np.asarray, "precision": "float64", "sweep": lambda *_: (0, next(given))},
    )
    x, momentum, square, passed = start, 0, 0, []
    for n, gradient in enumerate(gradients, 1):
        finite = np.isfinite(gradient)
        momentum = 0.9 * momentum + 0.1 * np.where(finite, gradient, 0)
        square += np.where(finite, gradient**2 - square, 0) * 0.02 / (1 - 0.98**n)
        passed.append(x := np.clip(x - 0.1 * min(1, n / 8) * unit * momentum / np.sqrt(square), -bound, bound))
    stage = run_stage(space, 0.1, 1, len(gradients), None)
    np.testing.assert_allclose(stage.last, x, atol=1e-9)
    np.testing.assert_allclose(stage.average, np.average(passed, 0, np.arange(1, 13)), atol=1e-9)
