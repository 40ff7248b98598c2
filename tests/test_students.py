"""The axis tree, kNN and SVM against scikit-learn, and the oblique tree on planted classes."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import LinearSVC, LinearSVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import act, choice_spec

import orcaid_jax as ox
from orcaid_jax.core.dataset import Dataset

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
UNIT = RNG.normal(size=(3600, 4))
OBS = np.float32(UNIT * [1, 100, 0.01, 1] + [0, 500, 0, 0])
SCORES = np.sin(UNIT @ RNG.normal(size=(4, 3)) / 2) + 0.1 * RNG.normal(size=(3600, 3))
CLASSES, FRESH = SCORES.argmax(axis=1), OBS[3000:]


def weighted_fit(student, rows, weights):
    spec = choice_spec(4, 3)
    student = student.checked(spec)
    data = Dataset.of(spec, OBS[:rows], SCORES[:rows], weights)
    request = ox.FitRequest(max_size=student.max_size)
    return jax.jit(lambda: student.fit(KEY, data, student.init(spec), request))()


def test_the_axis_tree_is_cart_with_weights_and_padding():
    weights = RNG.uniform(0.1, 5, 600) * (np.arange(600) < 500)
    tree = weighted_fit(ox.AxisTree(max_depth=4, bins=512, min_samples=5), 600, weights)
    cart = DecisionTreeClassifier(max_depth=4, min_samples_leaf=5)
    cart.fit(OBS[:500], CLASSES[:500], weights[:500])
    np.testing.assert_array_equal(act(tree, OBS[:500]), cart.predict(OBS[:500]))
    assert np.mean(act(tree, FRESH) == cart.predict(FRESH)) > 0.98


def test_the_axis_tree_is_cart_on_continuous_actions():
    x, y, units = OBS[:500], StandardScaler().fit_transform(SCORES[:500]), [1, 100, 0.01]
    tree = ox.fit(KEY, x, y * units, ox.AxisTree(max_depth=3, bins=512))
    cart = DecisionTreeRegressor(max_depth=3).fit(x, y)
    np.testing.assert_allclose(act(tree, x) / units, cart.predict(x), atol=1e-3)


def test_the_axis_tree_keeps_to_any_size_and_loses_little_to_its_bins():
    def fit(size):
        return ox.fit(KEY, OBS[:3000], CLASSES[:3000], ox.AxisTree(size, 6), discrete=True)

    sizes = [1, 5, 12, 40, 150, 9999]
    rules = [ox.simplify(fit(size)) for size in sizes]
    assert all(size / 3 <= each.size <= size for size, each in zip(sizes[:-1], rules, strict=False))
    right = [np.mean(act(each, OBS[:3000]) == CLASSES[:3000]) for each in rules]
    assert right == sorted(right)
    cart = DecisionTreeClassifier(max_depth=6).fit(OBS[:3000], CLASSES[:3000])
    assert right[-1] > cart.score(OBS[:3000], CLASSES[:3000]) - 0.015


@pytest.mark.parametrize("cut", [0, 0.7, 2.6], ids=["point mass", "middle", "tail"])
def test_the_axis_tree_cuts_inside_its_bins(cut):
    x = np.maximum(UNIT[:, :1], 0)
    stump = ox.fit(KEY, x, x[:, 0] > cut, ox.AxisTree(max_depth=1), discrete=True)
    np.testing.assert_array_equal(act(stump, x), x[:, 0] > cut)


def test_an_axis_leaf_puts_first_what_is_chosen_whenever_it_is_legal():
    spec, student = choice_spec(1, 3, masked=True), ox.AxisTree(max_depth=0)
    obs = jnp.float32([[0, 1, 1, i < 3] for i in range(10)])
    scores = jnp.float32([[i < 9, i == 9, 5] for i in range(10)])
    leaf = student.fit(
        KEY, Dataset.of(spec, obs, scores), student.init(spec), ox.FitRequest(max_size=3)
    )
    assert leaf.offsets.tolist() == [[1, 0, 2]]


def test_knn_resolves_close_states_beside_a_far_one_and_counts_each_once():
    x = np.append(np.linspace(0, 1, 999), 300)[:, None]
    np.testing.assert_array_equal(act(ox.fit(KEY, x, x, ox.Knn(1, 1000)), x), np.float32(x))
    assert set(ox.fit(KEY, x[:999], x[:999], ox.Knn(1, 700)).weights.tolist()) == {1}


def test_knn_on_many_features_is_scikit_learns():
    x, y = RNG.uniform(size=(700, 40)), RNG.normal(size=700)
    scaled = MinMaxScaler().fit(x[:500]).transform(x)
    expected = KNeighborsRegressor().fit(scaled[:500], y[:500]).predict(scaled[500:])
    model = ox.fit(KEY, x[:500], y[:500], ox.Knn(rows=500))
    np.testing.assert_allclose(act(model, x[500:])[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("discrete", [True, False])
def test_knn_is_scikit_learns(discrete):
    target, scaler = CLASSES if discrete else SCORES, MinMaxScaler().fit(OBS[:3000])
    model = ox.fit(KEY, OBS[:3000], target[:3000], ox.Knn(k=4, rows=3100), discrete=discrete)
    peer = (KNeighborsClassifier if discrete else KNeighborsRegressor)(4)
    peer.fit(scaler.transform(OBS[:3000]), target[:3000])
    np.testing.assert_allclose(act(model, FRESH), peer.predict(scaler.transform(FRESH)), atol=1e-5)

    why = model.explain(FRESH[0])
    (distances,), (rows,) = peer.kneighbors(scaler.transform(FRESH[:1]))
    np.testing.assert_array_equal(why.states, OBS[rows])
    np.testing.assert_allclose(why.distances, distances, rtol=1e-4)
    np.testing.assert_allclose(why.actions, target[rows], atol=1e-6)


def test_knn_with_fewer_states_than_neighbours_uses_no_padding():
    model = ox.fit(KEY, [[5.0], [7.0]], [10.0, 20.0], ox.Knn(rows=3))
    assert model([0.0]) == 15


def test_the_svm_is_linear_svc_with_weights():
    weights, scaler = RNG.uniform(0.1, 5, 3000), StandardScaler()
    model = weighted_fit(ox.Svm(cost=0.01), 3000, weights)
    scaled = scaler.fit(OBS[:3000], sample_weight=weights).transform
    peer = LinearSVC(C=0.01, tol=1e-8)
    peer.fit(scaled(OBS[:3000]), CLASSES[:3000], weights / weights.mean())
    np.testing.assert_allclose(model.weights * scaler.scale_, peer.coef_, atol=1e-3)
    assert np.mean(act(model, FRESH) == peer.predict(scaled(FRESH))) > 0.995

    why = model.explain(FRESH[0])
    np.testing.assert_allclose(why.totals, peer.decision_function(scaled(FRESH[:1]))[0], atol=2e-3)
    np.testing.assert_allclose(why.at_centre + why.by_feature.sum(axis=1), why.totals, atol=1e-5)


def test_the_svm_is_linear_svr_on_continuous_actions():
    x, y = StandardScaler().fit_transform(OBS), SCORES[:, 0]
    peer = LinearSVR(C=0.001, loss="squared_epsilon_insensitive", tol=1e-8)
    expected = y.mean() + y.std() * peer.fit(x, (y - y.mean()) / y.std()).predict(x)
    model = ox.fit(KEY, OBS, y, ox.Svm(cost=0.001))
    np.testing.assert_allclose(act(model, OBS)[:, 0], expected, atol=1e-3)


@pytest.mark.slow
def test_planted_oblique_classes_are_recovered_within_any_size():
    planted = np.where(UNIT[:, 0] + UNIT[:, 1] <= 0.3, 2, UNIT[:, 0] - 2 * UNIT[:, 2] > 0)

    def fit(size):
        student = ox.ObliqueTree(size, max_depth=3)
        return ox.simplify(ox.fit(KEY, OBS[:3000], planted[:3000], student, discrete=True))

    rules = fit(12)  # 4 coefficients, 5 uses and 3 actions
    assert (rules.size, len(rules)) == (12, 3)
    assert np.mean(act(rules, FRESH) == planted[3000:]) > 0.99
    assert all(fit(size).size <= size for size in range(1, 12))
    constant = ox.fit(KEY, OBS[:3000], 0 * planted[:3000] + 2, ox.ObliqueTree(12, 3), discrete=True)
    assert "always\n  then a2" in str(ox.simplify(constant))


@pytest.mark.parametrize("student", [ox.Knn(rows=50), ox.Svm()], ids=["knn", "svm"])
def test_a_model_without_rules_is_saved_exactly_and_refuses_export(student, tmp_path):
    model, path = ox.fit(KEY, OBS[:40], CLASSES[:40], student, discrete=True), tmp_path / "m.json"
    ox.save(model, path)
    loaded = ox.load(path)
    assert (str(loaded), loaded.size) == (str(model), model.size)
    for own, its in zip(loaded.explain(FRESH[0]), model.explain(FRESH[0]), strict=True):
        np.testing.assert_array_equal(own, its)
    with pytest.raises(ox.OrcaidError, match="has no rules"):
        ox.export(loaded, tmp_path / "policy.py")
    assert not (tmp_path / "policy.py").exists()

    document = json.loads(path.read_text())
    kind = "knn" if "knn" in document else "svm"
    document[kind]["centre"].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(ox.OrcaidError, match=f"at {kind}.centre: expected 4 numbers"):
        ox.load(path)


@pytest.mark.slow
def test_a_log_of_choices_in_words_or_indices(tmp_path):
    def fit(name, actions=None, names=None):
        stump = ox.AxisTree(max_depth=1)
        return ox.fit(KEY, tmp_path / name, actions, stump, action_names=names, discrete=True)

    level = np.arange(100) % 10
    for name, words in {"words": ("open", "shut"), "indices": "01", "bad": ("0", "1.5")}.items():
        rows = "".join(f"{x},{words[int(x > 6)]}\n" for x in level)
        (tmp_path / f"{name}.csv").write_text("level,valve\n" + rows)
    np.savez(tmp_path / "log.npz", obs=level, actions=level > 6, action_names=["open", "shut"])
    models = [fit("words.csv", ["valve"]), fit("indices.csv", ["valve"]), fit("log.npz")]
    assert [m.spec.action_names[1] for m in models] == ["shut", "a1", "shut"]
    assert all((m([6]), m([7]), m.held_out.agreement) == (0, 1, 1) for m in models)
    reordered = fit("words.csv", ["valve"], ["shut", "ajar", "open"])
    assert (reordered([6]), reordered([7])) == (2, 0)
    with pytest.raises(ox.OrcaidError, match="'open' is not among action_names"):
        fit("words.csv", ["valve"], ["Open", "shut"])
    with pytest.raises(ox.OrcaidError, match=r"whole number .* row 7 \(from 0\) has 1.5"):
        fit("bad.csv", ["valve"])
