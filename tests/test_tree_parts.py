"""Proposals, adjacency, merging and soft routing, on cases worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import spec_of, tree_of

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.kernels.proposals import plane_through, whitening
from orcaid_jax.students.oblique.formulas import Formulas
from orcaid_jax.students.oblique.head import Batch
from orcaid_jax.students.oblique.leaves import leaf_moments
from orcaid_jax.students.oblique.merging import merge, touching_leaves
from orcaid_jax.students.oblique.scores import Scores
from orcaid_jax.students.oblique.soft_routing import Coefficients, Paths, soft_gradient

RNG = np.random.default_rng(0)
SQUARE = np.float32(RNG.uniform(-1, 1, (4000, 2)))
# x <= 0 splits first. The left half splits at y = 0.5, and the right half at y = -0.5.
BRICKS = tree_of(
    spec_of(2, 1), weights=[[1, 0], [0, 1], [0, 1]], thresholds=[0, 0.5, -0.5], region=range(4)
)
LEGAL = np.column_stack([np.ones(50, bool), np.arange(50) % 4 > 0])
BRICK = np.asarray(BRICKS.leaf(SQUARE))


def data_of(target):
    return Dataset(jnp.asarray(SQUARE), jnp.float32(target)[:, None], jnp.ones(len(SQUARE)))


@jax.jit
def merged_regions(data, max_mse):
    adjacent = touching_leaves(BRICKS, data)
    return merge(BRICKS, leaf_moments(BRICKS, data), adjacent, max_mse)[0].region


def test_a_proposal_passes_through_its_points():
    points = jnp.float32(RNG.normal(size=(4, 4))).at[:, 1].set(0)
    live = jnp.array([True, False, True, True])
    plane = plane_through(points, live)
    np.testing.assert_allclose(points[live] @ plane[:-1], plane[-1], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(plane[:-1]), 1, rtol=1e-5)


def test_points_that_span_no_plane_give_no_nan():
    assert not plane_through(jnp.ones((3, 3)), jnp.ones(3, bool)).any()


def test_whitening_decorrelates_and_zeroes_axes_without_variance():
    x = RNG.normal(size=(500, 3)) @ RNG.normal(size=(3, 3))
    correlations = np.corrcoef(np.column_stack([x, x[:, 0]]).T)
    axes = whitening(jnp.float32(correlations), jnp.array([True, True, True, False]), 4)
    np.testing.assert_allclose(axes.T @ correlations @ axes, np.diag([0, 1, 1, 1]), atol=1e-3)


def test_leaves_that_touch_one_plane_far_apart_are_not_adjacent():
    pairs = np.argwhere(np.triu(touching_leaves(BRICKS, data_of(BRICK))))
    assert pairs.tolist() == [[0, 1], [0, 2], [0, 3], [1, 3], [2, 3]]


@pytest.mark.parametrize(
    ("levels", "noise", "max_mse", "regions"),
    [
        ([0, 5, 9, 0], 0, 1e-6, [0, 1, 2, 0]),  # adjacent, and not siblings
        ([0, 5, 5, 9], 0, 1e-6, [0, 1, 2, 3]),  # alike, but not adjacent
        ([0, 0.2, 50, 90], 0, 0.01, [0, 0, 2, 3]),  # within the error bound
        ([0, 0.2, 50, 90], 0, 1e-4, [0, 1, 2, 3]),
        ([0, 0.2, 50, 90], 1, 1e-4, [0, 0, 2, 3]),  # under 5% worse than before
        ([0, 2, 50, 90], 1, 1e-4, [0, 1, 2, 3]),
    ],
)
def test_merging_criteria(levels, noise, max_mse, regions):
    jitter = noise * np.random.default_rng(1).normal(size=len(SQUARE))
    target = np.float32(levels)[BRICK] + SQUARE[:, 0] + jitter
    assert merged_regions(data_of(target), max_mse).tolist() == regions


def both_squares(reach, outputs, target):
    misses = outputs - target.T[:, None]
    return np.sum(np.sum(reach * misses**2, axis=1) + np.sum(reach * misses, axis=1) ** 2, axis=0)


def root_of_the_likelihood(reach, outputs, target):
    odds = np.exp(outputs) * LEGAL.T[:, None]
    right = np.sum(odds * target.T[:, None], axis=0) / odds.sum(axis=0)
    return -2 * np.sqrt(np.sum(reach * right, axis=0) + 1e-4)


@pytest.mark.parametrize("discrete", [False, True])
def test_the_soft_gradient_matches_finite_differences_in_float64(discrete):
    rng, softness = np.random.default_rng(2), 0.3
    planes, heads = rng.normal(size=(3, 3)), rng.normal(size=(2, 4, 3))
    rows = np.column_stack([SQUARE[:50], np.ones(50)])
    target, weight = rng.normal(size=(50, 2)), rng.uniform(size=50)
    bounds = jnp.float32([[-99, -99], [99, 99]])
    head, by_row = Formulas(bounds), both_squares
    if discrete:
        target = np.eye(2)[rng.integers(2, size=50) * LEGAL[:, 1]]
        head, by_row = Scores(bounds), root_of_the_likelihood

    def error(flat):
        right = 1 / (1 + np.exp(-flat[:9].reshape(3, 3) @ rows.T / softness))
        left = 1 - right
        reach = [left[0] * left[1], left[0] * right[1], right[0] * left[2], right[0] * right[2]]
        outputs = flat[9:].reshape(2, 4, 3) @ rows.T
        return by_row(np.array(reach), outputs, target) @ weight / weight.sum()

    flat = np.append(planes, heads)
    expected = [(error(flat + step) - error(flat - step)) / 2e-6 for step in 1e-6 * np.eye(33)]
    gradient = jax.jit(soft_gradient)(
        Coefficients(jnp.float32(planes), jnp.float32(heads)),
        Paths.of(BRICKS),
        Batch.of(Dataset(*map(jnp.float32, (SQUARE[:50], target, weight)), LEGAL)),
        softness,
        head,
    )
    np.testing.assert_allclose(np.append(*gradient), expected, atol=1e-4)
