"""Pruning of oblique splits and their coefficients, by what each is worth."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import Elimination
from orcaid_jax.kernels.moments import divide
from orcaid_jax.students.oblique.losses import Loss
from orcaid_jax.students.pruning import Plan, bypass, lowest_price, plan


class Tilts(NamedTuple):
    """What dropping each coefficient of a split would cost, and the point to tilt it about."""

    worth: Float[Array, "S F"]
    centres: Float[Array, "S F"]

    @classmethod
    def of(cls, tree: Tree, data: Dataset, loss: Loss) -> "Tilts":
        splits = len(tree.thresholds)
        leaf = tree.leaf(data.obs)
        own = tree.head(leaf, data.obs)

        def add_level(level: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            worth, centres = totals
            node = tree.ancestor(leaf, level)

            def by_node(values: Array) -> Array:
                return jax.ops.segment_sum(values * data.weight[:, None], node, splits)

            margin = tree.margin(node, data.obs)[:, None]
            other_side = 2 * node + 2 - (margin[:, 0] > 0)
            other = tree.descend(other_side, data.obs, tree.depth - level - 1) - splits
            rise = loss.rise(own, tree.head(other, data.obs), data.target)
            spread = divide(by_node(margin**2), by_node(jnp.ones_like(margin)))
            near = 1 / (1 + divide(margin**2, 0.01 * spread[node]))
            centres += divide(by_node(near * data.obs), by_node(near))
            tilted = margin - tree.weights[node] * (data.obs - centres[node])
            return worth + by_node(((tilted > 0) != (margin > 0)) * rise[:, None]), centres

        worth, centres = tree.over_levels(add_level, (jnp.zeros_like(tree.weights),) * 2)
        # A split's last coefficient goes only with the split itself.
        used = tree.weights != 0
        best = jnp.argmax(jnp.where(used, worth, -jnp.inf), axis=1)
        last = (jnp.arange(worth.shape[1]) == best[:, None]) & used
        return cls(jnp.where(last, jnp.inf, jnp.maximum(worth, 0) * used), centres)

    def sparser(self, tree: Tree, price: Float[Array, ""]) -> Tree:
        dropped = jnp.where(self.worth > price, 0, tree.weights)
        thresholds = tree.thresholds - jnp.sum(dropped * self.centres, axis=1)
        return replace(tree, weights=tree.weights - dropped, thresholds=thresholds)


def prune_splits(
    tree: Tree,
    tilts: Tilts,
    heads: Elimination,
    size: Float[ArrayLike, ""] | None,
    least_price: Float[ArrayLike, ""] = 0.0,
) -> Tree:
    """Remove subtrees and split coefficients, until linear heads can meet what is left of `size`.

    `heads` has an entry for every node.
    """

    def at(price: Float[Array, ""]) -> Plan:
        kept = heads.price > price
        error = heads.error.sum(axis=1) + jnp.sum(heads.rise * ~kept, axis=(1, 2))
        return plan(tree, error, kept.sum(axis=(1, 2)) + kept.shape[1], tilts.worth, price)

    needed = 0 if size is None else lowest_price(lambda price: at(price).size <= size)
    price = jnp.maximum(needed, least_price)
    return bypass(tilts.sparser(tree, price), at(price).collapsed)
