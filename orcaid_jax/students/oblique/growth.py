"""Greedy growth, level by level: BuildNode in ORCAID's Algorithm 1."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.search import SearchSettings, split_node
from orcaid_jax.students.pruning import bypass


def grow(
    key: PRNGKeyArray,
    tree: Tree,
    data: Dataset,
    keep: Int[ArrayLike, ""],
    depth: Int[ArrayLike, ""],
    settings: SearchSettings,
) -> Tree:
    """Keep the first `keep` levels of splits, and grow new ones down to `depth`."""

    def grow_level(level: Array, tree: Tree) -> Tree:
        node_of_row = tree.ancestor(tree.leaf(data.obs), level)

        def grow_node(node: Array, tree: Tree) -> Tree:
            node_key = jax.random.fold_in(key, node)
            weights, threshold = split_node(node_key, data, node_of_row == node, settings)
            return replace(
                tree,
                weights=tree.weights.at[node].set(weights),
                thresholds=tree.thresholds.at[node].set(threshold),
            )

        return jax.lax.fori_loop((1 << level) - 1, (2 << level) - 1, grow_node, tree)

    cleared = bypass(tree, node_levels(tree) >= keep)
    return jax.lax.fori_loop(jnp.int32(keep), jnp.int32(depth), grow_level, cleared)


def node_levels(tree: Tree) -> Int[np.ndarray, "S"]:
    return np.abs(tree.sides[:, : len(tree.thresholds)]).sum(axis=0, dtype=np.int32)


def without_starved_leaves(tree: Tree, data: Dataset, fewest: Float[Array, ""]) -> Tree:
    """Bypass the splits that new data or refinement left with too few rows on one side."""
    rows = jnp.bincount(tree.leaf(data.obs), (data.weight > 0) * 1, length=len(tree.region))
    left, right = (jnp.sum(rows * (tree.leaf_sides == side), axis=1) for side in (-1, 1))
    return bypass(tree, jnp.minimum(left, right) < fewest, right > left)
