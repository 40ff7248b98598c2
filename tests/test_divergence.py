"""A model that drives the simulator to NaN only loses."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import spec_of, tree_of

import orcaid_jax as ox
from orcaid_jax.core.env import Adapter, Step
from orcaid_jax.core.policy import HostPolicy, as_policy
from orcaid_jax.core.pytree import pytree
from orcaid_jax.envs.rollout import rollout

KEY = jax.random.key(0)
SPEC = spec_of(1, 1)


@pytree
class Runaway(Adapter):
    """The action moves a point, which is to stay at 0. Beyond 2 it blows up within ten steps."""

    def reset(self, key):
        place = jax.random.uniform(key, (1,), minval=-1, maxval=1)
        return place, place

    def step(self, place, action):
        moved = place + action
        moved = jnp.where(moved > 2, moved**3 - moved, moved)
        return Step(moved, moved, 1 - jnp.tanh(jnp.abs(moved[0])), False)


ENV = Runaway(SPEC, 20, None, None)
# The teacher's gain, one that does less well, and one that runs away from all positive starts.
EXACT, ROUGH, WILD = -0.5, -0.3, 1.0


def teacher(obs):
    """NaN far outside its own range."""
    return EXACT * obs + 0 * jnp.exp(obs)


@pytree
class Scripted(ox.Student):
    """Its fits have these gains in turn. Each keeps its largest row of data, as a threshold."""

    gains: jax.Array

    def init(self, spec):
        return tree_of(spec, region=[0, 0])

    def fit(self, key, data, start, request):
        gains = jnp.full_like(start.gains, self.gains[request.round])
        return replace(start, gains=gains, thresholds=jnp.abs(data.obs).max()[None])


METHODS = {
    "orcaid": ox.Orcaid(rounds=3, steps=200, episodes=8),
    "dagger": ox.Dagger(rounds=3, samples=600, episodes=8),
    "fipe": ox.Fipe(rounds=3, samples=600, episodes=8, library=1),
}


@pytest.mark.parametrize(
    ("method", "host"),
    [
        ("orcaid", False),
        pytest.param("fipe", False, marks=pytest.mark.slow),
        pytest.param("dagger", True, marks=pytest.mark.slow),
    ],
)
def test_a_model_that_diverges_only_loses(method, host):
    def distill(*gains):
        given = (lambda obs: EXACT * np.asarray(obs)) if host else teacher
        return ox.distill(KEY, ENV, given, Scripted(jnp.array(gains)), METHODS[method])

    for gains in (WILD, EXACT, WILD), (EXACT, WILD, ROUGH), (WILD, WILD, ROUGH):
        run, wild = distill(*gains), np.equal(gains, WILD)
        assert (run.status, run.chosen) == (0, np.argmin(gains))
        assert run.keeps_return == (EXACT in gains) and run.keeps_fidelity
        assert run.history.diverged.tolist() == wild.tolist()
        assert run.learning_curve.round.tolist() == np.flatnonzero(~wild).tolist()
        assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(run))
        assert run.history.policy.thresholds.max() < 2.5, "garbage reached the data"
        assert run.history.rows[2] > run.history.rows[0] > 0

    with pytest.raises(ox.OrcaidError, match="every model drove the simulator to a NaN"):
        ox.simplify(distill(WILD, WILD, WILD))


@pytest.mark.parametrize("wrap", [as_policy, HostPolicy])
def test_a_nan_ends_its_own_episode_and_no_other(wrap):
    episodes = rollout(jax.random.split(KEY, 8), ENV, wrap(lambda obs: obs, SPEC, "policy"))
    positive = episodes.obs[:, 0, 0] > 0
    assert episodes.status == ox.Status.OBSERVATION and 0 < positive.sum() < 8
    np.testing.assert_array_equal(episodes.returns == -np.inf, positive)
    np.testing.assert_array_equal(episodes.alive.all(axis=1), ~positive)
    assert np.isfinite(episodes.obs).all() and np.isfinite(episodes.returns[~positive]).all()


def test_evaluate_gives_no_figure_for_a_policy_that_diverges():
    with pytest.raises(ox.OrcaidError, match="NaN or infinite observation"):
        ox.evaluate(KEY, ENV, lambda obs: obs, episodes=8)
