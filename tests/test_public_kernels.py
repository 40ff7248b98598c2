"""`ox.kernels` against float64 NumPy and scikit-learn. Cases share shapes, to share programs."""

import inspect
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import orcaid_jax as ox
from orcaid_jax.kernels import find_split, fit_leaf, propose_planes, split_loss

KEY = jax.random.key(0)
ROWS = 600
losses = jax.jit(
    jax.vmap(lambda n, t, x, y, w: split_loss(n, t, x, y, weights=w), (0, 0, None, None, None))
)
UNITS = {
    "plain": lambda x: x,
    "scaled": lambda x: x * [1e-12, 1e15, 1, 1e-3],
    "offset": lambda x: x * [1e-2, 1, 1e3, 1] + [50, -1000, 1e6, 0],
    "constant": lambda x: np.column_stack([x[:, :3], np.full(len(x), 0.1)]),
    "repeated": lambda x: np.column_stack([x[:, :3], -2 * x[:, 0]]),
}
in_any_units = pytest.mark.parametrize(("seed", "units"), [*enumerate(UNITS.values())], ids=UNITS)


def problem(seed, units=UNITS["plain"]):
    """Two linear pieces with noise. A fifth of the rows have weight 0, and are NaN in `padded`."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (ROWS, 4))
    left = x[:, 0] + 0.5 * x[:, 1] <= 0.2
    y = np.where(left[:, None], x[:, :3] @ rng.normal(size=(3, 2)) + 2, x[:, 1:3] - 1)
    y += rng.normal(0, 0.05, y.shape)
    return np.float32(units(x)), np.float32(y), rng.integers(0, 5, ROWS), left


def padded(table, weights):
    return np.where(weights[:, None] > 0, table, np.float32(np.nan))


def regression(x, y, weights):
    """The predictions of scikit-learn, in float64."""
    x = x - np.float64(x[0])
    x /= np.where(x.any(axis=0), x.std(axis=0), 1)
    return LinearRegression().fit(x, np.float64(y), weights).predict(x)


def definition_4(left, x, y, weights):
    sides = [side & (weights > 0) for side in (left, ~left)]
    return sum(
        weights[s] @ np.mean((regression(x[s], y[s], weights[s]) - y[s]) ** 2, axis=1)
        for s in sides
        if s.any()
    ) / sum(weights)


@in_any_units
def test_split_loss_is_definition_4(seed, units):
    x, y, weights, _ = problem(seed, units)
    normals = np.random.default_rng(seed).normal(size=(8, 4)) / (x.std(axis=0) + 1e-6 * abs(x[0]))
    normals[:, 3] *= np.ptp(x[:, 3]) > 0
    along = np.sort(x @ normals.T, axis=0)
    ranks = np.array([-1, 0, 2, 30, 200, 300, 500, 596])  # with an empty side, and tiny ones
    thresholds = (along[ranks, range(8)] + along[ranks + 1, range(8)]) / 2
    thresholds[0] = -np.inf
    expected = [definition_4(left, x, y, weights) for left in normals @ x.T <= thresholds[:, None]]
    found = losses(normals, thresholds, padded(x, weights), padded(y, weights), weights)
    np.testing.assert_allclose(found, expected, rtol=3e-3)
    for scale, offset in (1e-15, 0), (1e15, 0), (1, 3000):
        other = losses(normals, thresholds, x, y * scale + offset, weights * scale)
        np.testing.assert_allclose(other, found * scale**2, rtol=1e-3)


def test_split_loss_maps_over_planes_and_rows_in_either_order():
    x, y, weights, _ = problem(0)
    normals, ys, ends = np.eye(8, 4), np.stack([y, 2 * y]), np.zeros(8)
    expected = np.outer([1, 4], losses(normals, ends, x, y, weights))
    planes_inside = jax.vmap(lambda y: losses(normals, ends, x, y, weights))(ys)
    rows_inside = jax.vmap(
        lambda n: jax.vmap(lambda y: split_loss(n, 0, x, y, weights=weights))(ys)
    )
    np.testing.assert_allclose(planes_inside, expected, rtol=1e-4)
    np.testing.assert_allclose(rows_inside(normals).T, expected, rtol=1e-4)


def test_a_batch_of_planes_costs_one_product_with_the_packed_rows():
    x, y, weights, _ = problem(0)
    program = losses.lower(np.ones((77, 4)), np.ones(77), x, y, weights).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line and "77x" in line]
    products = [line for line in products if not line.endswith("<77xf32>")]  # an unused count
    # The margins, and the sums of the 25 products of each row on the left.
    assert [line.split("-> tensor<")[1] for line in products] == ["77x600xf32>", "77x25xf32>"]


@in_any_units
def test_fit_leaf_is_weighted_least_squares(seed, units):
    x, y, weights, _ = problem(seed, units)
    gains, offsets = fit_leaf(padded(x, weights), padded(y, weights), weights=weights)
    assert (gains.shape, offsets.shape) == ((2, 4), (2,))
    np.testing.assert_allclose(
        x @ np.float64(gains).T + offsets, regression(x, y, weights), atol=5e-3
    )
    assert gains[:, 3].any() == (seed < 3)


def test_fit_leaf_eliminates_as_a_tree_does_and_fits_few_rows_exactly():
    x, y, _, left = problem(0)
    gains, offsets = fit_leaf(x[left], y[left], tolerance=0.05)
    student = ox.ObliqueTree(max_depth=0, refine_steps=0, tolerance=0.05)
    tree = ox.fit(KEY, x[left], y[left], student)
    assert not gains[:, 3].any()
    np.testing.assert_array_equal(gains != 0, tree.gains[0] != 0)
    np.testing.assert_allclose(gains, tree.gains[0], atol=0.02)
    for rows in 1, 2, 3:
        gains, offsets = fit_leaf(x, y, weights=np.arange(ROWS) < rows)
        np.testing.assert_allclose(x[:rows] @ gains.T + offsets, y[:rows], atol=1e-3)


def test_whole_weights_are_repeated_rows_and_lists_of_integers_are_arrays():
    x, y, weights, _ = problem(0)
    x, y = np.int64(100 * x), np.int64(100 * y[:, 0])
    copies = [np.repeat(table, weights, axis=0).tolist() for table in (x, y)]
    for kernel in (
        fit_leaf,
        lambda x, y, **given: [split_loss([1, 0, 0, 0], 20, x, y, **given)],
        lambda x, y, **given: propose_planes(KEY, x, 8, **given),
    ):
        for own, other in zip(kernel(x, y, weights=weights), kernel(*copies), strict=True):
            np.testing.assert_allclose(own, other, rtol=1e-3, atol=1e-4)


@in_any_units
def test_proposals_pass_through_rows_of_positive_weight(seed, units):
    x, _, weights, _ = problem(seed, units)
    normals, thresholds = map(
        np.float64, propose_planes(KEY, padded(x, weights), 64, weights=weights)
    )
    margins = x[weights > 0] @ normals.T - thresholds
    on_plane = np.sum(np.abs(margins) < 2e-3 * margins.std(axis=0), axis=0)
    assert on_plane.min() >= 1
    assert np.median(on_plane) >= (4 if seed < 3 else 3)
    assert np.mean((margins > 0).any(axis=0) & (margins < 0).any(axis=0)) > 0.95


def test_proposals_from_two_rows_are_planes_all_the_same():
    normals, thresholds = propose_planes(KEY, problem(0)[0], 64, weights=np.arange(ROWS) < 2)
    assert normals.any(axis=1).all()
    assert np.isfinite(np.column_stack([normals, thresholds])).all()


@in_any_units
def test_find_split_finds_the_planted_plane_among_decoys_of_little_weight(seed, units):
    x, y, weights, left = problem(seed, units)
    decoys = np.arange(ROWS) % 3 == 0
    y[decoys], weights = 10 * np.sign(x[decoys, 2:3] - x[0, 2]), np.where(decoys, 1e-5, weights)
    normal, threshold = find_split(
        KEY, padded(x, weights), y * 10.0 ** (3 - 3 * seed), weights=weights
    )
    assert np.mean((x @ normal <= threshold) == left) > 0.97


def test_where_no_split_helps_all_rows_go_left():
    x, y, _, _ = problem(0)
    for actions, options in [
        (3 * x[:, :2] + 1, {}),
        (0 * y + 7, {}),
        (y, {"max_mse": 10}),
        (y, {"min_samples": ROWS // 2 + 1}),
        (y, {"weights": np.arange(ROWS) < 39}),
        (y, {"weights": np.zeros(ROWS)}),
    ]:
        assert not np.append(*find_split(KEY, x, actions, **options)).any()


def test_a_node_without_rows_has_no_loss_and_a_leaf_of_zeros():
    x, y, nobody = np.full((ROWS, 4), np.nan), problem(0)[1], np.zeros(ROWS, int)
    assert not np.append(*fit_leaf(x, y, weights=nobody)).any()
    assert not losses(np.ones((8, 4)), np.ones(8), x, y, nobody).any()


def test_find_split_has_the_settings_of_the_tree():
    settings = list(inspect.signature(find_split).parameters.values())[4:]
    assert len(settings) == 9
    assert all(getattr(ox.ObliqueTree(), each.name) == each.default for each in settings)


@pytest.mark.slow
def test_all_run_under_jit_and_vmap_where_bad_input_gives_nan():
    def every(key, x, y, weights):
        plane = find_split(key, x, y, weights=weights)
        loss = split_loss(*plane, x, y, weights=weights)
        return (
            loss,
            *plane,
            *fit_leaf(x, y, weights=weights),
            *propose_planes(key, x, 4, weights=weights),
        )

    x, y, weights, _ = map(np.stack, zip(*map(problem, range(4)), strict=True))
    weights[1, 5], weights[2, 5], x[2, 5, 0], weights[3, 5], x[3, 5] = -1, 1, np.nan, 0, np.inf
    results = jax.jit(jax.vmap(every))(jax.random.split(KEY, 4), x, y, weights)
    assert all(np.isnan(each[1:3]).all() and np.isfinite(each[::3]).all() for each in results)
    assert results[0][::3].max() < 0.05


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fit_leaf([1, 2], [1, 2], weights=[1, -1]), r"weights\[1\] is -1"),
        (lambda: fit_leaf([1, 2], [1, 2], weights=[np.nan, 1]), r"weights\[0\] is nan"),
        (lambda: fit_leaf([1, 2], [1, 2], weights=[1]), "each of the 2 rows"),
        (lambda: fit_leaf([1, np.inf], [1, 2]), r"obs\[1, 0\] is NaN"),
        (lambda: split_loss([1, 1], 0, [1, 2], [1, 2]), r"normal of shape \(1,\)"),
        (lambda: propose_planes(KEY, [1, 2], 0), "count must be"),
        (lambda: find_split(KEY, [1, 2], [1, 2], population=1), "population must be"),
        (lambda: find_split(0, [1, 2], [1, 2]), "key"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        call()


@pytest.mark.slow
def test_the_example_recovers_its_planted_teacher():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "algorithm_1.py"))
    fresh = np.random.default_rng(5).uniform(-1, 1, (5000, 3))
    misses = example["predict"](example["tree"], fresh) - example["teacher"](fresh)
    assert np.mean(np.abs(misses) < 0.1) > 0.98
    assert 3 <= example["count_leaves"](example["tree"]) <= 5
