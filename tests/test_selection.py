"""Noise never counts in a model's favour, where returns have heavy tails."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import spec_of

import orcaid_jax as ox
from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.env import Step
from orcaid_jax.core.rollouts import RolloutBatch
from orcaid_jax.loop.scoring import score

SPEC = spec_of(1, 1, (-1, 1))
BLANK = ox.ObliqueTree(max_depth=0).init(SPEC)
RUNS, MODELS, EPISODES = 400, 5, 48


@jax.jit
def scored(returns, teacher_returns):
    """The history of one model for each row of returns."""

    def rollouts(returns):
        unseen = RolloutBatch(*[None] * len(RolloutBatch._fields))
        return unseen._replace(
            states=Dataset.empty(1, SPEC), returns=returns[None], wins=returns[None] > 0, batches=1
        )

    history = jax.vmap(lambda own: score(BLANK, rollouts(own), rollouts(teacher_returns)))(returns)
    return history._replace(played=jnp.ones(len(returns), bool))


def heavy_tails(rng, *shape):
    """Rows of mean 0, whose spreads lie far apart."""
    noise = rng.standard_t(1.5, (*shape, EPISODES)) * 10 ** rng.uniform(-2, 1, (*shape, 1))
    return noise - noise.mean(axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("usual", "once", "keeps"),
    [
        (100, -9900, False),
        (100, 0, False),
        (90, 600, False),  # a mean above 100, by one windfall
        (98.9, 98.9, False),
        (99.1, 99.1, True),
        (100, 90, True),
        (100, 9900, True),
    ],
)
def test_one_episode_of_48_excuses_nothing(usual, once, keeps):
    returns = np.float32([[usual] * 47 + [once]])
    assert scored(returns, np.full(48, np.float32(100))).keeps_return == keeps


@pytest.mark.parametrize("mean", [100, -100])
def test_a_model_that_equals_a_noisy_teacher_keeps_the_return(mean):
    teacher, other = mean + 30 * np.random.default_rng(0).normal(size=(2, RUNS, EPISODES))
    keeps = jax.vmap(scored)(np.stack([teacher, other], axis=1), teacher).keeps_return
    assert keeps[:, 0].all(), "it had the teacher's luck"
    assert keeps[:, 1].mean() > 0.45, "it had luck of its own"


def test_no_model_keeps_the_return_unless_its_mean_does():
    rng = np.random.default_rng(1)
    means, teacher = rng.uniform(95, 102, (RUNS, MODELS)), 100 + heavy_tails(rng, RUNS)
    history = jax.vmap(scored)(means[..., None] + heavy_tails(rng, RUNS, MODELS), teacher)
    assert 0.2 < history.keeps_return.mean() < 0.45
    assert means[history.keeps_return].min() > 98.999


@pytest.mark.parametrize(
    ("method", "max_size"), [(ox.Orcaid(), 50), (ox.Orcaid(), None), (ox.Dagger(), None)]
)
def test_a_noisier_model_never_wins_where_a_steadier_one_would_not(method, max_size):
    rng = np.random.default_rng(2)
    means, teacher = rng.uniform(95, 102, (RUNS, MODELS, 1)), 100 + heavy_tails(rng, RUNS)
    noise, errors = heavy_tails(rng, RUNS, MODELS), rng.uniform(0.1, 0.2, (RUNS, MODELS))
    sizes = rng.integers(3, 50, (RUNS, MODELS))

    @jax.jit
    @jax.vmap
    def winner(returns, teacher, errors, sizes):
        history = scored(returns, teacher)._replace(
            size=sizes, error_on_own_states=errors, fidelity=1 - errors
        )
        return method.select(None, history, ox.ObliqueTree(max_size=max_size))

    factors = [np.float32([factor, 1, 1, 1, 1])[:, None] for factor in (0, 1, 10, 100)]
    wins = np.array([winner(means + f * noise, teacher, errors, sizes) == 0 for f in factors])
    assert (wins[1:] <= wins[:-1]).all()
    assert wins[-1].sum() < wins[0].sum() / 2


def test_the_teachers_noise_lets_in_no_worse_model():
    history = scored(np.float32([[100] * 48, [95] * 48]), np.float32([0, 200] * 24))
    history = history._replace(error_on_own_states=jnp.array([0.2, 0.1]))
    assert history.keeps_return.tolist() == [True, False]
    assert ox.Orcaid().select(None, history, ox.ObliqueTree(max_size=50)) == 0


# What each action pays as a rule, and once in 50 episodes. The first is the teacher's.
PAYS = np.float32([[100, 100], [102, -400], [90, 390], [98.5, 98.5]])


class Gamble(ox.envs.Env):
    """One step. On top of the pay comes noise with a heavy tail, which a seed fixes."""

    def reset(self, key):
        return key, jnp.zeros(1)

    def step(self, key, action):
        rare_key, noise_key = jax.random.split(key)
        rare = jnp.int32(jax.random.bernoulli(rare_key, 0.02))
        noise = 3 * (jax.random.pareto(noise_key, 2.5) - 5 / 3)
        return Step(key, jnp.zeros(1), jnp.asarray(PAYS)[jnp.int32(action[0]), rare] + noise, True)


@ox.pytree
class EachAction(ox.Student):
    def init(self, spec):
        return ox.ObliqueTree(max_depth=0).init(spec)

    def fit(self, key, data, start, request):
        return replace(start, offsets=jnp.ones_like(start.offsets) + request.round)


@pytest.mark.slow
def test_whole_runs_choose_the_best_true_return_on_a_task_with_heavy_tails():
    env, true_returns = Gamble(spec_of(1, 1), horizon=1), PAYS[1:] @ [0.98, 0.02]

    def runs(**changes):
        method = ox.Orcaid(rounds=3, steps=16, **changes)
        distill = jax.vmap(lambda key: ox.distill(key, env, lambda obs: 0.0, EachAction(), method))
        return distill(jax.random.split(jax.random.key(0), 500))

    default, hasty = runs(), runs(reevaluations=0)
    # The windfalls' mean is only one standard error short, so it must win now and then.
    assert np.mean(default.chosen == true_returns.argmax()) > 0.97
    assert np.mean(default.chosen == 0) < 0.005, "a rare, large loss went unseen"
    assert np.mean(hasty.chosen == 0) > 0.04, "the task is too easy to need re-evaluation"
    assert default.keeps_return.mean() < 0.02
