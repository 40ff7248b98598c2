"""Trees whose leaves hold one action, a ranking of actions, or constant values."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import divide
from orcaid_jax.students.pruning import bypass, for_every_node, lowest_price, plan


class Heads(NamedTuple):
    """What each node would do as a leaf, leaves last."""

    offsets: Float[Array, "S+L A"]
    errors: Float[Array, "S+L"]  # weighted sums, less a part that every pruning has


def ranked_actions(tree: Tree, data: Dataset) -> Heads:
    """The commonest choice or, with masks, a ranking by how often each is chosen where legal."""
    leaf = tree.leaf(data.obs)

    def by_node(flags: Bool[Array, "N A"]) -> Float[Array, "S+L A"]:
        leaves = jax.ops.segment_sum(flags * data.weight[:, None], leaf, len(tree.region))
        return for_every_node(leaves, jnp.add)

    chosen = by_node(data.target > 0)
    if not tree.spec.masked:
        best = jax.nn.one_hot(chosen.argmax(axis=1), chosen.shape[1], dtype=jnp.float32)
        return Heads(best, -chosen.max(axis=1))
    place = jnp.argsort(jnp.argsort(-divide(chosen, by_node(data.target >= 0)), axis=1), axis=1)
    # The ranking ends with the first action that was always legal.
    last = place.min(axis=1, where=by_node(data.target < 0) == 0, initial=place.shape[1])
    ranked = jnp.minimum(last + 1, jnp.sum(chosen > 0, axis=1))
    ranks = jnp.float32(jnp.maximum(ranked[:, None] - place, 0))

    def add_level(level: Array, errors: Array) -> Array:
        node = tree.ancestor(leaf, level)
        taken = jnp.where(data.target >= 0, ranks[node], -1).argmax(axis=1)
        return errors.at[node].add(data.weight * (taken != data.target.argmax(axis=1)))

    return Heads(
        ranks, jax.lax.fori_loop(0, tree.depth + 1, add_level, jnp.zeros_like(ranks[:, 0]))
    )


def mean_actions(tree: Tree, data: Dataset) -> Heads:
    columns = jnp.column_stack([jnp.ones_like(data.weight), data.target]) * data.weight[:, None]
    leaves = jax.ops.segment_sum(columns, tree.leaf(data.obs), len(tree.region))
    mass, sums = jnp.split(for_every_node(leaves, jnp.add), [1], axis=1)
    return Heads(divide(sums, mass), -jnp.sum(sums * divide(sums, mass), axis=1))


def pruned(
    tree: Tree,
    heads: Heads,
    worth: Float[Array, "S F"],
    size: Float[ArrayLike, ""] | None,
    least_price: Float[ArrayLike, ""],
    sparser: Callable[[Float[Array, ""]], Tree] | None = None,
) -> Tree:
    """The tree with these heads, within `size`. `sparser` drops the coefficients below a price."""
    splits, leaves = len(tree.thresholds), len(tree.region)
    # Leaves with one head share a rule, so between whole actions a leaf costs only its conditions.
    head_size = 0 if tree.spec.free_choice else jnp.count_nonzero(heads.offsets, axis=1)

    def at(price: Float[Array, ""]) -> Tree:
        collapsed = plan(tree, heads.errors, head_size, worth, price).collapsed
        is_leaf = jnp.append(collapsed, jnp.ones(leaves, bool))[:, None]
        holds = jnp.vstack([tree.leaf_sides != 0, jnp.eye(leaves, dtype=bool)])
        offsets = heads.offsets[jnp.argmax(is_leaf & holds, axis=0)]
        region = jnp.argmax(jnp.all(offsets == offsets[:, None], axis=2), axis=1)
        cut = bypass(sparser(price) if sparser else tree, collapsed[:splits])
        gains = jnp.zeros_like(tree.gains)
        return replace(cut, region=region.astype(jnp.int32), gains=gains, offsets=offsets)

    price = 0 if size is None else lowest_price(lambda price: at(price).size <= size)
    return at(jnp.maximum(price, least_price))
