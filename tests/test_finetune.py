"""Fine-tuning, on a task whose best controller is known."""

from dataclasses import replace
from unittest import mock

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings, strategies
from support import Drift, act, awkward, random_tree, tree_of, two_lines

import orcaid_jax as ox
from orcaid_jax.evaluation import episodes
from orcaid_jax.rules.partition import free_conditions

KEY = jax.random.key(0)
BEST = two_lines([[0.3, 0, 1.2], [0, 0, -5]], [[0, 0, 0.8], [0, 0, 3]])


class Imitate(Drift):
    """The reward is highest for the actions of BEST."""

    def step_env(self, key, state, action, params):
        obs, after, _, done, info = super().step_env(key, state, action, params)
        miss = (action - BEST(awkward(state.position))) / jnp.array([0.75, 20])
        return obs, after, -jnp.sum(miss**2), done, info


ENV = ox.envs.make(Imitate())
# BEST with every number off. Its boundary is 1e6 * x0 - 5e-8 * x2 <= -1.5.
ROUGH = ox.simplify(
    tree_of(
        ENV.spec,
        weights=[[1, 0, -3e-14, 0]],
        thresholds=[-0.7e-6],
        region=[0, 1],
        gains=[[[1e5, 0, 0, 0], [0, 0, 0, 0]], np.zeros((2, 4))],
        offsets=[[1.4, -9], [0.7, 6]],
        shares=[0.9, 0.1],
    )
)


def numbers(rules):
    parts = rules.weights, rules.thresholds, rules.gains, rules.offsets
    return np.concatenate([np.ravel(part) for part in parts])


@pytest.mark.slow
def test_the_best_controller_is_found_with_the_same_terms():
    tuned = ox.finetune(KEY, ENV, ROUGH, ROUGH)
    assert tuned.after.mean_return > 0.1 * tuned.before.mean_return
    np.testing.assert_allclose(tuned.rules.offsets, [[1.2, -5], [0.8, 3]], rtol=0.1)
    np.testing.assert_allclose(tuned.rules.shares, 0.5, atol=0.08)
    np.testing.assert_array_equal(numbers(tuned.rules) != 0, numbers(ROUGH) != 0)
    assert all(np.float32(f"{number:.5g}") == number for number in numbers(tuned.rules))
    assert tuned.before.error_on_teacher_states == 0 < tuned.after.error_on_teacher_states
    again = ox.evaluate(KEY, ENV, tuned.rules)
    np.testing.assert_array_equal(again.returns, tuned.after.returns)


@pytest.mark.slow
def test_the_bound_on_lost_fidelity_holds_on_fresh_episodes():
    free, bounded = (ox.finetune(KEY, ENV, ROUGH, ROUGH, max_error_rise=b) for b in (9, 0.01))
    assert bounded.after.error_on_teacher_states <= 0.01 < free.after.error_on_teacher_states
    assert free.after.mean_return > bounded.after.mean_return > 0.9 * bounded.before.mean_return
    assert ox.finetune(KEY, ENV, ROUGH, ROUGH, max_error_rise=0).rules is ROUGH


@pytest.mark.slow
def test_rules_that_gain_nothing_stay_as_they_are():
    assert ox.finetune(KEY, Drift(), ROUGH, generations=2, population=2).rules is ROUGH


@pytest.mark.slow
def test_a_gain_that_is_only_luck_is_not_taken():
    class Lottery(Drift):
        def step_env(self, key, state, action, params):
            obs, after, _, done, info = super().step_env(key, state, action, params)
            luck = jax.random.normal(jax.random.fold_in(key, action[0].view(jnp.uint32)))
            return obs, after, luck, done, info

    assert ox.finetune(KEY, Lottery(), ROUGH, generations=8, population=2).rules is ROUGH


class Dial(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -abs(action[0] - 0.6), True, False, {}


@pytest.mark.slow
def test_a_host_simulator_is_tuned_too():
    env, seen = ox.envs.make(Dial(), horizon=1600), []
    rules = tree_of(env.spec, region=[0], offsets=[[0.5]])
    options = {"generations": 30, "population": 4, "progress": lambda *step: seen.append(step)}
    tuned = ox.finetune(KEY, env, rules, episodes=2, **options)
    assert act(tuned.rules, [[0]]) == pytest.approx(0.6, abs=0.02)
    assert seen == [(done, 30) for done in range(31)]


@settings(max_examples=15)
@given(strategies.integers(0, 10_000))
def test_moving_the_free_conditions_leaves_exactly_one_rule_for_every_input(seed):
    rules, rng = ox.simplify(random_tree(seed)[0]), np.random.default_rng(seed)
    scales, free = random_tree(seed)[1], free_conditions(rules)
    holds = (
        rng.normal(size=(2000, 3)) * 2 * scales @ np.asarray(rules.weights).T <= rules.thresholds
    )
    # A free condition may come to hold anywhere.
    signs = np.where(np.where(free, rng.random(holds.shape) < 0.5, holds), 1, -1)
    met = (np.asarray(rules.clauses) * signs[:, None] >= 0).all(axis=2)
    fired = met @ np.eye(len(rules))[np.asarray(rules.rule_of_clause)] > 0
    assert (fired.sum(axis=1) == 1).all()


def test_only_conditions_that_imply_each_other_are_held():
    def held(last):
        planes = {"weights": np.zeros((7, 4)), "thresholds": np.zeros(7)}
        planes["weights"][[0, 1, 3]] = [0, 0, 1, 0], [1, 0, 0, 0], last
        planes["thresholds"][[1, 3]] = 2, 1
        rules = ox.simplify(tree_of(ENV.spec, region=np.arange(8), **planes))
        return np.flatnonzero(~free_conditions(rules)).tolist()

    assert held([0, 1, 0, 0]) == []
    assert held([1, 0, 0, 0]) == [1, 2]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"max_error_rise": 0.1}, "needs the teacher"),
        ({"max_error_rise": -1, "teacher": BEST}, "max_error_rise"),
        ({"population": 5}, "must be even"),
        ({"teacher": lambda obs: obs[:2] * np.nan}, "the teacher returned a NaN"),
        ({"generations": 0}, "generations"),
        ({"rules": BEST}, "expected the result of distill"),
        ({"env": "gymnax:Pendulum-v1"}, "4 features"),
        ({"rules": replace(ROUGH, clauses=jnp.ones_like(ROUGH.clauses))}, "cover every state"),
    ],
)
def test_bad_input_is_named(change, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.finetune(**{"key": KEY, "env": ENV, "rules": ROUGH} | change)


@pytest.mark.slow
def test_the_teacher_plays_the_test_episodes_once():
    with mock.patch.object(episodes, "rollout", wraps=episodes.rollout) as rollout:
        tuned = ox.finetune(KEY, ENV, ROUGH, ROUGH)
    assert sorted(call.args[-1] for call in rollout.call_args_list) == [0, 0, 1]
    for rules, report in (ROUGH, tuned.before), (tuned.rules, tuned.after):
        assert report.as_dict() == ox.evaluate(KEY, ENV, rules, teacher=ROUGH).as_dict()
