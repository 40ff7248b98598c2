"""Cost-complexity pruning, for any tree.

Every unit of size has one complexity penalty. Given that, the best subtree and the coefficients
to keep follow bottom-up. Bisection finds the lowest penalty that meets the budget.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from orcaid_jax.core.pytree import T, take
from orcaid_jax.core.tree import Tree, level_nodes

_LOG_PENALTY_RANGE = (-30.0, 30.0)
_BISECTIONS = 24


class Subtree(NamedTuple):
    size: Float[Array, ""]
    collapsed: Bool[Array, "S"]  # the node becomes a leaf, or lies under one that does


def lowest_penalty(fits: Callable[[Float[Array, ""]], Bool[Array, ""]]) -> Float[Array, ""]:
    def bisect(_: Array, ends: Array) -> Array:
        middle = ends.mean()
        return ends.at[fits(jnp.exp(middle)).astype(jnp.int32)].set(middle)

    ends = jax.lax.fori_loop(0, _BISECTIONS, bisect, jnp.array(_LOG_PENALTY_RANGE, jnp.float32))
    return jnp.exp(ends[1])


def best_subtree(
    tree: Tree,
    leaf_error: Float[Array, "S+L"],
    leaf_size: Int[ArrayLike, "S+L"],
    saliency: Float[Array, "S F"],
    penalty: Float[Array, ""],
) -> Subtree:
    """The pruning with the least error plus penalty times size.

    Each node has the error and size that it would have as a leaf. Dropping a coefficient of a
    split adds its `saliency` to the error.
    """
    splits, below = tree.splits, tree.sides != 0
    uses = jnp.sum(below & splits[:, None], axis=0)
    as_leaf = jnp.column_stack([leaf_error, jnp.float32(leaf_size + uses)])
    kept = saliency > penalty
    own = jnp.column_stack([saliency.sum(axis=1, where=saliency <= penalty), kept.sum(axis=1)])

    best, collapsed = as_leaf[level_nodes(tree.depth)], jnp.zeros_like(splits)
    for nodes in map(level_nodes, reversed(range(tree.depth))):
        left, right = best[::2], best[1::2]
        passed_on = jnp.where(tree.thresholds[nodes, None] >= 0, left, right)
        as_split = jnp.where(splits[nodes, None], left + right + own[nodes], passed_on)
        extra = as_split - as_leaf[nodes]
        collapse = extra[:, 0] + penalty * extra[:, 1] >= 0
        best = jnp.where(collapse[:, None], as_leaf[nodes], as_split)
        collapsed = collapsed.at[nodes].set(collapse)
    inside_collapsed = jnp.any(below[:, : len(splits)] & collapsed[:, None], axis=0)
    return Subtree(best[0, 1], collapsed | inside_collapsed)


def for_every_node(leaves: T, combine: Callable[[T, T], T]) -> T:
    """Statistics of every node from those of the leaves, which come last."""
    levels = [leaves]
    while len(jax.tree.leaves(levels[0])[0]) > 1:
        halves = (take(levels[0], slice(side, None, 2)) for side in (0, 1))
        levels.insert(0, jax.vmap(combine)(*halves))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *levels)


def bypass(tree: Tree, nodes: Bool[ArrayLike, "S"], go_right: Bool[ArrayLike, "S"] = False) -> Tree:
    """Replace splits by a fixed turn."""
    return replace(
        tree,
        weights=jnp.where(jnp.asarray(nodes)[:, None], 0, tree.weights),
        thresholds=jnp.where(nodes, -jnp.float32(go_right), tree.thresholds),
    )
