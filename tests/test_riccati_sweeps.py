"""The compiled loop of riccati against single steps in numpy."""

import numpy as np
import pytest

from ctlc.stdlib.runtime.riccati import sweeps
from ctlc.stdlib.runtime.riccati.recursions import Feedback, Stage, improve

STEPS = 5
SHAPES = [(2, 1, 0), (8, 8, 1), (9, 3, 2), (35, 17, 0)]  # of (1, x), the actions and the shocks: around whole vectors


def random_stage(size, actions, shocks, varies=False, **settings):
    random, steps, both = np.random.default_rng(size), (STEPS,) * varies, size + actions
    cost, scatter = (random.normal(size=(*steps, n, 2 * n)) / n**0.5 for n in (both, size))
    motions = random.normal(size=(*steps, 1 + shocks, size, both)) / both**0.5
    motions[..., 0, :] = scatter[..., 0, :] = 0
    motions[..., 0, 0, 0] = 1
    move, jolts = motions[..., 0, :, :], motions[..., 1:, :, :]
    return Stage(cost @ cost.mT, move, jolts, scatter @ scatter.mT, discount=0.9, **settings)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("varies", "heat", "drawn"), [(False, 0, True), (True, 0.3, True), (False, 0.3, False)])
def test_the_best_feedback(shape, varies, heat, drawn):
    stage, value = random_stage(*shape, varies, heat=heat, drawn=drawn), np.eye(shape[0])
    feedback = Feedback(np.zeros((STEPS, shape[1], shape[0])), np.zeros((STEPS, shape[1], shape[1])))
    found = sweeps.optimise(stage, value, feedback)
    for step in reversed(range(STEPS)):
        value, best = improve(stage[step], value)
        assert np.allclose(feedback.gain[step], best.gain, 1e-10, 1e-12)
        assert np.allclose(feedback.covariance[step], best.covariance, 1e-10, 1e-12)
    assert np.allclose(found, value, 1e-10, 1e-12)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("varies", "spread"), [(False, 0), (False, 0.1), (True, 0)])
def test_a_feedback_that_is_held_for_two_steps(shape, varies, spread, monkeypatch):
    size, actions, _ = shape
    gains = np.random.default_rng(0).normal(size=(4, actions, size)) / size
    feedback = Feedback(gains, spread * np.arange(4)[:, None, None] * np.eye(actions))
    arguments = random_stage(*shape, varies), feedback, np.eye(size), range(3, 3 + STEPS), 2
    compiled = sweeps.evaluate(*arguments)
    monkeypatch.setattr(sweeps, "_loop", lambda: None)
    assert np.allclose(compiled, sweeps.evaluate(*arguments), 1e-10, 1e-12)


@pytest.mark.parametrize("growth", [0.5, 1e30])
def test_merged_steps_cost_what_single_ones_do_even_if_an_unseen_state_explodes(growth):
    stage, count = random_stage(100, 2, 0), 203
    stage.cost[1] = stage.cost[:, 1] = stage.move[:, 1] = 0
    stage.move[1, 1] = growth
    idle, zero = Feedback(np.zeros((count, 2, 100)), np.zeros((count, 2, 2))), np.zeros((100, 100))
    assert np.allclose(sweeps.coast(stage, zero, count), sweeps.evaluate(stage, idle, zero, range(count)), 1e-10, 1e-12)
