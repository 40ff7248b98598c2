"""`ox.fit` on functions whose rules are known. All cases share shapes, to share programs."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal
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
@pytest.mark.parametrize("outlier", [1e4, 1e9])
def test_one_outlier_row_does_not_spoil_the_rules(student, outlier):
    x = states(0)
    x[0] = outlier
    rules = ox.simplify(ox.fit(KEY, x, linear(x), student))
    np.testing.assert_allclose(act(rules, states(1)), linear(states(1)), atol=0.02)


def plant(kind, rng, x, count):
    """Sets a few rows apart, in place, and says which."""
    rare = np.roll(np.arange(len(x)) < count, rng.integers(len(x)))
    if kind == "flag":
        x[:, 3] = rare
    elif kind == "alarm":
        x[:, 3] = np.where(rare, rng.uniform(20, 100, len(x)), x[:, 3] / 100)
    elif kind == "tail":
        x[rare, 0] = rng.uniform(1.1, 1.2, count)
    elif kind == "corner":
        x[:, 0] -= 0.3 * (x[:, :2] > 0.75).all(axis=1)
        x[rare, :2] = rng.uniform(0.9, 1, (count, 2))
    elif kind == "gap between two features":
        x[:, 3] = x[:, 2] + x[:, 3] / 50 + rare * 0.3
    return rare


RARE_KINDS = "flag", "alarm", "tail", "corner", "gap between two features"


@pytest.mark.parametrize("seed", range(len(RARE_KINDS)))
def test_ten_rows_of_their_own_behaviour_get_a_rule_beside_an_outlier(seed):
    def logged(count):
        x = rng.uniform(-1, 1, (ROWS, 4))
        rare = plant(RARE_KINDS[seed], rng, x, count)
        return x, np.where(rare[:, None], [-5, 10], linear(x)), rare

    rng, size = np.random.default_rng(seed), (None, 30)[seed % 2]
    (x, y, _), (fresh, right, rare) = logged(10), logged(200)
    x[7, 2], y[9, 0] = 99999, 99999
    noisy = y + rng.normal(0, 0.05, y.shape)
    rules = ox.simplify(ox.fit(jax.random.key(seed), x, noisy, replace(REFINED, max_size=size)))
    near = np.abs(act(rules, fresh) - right).max(axis=1) < 0.2
    assert len(rules) == 2
    assert rules.size <= 30
    assert near[rare].mean() > 0.95
    assert near[~rare].mean() > 0.998


def test_a_rare_rule_keeps_its_place_in_a_tight_budget():
    x = states(0)
    rare = plant("flag", np.random.default_rng(0), x, 10)
    y = np.where(rare[:, None], [1.5, 0], smooth(x))  # worth less than the next common split
    rules = ox.simplify(ox.fit(KEY, x, y, replace(REFINED, max_size=20)))
    assert rules.size <= 20
    np.testing.assert_allclose(act(rules, x[rare]), y[rare], atol=0.01)


def test_a_rare_formula_is_kept():
    x = states(0)
    rare = plant("flag", np.random.default_rng(0), x, 10)
    y = np.column_stack([np.where(rare, -3, 3) * x[:, 0], x[:, 1]])
    np.testing.assert_allclose(act(ox.simplify(ox.fit(KEY, x, y, REFINED)), x), y, atol=0.02)


def test_the_transients_of_settling_episodes_count_in_full():
    def law(x):
        return np.column_stack([-2 * x[:, 0] - x[:, 1], 3 * x[:, 2]])

    rng = np.random.default_rng(0)
    decay = np.where(np.arange(200) < 10, 0.6 ** np.arange(200), 0)[:, None]
    x = (rng.normal(size=(20, 1, 4)) * decay + rng.normal(0, 1e-4, (20, 200, 4))).reshape(-1, 4)
    rules = ox.simplify(ox.fit(KEY, x, law(x) + rng.normal(0, 0.02, (ROWS, 2)), REFINED))
    assert len(rules) == 1
    np.testing.assert_allclose(act(rules, states(1)), law(states(1)), atol=0.05)


def drifting(rng, shape):
    return signal.lfilter([0.14], [1, -0.99], rng.normal(size=shape), axis=0)


NOISES = {
    "normal": lambda rng, x: rng.normal(size=(ROWS, 2)),
    "heavy tails": lambda rng, x: rng.standard_t(2.5, (ROWS, 2)),
    "uneven": lambda rng, x: rng.normal(size=(ROWS, 2)) * np.where(x[:, 3:] > 0.8, 8, 1),
    "drifting": lambda rng, x: drifting(rng, (ROWS, 2)),
}


@pytest.mark.parametrize(("seed", "kind"), enumerate(NOISES))
def test_noise_adds_no_rule_and_no_term(seed, kind):
    rng, student = np.random.default_rng(seed), replace(REFINED, max_size=None)
    x = drifting(rng, (ROWS, 4)) if kind == "drifting" else states(seed)
    noise = 0.05 * NOISES[kind](rng, x)
    alone, on_a_line = (ox.simplify(ox.fit(KEY, x, y, student)) for y in (noise, noise + linear(x)))
    assert (len(alone), len(on_a_line)) == (1, 1)
    assert not alone.gains.any()
    assert (on_a_line.gains[0] != 0).tolist() == [[1, 0, 1, 0], [0, 1, 0, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(RARE_KINDS)))
def test_a_rare_choice_gets_a_rule_and_wrong_labels_get_none(seed):
    def fit(x, choices, size):
        student, names = replace(REFINED, max_size=size), ["go", "coast", "brake"]
        return ox.simplify(ox.fit(KEY, x, choices, student, discrete=True, action_names=names))

    rng, x, fresh = np.random.default_rng(seed), states(seed), states(99)
    rare, fresh_rare = plant(RARE_KINDS[seed], rng, x, 10), plant(RARE_KINDS[seed], rng, fresh, 200)
    rules = fit(
        x, np.where(rare, 2, (x[:, 1] > 0) ^ (rng.random(ROWS) < 0.05)), (None, 20)[seed % 2]
    )
    right = act(rules, fresh) == np.where(fresh_rare, 2, fresh[:, 1] > 0)
    assert rules.size <= 20
    assert right[fresh_rare].mean() > 0.95
    assert right.mean() > 0.99
    assert len(fit(x, rng.choice(3, ROWS, p=[0.6, 0.39, 0.01]), None)) == 1


@pytest.mark.slow
def test_a_rare_choice_does_not_take_the_place_of_the_only_common_split():
    x, names = states(0), ["go", "coast", "brake"]
    choices = np.where(plant("flag", np.random.default_rng(0), x, 10), 2, x[:, 1] > 0)
    for size, wrong in (9, 10), (10, 0):
        student = replace(REFINED, max_size=size)
        tree = ox.fit(KEY, x, choices, student, discrete=True, action_names=names)
        assert np.sum(act(tree, x) != choices) in range(wrong, wrong + 8)


def test_a_feature_that_float32_blurs_is_refused_where_the_actions_need_it():
    def fit(offset, y):
        names = ["a", "b", "lon", "d"]
        return ox.fit(KEY, x * [1, 1, 2e-4, 1] + [0, 0, offset, 0], y, GREEDY, feature_names=names)

    x = states(0)
    for offset, y in (-122.4, linear(x)), (-122.4, planted(x)), (1e9, linear(x)):
        with pytest.raises(
            ox.OrcaidError, match=r"'lon'.*subtract a reference such as (-122|1000)"
        ):
            fit(offset, y)
    assert ox.simplify(fit(0, linear(x))).size == 4
    assert ox.simplify(fit(-122.4, x[:, :2])).size == 2


def test_a_buffer_of_one_environment_is_a_table():
    x = states(0)
    assert ox.simplify(ox.fit(KEY, x[:, None], linear(x)[:, None], GREEDY)).size == 4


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


def test_new_data_keys_names_and_float_settings_compile_nothing():
    ox.fit(jax.random.key(0), states(0), smooth(states(0)), REFINED)
    other = replace(REFINED, max_size=20.0, max_mse=1, min_samples=np.int64(50), tolerance=0.1)
    with compilations() as compiled:
        ox.fit(jax.random.key(1), states(1), linear(states(1)), other, feature_names=[*"pqrs"])
    assert not compiled


def error(model, x, y, weights=None):
    return np.average(np.mean((np.asarray(model(x)) - y) ** 2, axis=1), weights=weights)


def arrays(tree):
    return np.concatenate([np.ravel(x) for x in (tree.weights, tree.thresholds, tree.gains)])


@both
def test_rows_of_no_weight_may_hold_anything_and_the_scale_of_weights_is_nothing(student):
    rng, x = np.random.default_rng(0), states(0)
    y, weights = planted(x), rng.integers(0, 3, ROWS)
    tree = ox.fit(KEY, x, y, student, weights=weights)
    x[weights == 0], y[weights == 0] = np.nan, 1e30
    with compilations() as compiled:
        other = ox.fit(KEY, x, y, student, weights=weights * 3e-70)
    assert not compiled
    np.testing.assert_array_equal(arrays(other), arrays(tree))
    assert np.mean(np.abs(tree(states(1)) - planted(states(1))) < 0.1) > 0.98


def test_weighted_noise_adds_no_term_and_light_rows_of_another_law_add_no_rule():
    rng, x = np.random.default_rng(1), states(1)
    light = rng.random(ROWS) < 0.6
    y = np.where(light[:, None], planted(x), linear(x) + rng.normal(0, 0.05, (ROWS, 2)))
    weights = np.where(light, 1e-9, rng.lognormal(0, 1, ROWS))
    rules = ox.simplify(ox.fit(KEY, x, y, replace(REFINED, max_size=None), weights=weights))
    assert (len(rules), rules.size) == (1, 4)


@pytest.mark.parametrize(("weight", "count"), [(0, 1), (1e-3, 1), (1, 2), (400, 2)])
def test_ten_rows_get_a_rule_unless_they_weigh_little(weight, count):
    x, rare = states(0), np.arange(ROWS) % 400 == 7
    x[:, 3] = rare
    y = np.where(rare[:, None], [-5, 10], linear(x) + states(1)[:, :2] / 10)
    rules = ox.simplify(ox.fit(KEY, x, y, REFINED, weights=np.where(rare, weight, 1)))
    assert len(rules) == count
    assert count == 1 or np.abs(rules(x[rare]) - y[rare]).max() < 0.05


@both
def test_a_start_keeps_a_split_that_the_new_rows_are_too_few_to_find(student):
    x, some = states(0), np.arange(ROWS) < 70
    start = ox.fit(KEY, x, planted(x), student)
    student, fresh = replace(student, min_samples=20), states(2)
    cold = ox.fit(KEY, states(1), planted(states(1)) + 1, student, weights=some)
    warm = ox.fit(KEY, states(1), planted(states(1)) + 1, student, weights=some, start=start)
    assert error(warm, fresh, planted(fresh) + 1) < 0.7 * error(cold, fresh, planted(fresh) + 1)


@both
def test_a_start_never_beats_the_result_and_never_breaks_the_size(student):
    x, y = states(0), smooth(states(0))
    start = ox.fit(KEY, x, y, student)
    timid = ox.fit(KEY, x, y, replace(student, max_mse=10.0), start=start)
    assert error(timid, x, y) <= error(start, x, y)
    other_law = ox.fit(KEY, x, planted(x), student, start=start)
    assert np.mean(np.abs(other_law(x) - planted(x)) < 0.1) > 0.98
    if student.max_size:
        assert ox.fit(KEY, x, y, replace(student, max_size=12), start=start).size <= 12


def test_a_shallower_start_grows_and_hands_on_its_names():
    x = states(0)
    start = ox.fit(KEY, x, planted(x), GREEDY, feature_names=[*"abcd"])
    first = {"weights": start.weights[:1], "thresholds": start.thresholds[:1]}
    leaves = {"gains": start.gains[:2], "offsets": start.offsets[:2], "shares": start.shares[:2]}
    stump = replace(start, region=jnp.arange(2), **first, **leaves)
    tree = ox.fit(KEY, x, planted(x), GREEDY, start=stump, action_names=["u", "v"])
    assert (tree.spec.feature_names, tree.spec.action_names) == ((*"abcd",), ("u", "v"))
    assert np.mean(np.abs(tree(x) - planted(x)) < 0.1) > 0.98


def test_a_start_that_does_not_suit_is_named():
    x = states(0)
    start = ox.fit(KEY, x, planted(x), GREEDY, feature_names=[*"abcd"])
    for change, cause in [
        ({"start": ox.simplify(start)}, "not a RuleSet; for rules"),
        ({"start": jax.tree.map(lambda leaf: leaf[None], start)}, "batch of models"),
        ({"start": replace(start, status=jnp.int32(ox.Status.OVERFLOW))}, "too large"),
        ({"obs": x[:, :3]}, "start is for 4 features"),
        ({"feature_names": [*"bacd"]}, "'a' in place 0"),
        ({"student": replace(GREEDY, max_depth=2)}, "max_depth=3"),
        ({"student": ox.Svm()}, "pass the student that it was fitted with"),
    ]:
        with pytest.raises(ox.OrcaidError, match=cause):
            ox.fit(
                KEY, **{"obs": x, "actions": planted(x), "student": GREEDY, "start": start} | change
            )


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
