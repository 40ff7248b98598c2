"""The shape of a tree for discrete actions. The papers have no such tree.

A leaf holds one action or, where that may be illegal, a sparse linear score for each.
"""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import select
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import Elimination, eliminate, regress
from orcaid_jax.kernels.moments import Moments, combine, group_moments
from orcaid_jax.students.constant_heads import pruned, ranked_actions
from orcaid_jax.students.oblique.budget import Tilts, prune_splits
from orcaid_jax.students.oblique.growth import Shaper, grow, without_starved_leaves
from orcaid_jax.students.oblique.leaves import affordable
from orcaid_jax.students.oblique.losses import WrongAction, WrongScores, chances
from orcaid_jax.students.oblique.settings import Settings
from orcaid_jax.students.pruning import for_every_node
from orcaid_jax.students.trees import Growth

# A unit of size must mend this many rows, or have this Wald statistic, whatever the budget.
_LEAST_ROWS, _LEAST_EVIDENCE = 1.0, 0.6
# Bounds a Newton step where the chances are near 0 or 1.
_LEAST_CURVATURE = 0.01
# The precision of a prior on each scaled coefficient. Without it, repeated features blow a step up.
_RIDGE = 1.0


def with_actions(data: Dataset, settings: Settings) -> Shaper:
    def shaped(key: PRNGKeyArray, tree: Tree, growth: Growth, warm: Bool[ArrayLike, ""]) -> Tree:
        tree = _grown(key, tree, data, growth, settings)
        heads, names = ranked_actions(tree, data), jnp.arange(len(tree.region), dtype=jnp.int32)
        tree = replace(tree, region=names, offsets=heads.offsets[len(tree.thresholds) :])
        tilts = Tilts.of(tree, data, WrongAction())
        sparser = functools.partial(tilts.sparser, tree)
        rows = _LEAST_ROWS * (1 if growth.strictness is None else growth.strictness)
        return pruned(tree, heads, tilts.worth, growth.size, rows / data.count, sparser)

    return shaped


def with_scores(data: Dataset, settings: Settings) -> Shaper:
    least_price = _LEAST_EVIDENCE / data.count

    def shaped(key: PRNGKeyArray, tree: Tree, growth: Growth, warm: Bool[ArrayLike, ""]) -> Tree:
        scores = select(warm, tree.outputs(data.obs), jnp.zeros_like(data.target))
        newton = functools.partial(_newton_moments, scores, data)
        tree = _grown(key, tree, data, growth, settings)
        if tree.depth:
            leaves = newton(tree)
            dense = _regressed(tree, leaves, jnp.ones_like(tree.gains, bool))
            nodes = _eliminated(for_every_node(leaves, jax.vmap(combine)))
            tilts = Tilts.of(dense, data, WrongScores())
            tree = prune_splits(tree, tilts, nodes, growth.size, warm * least_price)
        tree, leaves = (
            replace(tree, region=jnp.arange(len(tree.region), dtype=jnp.int32)),
            newton(tree),
        )
        price = _eliminated(leaves).price
        return _regressed(
            tree, leaves, affordable(tree, price * (price > least_price), growth.size)
        )

    return shaped


def _grown(
    key: PRNGKeyArray, tree: Tree, data: Dataset, growth: Growth, settings: Settings
) -> Tree:
    if not tree.depth:
        return tree
    tree = grow(key, tree, data.one_hot(tree.spec), growth.keep, growth.depth, settings)
    return without_starved_leaves(tree, data, settings.min_samples / 2)


def _newton_moments(scores: Float[Array, "N A"], data: Dataset, tree: Tree) -> Moments:
    """For each leaf and action, the least-squares problem of one Newton step from these scores."""
    odds = chances(scores, data.target, 1)
    earned = jnp.sum(odds * data.target, axis=1, keepdims=True)
    curvature = odds * (1 - odds) + _LEAST_CURVATURE
    # Half a step, since all actions move at once.
    wanted = scores + ((data.target > 0) - odds) / (2 * curvature)
    weights = data.weight[:, None] * jnp.sqrt(earned) * curvature * (data.target >= 0)
    leaf = tree.leaf(data.obs)
    ridge = jnp.diag(jnp.append(jnp.full_like(data.obs[0], _RIDGE / data.count), 0))

    def of_action(both: tuple[Array, Array]) -> Moments:
        rows = group_moments(jnp.column_stack([data.obs, both[0]]), both[1], leaf, len(tree.region))
        return rows._replace(scatter=rows.scatter + ridge)

    return jax.tree.map(lambda x: x.swapaxes(0, 1), jax.lax.map(of_action, (wanted.T, weights.T)))


def _eliminated(moments: Moments) -> Elimination:
    each = jax.vmap(functools.partial(eliminate, width=moments.mean.shape[-1] - 1))
    return jax.tree.map(lambda x: x[:, :, 0], jax.lax.map(each, moments))


def _regressed(tree: Tree, leaves: Moments, allowed: Bool[Array, "L A F"]) -> Tree:
    gains, offsets = jax.lax.map(lambda both: jax.vmap(regress)(*both), (leaves, allowed))
    names = jnp.arange(len(tree.region), dtype=jnp.int32)
    offsets = jnp.where(leaves.weight > 0, offsets[..., 0], 0)
    return replace(tree, region=names, gains=gains[:, :, 0], offsets=offsets)
