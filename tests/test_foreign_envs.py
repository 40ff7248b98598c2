"""Objects that have a library's methods and none of its classes, as PureJaxRL's wrappers do."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import orcaid_jax as ox

KEY = jax.random.key(0)


def box(bound, width):
    return SimpleNamespace(low=-bound, high=bound, shape=(width,))


class Params(NamedTuple):
    gain: float = 1.0
    max_steps_in_episode: int = 9


class Counter:
    """Pays the action times the time, for four steps, and then resets by itself."""

    default_params = Params()

    def reset(self, key, params):
        return jnp.array([0.5]), 0

    def step(self, key, time, action, params):
        time, reward = (time + 1) % 4, params.gain * action[0] * (time + 1)
        return jnp.array([0.5]), time, reward, time == 0, {}

    def step_env(self, *arguments):
        raise AssertionError("this would bypass the wrappers")

    def observation_space(self, params):
        return box(1, 1)

    def action_space(self, params):
        return box(3, 1)


class Forwards:
    def __init__(self, env, **settings):
        vars(self).update(settings, _env=env)

    def __getattr__(self, name):
        return getattr(self._env, name)


class Clips(Forwards):
    @jax.jit(static_argnums=0)
    def step(self, key, state, action, params=None):
        return self._env.step(key, state, action.clip(max=self.high), params)


class Logs(Forwards):
    def reset(self, key, params=None):
        obs, state = self._env.reset(key, params)
        return obs, (state, 0)

    def step(self, key, state, action, params=None):
        obs, inner, reward, done, info = self._env.step(key, state[0], action, params)
        return obs, (inner, state[1] + reward), reward, done, info


class Transforms(Forwards):
    def reset(self, key, params=None):
        obs, state = self._env.reset(key, params)
        return self.change(obs), state

    def step(self, *arguments):
        obs, *rest = self._env.step(*arguments)
        return self.change(obs), *rest


class SixValues(Forwards):
    def step(self, *arguments):
        *rest, done, info = self._env.step(*arguments)
        return *rest, False, done, info


class State(NamedTuple):
    obs: jax.Array
    reward: float
    done: float


class LikeBrax:
    action_size = 1

    def reset(self, rng):
        return State(jnp.zeros(1), 0.0, 0.0)

    def step(self, state, action):
        time = state.obs + 1
        return State(time, 2 * action[0] * time[0], jnp.float32(time[0] == 4))


class LikeGymnasium:
    observation_space, action_space = box(9, 1), box(3, 1)

    def reset(self, seed=None):
        self.time = 0
        return np.zeros(1), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1), action[0] * self.time, self.time == 4, False, {}


def returned(env):
    return ox.evaluate(KEY, env, lambda obs: 2.0, episodes=2).mean_return


@pytest.mark.parametrize(
    ("env", "total"),
    [
        (Logs(Counter()), 20),
        (SixValues(Counter()), 20),
        ((Forwards(Forwards(Counter())), SimpleNamespace(gain=3.0)), 60),
        ((Counter(), None), 20),
        (LikeBrax(), 20),
        (Forwards(LikeGymnasium()), 20),
    ],
)
def test_an_object_is_known_by_its_methods(env, total):
    assert returned(env) == total


def test_a_wrapper_is_not_bypassed_and_runs_as_it_is_now():
    wrapper = Clips(Counter(), high=1.0)
    made = ox.envs.make(Logs(wrapper))
    for wrapper.high in 1.0, 0.5:
        assert returned(made) == 10 * wrapper.high


def test_a_forwarded_space_holds_only_while_the_observation_is_unchanged():
    assert ox.envs.make(Logs(Counter())).spec.feature_bounds.tolist() == [[-1], [1]]
    for change, width in (lambda obs: 10 * obs, 1), (lambda obs: jnp.tile(obs, 3), 3):
        spec = ox.envs.make(Logs(Transforms(Counter(), change=change))).spec
        assert spec.feature_bounds.tolist() == [[-np.inf] * width, [np.inf] * width]


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        *(
            (Logs(type(name, (Forwards,), {})(Counter())), f"batched .by {name}.*normalizer")
            for name in ("VecEnv", "NormalizeVecObservation", "NormalizeVecReward")
        ),
        (Logs(SixValues(Counter())), "pass on all six"),
        (SimpleNamespace(reset=len, step=lambda state, action: 0), "no action_size.*from_func"),
        (SimpleNamespace(reset=lambda key: (0, 0), step=divmod, action_size=1), "ox.envs.Env"),
        ((LikeBrax(), {}), "pass the LikeBrax alone"),
    ],
)
def test_one_that_cannot_be_played_is_named(env, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.envs.make(env)


@pytest.mark.slow
def test_such_objects_need_neither_gymnax_nor_brax():
    program = (
        "import sys; sys.modules.update(gymnax=None, brax=None); from test_foreign_envs import *;"
        "print(ox.envs.make(Logs(Counter())).horizon, ox.envs.make(LikeBrax()).horizon)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parent)
    assert printed.split() == [b"9", b"1000"]


@pytest.mark.slow
def test_brax_behind_gymnaxs_methods_keeps_its_limit_and_return():
    from brax import envs

    class Bridge:
        def __init__(self):
            self._env = envs.create("fast", episode_length=7)

        def reset(self, key, params=None):
            state = self._env.reset(key)
            return state.obs, state

        def step(self, key, state, action, params=None):
            state = self._env.step(state, action)
            return state.obs, state, state.reward, state.done > 0.5, {}

        def observation_space(self, params):
            return box(np.inf, 2)

        def action_space(self, params):
            return box(1, 1)

    env = ox.envs.make((Logs(Bridge()), None))
    assert env.horizon == 7
    assert returned(env) == pytest.approx(0.02**2 * sum(n * (n + 1) / 2 for n in range(1, 8)))


SETTINGS = {"gain": 1.0}


class Scaled(Forwards):
    @jax.jit(static_argnums=0)
    def step(self, *arguments):
        obs, state, reward, *rest = self._env.step(*arguments)
        return obs, state, (reward * self.table).sum() * SETTINGS["gain"], *rest


class ScaledLikeBrax(Forwards):
    def step(self, state, action):
        state = self._env.step(state, action)
        return state._replace(reward=state.reward * SETTINGS["gain"] * self.table[0])


@pytest.mark.parametrize(("wrapper", "task"), [(Scaled, Counter), (ScaledLikeBrax, LikeBrax)])
def test_a_changed_global_and_an_edit_in_place_take_effect(wrapper, task, monkeypatch):
    simulator = wrapper(task(), table=np.ones(1))
    made = ox.envs.make(simulator)
    for gain, simulator.table[0] in (1, 1), (3, 1), (3, 5):
        monkeypatch.setitem(SETTINGS, "gain", gain)
        assert returned(simulator) == returned(made) == 20 * gain * simulator.table[0]


def test_params_that_hold_text_can_be_edited_in_place():
    params = SimpleNamespace(name="counter", gain=np.ones(1))
    made = ox.envs.make((Counter(), params))
    for params.gain[0] in 1, 4:
        assert returned(made) == 20 * params.gain[0]
