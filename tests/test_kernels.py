"""The kernels against float64 NumPy and scikit-learn."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from orcaid_jax.kernels.decimals import round_within
from orcaid_jax.kernels.evolution import evolve
from orcaid_jax.kernels.kmeans import kmeans
from orcaid_jax.kernels.least_squares import eliminate, regress, squared_error
from orcaid_jax.kernels.moments import group_moments, mean_and_std, moments
from orcaid_jax.kernels.sampling import sample_rows
from orcaid_jax.kernels.split_error import pack, split_errors, split_slopes

seeds = st.integers(0, 2**31 - 1)
KEY = jax.random.key(0)


def lstsq(x, y, weight):
    """Coefficients with the intercept last, and each target's weighted squared error."""
    root = np.sqrt(weight.astype(float))[:, None]
    design = np.column_stack([x, np.ones(len(x))]) * root
    beta = np.linalg.lstsq(design, y * root, rcond=1e-9)[0]
    return beta, np.sum((design @ beta - y * root) ** 2, axis=0)


def problem(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1200, 5)) @ (np.eye(5) + 0.2 * rng.normal(size=(5, 5)))
    y = np.tanh(x @ rng.normal(size=(5, 2))) + 0.05 * rng.normal(size=(1200, 2))
    weight = rng.random(1200) * (rng.random(1200) < 0.9)
    return rng, np.float32(x), np.float32(y), np.float32(weight)


@jax.jit
def errors_and_slopes(white, y, weight, x, planes, share):
    packed = pack(white, y, weight)
    with mock.patch("orcaid_jax.kernels.split_error._BLOCK_ROWS", 64):
        return *split_errors(packed, x, planes), split_slopes(packed, share[None])[0]


@given(seeds)
def test_split_errors_and_their_slopes_match_least_squares_on_each_side(seed):
    rng, x, y, weight = problem(seed)
    x[:, 3] = x[:, 3] > 0  # constant on each side of one of the splits
    planes = np.vstack([rng.normal(size=(5, 6)), [0, 0, 0, 1, 0, 0.5]])
    left = planes[:, :-1] @ x.T <= planes[:, -1:]
    centred = x - np.average(x, axis=0, weights=weight)
    white = centred @ np.linalg.inv(np.linalg.cholesky(np.cov(x.T, aweights=weight, ddof=0))).T
    white = np.column_stack([white, np.zeros(len(x))])  # a dead component
    expected = [
        sum(lstsq(x[side], y[side], weight[side])[1].mean() for side in (mask, ~mask))
        for mask in left
    ]
    share, direction = rng.uniform(0.1, 0.9, len(x)), rng.normal(size=len(x)) * 1e-4
    errors, counts, slope = errors_and_slopes(white, y, weight, x, planes, share)
    np.testing.assert_array_equal(counts, (left & (weight > 0)).sum(axis=1))
    np.testing.assert_allclose(errors, expected / weight.sum(), rtol=2e-3)

    def blurred(share):
        return sum(lstsq(x, y, weight * side)[1].mean() for side in (share, 1 - share))

    change = (blurred(share + direction) - blurred(share - direction)) / 2 / weight.sum()
    assert slope @ direction == pytest.approx(change, abs=1e-3 * np.abs(slope) @ np.abs(direction))


@jax.jit
def fit_line(x, y, weight):
    rows = moments(jnp.hstack([x, y]), weight)
    line = regress(rows, jnp.ones(x.shape[1], bool))
    return line, squared_error(rows, line)


@given(seeds, st.sampled_from([(1, 0), (1e-3, 5), (1e4, -3e4)]))
def test_leaf_fit_matches_least_squares_even_on_a_narrow_leaf(seed, units):
    _, x, y, weight = problem(seed)
    x = np.float32(x * units[0] + units[1])
    beta, error = lstsq(x - np.float64(units[1]), y, weight)
    line, fitted_error = fit_line(x, y, weight)
    np.testing.assert_allclose(line.gains, beta[:-1].T, rtol=2e-3, atol=1e-3 / units[0])
    np.testing.assert_allclose(fitted_error, error, rtol=2e-3)


def test_constant_and_repeated_features_get_no_coefficient():
    _, x, _, weight = problem(0)
    x[:, 1], x[:, 4] = 0.1, -3 * x[:, 0]
    y = np.column_stack([2 * x[:, 0] - x[:, 2] + 1, np.full(len(x), 4)])
    line, _ = fit_line(x, np.float32(y), weight)
    assert not line.gains[:, [1, 4]].any()
    np.testing.assert_allclose(line.gains, [[2, 0, -1, 0, 0], [0] * 5], atol=1e-5)
    np.testing.assert_allclose(line.offsets, [1, 4], atol=1e-5)


elimination = jax.jit(lambda rows, weight: eliminate(moments(rows, weight), 5))


@given(seeds)
def test_backward_elimination_matches_refitting_from_scratch(seed):
    _, x, y, weight = problem(seed)
    path = elimination(np.hstack([x, y]), weight)

    def error(features):
        return lstsq(x[:, sorted(features)], y, weight)[1][0]

    kept, rises = set(range(5)), np.zeros(5)
    np.testing.assert_allclose(path.error[0], error(kept), rtol=1e-3)
    while kept:
        cheapest = min(kept, key=lambda feature: error(kept - {feature}))
        rises[cheapest] = error(kept - {cheapest}) - error(kept)
        kept.remove(cheapest)
    np.testing.assert_allclose(path.rise[0], rises, rtol=1e-2, atol=1e-2)


def test_group_moments_match_numpy_and_leave_empty_groups_empty():
    rng, x, _, weight = problem(1)
    group = rng.choice([0, 2, 3], len(x), p=[0.8, 0.19, 0.01])
    result = group_moments(jnp.asarray(x), jnp.asarray(weight), jnp.asarray(group), 4)
    assert result.weight[1] == 0
    for g in 0, 2, 3:
        rows, w = x[group == g], weight[group == g]
        np.testing.assert_allclose(result.mean[g], np.average(rows, 0, w), atol=1e-5)
        scatter = np.cov(rows.T, aweights=w, ddof=0) * w.sum()
        np.testing.assert_allclose(result.scatter[g], scatter, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_deviation_neither_overflows_nor_underflows(scale):
    rows = jnp.float32([[1, 0.1], [3, 0.1], [99, 5]]) * scale
    mean, std = mean_and_std(rows, jnp.float32([1, 1, 0]))
    np.testing.assert_allclose([mean[0], std[0], std[1]], [2 * scale, scale, 0], rtol=1e-6)


sample = jax.jit(sample_rows, static_argnums=2)


@given(seeds, st.floats(0, 1))
def test_a_sample_holds_distinct_eligible_rows_that_stand_for_all(seed, share):
    eligible = np.random.default_rng(seed).random(1000) < share
    rows, counts = map(np.asarray, sample(jax.random.key(seed), eligible, 300))
    real = rows[counts > 0]
    assert eligible[real].all()
    assert len(set(real)) == len(real) == min(300, eligible.sum())
    assert counts.sum() == eligible.sum()
    assert (counts[: len(real)] > 0).all()


def test_kmeans_is_as_good_as_scikit_learn_and_ignores_padding():
    points, _ = make_blobs(3000, n_features=4, centers=12, cluster_std=2, random_state=0)
    padded = np.vstack([points, np.full((500, 4), 1e3)])
    centres, sizes = kmeans(KEY, jnp.float32(padded), jnp.arange(3500) < 3000, 20)
    inertia = ((points[:, None] - np.asarray(centres)) ** 2).sum(axis=2).min(axis=1).sum()
    assert sizes.sum() == 3000
    assert inertia < 1.08 * KMeans(20, random_state=0).fit(points).inertia_


def test_the_elbow_finds_the_number_of_blobs():
    points, _ = make_blobs(2000, centers=10 * np.eye(6), cluster_std=0.1, random_state=0)
    _, sizes = kmeans(KEY, jnp.float32(points), jnp.ones(2000, bool), None)
    assert np.count_nonzero(sizes) == 6


def test_kmeans_with_fewer_points_than_clusters():
    centres, sizes = kmeans(KEY, jnp.float32([[0], [1], [9]]), jnp.array([True, True, False]), 5)
    assert sorted(centres[sizes > 0, 0].tolist()) == [0, 1]


def test_evolution_finds_a_constrained_minimum():
    def loss(members):
        return jnp.where(members[:, 0] >= 1, jnp.sum(members**2, axis=1), jnp.inf)

    best = evolve(KEY, loss, 3 * jax.random.normal(KEY, (24, 2)), 80)
    np.testing.assert_allclose(best, [1, 0], atol=0.02)


@given(st.floats(-1e4, 1e4, width=32, allow_subnormal=False), st.floats(0.02, 50))
def test_rounding_gives_the_shortest_decimal_in_reach(value, tolerance):
    rounded = np.float32(round_within(jnp.float32(value), jnp.float32(tolerance)))
    assert abs(rounded - value) <= tolerance * 1.05
    clearly_enough = next(
        d for d in range(-5, 9) if abs(round(value, d) - value) < 0.95 * tolerance
    )
    assert np.float32(round(float(rounded), clearly_enough)) == rounded
