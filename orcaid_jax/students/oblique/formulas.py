"""The shape of a tree for continuous actions: grow, prune, merge, and fit the heads."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import select
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import eliminate, regress
from orcaid_jax.kernels.moments import combine, divide
from orcaid_jax.kernels.sampling import sample_of
from orcaid_jax.students.oblique.budget import Tilts, prune_splits
from orcaid_jax.students.oblique.growth import Shaper, grow, without_starved_leaves
from orcaid_jax.students.oblique.leaves import (
    fit_heads,
    leaf_moments,
    through_the_clip,
    unclip_linear_actions,
)
from orcaid_jax.students.oblique.losses import ClippedSquares
from orcaid_jax.students.oblique.merging import merge, touching_leaves
from orcaid_jax.students.oblique.settings import Settings
from orcaid_jax.students.pruning import for_every_node
from orcaid_jax.students.trees import Growth, chance_gain

_ADJACENCY_ROWS = 4096


def with_formulas(
    key: PRNGKeyArray, data: Dataset, spec: Spec, loss: ClippedSquares, settings: Settings
) -> Shaper:
    clipped = settings.clip_aware and np.isfinite(spec.action_bounds).any()
    unclipped = unclip_linear_actions(data, loss.bounds) if clipped else data
    sample = sample_of(key, data, _ADJACENCY_ROWS)

    def shaped(key: PRNGKeyArray, tree: Tree, growth: Growth, warm: Bool[ArrayLike, ""]) -> Tree:
        latent = unclipped
        if clipped and settings.refine_steps:
            # Least squares cannot see the clip, so it is given targets that allow for it.
            latent = select(warm, through_the_clip(tree, data, loss.bounds), unclipped)
        luck = None
        if growth.strictness is not None:
            luck = growth.strictness * chance_gain(data.count, data.obs.shape[1]) / data.count
        if tree.depth:
            tree = grow(key, tree, latent, growth.keep, growth.depth, settings)
            if growth.size is not None or luck is not None:
                tree = _pruned(tree, latent, loss, growth.size, luck)
            tree = without_starved_leaves(tree, data, settings.min_samples / 2)
        regions = leaf_moments(tree, latent)
        if settings.merge:
            tree, regions = merge(tree, regions, touching_leaves(tree, sample), settings.max_mse)
        else:
            tree = replace(tree, region=jnp.arange(len(tree.region), dtype=jnp.int32))
        tolerance = settings.tolerance
        if luck is not None:
            tolerance = jnp.maximum(tolerance, divide(luck, regions.weight)[:, None])
        return fit_heads(tree, regions, tolerance, growth.size if settings.linear_leaves else 0)

    return shaped


def _pruned(
    tree: Tree,
    data: Dataset,
    loss: ClippedSquares,
    size: Float[ArrayLike, ""] | None,
    luck: Float[Array, ""] | None,
) -> Tree:
    """`luck` is the share of the mean squared error that one term may remove by chance."""
    width, leaves = tree.weights.shape[1], leaf_moments(tree, data)
    gains, offsets = jax.vmap(regress, (0, None))(leaves, jnp.ones(width, bool))
    names = jnp.arange(len(tree.region), dtype=jnp.int32)
    tilts = Tilts.of(replace(tree, region=names, gains=gains, offsets=offsets), data, loss)
    heads = jax.vmap(eliminate, (0, None))(for_every_node(leaves, combine), width)
    noise = heads.error[len(tree.thresholds) :].sum(axis=0).mean()
    return prune_splits(tree, tilts, heads, size, 0.0 if luck is None else luck * noise)
