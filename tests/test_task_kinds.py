"""Other libraries' wrappers, keywords and limits, and simulators that cannot be played."""

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax import envs
from brax.envs.wrappers import training
from gymnax import wrappers
from gymnax.wrappers.brax import GymnaxToBraxWrapper
from support import Drift, spec_of
from tanks import Tank, ideal
from test_envs import KEY, play

import orcaid_jax as ox

STUDENT, METHOD = ox.AxisTree(max_depth=1), ox.Dagger(rounds=1, samples=100, episodes=2)
CHAIN = "gymnax:DiscountingChain-bsuite"


def test_a_horizon_leaves_a_gymnax_task_as_it_is():
    episodes = play(ox.envs.make(CHAIN, horizon=20), lambda obs: 2, 1)
    np.testing.assert_allclose(episodes.obs[0, :, 1], np.arange(20) / 100, rtol=1e-6)
    with pytest.raises(ox.OrcaidError, match=r"own limit of 100 steps.*max_steps_in_episode"):
        ox.envs.make(CHAIN, horizon=200)
    assert ox.envs.make(CHAIN, max_steps_in_episode=200).horizon == 200


@pytest.mark.slow
def test_a_limit_that_is_a_float_can_be_raised():
    assert ox.envs.make("gymnax:BernoulliBandit-misc", horizon=101).horizon == 101


def test_gymnax_keywords_go_to_the_constructor_or_the_parameters():
    env = ox.envs.make("gymnax:Catch-bsuite", arguments={"rows": 6, "max_steps_in_episode": 3})
    assert (len(env.spec.features), env.horizon) == (30, 3)
    assert ox.envs.make("gymnax:DeepSea-bsuite", size=4).horizon == 4
    env = ox.envs.make(CHAIN, reward_timestep=[2, 2, 2, 2, 9], mapping_seed=1, horizon=3)
    assert play(env, lambda obs: 1, 1).returns == np.float32(1.1)
    for options, cause in (
        ({"row": 6}, "'row'.*rows, columns"),
        ({"max_steps_in_episode": "x"}, "'x'"),
    ):
        with pytest.raises(ox.OrcaidError, match=cause):
            ox.envs.make("gymnax:Catch-bsuite", **options)


def as_gymnasium(name="Pendulum-v1"):
    return wrappers.GymnaxToGymWrapper(*gymnax.make(name))


def as_brax(name):
    return GymnaxToBraxWrapper(gymnax.make(name)[0])


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
def test_gymnaxs_own_wrappers_give_its_task_on_the_device(name):
    plain = ox.envs.make(f"gymnax:{name}")
    by_factory = ox.envs.make(f"{__name__}:as_gymnasium", name=name)
    for source in as_gymnasium(name), as_brax(name), by_factory:
        env = ox.envs.make(source)
        assert (env.spec, env.horizon, env.lanes) == (plain.spec, plain.horizon, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrapped",
    [
        lambda name: gymnasium.wrappers.RecordEpisodeStatistics(as_gymnasium(name)),
        lambda name: training.AutoResetWrapper(training.EpisodeWrapper(as_brax(name), 1000, 1)),
    ],
    ids=["gymnasium", "brax"],
)
def test_wrappers_around_gymnaxs_own_keep_its_actions_and_limit(wrapped):
    episodes = play(wrapped("Pendulum-v1"), lambda obs: 5.0, 1)
    reference, obs = gymnasium.make("Pendulum-v1").unwrapped, np.asarray(episodes.obs[0])
    reference.state = np.array([np.arctan2(obs[0, 1], obs[0, 0]), obs[0, 2]])
    np.testing.assert_allclose(obs[1:6], [reference.step([2])[0] for _ in range(5)], atol=1e-4)
    assert episodes.alive.all() and len(obs) == 200
    assert 5 < play(wrapped("CartPole-v1"), lambda obs: 1, 1).returns < 15


@pytest.mark.parametrize(
    ("source", "max_mse"),
    [
        ("gymnasium:InvertedPendulum-v5", 0.45),
        pytest.param("brax:inverted_pendulum", 0.05, marks=pytest.mark.slow),
        ("gymnax:Pendulum-v1", 0.2),
        (
            gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), *np.float32([0, 1])),
            0.0125,
        ),
        (gymnasium.wrappers.ClipAction(gymnasium.make("Pendulum-v1")), 0.2),
    ],
)
def test_the_papers_error_bound_follows_the_actions_units(source, max_mse):
    assert ox.paper_recipe(source)[0].max_mse == pytest.approx(max_mse)


class OldReset(Tank):
    def reset(self):
        return super().reset()[0]


class ResetWithoutInfo(gymnasium.Wrapper):
    def reset(self, **options):
        return self.env.reset(**options)[0]  # two features, which unpack like (obs, info)


class OldStep(Tank):
    def step(self, action):
        obs, reward, _, done, info = super().step(action)
        return obs, reward, done, info


class TwoRewards(Tank):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, np.full(2, reward), *rest


class GrowsInfo(envs.Wrapper):
    def step(self, state, action):
        return self.env.step(state, action).replace(info={"cost": action})


def sb3_vector():
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    return VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))


def randomised():
    fast = envs.get_environment("fast")
    fast.sys = jnp.zeros(())
    return training.wrap(fast, randomization_fn=lambda sys: (jnp.zeros(4), 0))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (OldReset, "old gym API"),
        (lambda: ResetWithoutInfo(gymnasium.make("MountainCar-v0")), "old gym API"),
        (lambda: gymnasium.wrappers.TimeLimit(OldStep(), 5), "old gym API"),
        (type("Env", (), {"__module__": "gym.core"}), "old gym API"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), "batched.*single environment"),
        (lambda: wrappers.GymnaxToVectorGymWrapper(Drift(), 2), "batched"),
        pytest.param(sb3_vector, "batched.*normalizer", marks=pytest.mark.slow),
        (randomised, "batched.*randomization_fn"),
        (TwoRewards, "batched.*2 rewards"),
        (lambda: GrowsInfo(envs.get_environment("fast")), r"info\['cost'\] is missing after reset"),
    ],
)
def test_a_kind_of_simulator_that_cannot_be_played_is_named(build, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.envs.make(build())


class Fails(Tank):
    def __init__(self, when, error=None):
        super().__init__()
        self.when, self.error, self.calls = when, error or KeyError("valve\nstuck"), 0

    def step(self, action):
        self.calls += 1
        if self.when(self, action):
            raise self.error
        return super().step(action)


@pytest.mark.parametrize(
    "when",
    [
        lambda task, action: task.time == 7,
        lambda task, action: task.calls == 30,
        lambda task, action: task.calls > 150,
    ],
    ids=["in each episode", "once", "in mid-run"],
)
def test_an_exception_on_the_host_is_one_line_with_its_cause(when):
    simulator = Fails(when)
    with pytest.raises(ox.OrcaidError, match=r"step failed \(KeyError.*kinds.py:\d+\); ") as caught:
        ox.evaluate(KEY, simulator, ideal, episodes=8)
    assert caught.value.__cause__ is simulator.error and "\n" not in str(caught.value)


def test_a_simulator_may_fail_on_actions_that_the_policy_never_takes():
    fragile = Fails(lambda task, action: abs(action[0]) > 3)
    report = ox.evaluate(KEY, fragile, ideal, episodes=2)
    assert report.paired and report.returns.tolist() == [20, 20]


def test_ctrl_c_in_a_simulator_stays_what_it_is():
    with pytest.raises(KeyboardInterrupt):
        ox.evaluate(KEY, Fails(lambda task, action: task.calls > 90, KeyboardInterrupt()), ideal)


@pytest.mark.slow
def test_a_simulator_that_raises_fails_only_that_run_of_a_sweep():
    fragile = Fails(lambda task, action: action[0] > 3.5)
    teachers = [lambda obs: np.full(1, 4.0), lambda obs: np.tanh(obs["level"])]
    with pytest.warns(ox.OrcaidWarning, match="Run 0 failed.*step failed.*KeyError"):
        runs = ox.sweep(KEY, fragile, teachers, STUDENT, METHOD)
    assert runs.table()["status"].tolist() == ["RAISED", "OK"]


class Branches(Drift):
    def step_env(self, key, state, action, params):
        return super().step_env(key, state, action if action[0] > 0 else -action, params)


class NoStart(envs.Wrapper):
    def reset(self, rng):
        return 1 // 0


class Bare(ox.envs.Env):
    def reset(self, key):
        return 0, jnp.zeros(2)

    def step(self, state, action):
        return {}["valve"]


@pytest.mark.parametrize(
    ("simulator", "cause", "original"),
    [
        (Bare(spec_of(2, 2), 5), "step failed.*valve.*kinds.py", KeyError),
        (Branches(), "step failed.*kinds.py.*jnp.where", jax.errors.TracerBoolConversionError),
        (NoStart(envs.get_environment("fast")), "reset failed", ZeroDivisionError),
    ],
)
def test_an_exception_under_tracing_is_one_line_with_its_cause(simulator, cause, original):
    with pytest.raises(ox.OrcaidError, match=cause) as caught:
        ox.evaluate(KEY, simulator, lambda obs: obs[:2])
    assert isinstance(caught.value.__cause__, original) and "\n" not in str(caught.value)


def test_an_exception_from_a_compiled_tasks_callback_is_one_line():
    class Checked(envs.Wrapper):
        def step(self, state, action):
            reward = jax.pure_callback(
                lambda _: 1 // 0, state.reward, action, vmap_method="sequential"
            )
            return self.env.step(state, action).replace(reward=reward)

    with pytest.raises(ox.OrcaidError, match=r"^a callback.*failed \(ZeroDivisionError.*reach$"):
        ox.evaluate(KEY, Checked(envs.get_environment("fast")), lambda obs: 0.0, episodes=1)
