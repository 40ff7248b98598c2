"""Adapters and rollouts, against the simulators' own loops."""

import subprocess
import sys

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import Drift, DriftParams

import orcaid_jax as ox
from orcaid_jax.core.policy import as_policy
from orcaid_jax.envs.rollout import rollout

KEY = jax.random.key(0)


def play(env, function, episodes):
    env = ox.envs.make(env)
    return rollout(jax.random.split(KEY, episodes), env, as_policy(function, env.spec, "policy"))


def bang_bang(obs):
    return jnp.where(obs[1] > 0, 1.0, -1.0)


@pytest.mark.parametrize(
    "env",
    [
        "gymnax:MountainCarContinuous-v0",
        gymnax.make("MountainCarContinuous-v0"),
        "gymnasium:MountainCarContinuous-v0",
    ],
    ids=["gymnax", "gymnax object", "gymnasium"],
)
def test_mountain_car_matches_gymnasium_step_for_step(env):
    episodes = play(env, bang_bang, 48)
    reference = gymnasium.make("MountainCarContinuous-v0")
    assert episodes.obs[..., 0].min() == np.float32(-1.2), "no episode tests the wall"
    for obs, alive, total in zip(*episodes[:3], strict=True):
        reference.reset(seed=0)
        reference.unwrapped.state = np.array(obs[0])
        states, rewards, done = [np.array(obs[0])], [], False
        while not done:
            state, reward, done, *_ = reference.step([1.0 if states[-1][1] > 0 else -1.0])
            states.append(state)
            rewards.append(reward)
        np.testing.assert_allclose(obs[alive], states[:-1], atol=1e-4)
        assert total == pytest.approx(sum(rewards), abs=1e-3)


@pytest.mark.parametrize("env", ["gymnax:Pendulum-v1", "gymnasium:Pendulum-v1"])
def test_episodes_start_apart_end_at_the_limit_and_repeat_with_the_key(env):
    first, again = (play(env, lambda obs: -obs[2], 20) for _ in range(2))
    assert len(np.unique(first.obs[:, 0, 0])) == 20
    assert first.alive.sum(axis=1).tolist() == [200] * 20
    np.testing.assert_array_equal(first.returns, again.returns)
    assert play(ox.envs.make(env, horizon=230), lambda obs: -obs[2], 2).alive.sum() == 460


@pytest.mark.parametrize("zeros", [jnp.zeros_like, np.zeros_like], ids=["device", "host"])
def test_short_and_long_episodes_each_count_once(zeros):
    episodes = play((Drift(), DriftParams(end_above=0.3)), lambda obs: zeros(obs[:2]), 60)
    lengths = np.asarray(episodes.alive.sum(axis=1))
    assert (lengths.min(), lengths.max()) == (1, 25)
    np.testing.assert_array_equal(episodes.returns, lengths)
    assert (episodes.alive == (np.arange(25) < lengths[:, None])).all()
    assert (episodes.obs[:, 1:, 0] <= 0.3e-6).all(), "a state after the end was kept"


def test_a_gymnax_wrapper_is_not_bypassed():
    from gymnax.wrappers.purerl import GymnaxWrapper

    class Bonus(GymnaxWrapper):
        def step(self, key, state, action, params=None):
            obs, state, reward, *rest = self._env.step(key, state, action, params)
            return obs, state, reward + 1, *rest

    assert play(Bonus(Drift()), lambda obs: obs[:2], 2).returns.tolist() == [50, 50]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Brax System")
def test_a_wrapped_brax_object_keeps_its_limit_and_starts_apart():
    from brax import envs

    simulator = envs.create("inverted_pendulum", episode_length=40, backend="positional")
    env = ox.envs.make(simulator)
    assert (env.horizon, env.spec.feature_names[1]) == (40, "pole_angle")
    episodes = play(env, lambda obs: 0.3, 8)
    assert len(np.unique(episodes.obs[:, 0, 0])) == 8
    assert (episodes.returns == episodes.alive.sum(axis=1)).all()
    assert 1 < episodes.returns.max() < 40
    with pytest.raises(ox.OrcaidError, match="batch_size"):
        ox.envs.make(envs.create("fast", batch_size=4))


def test_the_users_own_gymnasium_object_is_the_one_that_runs():
    simulator = gymnasium.make("Pendulum-v1")
    simulator.unwrapped.max_speed = 0.5
    assert np.abs(play(simulator, lambda obs: 2.0, 3).obs[:, 1:, 2]).max() == 0.5


def test_a_gymnasium_object_without_a_limit_is_not_cut_short_in_silence():
    simulator = gymnasium.make("Pendulum-v1").unwrapped
    with pytest.raises(ox.OrcaidError, match="horizon="):
        play(simulator, lambda obs: 0.0, 1)
    assert play(ox.envs.make(simulator, horizon=1000), lambda obs: 0.0, 1).alive.sum() == 1000


@pytest.mark.parametrize(
    "name",
    [
        "gymnax:Pendulum-v1",
        "gymnax:MountainCarContinuous-v0",
        "gymnasium:LunarLanderContinuous-v3",
        *(
            f"gymnasium:{task}-v{version}"
            for task in [
                "InvertedPendulum",
                "InvertedDoublePendulum",
                "Reacher",
                "Swimmer",
                "Hopper",
                "HalfCheetah",
            ]
            for version in (4, 5)
        ),
        *(
            pytest.param(f"brax:{task}", marks=pytest.mark.slow)
            for task in ["inverted_double_pendulum", "reacher", "swimmer", "hopper", "halfcheetah"]
        ),
    ],
)
def test_the_nine_tasks_have_real_names_and_published_settings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log
    env = ox.envs.make(name)
    assert "x0" not in env.spec.feature_names
    assert "a0" not in env.spec.action_names
    assert sum(feature.binary for feature in env.spec.features) == 2 * ("Lander" in name)
    assert ox.paper_recipe(env)[1].clusters is not None


def test_names_are_the_users_own_where_the_task_is_not_known():
    reordered = gymnasium.wrappers.TransformObservation(
        gymnasium.make("Pendulum-v1"), np.flip, None
    )
    assert ox.envs.make(reordered).spec.feature_names == ("x0", "x1", "x2")
    spec = ox.envs.make(
        Drift(), feature_names=list("abcd"), action_names=["p", "q"], binary=["b"]
    ).spec
    assert (spec.feature_names, spec.action_names) == (tuple("abcd"), ("p", "q"))
    assert [feature.binary for feature in spec.features] == [False, True, False, False]
    assert np.isinf(spec.feature_bounds).all()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("Pendulum-v1", "start it with its library"),
        ("gymnax:Nope-v0", "Nope-v0"),
        ("gymnasium:Nope-v0", "Nope"),
        ("brax:nope", "no environment 'nope'"),
        ("smax:4m", "no map '4m'"),
        (42, "not int"),
    ],
)
def test_a_bad_environment_is_named(source, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.envs.make(source)


@pytest.mark.parametrize("name", ["gymnax:MountainCarContinuous-v0", "brax:fast"])
def test_a_name_works_under_jit_and_afterwards(name):
    def returns(key):
        return ox.evaluate(key, name, lambda obs: 1.0, episodes=2).returns

    np.testing.assert_allclose(jax.jit(returns)(KEY), returns(KEY), rtol=1e-5)


def test_a_brax_object_that_has_changed_runs_as_it_is_now():
    from brax import envs

    class Scaled(envs.Wrapper):
        def step(self, state, action):
            return self.env.step(state, action).replace(reward=jnp.float32(self.gain))

    simulator = Scaled(envs.get_environment("fast"))
    for simulator.gain in 1.0, 5.0:
        assert play(simulator, lambda obs: 1.0, 1).returns == 1000 * simulator.gain


@pytest.mark.parametrize("source", [gymnasium.make("Pendulum-v1"), ox.envs.make(Drift())])
def test_a_horizon_that_could_not_be_reached_is_refused(source):
    with pytest.raises(ox.OrcaidError, match="own limit"):
        ox.envs.make(source, horizon=400)


@pytest.mark.parametrize("zeros", [jnp.zeros_like, np.zeros_like], ids=["device", "host"])
def test_a_nan_in_the_last_observation_is_a_failure(zeros):
    env = Drift(), DriftParams(max_steps_in_episode=8, obs_fault=np.nan)
    assert play(env, lambda obs: zeros(obs[:2]), 2).status == ox.Status.OBSERVATION


def test_importing_the_package_loads_no_simulator():
    program = "import sys, orcaid_jax; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"gymnax", "gymnasium", "brax", "mujoco"} & set(loaded)
