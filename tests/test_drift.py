"""Tasks that change as they are played, or do not repeat from their seed."""

import itertools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax import envs
from gymnasium import wrappers
from gymnasium.wrappers.utils import RunningMeanStd
from scipy import stats
from support import Drift, tree_of
from tanks import Tank

import orcaid_jax as ox
from orcaid_jax.improvement.evolution import _gains

KEY = jax.random.key(0)


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=10)


def damper(obs):
    return -obs[2]


def against_itself(env, episodes=32):
    return ox.evaluate(KEY, env, damper, teacher=damper, episodes=episodes)


def normalised(live):
    features = wrappers.NormalizeObservation(pendulum())
    rewards = wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(features))
    features.update_running_mean = live == "NormalizeObservation"
    rewards.update_running_mean = live == "NormalizeReward"
    return wrappers.ClipAction(rewards)


@pytest.mark.parametrize("live", ["NormalizeObservation", "NormalizeReward"])
def test_a_live_normaliser_is_refused_at_any_depth_and_left_as_it_was(live):
    simulator, cause = normalised(live), f"of {live} are live.*update_running_mean = False"
    with pytest.raises(ox.OrcaidError, match=cause):
        against_itself(simulator)
    assert all(simulator.get_wrapper_attr(rms).count < 1 for rms in ("obs_rms", "return_rms"))
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.envs.make(f"{__name__}:normalised", live=live)


def test_frozen_normalisers_work_until_they_are_thawed():
    simulator = normalised(None)
    env = ox.envs.make(simulator)
    report = against_itself(env, 4)
    assert report.paired and report.as_dict()["return_ratio_interval"] == pytest.approx((1, 1))
    simulator.set_wrapper_attr("update_running_mean", True)
    with pytest.raises(ox.OrcaidError, match="are live"):
        against_itself(env)


class Centred(gymnasium.ObservationWrapper):
    def __init__(self, env, used):
        super().__init__(env)
        self.used, self.statistics = used, RunningMeanStd(shape=(3,))

    def observation(self, obs):
        self.statistics.update(obs[None])
        return obs - self.used * self.statistics.mean


def test_a_users_own_running_statistics_are_refused_only_if_they_change_the_task():
    with pytest.raises(ox.OrcaidError, match="of Centred are live"):
        ox.envs.make(wrappers.ClipAction(Centred(pendulum(), used=True)))
    assert ox.envs.make(Centred(pendulum(), used=False)).repeats


def noisy():
    rng = np.random.default_rng(next(SEEDS))
    return wrappers.TransformReward(pendulum(), lambda reward: reward + rng.normal())


def built_at_random():
    return gymnasium.make("Pendulum-v1", max_episode_steps=10, g=5 + next(SEEDS))


def wearing(after=0):
    clock = itertools.count(-after)
    return wrappers.TransformReward(pendulum(), lambda _: 1 + max(next(clock), 0) / 100)


SEEDS = itertools.count()


@pytest.mark.parametrize("source", [noisy(), f"{__name__}:noisy", f"{__name__}:built_at_random"])
def test_a_task_that_does_not_repeat_is_warned_of_and_not_paired(source):
    with pytest.warns(ox.OrcaidWarning, match="may be drifting.*or only noisy") as seen:
        report = against_itself(source)
    assert len(seen) == 1
    assert report.as_dict()["paired"] is False and "not paired" in str(report)


@pytest.mark.parametrize("after", [0, 200], ids=["at once", "only later"])
def test_drift_favours_neither_side(after):
    with pytest.warns(ox.OrcaidWarning, match="does not repeat"):
        report = against_itself(wearing(after))
    assert report.returns.max() > 1.5 * report.returns.min()
    assert not report.paired and report.return_ratio == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_drift_is_no_gain_from_fine_tuning():
    clock = itertools.count()
    with pytest.warns(ox.OrcaidWarning, match="does not repeat"):
        env = ox.envs.make(wrappers.TransformReward(Tank(1), lambda _: -next(clock)), horizon=1600)
    rules = ox.simplify(tree_of(env.spec, region=[0], offsets=[[0.5]]))
    assert not _gains(KEY, env, rules, rules)


def test_a_filter_can_make_the_warning_an_error():
    with pytest.raises(ox.OrcaidWarning, match="does not repeat"):  # as this suite's does
        ox.envs.make(noisy())


def test_an_unpaired_interval_agrees_with_a_bootstrap():
    rng = np.random.default_rng(0)
    teacher = np.float32(rng.normal(150, 40, 400))
    own = teacher - 20
    report = ox.Report(own, teacher, np.float32(0), np.float32(0), 0, paired=False)
    resampled = stats.bootstrap((own, teacher), lambda a, b: a.mean() / b.mean(), rng=rng)
    np.testing.assert_allclose(
        report.as_dict()["return_ratio_interval"], resampled.confidence_interval, atol=0.002
    )


def test_box2d_repeats_whatever_it_has_played_before():
    env = ox.envs.make(gymnasium.make("BipedalWalker-v3", max_episode_steps=20))
    first, second = (ox.evaluate(KEY, env, lambda obs: obs[4:8], episodes=30) for _ in range(2))
    assert first.paired and second.paired
    np.testing.assert_array_equal(first.returns, second.returns)


class Remembers(envs.Wrapper):
    mean = 0.0

    def step(self, state, action):
        state = self.env.step(state, action)
        self.mean = 0.9 * self.mean + 0.1 * state.obs
        return state.replace(obs=state.obs - self.mean)


class Draws(envs.Wrapper):
    rng = np.random.default_rng(0)

    def step(self, state, action):
        return self.env.step(state, action + jnp.float32(self.rng.normal(size=1)))


@pytest.mark.parametrize("wrapper", [Remembers, Draws])
def test_a_jax_task_that_tracing_would_freeze_is_refused_and_keeps_no_tracer(wrapper):
    simulator = wrapper(envs.get_environment("fast"))
    with pytest.raises(ox.OrcaidError, match="which JAX would freeze"):
        ox.envs.make(simulator)
    assert list(vars(simulator)) == ["env"]


def drift_with(change):
    class Changed(Drift):
        def step_env(self, key, state, action, params):
            obs, *rest = super().step_env(key, state, action, params)
            return change(self, obs), *rest

    return Changed()


def test_gymnaxs_own_jit_hides_no_draw_and_a_log_or_a_callback_is_no_drift():
    rng = np.random.default_rng(0)
    with pytest.raises(ox.OrcaidError, match="which JAX would freeze"):
        ox.envs.make(drift_with(lambda task, obs: obs + np.float32(rng.normal(size=4))))

    def logged(task, obs):
        task.last = obs
        jax.debug.callback(lambda obs: None, obs)
        return obs

    assert ox.envs.make(drift_with(logged)).repeats
