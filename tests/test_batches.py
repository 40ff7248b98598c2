"""Rules and models take a batch of observations, and give what they give row by row."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import FIXTURES, choice_spec, compilations, dense_rules, random_tree, spec_of, tree_of

import orcaid_jax as ox
from orcaid_jax.core.pytree import stack
from orcaid_jax.students.knn import Neighbours
from orcaid_jax.students.svm import Margins

RNG = np.random.default_rng(0)
SPEC, RULES = spec_of(3, 2, (-1, 1)), dense_rules(0, 2, 3, 2)


def normal(*shape):
    return jnp.asarray(RNG.normal(size=shape), jnp.float32)


@ox.pytree
class Linear(ox.Model):
    gains: jax.Array
    size = 6

    def outputs(self, obs):
        return self.gains @ obs


def knn(rows):
    ones = jnp.ones(rows), jnp.zeros(3), jnp.ones(3)
    return Neighbours(normal(3, rows), normal(rows, 2), *ones, 3, spec=SPEC)


def improved(xp, folder):
    """The teacher acts where the first condition fails."""
    ox.save(replace(RULES, clauses=RULES.clauses.at[:, 0].set(1), defers=True), folder / "r.json")
    return ox.load(folder / "r.json", teacher=lambda obs: xp.tanh(obs[:2]))


POLICIES = {
    "rules": lambda _: RULES,
    "tree": lambda _: random_tree(3)[0],
    "knn": lambda _: knn(50),
    "svm": lambda _: Margins(normal(2, 3), normal(2), normal(3), spec=SPEC),
    "own": lambda _: Linear(normal(2, 3), spec=SPEC),
    "improved": lambda folder: improved(jnp, folder),
    "improved, in NumPy": lambda folder: improved(np, folder),
}


@pytest.mark.parametrize("kind", POLICIES)
def test_a_batch_acts_as_its_rows_do_and_compiles_once(kind, tmp_path):
    policy, obs = POLICIES[kind](tmp_path), RNG.normal(size=(4, 5, 3))
    obs[1, 2, 0], obs[3, 0, 2] = np.nan, np.inf
    actions = policy(obs)
    np.testing.assert_allclose(actions, [[policy(row) for row in rows] for rows in obs], atol=1e-6)
    np.testing.assert_array_equal(np.isfinite(actions).all(axis=2), np.isfinite(obs).all(axis=2))
    assert policy(np.zeros((0, 3))).shape == (0, 2)
    with compilations() as seen:
        policy(obs + 1), policy(obs[0, 0] + 1)
    assert not seen


def test_many_rows_go_in_blocks():
    model, obs = knn(3000), RNG.normal(size=(2501, 3))
    distances = ((obs[:, :, None] - np.asarray(model.states)) ** 2).sum(axis=1)
    expected = np.asarray(model.targets)[np.argsort(distances)[:, :3]].mean(axis=1)
    np.testing.assert_allclose(model(obs), expected.clip(-1, 1), atol=1e-5)
    million = jax.ShapeDtypeStruct((1_000_000, 3), jnp.float32)
    memory = jax.jit(model.__call__).lower(million).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 200e6  # all distances would take 12 GB


def test_which_rules_fire_on_a_batch():
    obs = RNG.normal(size=(2, 30, 3))
    obs[0, 0, 1] = np.nan
    fires = RULES.fires(obs)
    np.testing.assert_array_equal(fires, [[RULES.fires(row) for row in rows] for rows in obs])
    np.testing.assert_array_equal(fires.sum(axis=2), np.isfinite(obs).all(axis=2))
    assert fires.any(axis=(0, 1)).all()


def test_masks_come_apart_or_at_the_end_of_each_row():
    spec, gains = choice_spec(2, 3, masked=True), np.pad(RNG.normal(size=(3, 2)), ((0, 0), (0, 3)))
    rules = ox.simplify(tree_of(spec, region=[0], gains=[gains]))
    obs, legal = RNG.normal(size=(40, 2)), RNG.random((40, 3)) < 0.5
    best = np.where(legal, obs @ gains[:, :2].T, -np.inf).argmax(axis=1)
    expected = np.where(legal.any(axis=1), best, -1)
    np.testing.assert_array_equal(rules(obs, legal), expected)
    np.testing.assert_array_equal(rules(np.hstack([obs, legal])), expected)
    assert (rules(obs, [0, 1, 0]) == 1).all()
    with pytest.raises(ox.OrcaidError, match=r"flags of shape \(40, 3\)"):
        rules(obs, legal[:7])
    with pytest.raises(ox.OrcaidError, match="2 features and then 3 flags"):
        rules(obs)


def test_a_data_frame_is_read_by_name():
    rules = ox.load(FIXTURES / "rules_v1.json")
    frame = pd.DataFrame(RNG.normal(size=(9, 3)), columns=rules.spec.feature_names)
    shuffled = frame.iloc[:, ::-1].assign(note="text")
    np.testing.assert_array_equal(rules(shuffled), rules(frame.to_numpy()))
    np.testing.assert_array_equal(rules(shuffled.iloc[4]), rules(frame.to_numpy()[4]))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: RULES(np.zeros((3, 5))), r"3 features, not an array of shape \(3, 5\)"),
        (lambda: RULES.fires(1.0), r"must be \(3,\) or \(\.\.\., 3\)"),
        (lambda: RULES([[1, 2, 3], [1]]), "array of numbers"),
        (lambda: RULES(np.zeros(3), [1, 1]), "no flags"),
        (lambda: RULES.explain(np.zeros((2, 3))), "one observation, not a batch"),
        (lambda: stack([knn(5)] * 2)(np.zeros(3)), "batch of models"),
    ],
)
def test_what_does_not_fit_is_refused(call, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        call()
