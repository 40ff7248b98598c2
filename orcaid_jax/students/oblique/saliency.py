"""Pruning of oblique splits and their coefficients, by their saliency."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import Elimination
from orcaid_jax.kernels.moments import divide
from orcaid_jax.students.oblique.head import TreeHead
from orcaid_jax.students.pruning import Subtree, best_subtree, bypass, lowest_penalty


class Saliency(NamedTuple):
    """What dropping each coefficient of a split would cost, and the point it would pivot on."""

    scores: Float[Array, "S F"]
    pivots: Float[Array, "S F"]

    @classmethod
    def of(cls, tree: Tree, data: Dataset, head: TreeHead) -> "Saliency":
        splits = len(tree.thresholds)
        leaf = tree.leaf(data.obs)
        own = tree.leaf_outputs(leaf, data.obs)

        def add_level(level: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            scores, pivots = totals
            node = tree.ancestor(leaf, level)

            def by_node(values: Array) -> Array:
                return jax.ops.segment_sum(values * data.weight[:, None], node, splits)

            margin = tree.margin(node, data.obs)[:, None]
            other_side = 2 * node + 2 - (margin[:, 0] > 0)
            other = tree.descend(other_side, data.obs, tree.depth - level - 1) - splits
            rise = head.rise(own, tree.leaf_outputs(other, data.obs), data)
            spread = divide(by_node(margin**2), by_node(jnp.ones_like(margin)))
            near = 1 / (1 + divide(margin**2, 0.01 * spread[node]))
            pivots += divide(by_node(near * data.obs), by_node(near))
            pivoted = margin - tree.weights[node] * (data.obs - pivots[node])
            return scores + by_node(((pivoted > 0) != (margin > 0)) * rise[:, None]), pivots

        scores, pivots = tree.over_levels(add_level, (jnp.zeros_like(tree.weights),) * 2)
        # A split's last coefficient goes only with the split itself.
        used = tree.weights != 0
        best = jnp.argmax(jnp.where(used, scores, -jnp.inf), axis=1)
        last = (jnp.arange(scores.shape[1]) == best[:, None]) & used
        return cls(jnp.where(last, jnp.inf, jnp.maximum(scores, 0) * used), pivots)

    def sparser(self, tree: Tree, penalty: Float[Array, ""]) -> Tree:
        dropped = jnp.where(self.scores > penalty, 0, tree.weights)
        thresholds = tree.thresholds - jnp.sum(dropped * self.pivots, axis=1)
        return replace(tree, weights=tree.weights - dropped, thresholds=thresholds)


def prune_splits(
    tree: Tree,
    saliency: Saliency,
    nodes: Elimination,
    size: Float[ArrayLike, ""] | None,
    least_penalty: Float[ArrayLike, ""] = 0.0,
) -> Tree:
    """Remove subtrees and split coefficients, until linear leaves can meet the rest of `size`."""

    def at(penalty: Float[Array, ""]) -> Subtree:
        kept = nodes.saliency > penalty
        error = nodes.error.sum(axis=1) + jnp.sum(nodes.rise * ~kept, axis=(1, 2))
        sizes = kept.sum(axis=(1, 2)) + kept.shape[1]
        return best_subtree(tree, error, sizes, saliency.scores, penalty)

    needed = 0 if size is None else lowest_penalty(lambda penalty: at(penalty).size <= size)
    penalty = jnp.maximum(needed, least_penalty)
    return bypass(saliency.sparser(tree, penalty), at(penalty).collapsed)
