"""From a scaled tree to one in raw units whose numbers are short decimals.

This runs inside every fit, so the model that is scored is the model that is printed.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.decimals import round_within
from orcaid_jax.kernels.moments import divide, matmul, weighted_mean
from orcaid_jax.kernels.sampling import sample_within
from orcaid_jax.kernels.search import Split, boundary_centre
from orcaid_jax.students.oblique.growth import node_levels
from orcaid_jax.students.oblique.head import TreeHead
from orcaid_jax.students.oblique.scaling import Scaling

# A split may send this share of its rows the other way: 1% of the model's error, up to a limit.
_FLIP_SHARE, _FLIP_LIMIT = 0.01, 2e-3
_SPLIT_TOLERANCES = np.geomspace(0.3, 1e-6, 12, dtype=np.float32)
_SPLIT_ROWS = 2048


def rounded(key: PRNGKeyArray, tree: Tree, data: Dataset, scaling: Scaling, head: TreeHead) -> Tree:
    """The tree's own errors set how much may change."""
    leaf, errors = tree.leaf(data.obs), head.errors(tree, data)
    slack = head.rounding_slack(errors, scaling)
    gains, offsets = _round_leaves(tree, data, tree.region[leaf], scaling, slack)
    tree = replace(tree, gains=gains, offsets=offsets)
    if not tree.depth:
        return tree
    flips = jnp.minimum(_FLIP_SHARE * errors.mean(), _FLIP_LIMIT)

    def round_node(place: tuple[Split, Array, Array]) -> Split:
        split, node, level = place
        sample, _ = sample_within(key, data, tree.ancestor(leaf, level) == node, _SPLIT_ROWS)
        return _round_split(split, sample, scaling, flips)

    places = Split(tree.weights, tree.thresholds), jnp.arange(len(tree.weights)), node_levels(tree)
    weights, thresholds = jax.lax.map(round_node, places)
    thresholds = jnp.where(tree.splits, thresholds, tree.thresholds)
    return replace(tree, weights=weights, thresholds=thresholds)


def _round_leaves(
    tree: Tree, data: Dataset, region: Array, scaling: Scaling, slack: Float[Array, "*A"]
) -> tuple[Float[Array, "L A F"], Float[Array, "L A"]]:
    totals = jax.ops.segment_sum(data.obs * data.weight[:, None], region, len(tree.region))
    mass = jax.ops.segment_sum(data.weight, region, len(tree.region))
    centre = divide(totals, mass[:, None])[:, None]
    slack /= jnp.sqrt(1 + jnp.count_nonzero(tree.gains, axis=2).astype(jnp.float32))
    exact = divide(tree.gains * scaling.radius[:, None], scaling.std)
    gains = round_within(exact, divide(slack[..., None], scaling.std))
    # The offset makes up for the rounded gains at the region's centre.
    at_centre = (tree.offsets + jnp.sum(tree.gains * centre, axis=2)) * scaling.radius
    offsets = at_centre + scaling.middle - jnp.sum(gains * (scaling.mean + scaling.std * centre), 2)
    return gains, round_within(offsets, slack)


def _round_split(split: Split, sample: Dataset, scaling: Scaling, flips: Array) -> Split:
    """The coarsest rounding that flips few rows. The weightiest coefficient becomes 1 or -1."""
    lead = jnp.argmax(jnp.abs(split.weights))
    unit = divide(scaling.std[lead], jnp.abs(split.weights[lead]))
    margin = unit * (matmul(sample.obs, split.weights) - split.threshold)
    exact = divide(unit * split.weights, scaling.std).at[lead].set(jnp.sign(split.weights[lead]))
    centre = boundary_centre(sample.obs, sample.weight, margin)
    margin_at_centre = unit * (matmul(centre, split.weights) - split.threshold)
    variance = weighted_mean(divide(margin, scaling.std[lead]) ** 2, sample.weight)
    spread = scaling.std[lead] * jnp.sqrt(variance)
    raw = scaling.mean + scaling.std * sample.obs

    def attempt(tolerance: Array) -> tuple[Split, Array]:
        slack = tolerance * spread
        weights = round_within(exact, divide(slack, scaling.std)).at[lead].set(exact[lead])
        threshold = matmul(weights, scaling.mean + scaling.std * centre) - margin_at_centre
        threshold = round_within(threshold, slack)
        moved = matmul(raw, weights) - threshold
        # A state on the plane, such as one held at a wall, could go either way after export.
        magnitude = matmul(jnp.abs(raw) + jnp.abs(scaling.mean), jnp.abs(weights))
        flipped = (jnp.abs(moved) <= 3e-7 * magnitude) | ((moved > 0) != (margin > 0))
        share = divide(matmul(sample.weight, flipped), sample.weight.sum())
        return Split(weights, threshold), share

    attempts, flipped = jax.vmap(attempt)(jnp.asarray(_SPLIT_TOLERANCES))
    best = jnp.argmin(jnp.maximum(flipped, flips))
    return Split(attempts.weights[best], attempts.threshold[best])
