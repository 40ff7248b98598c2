"""Linear heads for the regions: LeafNode in ORCAID's Algorithm 1."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.tree import Tree
from orcaid_jax.numerics.least_squares import eliminate, regress, regress_each
from orcaid_jax.numerics.moments import Moments, group_moments, matmul, moments
from orcaid_jax.students.oblique.scaling import NO_ERROR


def leaf_moments(tree: Tree, data: Dataset) -> Moments:
    rows = jnp.hstack([data.obs, data.target])
    return group_moments(rows, data.weight, tree.leaf(data.obs), len(tree.region))


def fit_heads(
    tree: Tree, regions: Moments, tolerance: Float[Array, ""], size: Float[ArrayLike, ""] | None
) -> Tree:
    """Least squares with backward elimination, for each region and action.

    A feature goes if that adds at most `tolerance` of the head's error, or next to nothing:
    the second test covers the paper's test for a tiny coefficient. With a `size`, only the
    most valuable coefficients of all heads stay.
    """
    _, actions, width = tree.gains.shape
    error, _, price = jax.vmap(eliminate, (0, None))(regions, width)
    limit = tolerance * error + NO_ERROR * regions.weight[:, None]
    price = jnp.where((price > limit[..., None]) & tree.live_regions[:, None, None], price, 0)
    cutoff = jnp.float32(0)
    if size is not None:
        room = size - tree.condition_size - actions * tree.live_regions.sum()
        ranked = jnp.append(jnp.sort(price.ravel(), descending=True), 0)
        cutoff = ranked[jnp.clip(room, 0, price.size).astype(jnp.int32)]
    gains, offsets = jax.vmap(regress_each)(regions, price > cutoff)
    return replace(tree, gains=gains, offsets=offsets)


def through_the_clip(tree: Tree, data: Dataset, bounds: Float[Array, "2 A"]) -> Dataset:
    """Move each target by what the clip cuts off the tree's action.

    A head is then not blamed for passing a bound at which the teacher also sits.
    """
    action = tree.head(tree.leaf(data.obs), data.obs)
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
