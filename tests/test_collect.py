"""Which states of the episodes reach the data, on the device and on the host."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import spec_of

import orcaid_jax as ox
from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.env import Adapter, Step
from orcaid_jax.core.policy import HostPolicy, as_policy
from orcaid_jax.core.pytree import pytree, stack, take
from orcaid_jax.loop.collect import Batching, collect, joined
from orcaid_jax.loop.state import Keys


@pytree
class Clock(Adapter):
    """Shows the episode's length, a fraction from 10 to 30 that names it, and the time."""

    def reset(self, key):
        state = jnp.array([jax.random.uniform(key, minval=10, maxval=30), 0])
        return state, state

    def step(self, state, action):
        state = state.at[1].add(1)
        return Step(state, state, state[0] * (state[1] == 1), state[1] >= state[0])


@pytest.mark.parametrize("host", [False, True])
def test_every_scored_episode_is_sampled_evenly(host):
    env = Clock(spec_of(2, 1), 30, None, None)
    teacher = (HostPolicy if host else as_policy)(lambda obs: obs[1], env.spec, "teacher")
    models = stack([ox.ObliqueTree(max_depth=0).init(env.spec)] * 2)
    keys = Keys(*[jax.random.split(jax.random.key(0), 1)[0]] * len(Keys._fields))
    requests = joined(keys, [ox.RolloutRequest(round=1, batches=8)])
    batching = Batching(episodes=8, most_scored=8, sets=1, steps=0, states=600)
    rollouts = take(
        collect(requests, env, teacher, Dataset.empty(1, env.spec), models, batching), 0
    )

    lengths, (length, time) = rollouts.returns.ravel(), np.asarray(rollouts.states.obs).T
    assert rollouts.states.count == 600 < rollouts.steps / 2
    assert len(np.unique(rollouts.states.obs, axis=0)) == 600
    np.testing.assert_array_equal(lengths[rollouts.origins], length)
    np.testing.assert_array_equal(rollouts.states.target[:, 0], time)
    rows = np.bincount(rollouts.origins, minlength=64)
    assert rows.all()
    assert (
        stats.chisquare(rows, 600 * np.float64(np.ceil(lengths)) / int(rollouts.steps)).pvalue > 0.5
    )
    assert np.mean(time / np.ceil(length)) == pytest.approx(0.475, abs=0.03)
