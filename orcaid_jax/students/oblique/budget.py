"""Pruning of splits to a size budget, by cost-complexity.

Every unit of size gets one price. At a given price, the best subtree and the coefficients
worth keeping follow bottom-up. Bisection finds the lowest price that meets the budget.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import take
from orcaid_jax.core.tree import Tree, level_nodes
from orcaid_jax.numerics.least_squares import Elimination, eliminate, regress
from orcaid_jax.numerics.moments import Moments, combine, divide
from orcaid_jax.students.oblique.growth import bypass
from orcaid_jax.students.oblique.leaves import leaf_moments

_LOG_PRICE_RANGE = (-30.0, 30.0)
_BISECTIONS = 24


class _Plan(NamedTuple):
    size: Float[Array, ""]
    collapsed: Bool[Array, "S"]  # the node becomes a leaf


def prune_splits(
    tree: Tree, data: Dataset, bounds: Float[Array, "2 A"], size: Float[ArrayLike, ""]
) -> Tree:
    """Remove subtrees and split coefficients, until the heads can meet what is left of `size`."""
    width = tree.weights.shape[1]
    leaves = leaf_moments(tree, data)
    gains, offsets = jax.vmap(regress, (0, None))(leaves, jnp.ones(width, bool))
    names = jnp.arange(len(tree.region), dtype=jnp.int32)
    dense = replace(tree, region=names, gains=gains, offsets=offsets)
    worth, centres = _coefficient_worth(dense, data, bounds)
    heads = jax.vmap(eliminate, (0, None))(_node_moments(leaves), width)

    def bisect(_: Array, ends: Array) -> Array:
        middle = ends.mean()
        fits = _plan(tree, heads, worth, jnp.exp(middle)).size <= size
        return ends.at[fits.astype(jnp.int32)].set(middle)

    ends = jax.lax.fori_loop(0, _BISECTIONS, bisect, jnp.array(_LOG_PRICE_RANGE, jnp.float32))
    price = jnp.exp(ends[1])
    dropped = jnp.where(worth > price, 0, tree.weights)
    thresholds = tree.thresholds - jnp.sum(dropped * centres, axis=1)
    sparse = replace(tree, weights=tree.weights - dropped, thresholds=thresholds)
    return bypass(sparse, _plan(tree, heads, worth, price).collapsed)


def _node_moments(leaves: Moments) -> Moments:
    """The moments of every node, leaves last."""
    levels = [leaves]
    while len(levels[0].weight) > 1:
        halves = (take(levels[0], slice(side, None, 2)) for side in (0, 1))
        levels.insert(0, jax.vmap(combine)(*halves))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *levels)


def _coefficient_worth(
    tree: Tree, data: Dataset, bounds: Float[Array, "2 A"]
) -> tuple[Float[Array, "S F"], Float[Array, "S F"]]:
    """How much dropping each coefficient would change the actions, and the point to tilt about."""
    splits = len(tree.thresholds)
    leaf = tree.leaf(data.obs)
    action = jnp.clip(tree.head(leaf, data.obs), *bounds)

    def add_level(level: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        worth, centres = totals
        node = tree.ancestor(leaf, level)

        def by_node(values: Array) -> Array:
            return jax.ops.segment_sum(values * data.weight[:, None], node, splits)

        margin = tree.margin(node, data.obs)[:, None]
        other_side = 2 * node + 2 - (margin[:, 0] > 0)
        other = tree.descend(other_side, data.obs, tree.depth - level - 1) - splits
        change = jnp.sum((jnp.clip(tree.head(other, data.obs), *bounds) - action) ** 2, axis=1)
        spread = divide(by_node(margin**2), by_node(jnp.ones_like(margin)))
        near = 1 / (1 + divide(margin**2, 0.01 * spread[node]))
        centres += divide(by_node(near * data.obs), by_node(near))
        tilted = margin - tree.weights[node] * (data.obs - centres[node])
        return worth + by_node(((tilted > 0) != (margin > 0)) * change[:, None]), centres

    worth, centres = tree.over_levels(add_level, (jnp.zeros_like(tree.weights),) * 2)
    worth = jnp.where(tree.weights != 0, worth, -1)
    # A split's last coefficient goes only with the split itself.
    last = (jnp.arange(worth.shape[1]) == jnp.argmax(worth, axis=1)[:, None]) & (worth >= 0)
    return jnp.where(last, jnp.inf, jnp.maximum(worth, 0)), centres


def _plan(tree: Tree, heads: Elimination, worth: Float[Array, "S F"], price: Array) -> _Plan:
    """The pruning with the least error plus price times size."""
    splits, below = tree.splits, tree.sides != 0
    uses = jnp.sum(below & splits[:, None], axis=0)
    kept = heads.price > price
    leaf_error = heads.error.sum(axis=1) + jnp.sum(heads.rise * ~kept, axis=(1, 2))
    leaf_size = kept.sum(axis=(1, 2)) + kept.shape[1] + uses
    as_leaf = jnp.column_stack([leaf_error, leaf_size.astype(jnp.float32)])
    own = jnp.column_stack([worth.sum(axis=1, where=worth <= price), (worth > price).sum(axis=1)])

    best, collapsed = as_leaf[level_nodes(tree.depth)], jnp.zeros_like(splits)
    for nodes in map(level_nodes, reversed(range(tree.depth))):
        left, right = best[::2], best[1::2]
        passed_on = jnp.where(tree.thresholds[nodes, None] >= 0, left, right)
        as_split = jnp.where(splits[nodes, None], left + right + own[nodes], passed_on)
        extra = as_split - as_leaf[nodes]
        collapse = extra[:, 0] + price * extra[:, 1] >= 0
        best = jnp.where(collapse[:, None], as_leaf[nodes], as_split)
        collapsed = collapsed.at[nodes].set(collapse)
    inside_collapsed = jnp.any(below[:, : len(splits)] & collapsed[:, None], axis=0)
    return _Plan(best[0, 1], collapsed | inside_collapsed)
