"""Mirrored rules: their algebra, the test that picks one, and a weakness that they repair."""

from dataclasses import replace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import FIXTURES, Drift, DriftParams, act, choice_spec, dense_rules, line, written

import orcaid_jax as ox
from orcaid_jax.core.policy import as_policy
from orcaid_jax.improvement.candidates import enough_episodes
from orcaid_jax.improvement.improve import confirmed, rank
from orcaid_jax.improvement.mirrors import Mirror, mirrored, trimmed
from orcaid_jax.kernels.statistics import dunnett

KEY = jax.random.key(0)
PENDULUM = ox.envs.make("gymnax:Pendulum-v1")
SOUND = ox.load(FIXTURES / "pendulum.json")
SYMMETRY = {"axes": ["sin_theta", "theta_dot"], "actions": ["torque"]}


def weak(obs):
    """It gives up while it swings one way."""
    return jnp.where(obs[2] > 1, 0, SOUND(obs))


@given(st.integers(0, 10_000), st.sampled_from(["keep", "flip"]))
def test_a_mirror_acts_on_a_state_as_the_rule_does_on_its_image(seed, head):
    rules, rng = dense_rules(seed, 1, 3, 2, (-np.inf, np.inf)), np.random.default_rng(seed)
    reversed_ = ("a1",) * (head == "flip")
    mirror = Mirror((2,), ("x0", "x2"), head, reversed_, (("x2", 0.75), ("a1", -3.0)))
    states = rng.normal(size=(200, 3))
    images = states * [-1, 1, -1] + [0, 0, 1.5]
    gains, offsets = np.float64(rules.gains[1]), np.float64(rules.offsets[1])
    expected = states @ gains.T + offsets
    if head == "flip":
        expected = (images @ gains.T + offsets) * [1, -1] + [0, -6]
    expected[~act(jax.tree_util.Partial(ox.RuleSet.fires, rules), images)[:, 1]] = np.nan
    for image in mirrored(rules, mirror), trimmed(mirrored(rules, mirror)):
        np.testing.assert_allclose(act(image, states), expected, atol=1e-5)


def test_discrete_actions_trade_places():
    rules = replace(dense_rules(0, 0, 2, 3), spec=choice_spec(2, 3))
    states = np.random.default_rng(0).normal(0, 3, (200, 2))
    image = mirrored(rules, Mirror((1,), ("x1",), "flip", ("a0", "a2")))
    np.testing.assert_array_equal(act(image, states), 2 - act(rules, states * [1, -1]))


def test_a_masks_flags_trade_places_with_their_actions():
    rules = replace(dense_rules(0, 1, 5, 3), spec=choice_spec(2, 3, masked=True))
    states = np.random.default_rng(0).normal(0, 3, (200, 5))
    states[:, 2:], states[:, 3] = states[:, 2:] > 0, 1
    image = mirrored(rules, Mirror((1, 2), ("x1",), "flip", ("a0", "a2")))
    expected = 2 - act(rules, states[:, [0, 1, 4, 3, 2]] * [1, -1, 1, 1, 1])
    np.testing.assert_array_equal(act(image, states), expected)


def test_the_bootstrap_agrees_with_scipys_dunnett_on_normal_returns():
    rng = np.random.default_rng(0)
    control, *others = rng.normal(size=(7, 600)) + np.linspace(0, 0.15, 7)[:, None]
    expected = stats.dunnett(*others, control=control, alternative="greater", rng=rng).pvalue
    assert expected.min() < 0.2 < expected.max()
    np.testing.assert_allclose(dunnett(rng, np.array(others) - control), expected, atol=0.04)


def crashes(rng, shape):
    return rng.normal(0, 0.1, shape) - (rng.random(shape) < 0.1) + 0.1


NO_BETTER = {
    "unequal spreads": lambda rng, b, e: (
        rng.normal(size=(b, e)) * rng.uniform(0, 3, (b, 1)) - rng.normal(size=e)
    ),
    "all crash at times": lambda rng, b, e: crashes(rng, (b, e)) - crashes(rng, e),
    "only candidates crash": lambda rng, b, e: crashes(rng, (b, e)),
    "they rarely differ": lambda rng, b, e: rng.normal(size=(b, e)) * (rng.random((b, e)) < 0.05),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", NO_BETTER)
def test_false_alarms_stay_below_five_percent(case):
    rng, gains, searches = np.random.default_rng(1), NO_BETTER[case], 300
    passed = sum(
        rank(rng, [None] * 20, gains(rng, 20, 64))[0].p_value <= 0.05 for _ in range(searches)
    )
    alarms = sum(confirmed(gains(rng, 1, 256)[0]) for _ in range(passed))
    assert alarms / searches <= 0.05
    if "crash" not in case:  # where the gains are symmetric, the first test suffices
        assert passed / searches <= 0.075


def test_a_candidate_that_rarely_differs_or_stopped_hides_no_real_gain():
    gains = np.random.default_rng(0).normal(size=(4, 64))
    gains[0], gains[1, 8:], gains[2] = -np.eye(64)[0], np.nan, gains[2] + 0.7
    best, *others = rank(np.random.default_rng(0), list("abcd"), gains)
    assert (best.mirror, best.episodes) == ("c", 64) and best.p_value < 0.01
    assert all(other.p_value > 0.05 for other in others)


@pytest.mark.slow
def test_a_weakness_in_one_half_is_found_repaired_and_saved(tmp_path):
    found = ox.improve(KEY, PENDULUM, SOUND, weak, episodes=64)
    mirror = found.candidates[0].mirror
    assert (mirror.axes, mirror.actions) == (("sin_theta", "theta_dot"), ("torque",))
    assert "mirrored in sin_theta and theta_dot" in str(found) and str(found.rules) in str(found)

    ox.save(found.policy, tmp_path / "better.json")
    again, states = (
        ox.load(tmp_path / "better.json", teacher=weak),
        np.random.default_rng(0).normal(size=(500, 3)),
    )
    own, expected = act(found.rules, states), act(jax.tree_util.Partial(weak), states)
    assert 0 < np.isnan(own).mean() < 1
    np.testing.assert_allclose(
        act(again, states), np.where(np.isnan(own), expected, own), atol=1e-5
    )

    key = jax.random.key(9)
    repaired = ox.evaluate(key, PENDULUM, ox.load(tmp_path / "better.json"), teacher=weak)
    lost = ox.evaluate(key, PENDULUM, SOUND).mean_return - repaired.teacher_return
    assert repaired.mean_return - repaired.teacher_return > 0.7 * lost > 20


@pytest.mark.slow
def test_on_the_host_with_a_numpy_teacher_and_an_axis_rule_about_a_centre(tmp_path):
    class Tank(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 10, (1,))
        action_space = gymnasium.spaces.Box(0, 1, (1,))

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.level = self.np_random.uniform(0, 10, 1).astype(np.float32)
            return self.level, {}

        def step(self, action):
            self.level = self.level + 2 * action - 1
            return self.level, -abs(self.level[0] - 5), False, False, {}

    def teacher(obs):
        return np.array([1.0 if obs[0] <= 4 else 0.5])

    cases = [([["c"]], {"valve": line(1)}), ([["not c"]], {"valve": line(0.5)})]
    rules = written(tmp_path / "r.json", ["level"], {"c": ({"level": 1}, 4)}, cases, ["valve"])
    env = ox.envs.make(Tank(), horizon=6)
    found = ox.improve(
        KEY, env, rules, teacher, which=1, centre={"level": 5, "valve": 0.5}, episodes=32
    )
    assert "-level <= -6" in str(found.rules) and "valve = 0\n" in str(found.rules)
    assert [found.policy(np.array([x])).item() for x in (1.0, 5.0, 9.0)] == [1, 0.5, 0]
    assert min(candidate.episodes for candidate in found.candidates) < 32


@pytest.mark.parametrize(("noise", "episodes"), [(0, 64), (4, 512)])
def test_noisy_returns_get_the_episodes_that_show_a_gain(tmp_path, noise, episodes):
    class Lottery(gymnasium.Env):
        """An open valve earns 2 more. Each setting has luck of its own, which pairing keeps."""

        observation_space = gymnasium.spaces.Box(-1, 1, (1,))
        action_space = gymnasium.spaces.Box(0, 1, (1,))

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

        def step(self, action):
            prizes = self.np_random.normal([20, 22], noise)
            return np.zeros(1, np.float32), prizes[int(action[0] > 0.5)], True, False, {}

    cases = [([["c"]], {"valve": line(1)}), ([["not c"]], {"valve": line(0)})]
    rules = written(tmp_path / "r.json", ["x"], {"c": ({"x": 1}, 0)}, cases, ["valve"])
    env = ox.envs.make(Lottery(), horizon=1000)
    found = ox.improve(KEY, env, rules, rules, which=[1], head="keep")
    assert found.candidates[0].episodes == episodes
    assert found.policy(np.array([0.5])).item() == 1


@pytest.mark.slow
def test_a_mirror_that_harms_is_no_improvement():
    found = ox.improve(KEY, PENDULUM, SOUND, SOUND, which=[1], axes=["cos_theta"], head="keep")
    assert found.policy is found.rules is None and len(found.candidates) == 1
    assert "No weakness found" in str(found)


def test_saved_overrides_open_whole_and_need_their_teacher(tmp_path):
    rules = ox.load(FIXTURES / "rules_v3.json")
    ox.save(rules, tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (FIXTURES / "rules_v3.json").read_text()
    with pytest.raises(ox.OrcaidError, match="give that teacher"):
        ox.evaluate(KEY, PENDULUM, rules)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"which": [0]}, "numbered 1 to 6"),
        ({"which": 0}, "count of rules"),
        ({"axes": ["speed"]}, "no feature named 'speed'"),
        ({"axes": "theta_dot"}, "a list of feature names"),
        (SYMMETRY | {"head": "keep"}, "reverses no action"),
        ({"centre": {"theta_dot": "one"}}, "finite number"),
        ({"which": [6], "axes": ["theta_dot"], "centre": {"theta_dot": -50}}, "no such mirror"),
    ],
)
def test_a_bad_wish_is_refused_by_name(options, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.improve(KEY, PENDULUM, SOUND, weak, episodes=64, **options)


def test_noisy_returns_get_more_episodes_on_the_device_too():
    steady, erratic = (ox.envs.make((Drift(), DriftParams(end_above=x))) for x in (2.0, 0.3))
    teacher = as_policy(lambda obs: obs[:2], steady.spec, "teacher")
    assert [enough_episodes(KEY, env, teacher, 64, 50) for env in (steady, erratic)] == [64, 512]
