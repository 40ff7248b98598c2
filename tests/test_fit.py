"""`ox.fit` on functions whose rules are known. All cases share shapes, to share programs."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from support import act, compilations

import orcaid_jax as ox

KEY = jax.random.key(0)
ROWS = 4000
GREEDY = ox.ObliqueTree(max_depth=3, refine_steps=0)
REFINED = ox.ObliqueTree(max_depth=3, max_size=1000)
both = pytest.mark.parametrize("student", [GREEDY, REFINED], ids=["greedy", "refined"])


def states(seed, reach=1.0):
    return np.random.default_rng(seed).uniform(-reach, reach, (ROWS, 4))


def planted(x):
    """Three regions. The last feature plays no part."""
    a, b, c, _ = x.T
    first, second = a + 0.5 * b <= 0.2, b - c <= -0.3
    heads = [[2 * a + 3, -c], [b - 3, 2 + 0 * c], [0.5 * c, a + b - 2]]
    return np.where(first, np.where(second, heads[0], heads[1]), heads[2]).T


def smooth(x):
    return np.column_stack([np.sin(3 * x[:, 0] + 2 * x[:, 1]), x[:, 2] * x[:, 3]])


def linear(x):
    return np.column_stack([0.5 * x[:, 0] - 1.25 * x[:, 2] + 3, 40 * x[:, 1]])


def rules_for(function, student, seed=0, seen=lambda x: x):
    x = states(seed)
    return ox.simplify(ox.fit(jax.random.key(seed), seen(x), function(x), student))


def share_right(rules, function, x, seen=lambda x: x):
    return np.mean(np.abs(act(rules, seen(x)) - function(x)).max(axis=1) < 0.1)


@both
@pytest.mark.parametrize("seed", range(4))
def test_a_planted_oblique_function_is_recovered(student, seed):
    rules = rules_for(planted, student, seed)
    assert share_right(rules, planted, states(99)) > 0.985
    assert share_right(rules, planted, states(99, reach=1.15)) > 0.97
    assert rules.shares[:3].sum() > 0.97


def test_the_planted_rules_come_back_term_for_term():
    rules = rules_for(planted, replace(REFINED, max_size=21))
    assert (len(rules), rules.size) == (3, 19)
    planes = np.column_stack([rules.weights, rules.thresholds])
    planes /= np.array([planes[0, 0], planes[1, 1]])[:, None]
    np.testing.assert_allclose(planes, [[1, 0.5, 0, 0, 0.2], [0, 1, -1, 0, -0.3]], atol=0.02)


@both
def test_a_linear_teacher_gives_its_own_formula(student):
    rules = rules_for(linear, student)
    assert (len(rules), rules.size) == (1, 4)
    assert rules.gains.tolist() == [[[0.5, 0, -1.25, 0], [0, 40, 0, 0]]]
    assert rules.offsets.tolist() == [[3, 0]]


@both
def test_a_constant_teacher_gives_its_constant(student):
    rules = rules_for(lambda x: np.tile([0.3, 0], (len(x), 1)), student)
    assert rules.size == 1
    assert (act(rules, states(1, reach=50)) == np.float32([0.3, 0])).all()


@both
@pytest.mark.parametrize(
    "seen",
    [
        lambda x: np.column_stack([x[:, :3], np.full(len(x), 0.1)]),
        lambda x: np.column_stack([x[:, :3], x[:, 0]]),
        lambda x: np.column_stack([x[:, :3], x[:, 0] - 2 * x[:, 1]]),
        lambda x: x * [1e-12, 1e15, 1, 1e-3],
        lambda x: x * [1e-2, 1, 1e3, 1] + [50, -1000, 1e6, 0],
    ],
    ids=["constant", "repeated", "collinear", "scaled", "offset"],
)
def test_awkward_features_give_the_same_behaviour(student, seen):
    rules = rules_for(planted, student, seen=seen)
    assert share_right(rules, planted, states(99, reach=1.1), seen) > 0.98


@both
def test_a_binary_feature_is_split_on_alone(student):
    def seen(x):
        return np.column_stack([x[:, :3], x[:, 3] > 0.8])

    rules = rules_for(lambda x: np.where(x[:, 3:] > 0.8, -linear(x), linear(x)), student, 0, seen)
    assert rules.weights.tolist() == [[0, 0, 0, 1]]
    assert 0 < rules.thresholds[0] < 1
    np.testing.assert_allclose(rules.shares, [0.9, 0.1], atol=0.02)


@both
@pytest.mark.parametrize("stray", [1e4, 1e9])
def test_one_stray_row_does_not_spoil_the_rules(student, stray):
    x = states(0)
    x[0] = stray
    rules = ox.simplify(ox.fit(KEY, x, linear(x), student))
    np.testing.assert_allclose(act(rules, states(1)), linear(states(1)), atol=0.02)


def test_growth_stops_at_the_depth_the_error_or_the_row_count():
    assert len(rules_for(smooth, GREEDY)) == 8
    assert len(rules_for(smooth, replace(GREEDY, max_mse=1.0))) == 1
    assert len(rules_for(smooth, replace(GREEDY, min_samples=ROWS // 2 + 1))) == 1
    assert rules_for(smooth, replace(GREEDY, min_samples=900)).shares.min() >= 0.99 * 900 / ROWS


def test_the_size_budget_holds_and_more_size_buys_less_error():
    errors = []
    for budget in 2, 5, 12, 25, 50, 100:
        rules = rules_for(smooth, replace(REFINED, max_size=budget))
        assert rules.size <= budget
        errors.append(np.mean((act(rules, states(9)) - smooth(states(9))) ** 2))
    assert errors[0] > errors[2] > errors[3] > errors[4] > errors[5]


def test_refinement_lowers_the_held_out_error():
    def network(x):
        rng = np.random.default_rng(0)
        return np.maximum(x @ rng.normal(size=(4, 6)) + 0.3, 0) @ rng.normal(size=(6, 2))

    greedy, refined = (
        np.mean((act(rules_for(network, student), states(9)) - network(states(9))) ** 2)
        for student in (GREEDY, REFINED)
    )
    assert refined < 0.9 * greedy


@both
def test_numbers_are_short_and_the_rules_act_as_the_tree_does(student):
    tree = ox.fit(KEY, states(0), smooth(states(0)), student)
    rules = ox.simplify(tree)
    numbers = np.concatenate([np.ravel(x) for x in (rules.weights, rules.thresholds, rules.gains)])
    digits = [next(n for n in range(1, 10) if np.float32(f"{x:.{n}g}") == x) for x in numbers if x]
    assert max(digits) <= 5
    assert np.median(digits) <= 3
    np.testing.assert_allclose(act(rules, states(3, 5)), act(tree, states(3, 5)), atol=1e-5)


def test_new_data_keys_and_float_settings_compile_nothing():
    ox.fit(jax.random.key(0), states(0), smooth(states(0)), REFINED)
    other = replace(REFINED, max_size=20.0, max_mse=1, min_samples=np.int64(50), tolerance=0.1)
    with compilations() as compiled:
        ox.fit(jax.random.key(1), states(1), linear(states(1)), other)
    assert not compiled


@pytest.mark.slow
def test_one_feature_one_action_and_a_handful_of_rows():
    tree = ox.fit(KEY, [0, 1, 2], [1, 3, 5], ox.ObliqueTree(max_depth=0), action_bounds=(0, 6))
    assert act(ox.simplify(tree), [[-9], [0.5], [9]]).tolist() == [[0], [2], [6]]


@pytest.mark.slow
def test_among_hundreds_of_features_the_few_that_matter_are_found():
    x = np.random.default_rng(0).normal(size=(1500, 300))
    student = ox.ObliqueTree(max_depth=0, refine_steps=0, max_features=8)
    rules = ox.simplify(ox.fit(KEY, x, 2 * x[:, 7] - x[:, 150] + 0.25 * x[:, 299], student))
    assert rules.size == 3
    assert rules.gains[0, 0, [7, 150, 299]].tolist() == [2, -1, 0.25]


@pytest.mark.slow
def test_by_default_a_fit_sees_every_feature():
    x = np.random.default_rng(0).normal(size=(1500, 100))
    student = ox.ObliqueTree(max_depth=0, refine_steps=0)
    assert (ox.fit(KEY, x, x.sum(axis=1), student).gains == 1).all()


def test_a_nan_under_jit_is_carried_out_and_never_becomes_rules():
    student = ox.ObliqueTree(max_depth=0, refine_steps=0)
    tree = jax.jit(lambda y: ox.fit(KEY, np.arange(3.0), y, student))(np.float32([1, np.nan, 2]))
    assert np.isnan(tree(np.ones(1))).all()
    with pytest.raises(ox.OrcaidError, match="NaN"):
        ox.simplify(tree)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"obs": [[0, 1], [np.nan, 2]]}, r"obs\[1, 0\] is NaN"),
        ({"actions": [1, 1e300]}, r"actions\[1, 0\] is NaN, infinite or too large"),
        ({"actions": [1, 2, 3]}, "same number of rows"),
        ({"obs": np.zeros((2, 2, 2))}, r"shape \(2, 2, 2\)"),
        ({"obs": [["a", "b"]] * 2}, "array of numbers"),
        ({"obs": np.zeros((2, 2000))}, "1 to 1024 features"),
        ({"feature_names": ["a"]}, "2 feature names"),
        ({"feature_names": ["a", "a"]}, "named 'a'"),
        ({"feature_names": ["a", "b\nimport os"]}, "one line"),
        ({"action_bounds": (1, -1)}, "low bound 1.0 and high bound -1.0"),
        ({"student": ox.ObliqueTree(max_depth=30)}, "max_depth"),
        ({"student": ox.ObliqueTree(max_size=0)}, "max_size"),
        ({"student": ox.ObliqueTree(max_mse=np.nan)}, "max_mse"),
        ({"student": ox.ObliqueTree}, "student must be an object"),
        ({"key": 0}, "random key"),
    ],
)
def test_bad_input_is_named(change, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.fit(**{"key": KEY, "obs": [[0, 1], [1, 2]], "actions": [1, 2]} | change)
