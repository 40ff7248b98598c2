"""Trees whose leaves hold one action, a ranking of actions, or constant values."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree
from orcaid_jax.numerics.moments import divide
from orcaid_jax.students.pruning import bypass, for_every_node, lowest_price, plan


class Heads(NamedTuple):
    """What each node would do as a leaf, leaves last."""

    offsets: Float[Array, "S+L A"]
    errors: Float[Array, "S+L"]  # weighted sums, less a part that every pruning has


def ranked_actions(tree: Tree, data: Dataset) -> Heads:
    """The commonest choice. Where it may be illegal, all that occur, scored by their rank."""
    chosen = jnp.maximum(data.target, 0) * data.weight[:, None]
    mass = for_every_node(
        jax.ops.segment_sum(chosen, tree.leaf(data.obs), len(tree.region)), jnp.add
    )
    return Heads(_ranks(mass, tree.spec), -mass.max(axis=1))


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


def _ranks(mass: Float[Array, "S+L A"], spec: Spec) -> Float[Array, "S+L A"]:
    place = jnp.argsort(jnp.argsort(-mass, axis=1), axis=1)
    ranked = jnp.sum(mass > 0, axis=1, keepdims=True) if spec.masked else 1
    return jnp.float32(jnp.maximum(ranked - place, 0))
