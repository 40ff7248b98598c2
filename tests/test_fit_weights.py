"""`ox.fit` with `weights=` and `start=`. Cases with deep trees are in test_fit.py."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import orcaid_jax as ox
from orcaid_jax.core.tree import Tree
from orcaid_jax.logs.log import read_log
from orcaid_jax.offline.outliers import find_outliers

KEY = jax.random.key(0)
X = np.random.default_rng(0).normal(size=(200, 2))


@ox.pytree
class Mean(ox.Model):
    action: jax.Array
    fits: jax.Array
    size = 1

    def outputs(self, obs):
        return self.action


@ox.pytree
class Averaging(ox.Student):
    miss: float = 0.0

    def init(self, spec):
        return Mean(jnp.zeros(len(spec.actions)), jnp.int32(0), spec=spec)

    def fit(self, key, data, start, request):
        mean = jnp.average(data.target, axis=0, weights=data.weight) + self.miss
        return replace(start, action=mean, fits=start.fits + 1 + 10 * request.round)


@ox.pytree
class OnHost(Averaging):
    on_host = True

    def fit(self, key, data, start, request):
        return super().fit(key, jax.tree.map(np.asarray, data), start, request)


@pytest.mark.parametrize("rows", [9, 40, 700])
def test_padding_changes_no_outlier(rows):
    rng = np.random.default_rng(rows)
    table, real = rng.normal(size=(1000, 2)), rng.permutation(1000) < rows
    table[np.flatnonzero(real)[:3], 0], table[~real] = [1e3, 1e3, 1e5], 1e4
    find = jax.jit(find_outliers)
    padded, alone = find(table, real), find(table[real], real[real])
    np.testing.assert_array_equal(padded.weight[real], alone.weight)
    assert padded.lone.sum() == alone.lone.sum() == 3 * (rows > 9)


def test_the_labels_of_padding_name_no_action():
    for labels in [0, 1, -1, 1], [0, 1, np.nan, 1], ["go", "stop", "?", "stop"]:
        model = ox.fit(KEY, X[:4], labels, Averaging(), discrete=True, weights=[2, 1, 0, 5])
        np.testing.assert_allclose(model.action, [0.25, 0.75])


@pytest.mark.parametrize("kind", ["frame", "csv", "npz", "array"])
def test_a_log_has_weights_by_name_or_as_an_array(kind, tmp_path):
    weights, y = np.arange(200) % 4.0, X @ [2, -1]
    frame = pd.DataFrame(
        {"a": np.where(weights, X[:, 0], np.nan), "w": weights, "b": X[:, 1], "u": y}
    )
    frame.to_csv(tmp_path / "log.csv", index=False)
    np.savez(tmp_path / "log.npz", obs=frame[["a", "b"]], actions=y, w=weights)
    log = {
        "frame": lambda: read_log(frame, "u", weights="W", exclude=["w"]),
        "csv": lambda: read_log(tmp_path / "log.csv", "u", weights="w"),
        "npz": lambda: read_log(tmp_path / "log.npz", None, weights="w"),
        "array": lambda: read_log(frame.drop(columns="w"), "u", weights=frame.w),
    }[kind]()
    np.testing.assert_allclose(log.obs, X[weights > 0])
    np.testing.assert_allclose(log.weights, weights[log.steps] / 3, rtol=1e-6)


def test_the_report_is_weighted_and_counts_the_steps_of_the_whole_log():
    rng = np.random.default_rng(0)
    y, weights = rng.normal(size=200), np.r_[np.zeros(50), rng.uniform(0.1, 1, 150)]
    y[[10, 70, 90]], weights[[70, 90]] = [12, 12, 6], [1e-4, 1]
    frame = pd.DataFrame({"a": X[:, 0], "u": y, "w": weights})
    model = ox.fit(KEY, frame, "u", Averaging(), weights="w")
    assert model.spec.feature_names == ("a",)
    assert model.report.worst_rows[0, 0] == 90
    y, weights, held = y[50:], weights[50:], np.arange(150) // 3 % 5 == 2
    misses = y[held] - np.average(y[~held], weights=weights[~held])
    rms = np.average(misses**2, weights=weights[held]) ** 0.5
    assert model.held_out.rms_error == pytest.approx([rms], rel=1e-4)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (np.r_[1, -2, np.ones(198)], r"weights\[1\] is -2"),
        (np.r_[np.ones(199), np.nan], r"weights\[199\] is nan"),
        (np.zeros(200), "every weight is 0"),
        (np.ones(3), "each of the 200 rows"),
    ],
)
def test_bad_weights_are_named_or_under_jit_a_status(weights, cause):
    for obs in X, pd.DataFrame(X):
        with pytest.raises(ox.OrcaidError, match=cause):
            ox.fit(KEY, obs, X[:, 0] ** 3, weights=weights)
    if len(weights) == len(X):
        model = jax.jit(lambda w: ox.fit(KEY, X, X[:, 0], Averaging(), weights=w))(weights)
        assert model.status == ox.Status.DATA


def test_a_bad_column_of_weights_is_named():
    frame = pd.DataFrame({"a": X[:, 0], "u": X[:, 1], "note": "x"})
    for name, cause in (
        ("u", "is an action"),
        ("w", "no column 'w'"),
        ("a", "row 2 .* not a weight"),
        ("note", "not a weight"),
    ):
        with pytest.raises(ox.OrcaidError, match=cause):
            ox.fit(KEY, frame, "u", weights=name)
    with pytest.raises(ox.OrcaidError, match="under jit or vmap"):
        jax.jit(lambda w: ox.fit(KEY, frame, "u", weights=w))(np.ones(200))
    with pytest.raises(ox.OrcaidError, match="weights names columns of a log"):
        ox.fit(KEY, X, X, weights="w")


@pytest.mark.parametrize("kind", [Averaging, OnHost])
def test_a_students_own_fit_gets_the_start_which_wins_if_it_is_better(kind):
    start = ox.fit(KEY, X[:2], [1, 5], kind(), weights=[3, 1], action_bounds=(0, 4))
    assert (start.action.item(), start.fits) == (1.75, 1)
    later = ox.fit(KEY, X[:2], [2, 9], kind(), start=start)
    assert (later.action.item(), later.fits, later.spec) == (3, 12, start.spec)
    assert ox.fit(KEY, X[:2], [2, 9], kind(-5.0), start=start).fits == 1
    assert ox.fit(KEY, X[:2], [2, 9], kind(), start=start, action_bounds=(0, 9)).action == 5.5


def test_a_scikit_learn_student_takes_weights_and_a_start():
    y, weights = np.abs(X[:, 0]), np.exp(X[:, 0])
    start = ox.fit(KEY, X, y, LinearRegression())
    model = ox.fit(KEY, X, y, LinearRegression(), weights=weights, start=start)
    expected = LinearRegression().fit(X, y, weights).coef_
    np.testing.assert_allclose(model.estimator.coef_, expected, atol=1e-4)


@pytest.mark.slow
def test_a_runs_policy_is_the_carry_of_a_dagger_scan_under_vmap():
    student, teacher = ox.ObliqueTree(max_depth=1, refine_steps=0), ox.teachers.load("pendulum")
    run = ox.distill(KEY, "gymnax:Pendulum-v1", teacher, student, ox.Orcaid(rounds=2, steps=500))
    angle, speed = np.random.default_rng(0).uniform(-3, 3, (2, 600))
    obs = jnp.column_stack([np.cos(angle), np.sin(angle), speed])
    labels = jnp.clip(jax.vmap(teacher)(obs), -2, 2)

    def refit(tree, step):
        key, rows = step
        seen = jnp.arange(600) < rows
        new = ox.fit(
            key, jnp.where(seen[:, None], obs, jnp.nan), labels, student, weights=seen, start=tree
        )
        return new, [
            jnp.sum((each(obs) - labels) ** 2, where=seen[:, None]) for each in (tree, new)
        ]

    def dagger(key):
        return jax.lax.scan(
            refit, run.policy, (jax.random.split(key, 3), jnp.array([200, 400, 600]))
        )

    trees, (before, after) = jax.jit(jax.vmap(dagger))(jax.random.split(KEY, 2))
    assert trees.spec == run.policy.spec
    assert (after <= before * 1.0001).all()
    assert (after[:, 0] < 0.9 * before[:, 0]).all()


def test_numbers_that_name_a_starts_actions_stay_names_when_the_negative_one_is_absent():
    start = ox.fit(KEY, X[:4], [-1, 0, 1, 1], Averaging(), discrete=True)
    assert start.spec.action_names == ("-1", "0", "1")
    for labels in [0, 1, 1, 1], [-0.0, 1.0, 1.0, 1.0]:
        model = ox.fit(KEY, X[:4], labels, Averaging(), start=start)
        np.testing.assert_allclose(model.action, [0, 0.25, 0.75])
    with pytest.raises(ox.OrcaidError, match="'2' is not among"):
        ox.fit(KEY, X[:4], [-1, 0, 2, 2], Averaging(), start=start)
    named = ox.fit(KEY, X[:4], [0, 1, 1, 1], Averaging(), discrete=True, action_names=["10", "20"])
    assert ox.fit(KEY, X[:4], [1, 1, 1, 1], Averaging(), start=named).action.tolist() == [0, 1]


@pytest.mark.slow
def test_a_start_that_wins_gives_an_ignored_column_no_weight():
    gain = np.float32(2.000123)  # a fit rounds it, so the start has less error
    frame = pd.DataFrame({"x": X[:, 0], "reward": X[:, 1], "u": gain * X[:, 0]})
    blank = Tree.blank(ox.Spec.of(features=2, actions=1), 0)
    start = replace(blank, gains=jnp.float32([[[gain, 5]]]))
    with pytest.warns(ox.OrcaidWarning, match="No weight for reward"):
        tree = ox.fit(KEY, frame, "u", ox.ObliqueTree(max_depth=0, refine_steps=0), start=start)
    assert tree.gains.ravel().tolist() == [gain, 0]
