"""Factories, dict observations, categories and excluded features."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnax.environments import spaces as jax_spaces
from support import Drift, act, spec_of
from tanks import Tank, ideal

import orcaid_jax as ox
from orcaid_jax.core.dataset import Dataset
from orcaid_jax.envs.spaces import describe_spaces
from orcaid_jax.methods.aggregation import TrainingRange

KEY = jax.random.key(0)


@pytest.mark.slow
def test_rules_on_a_dict_use_its_names_and_no_excluded_feature():
    env = ox.envs.make("tanks:Tank", exclude=["echo", "pumps[1]"], horizon=20)
    names = "level mode=0 mode=1 mode=2 pumps[0] pumps[1] echo[0] echo[1]"
    assert env.spec.feature_names == tuple(names.split())

    def teacher(obs):  # it leans on the excluded copy of the level
        return ideal(obs | {"level": obs["echo"][:1] / 2})

    student, method = ox.ObliqueTree(max_depth=1, refine_steps=0), ox.Orcaid(2, 2000, 0.0, 16)
    rules = ox.simplify(ox.distill(KEY, env, teacher, student, method))
    assert not rules.weights[:, 5:].any()
    assert not rules.gains[..., 5:].any()
    assert '"mode=1"' in str(rules)
    obs = np.column_stack([np.full(3, 0.5), np.eye(3), np.zeros((3, 4))])
    np.testing.assert_allclose(act(rules, obs).ravel(), [1.5, -1, 1.5], atol=0.01)
    assert ox.evaluate(KEY, env, rules, teacher=ideal, episodes=4).return_ratio > 0.999


def test_any_space_is_flattened_as_gymnasium_flattens_it():
    arm = spaces.Dict(angle=spaces.Box(-1, 1, (2, 2)), gear=spaces.Discrete(3, start=-1))
    pair = spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[5, 0]), spaces.MultiBinary(1)])
    space = spaces.Dict(z=pair, arm=arm, seed=0)
    spec, layout = describe_spaces(None, space, spaces.Box(0, 1))
    assert {"arm.angle[3]", "arm.gear=-1", "z[0][0]=6", "z[1]"} < set(spec.feature_names)
    for obs in (space.sample() for _ in range(20)):
        flat = layout.flatten(np, obs)
        np.testing.assert_array_equal(flat, spaces.flatten(space, obs))
        again = layout.unflatten(flat)
        assert again["arm"]["gear"] == obs["arm"]["gear"]
        np.testing.assert_array_equal(again["z"][0], obs["z"][0])


class DriftInParts(Drift):
    def reset_env(self, key, params):
        _, state = super().reset_env(key, params)
        return self._parts(state), state

    def step_env(self, key, state, action, params):
        _, state, _, done, info = super().step_env(key, state, action, params)
        return self._parts(state), state, action[0], done, info

    def _parts(self, state):
        return {"side": jnp.int32(1), "place": state.position}

    def observation_space(self, params):
        return jax_spaces.Dict(
            {"side": jax_spaces.Discrete(2), "place": jax_spaces.Box(-1, 1, (2,))}
        )


def test_a_gymnax_dict_stays_on_the_device_with_a_teacher_of_either_kind():
    env = ox.envs.make(DriftInParts())
    assert env.spec.feature_names == ("side=0", "side=1", "place[0]", "place[1]")
    for teacher in (
        lambda obs: jnp.full(2, 1 + obs["side"]),
        lambda obs: jnp.full(2, 1 + obs[1]),
        lambda obs, *, key: jnp.full(2, 1 + jax.tree.leaves(obs)[-1].ravel()[-1]),  # takes both
    ):
        play = jax.jit(lambda key, teacher=teacher: ox.evaluate(key, env, teacher, episodes=2))
        assert play(KEY).returns.tolist() == [50, 50]


def test_a_brax_dict_is_flattened():
    env = ox.envs.make("brax:fast", obs_mode="dict_latent_state", horizon=5)
    assert env.spec.feature_names[-2:] == ("state[0]", "state[1]")
    assert ox.evaluate(KEY, env, lambda obs: obs["state"][:1] + 1, episodes=2).mean_return > 0


def test_codes_and_counts_get_no_noise():
    obs = jnp.float32([[0, 0.5], [3, 1], [7, 2]])
    spec = spec_of(2, 1)
    seen = TrainingRange.of(Dataset(obs, obs[:, :1], jnp.ones(3)), spec)
    noisy = seen.perturbed(KEY, obs, jnp.ones(2), spec)
    assert (noisy.obs == obs).all(axis=0).tolist() == [True, False]


def test_a_factory_gets_its_arguments():
    env = ox.envs.make("tanks:Tank", arguments={"horizon": 7})
    assert env.lanes == 16
    assert ox.evaluate(KEY, env, ideal, episodes=2).returns.tolist() == [7, 7]


SHARED = Tank()


def shared():
    return SHARED


def test_a_factory_that_hands_out_one_simulator_plays_one_episode_at_a_time():
    assert ox.evaluate(KEY, f"{__name__}:shared", ideal, episodes=3).returns.tolist() == [20] * 3


def with_observations(space):
    return gymnasium.wrappers.TransformObservation(Tank(), lambda obs: obs, space)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("tanks:Tonk", {}, "cannot find tanks:Tonk"),
        ("tanks.py:Tank", {}, "as in tank:make"),
        ("gymnasum:Hopper-v4", {}, "start it with its library"),
        ("tanks:Tank", {"depth": 2}, "unexpected keyword argument 'depth'"),
        ("builtins:dict", {}, "not dict"),
        ("tanks:Tank", {"exclude": ["levels"]}, "no feature 'levels' to exclude; the names are"),
        ("tanks:Tank", {"exclude": ["level", "mode", "pumps", "echo"]}, "every feature"),
        (with_observations(spaces.Dict(note=spaces.Text(5))), {}, "Text space"),
        (with_observations(spaces.Box(0, 255, (84, 84, 3))), {}, "not an image"),
        (with_observations(spaces.Discrete(10**9)), {}, "limit is 1,024"),
    ],
)
def test_a_bad_task_is_named(source, options, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.envs.make(source, **options)
