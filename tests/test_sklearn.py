"""scikit-learn's estimators as students."""

import gc
import subprocess
import sys
import weakref
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from doors import ILLEGAL_FINE, PAY, doors, pay
from sklearn import clone
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, MultiTaskLasso, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import choice_spec, compilations, spec_of

import orcaid_jax as ox

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X = np.float32(RNG.uniform(-1, 1, (300, 2)))
Y = np.column_stack([np.abs(X[:, 0]), X[:, 0] - 2 * X[:, 1]])
LEGAL = RNG.integers(0, 4, (300, 1)) != np.arange(3)
DAGGER = ox.Dagger(rounds=2, samples=400, episodes=8)


def fitted(estimator, spec, obs, target, weight=1, key=KEY, **settings):
    student = ox.Sklearn(estimator, **settings).checked(spec)
    data = ox.Dataset(*map(jnp.float32, (obs, target, np.broadcast_to(weight, len(obs)))))
    return student.fit(key, data, student.init(spec), ox.FitRequest())


def act(model, obs=X):
    return np.asarray(jax.vmap(model)(jnp.float32(obs)))


@pytest.mark.parametrize("actions", [1, 2])
@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(),
        make_pipeline(StandardScaler(), SVR()),
        KNeighborsRegressor(),
        MultiTaskLasso(1e-9, tol=1e-9),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_regressor_acts_as_if_fitted_to_each_action_alone(estimator, actions):
    model = fitted(estimator, spec_of(2, actions), X, Y[:, :actions])
    assert not hasattr(estimator, "n_features_in_"), "the user's own object was fitted"
    alone = LinearRegression() if isinstance(estimator, MultiTaskLasso) else estimator
    expected = [clone(alone).fit(np.float64(X), y).predict(np.float64(X)) for y in Y.T[:actions]]
    np.testing.assert_allclose(act(model), np.transpose(expected), atol=1e-4)


@pytest.mark.parametrize(
    "estimator",
    [Ridge(), make_pipeline(StandardScaler(), Ridge()), KNeighborsRegressor(200)],
    ids=["takes weights", "its last step does", "takes none"],
)
def test_weights_count_and_padding_does_not(estimator):
    target, weight = np.resize([0, 1, 99], 300), np.resize([1, 9, 0], 300) * 1e-6
    model = fitted(estimator, spec_of(2, 1), X, target[:, None], weight)
    assert act(model).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), LinearSVC(), KNeighborsClassifier(30)], ids=str
)
def test_a_classifier_takes_its_best_legal_action(estimator):
    rows, chosen = np.hstack([X, LEGAL]), (X @ PAY).argmax(axis=1)
    model = fitted(
        estimator, choice_spec(2, 3, True), np.hstack([X, LEGAL | True]), np.eye(3)[chosen]
    )
    own, actions = model.estimator.predict(np.float64(rows)), act(model, rows)
    allowed = LEGAL[np.arange(300), own]
    np.testing.assert_array_equal(actions[allowed], own[allowed])
    assert np.mean((actions == np.where(LEGAL, X @ PAY, -9).argmax(axis=1))[~allowed]) > 0.65


@pytest.mark.parametrize("chosen", [np.where(X[:, 0] > 0, 2, 0), np.full(300, 1)])
def test_actions_that_never_occur(chosen):
    model = fitted(LogisticRegression(C=1e4), choice_spec(2, 3), X, np.eye(3)[chosen])
    assert np.mean(act(model) == chosen) > 0.98


def test_a_feature_that_was_left_out_changes_nothing():
    spec = replace(spec_of(2, 1), excluded=frozenset({"x1"}))
    model = fitted(SVR(), spec, X * [1, 0], Y[:, :1])
    np.testing.assert_array_equal(act(model), act(model, X * [1, 0]))


def test_the_key_seeds_an_estimator_that_has_no_seed():
    def actions(seed, **settings):
        forest = make_pipeline(RandomForestRegressor(2, **settings))
        return act(fitted(forest, spec_of(2, 2), X, Y, key=jax.random.key(seed))).tolist()

    assert actions(0) == actions(0) != actions(1)
    assert actions(0, random_state=5) == actions(1, random_state=5)


def test_sizes():
    def size(estimator, spec, target, **settings):
        return fitted(estimator, spec, X, target, **settings).size

    # Two conditions, 1 + 2 + 2 uses, and three numbers or two choices.
    steps = np.digitize(X[:, :1], [0, 0.5])
    assert size(DecisionTreeRegressor(), spec_of(2, 1), steps + 1) == 10
    assert size(DecisionTreeClassifier(), choice_spec(2, 3), np.eye(3)[steps[:, 0] % 2]) == 9
    assert size(RandomForestRegressor(3, max_depth=1), spec_of(2, 1), steps + 1) == 3 * 5
    assert size(make_pipeline(StandardScaler(), Ridge()), spec_of(2, 2), Y) == 6
    assert size(KNeighborsRegressor(), spec_of(2, 2), Y) > X.size + Y.size
    assert size(Ridge(), spec_of(2, 2), Y, size=lambda ridge: ridge.coef_.size) == 4
    assert size(SVR(), spec_of(2, 2), Y, size=lambda svr: svr.shape_fit_[1]) == 2 * 2
    one_class = np.eye(3)[[1] * 300]
    assert size(LinearSVC(), choice_spec(2, 3), one_class, size=lambda svc: svc.coef_.size) == 1


class Spy(Ridge):
    batches = ()

    def predict(self, x):
        self.batches += (len(x),)
        return super().predict(x)


def test_a_batch_is_one_call_and_a_nan_is_never_passed_on():
    model = fitted(Spy(), spec_of(2, 2), X, Y)
    actions = act(model, np.vstack([X, [np.nan, 0]]))
    assert model.estimator.batches[1:] == (300,)
    assert np.isnan(actions[-1]).all() and np.isfinite(actions[:-1]).all()


def test_an_estimator_lives_as_long_as_some_copy_of_its_model():
    models = [fitted(Ridge(), spec_of(2, 2), X, gain * Y) for gain in (1, 2)]
    expected, alive = [act(m) for m in models], [weakref.ref(m.estimator) for m in models]
    both = jax.jit(lambda *each: jax.tree.map(lambda *x: jnp.stack(x), *each))(*models)
    del models
    gc.collect()
    actions = jax.vmap(lambda model: jax.vmap(model)(X))(both)
    np.testing.assert_array_equal(actions, expected)
    second = jax.tree.map(lambda x: np.asarray(x)[1], both)
    del both
    gc.collect()
    assert [each() for each in alive] == [None, second.estimator]


@pytest.mark.parametrize(
    ("student", "message"),
    [
        (LogisticRegression(), "is a classifier, and this task's actions are continuous"),
        (KMeans(), "must be a regressor or a classifier"),
        (ox.Sklearn(Ridge), "must be a regressor or a classifier"),
        (Ridge(alpha=-1), "estimator's fit failed .*'alpha' parameter"),
        (KNeighborsRegressor(999), "estimator's predict failed .*n_neighbors"),
        (ox.Sklearn(Ridge(), size=lambda ridge: ridge.tree_), "size function failed"),
        (ox.Sklearn(Ridge(), size=str), "size function returns must be one finite number"),
    ],
)
def test_a_fault_is_one_line(student, message):
    with pytest.raises(ox.OrcaidError, match=message) as caught:
        ox.fit(KEY, X, Y, student)
    assert "\n" not in str(caught.value)


def test_a_fit_to_arrays_and_what_it_cannot_do(tmp_path):
    model = ox.fit(KEY, X, Y, Ridge())
    np.testing.assert_allclose(model.estimator.coef_, Ridge().fit(X, Y).coef_, atol=1e-5)
    with pytest.raises(ox.OrcaidError, match="fitted on the host"):
        jax.jit(lambda: ox.fit(KEY, X, Y, Ridge()))()
    for write in (ox.save, ox.export):
        with pytest.raises(ox.OrcaidError, match="no rules"):
            write(model, tmp_path / "model.py")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        ox.Orcaid(rounds=2, steps=400, episodes=8),
        ox.Paper(steps=400, clusters=100, samples=400, retries=1, episodes=8),
        ox.Viper(rounds=2, samples=400, episodes=8),
        ox.Fipe(rounds=2, samples=400, episodes=8),
    ],
    ids=lambda method: type(method).__name__,
)
def test_every_method_takes_a_bare_estimator(method):
    run = ox.distill(KEY, doors(), pay, LogisticRegression(C=100), method)
    assert run.history.mean_return.min() > -ILLEGAL_FINE / 100, "a fine was paid in training"
    best = np.where(LEGAL, X @ PAY, -9).argmax(axis=1)
    assert np.mean(act(run.policy, np.hstack([X, LEGAL])) == best) > 0.8


@pytest.mark.slow
def test_runs_share_programs_and_no_estimators():
    tree = DecisionTreeClassifier()
    first = ox.distill(KEY, doors(), pay, tree, DAGGER)
    report = ox.evaluate(KEY, doors(), first.policy, teacher=pay, episodes=8)
    assert report.consistency > 0.7
    with compilations() as compiled:
        other = ox.distill(jax.random.key(1), doors(), pay, tree, DAGGER)
    assert not compiled

    runs = ox.sweep(jnp.stack([KEY, jax.random.key(1)]), doors(), pay, tree, DAGGER)
    roots = [run.policy.estimator.tree_.threshold[0] for run in (first, other, runs[0], runs[1])]
    assert roots[0] == roots[2] != roots[1] == roots[3]
    alive = [weakref.ref(run.policy.estimator) for run in (first, other, runs[0])]
    del first, other, runs
    gc.collect()
    assert [each() for each in alive] == [None] * 3


@pytest.mark.slow
def test_a_fault_within_an_episode_is_one_line():
    class Brittle(LogisticRegression):
        def predict(self, x):
            return super().predict(x) if len(x) < 3 else 1 / 0

    with pytest.raises(ox.OrcaidError, match=r"predict failed .*ZeroDivisionError") as caught:
        ox.distill(KEY, doors(), pay, Brittle(), DAGGER)
    assert "\n" not in str(caught.value)


@pytest.mark.slow
def test_importing_the_package_does_not_import_scikit_learn():
    program = "import sys, orcaid_jax; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
