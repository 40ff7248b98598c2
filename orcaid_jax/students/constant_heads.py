"""Heads for leaves that ignore the state: constant values, one action, or a ranking of actions."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.devices import sharded
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.decimals import round_within
from orcaid_jax.kernels.moments import divide, matmul, mean_and_std
from orcaid_jax.students.pruning import best_subtree, bypass, for_every_node, lowest_penalty
from orcaid_jax.students.trees import ebic_penalty

_ROUNDING = 1e-4  # of the deviation of a continuous action


class NodeFits(NamedTuple):
    """What each node would do as a leaf, leaves last."""

    offsets: Float[Array, "S+L A"]
    errors: Float[Array, "S+L"]  # weighted sums, less a part that every pruning has
    sizes: Int[ArrayLike, "#S+L"]


class ConstantHead:
    """The target scaling and leaf fit of a choice without masks, on rows whose weights sum to 1."""

    def __init__(self, data: Dataset) -> None:
        self.data, (self.mean, self.std) = data, mean_and_std(data.target, data.weight)
        # Splits are scored on these. Centred, so that float32 resolves the gains.
        target = divide(data.target - self.mean, self.unit())
        self.centred = sharded(Dataset(data.obs, target, data.weight))

    def unit(self) -> Float[Array, "*A"]:
        """With one unit for all actions, the squared error of one-hot targets is Gini impurity."""
        return self.std.max()

    def fit(self, tree: Tree) -> NodeFits:
        return commonest_actions(tree, self.data)

    def spurious_gain(self, tree: Tree, nodes: NodeFits) -> Float[ArrayLike, ""]:
        """The summed error that a unit of size may remove by chance: for a choice, one row's."""
        return 1.0


class Means(ConstantHead):
    """For continuous actions."""

    def unit(self) -> Float[Array, "A"]:
        return self.std  # a wide action must not drown a narrow one

    def fit(self, tree: Tree) -> NodeFits:
        data = self.centred
        columns = jnp.column_stack([jnp.ones_like(data.weight), data.target])
        mass, sums = jnp.split(_node_sums(tree, data, columns), [1], axis=1)
        means = divide(sums, mass)
        offsets = round_within(self.mean + self.std * means, _ROUNDING * self.std)
        return NodeFits(offsets, -jnp.sum(sums * means, axis=1), jnp.count_nonzero(offsets, axis=1))

    def spurious_gain(self, tree: Tree, nodes: NodeFits) -> Float[Array, ""]:
        noise = matmul(self.data.weight, self.centred.target**2).mean()
        noise += nodes.errors[len(tree.thresholds) :].sum() / len(self.std)
        return noise * ebic_penalty(self.data.count, self.data.obs.shape[1])


class Rankings(ConstantHead):
    """For a masked choice: the actions, by how often each is chosen where it is legal."""

    def fit(self, tree: Tree) -> NodeFits:
        data, leaf = self.data, tree.leaf(self.data.obs)
        columns = jnp.hstack([data.target, data.allowed, ~data.allowed])
        chosen, legal, illegal = jnp.split(_node_sums(tree, data, columns), 3, axis=1)
        place = jnp.argsort(jnp.argsort(-divide(chosen, legal), axis=1), axis=1)
        # The ranking ends with the first action that was always legal.
        last = place.min(axis=1, where=illegal == 0, initial=place.shape[1])
        ranked = jnp.minimum(last + 1, jnp.sum(chosen > 0, axis=1))
        ranks = jnp.float32(jnp.maximum(ranked[:, None] - place, 0))

        def add_level(level: Array, errors: Array) -> Array:
            node = tree.ancestor(leaf, level)
            taken = jnp.where(data.allowed, ranks[node], -1).argmax(axis=1)
            return errors.at[node].add(data.weight * (taken != data.target.argmax(axis=1)))

        errors = jax.lax.fori_loop(0, tree.depth + 1, add_level, jnp.zeros_like(ranks[:, 0]))
        return NodeFits(ranks, errors, jnp.count_nonzero(ranks, axis=1))


def commonest_actions(tree: Tree, data: Dataset) -> NodeFits:
    """Leaves with one action share a rule, so a leaf costs only its conditions."""
    chosen = _node_sums(tree, data, data.target)
    best = jax.nn.one_hot(chosen.argmax(axis=1), chosen.shape[1], dtype=jnp.float32)
    return NodeFits(best, -chosen.max(axis=1), 0)


def _node_sums(tree: Tree, data: Dataset, columns: Float[Array, "N D"]) -> Float[Array, "S+L D"]:
    weighted = columns * data.weight[:, None]
    leaves = jax.ops.segment_sum(weighted, tree.leaf(data.obs), len(tree.region))
    return for_every_node(leaves, jnp.add)


def pruned(
    tree: Tree,
    nodes: NodeFits,
    saliency: Float[Array, "S F"],
    size: Float[ArrayLike, ""] | None,
    least_penalty: Float[ArrayLike, ""],
    sparser: Callable[[Float[Array, ""]], Tree] | None = None,
) -> Tree:
    """The tree with these leaves, within `size`. `sparser` drops coefficients below a penalty."""
    splits, leaves = len(tree.thresholds), len(tree.region)

    def at(penalty: Float[Array, ""]) -> Tree:
        collapsed = best_subtree(tree, nodes.errors, nodes.sizes, saliency, penalty).collapsed
        is_leaf = jnp.append(collapsed, jnp.ones(leaves, bool))[:, None]
        holds = jnp.vstack([tree.leaf_sides != 0, jnp.eye(leaves, dtype=bool)])
        offsets = nodes.offsets[jnp.argmax(is_leaf & holds, axis=0)]
        region = jnp.argmax(jnp.all(offsets == offsets[:, None], axis=2), axis=1)
        cut = bypass(sparser(penalty) if sparser else tree, collapsed[:splits])
        gains = jnp.zeros_like(tree.gains)
        return replace(cut, region=region.astype(jnp.int32), gains=gains, offsets=offsets)

    penalty = 0 if size is None else lowest_penalty(lambda penalty: at(penalty).size <= size)
    return at(jnp.maximum(penalty, least_penalty))
