"""Linear formulas for the regions: LeafNode in ORCAID's Algorithm 1."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import NO_ERROR, needed_terms, regress, regress_each
from orcaid_jax.kernels.moments import Moments, group_moments, matmul, moments


def leaf_moments(tree: Tree, data: Dataset) -> Moments:
    rows = jnp.hstack([data.obs, data.target])
    return group_moments(rows, data.weight, tree.leaf(data.obs), len(tree.region))


def fit_lines(
    tree: Tree, regions: Moments, tolerance: Float[Array, "#L 1"], size: Float[ArrayLike, ""] | None
) -> Tree:
    """Least squares with backward elimination, for each region and action.

    With a `size`, only the most salient coefficients of all formulas stay.
    """
    tolerance = jnp.broadcast_to(tolerance, (len(tree.region), 1))
    saliency = jax.vmap(needed_terms, (0, None, 0))(regions, tree.gains.shape[2], tolerance)
    kept = affordable(tree, saliency, size)
    gains, offsets = jax.vmap(regress_each)(regions, kept)
    return replace(tree, gains=gains, offsets=offsets)


def affordable(
    tree: Tree, saliency: Float[Array, "L A F"], size: Float[ArrayLike, ""] | None
) -> Bool[Array, "L A F"]:
    """The most salient coefficients of formulas that fit beside the conditions and offsets."""
    saliency = jnp.where(tree.live_regions[:, None, None], saliency, 0)
    if size is None:
        return saliency > 0
    room = size - tree.condition_size - saliency.shape[1] * tree.live_regions.sum()
    ranked = jnp.append(jnp.sort(saliency.ravel(), descending=True), 0)
    return saliency > ranked[jnp.clip(room, 0, saliency.size).astype(jnp.int32)]


def through_the_clip(tree: Tree, data: Dataset, bounds: Float[Array, "2 A"]) -> Dataset:
    """Move each target by what the clip cuts off the tree's action.

    A formula is then not blamed for passing a bound at which the teacher also sits.
    """
    action = tree.outputs(data.obs)
    return replace(data, target=data.target + action - jnp.clip(action, *bounds))


def unclip_linear_actions(data: Dataset, bounds: Float[Array, "2 A"]) -> Dataset:
    """Where an action is exactly one clipped line, take the line: it needs one rule, not three."""

    def unclip(target: Float[Array, "N"], low: Array, high: Array) -> Float[Array, "N"]:
        inside = (target > low + 1e-5) & (target < high - 1e-5)
        rows = moments(jnp.column_stack([data.obs, target]), data.weight * inside)
        gains, offsets = regress(rows, jnp.ones(data.obs.shape[1], bool))
        line = matmul(data.obs, gains[0]) + offsets[0]
        error = matmul(data.weight, (jnp.clip(line, low, high) - target) ** 2)
        return jnp.where((error < NO_ERROR) & inside.any(), line, target)

    targets = jax.lax.map(lambda column: unclip(*column), (data.target.T, *bounds))
    return replace(data, target=targets.T)
