"""Problems stepped by an outside agent: the Gymnasium environment, and the scoring of Python policies."""

import pickle
import warnings

import numpy as np
import pytest
from samples import ROOT

import ctlc

gymnasium = pytest.importorskip("gymnasium")
from gymnasium.utils.env_checker import check_env  # noqa: E402

from ctlc.gym import Environment  # noqa: E402

# One step from x = 2: the best u is -x / (1 + price), and a gain k costs 4 (price k^2 + (1 - k)^2) + sd^2.
ONE_STEP = """\
param price = 1
param sd = price / 2
state x = 2
control u
noise N ~ normal(0, sd)
horizon 1
next x = x + u + N
cost running = price * u^2
cost terminal = x^2
"""
STILL = "state x = 1\ncontrol u\nhorizon 2\nnext x = x + u\ncost running = u^2\n"
ENDLESS = "state x = 1\ncontrol u\nnoise N ~ normal(0, 1)\nhorizon inf\nnext x = x + u + N\ncost running = x^2\n"


def solver(text):
    return ctlc.compile(source=text)


@pytest.fixture
def spec(tmp_path):
    def write(text):
        (tmp_path / "a.ctl").write_text(text)
        return tmp_path / "a.ctl"

    return write


@pytest.mark.parametrize("name", ["pendulum", "inventory", "merton", "thermostat", "tuned_gains", "hidden_actuator"])
def test_gymnasiums_checker_passes(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_env(Environment(ROOT / "specs" / f"{name}.ctl"))
    # It advises against infinite and unscaled spaces, but those are the spec's.
    assert [str(each.message) for each in caught if "Box" not in str(each.message)] == []


def test_an_episode_follows_the_equations():
    text = """param g = 1\nstate x = 1 in [-9, 1.2]\nstate y[2] = [0, 1]\ncontrol u in [-1, 2]\nhorizon 1 steps 2
        discount rate 0.4\ndx = g * u dt\ndy = [x, t] dt\nreward running = -u^2\nreward terminal = 10 * x
        reward at [0.5, 1] = y"""
    env = gymnasium.make("ctlc.gym:ctlc/Problem-v0", problem=solver(text), params={"g": 2}, render_mode=None).unwrapped
    assert env.reset()[0].tolist() == [1, 0, 1, 0] and env.discount == pytest.approx(np.exp(-0.2))
    assert env.observation_space.high.tolist() == [1.2, np.inf, np.inf, 1]
    seen, reward, ended, _, info = env.step([5])
    assert (seen.tolist(), reward, ended, info["action"]) == ([1.2, 0.5, 1, 0.5], -2, False, [2])
    env = pickle.loads(pickle.dumps(env))  # as a pool of workers would
    seen, reward, ended, _, _ = env.step(-1)
    assert seen == pytest.approx([0.2, 1.1, 1.25, 1]) and ended
    assert reward == pytest.approx(-0.5 + 0.5 + np.exp(-0.2) * (2 + 1.25))
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0])


def test_an_episode_ends_where_its_path_stops(spec):
    env = Environment(spec(STILL.replace("horizon 2", "horizon 9") + "stop when x > 2\ncost terminal = 10 * x"))
    env.reset()
    assert [env.step([action])[1:3] for action in (1, 2)] == [(-1, False), (-4 - 40, True)]


def test_stops_between_steps_and_jumps_have_their_exact_means(spec):
    start = "state x = 0\ncontrol u\nhorizon 1 steps 4\n"
    policies = {"policy": lambda t, x: 0 * x, "against": lambda t, x: 0 * x, "batched": True, "paths": 20000}
    barrier = start + "noise W\ndx = u dt + dW\nstop when x >= 1\ncost terminal = 1 if x >= 1 else 0"
    jumps = start + "noise P ~ jumps(3, exponential(2))\ndx = u dt + dP\ncost terminal = x"
    for text, exact in ((barrier, 0.31731), (jumps, 6)):  # the first is 2 Φ(-1), by reflection
        value = ctlc.score(spec(text), **policies).value
        assert value.mean == pytest.approx(exact, abs=4 * value.stderr)


def test_actions_are_projected_and_a_fixed_policy_stays(spec):
    text = """state x[6] = 0.5\ncontrol a[2] in simplex\ncontrol b[2] in ball(1)\ncontrol c in [0, x[0]]
        control d\npolicy d = 3 * x[0]\nhorizon inf\nnext x = concat(a, b, c, d)"""
    env = Environment(spec(text))
    assert env.action_space.high.tolist() == [1, 1, 1, 1, np.inf] and env.reset()[0].shape == (6,)
    assert env.step([1, 0.5, 3, 4, 9])[0] == pytest.approx([0.75, 0.25, 0.6, 0.8, 0.5, 1.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STILL + "cost terminal = E(x)^2", r"line 6.*cannot express E\("),
        (STILL + "constraint terminal x <= 0", "line 6.*cannot express constraint"),
        (STILL + "learn k = 1\ncost terminal = k^2", "line 6.*chooses only controls"),
        ("state x = 1\nhorizon 1\nnext x = x", "no control"),
        ("state x = 1\ncontrol u\nhorizon inf\ndx = u dt", "line 3.*needs a time step"),
        ("state x = 1\ncontrol u\nnoise V\nhorizon 1\ndx = u dt\nobserve dZ = x dt + dV", "line 6.*sees the states"),
    ],
)
def test_what_one_agent_cannot_face_is_refused(spec, text, message):
    with pytest.raises(ctlc.SpecError, match=message):
        Environment(spec(text))


def test_bad_actions_are_refused(spec):
    env = Environment(spec(STILL))
    env.reset()
    for action, error in (([1, 2], ctlc.SpecError), ([np.nan], ctlc.SpecError), ([1e200], ctlc.SolveError)):
        with pytest.raises(error):
            env.step(action)
    assert env.step([1])[0].tolist() == [2, 1]


def test_a_score_finds_the_gap_to_the_optimum():
    result = solver(ONE_STEP).solve("riccati", params={"price": 3})
    found = ctlc.score(result, lambda t, x: -0.3 * x[0])
    assert found.value.mean == pytest.approx(3.04 + 2.25, abs=4 * found.value.stderr)
    assert found.rival.mean == pytest.approx(result.value.mean, abs=4 * found.rival.stderr)
    assert found.gap.mean == pytest.approx(0.04, abs=4 * found.gap.stderr)
    assert found.gap.stderr == pytest.approx(2 * 0.1 * 1.5 / 64, rel=0.1)  # only if the noise is shared
    assert ctlc.score(result, lambda t, x: -0.3 * x, batched=True) == found
    # sd still follows price, and the result's policy stays as it was.
    elsewhere = ctlc.score(result, lambda t, x: 0, params={"price": 0}, paths=2)
    assert (elsewhere.value.mean, elsewhere.rival.mean) == pytest.approx((4, 2.25))


def test_scores_of_rewards_and_of_infinite_horizons(spec):
    policies = {"policy": lambda t, x: -x / 2, "against": lambda t, x: -x, "batched": True}
    average = ctlc.score(spec(ENDLESS.replace("cost running = ", "reward running = -")), steps=200, **policies)
    assert average.value.mean == pytest.approx(-4 / 3, abs=4 * average.value.stderr)
    assert average.gap.mean == pytest.approx(1 / 3, abs=4 * average.gap.stderr)
    with pytest.raises(ctlc.SpecError, match="steps=N"):
        ctlc.score(spec(ENDLESS), **policies)
    discounted = ctlc.score(spec(ENDLESS + "discount factor 0.8"), **policies)
    assert discounted.rival.mean == pytest.approx(5, abs=4 * discounted.rival.stderr)


@pytest.mark.parametrize(
    ("policy", "batched"), [(lambda t, x: [1, 2], False), (lambda t, x: x[0], True), (lambda t, x: "a", False), (1, 0)]
)
def test_a_policy_of_the_wrong_shape_is_refused(spec, policy, batched):
    with pytest.raises(ctlc.SpecError, match="policy"):
        ctlc.score(spec(STILL), policy, batched=batched, paths=3)
