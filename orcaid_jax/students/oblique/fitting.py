"""The order of the steps in one fit."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import Status, failure, first_failure
from orcaid_jax.core.pytree import select
from orcaid_jax.core.student import Stage, step_toward
from orcaid_jax.core.tree import Tree
from orcaid_jax.students.oblique.budget import prune_splits
from orcaid_jax.students.oblique.growth import grow, node_sample, without_starved_leaves
from orcaid_jax.students.oblique.leaves import (
    fit_heads,
    leaf_moments,
    through_the_clip,
    unclip_linear_actions,
)
from orcaid_jax.students.oblique.merging import merge, touching_leaves
from orcaid_jax.students.oblique.refinement import action_errors, refine
from orcaid_jax.students.oblique.rounding import rounded
from orcaid_jax.students.oblique.scaling import Scaling
from orcaid_jax.students.oblique.settings import Settings

_ADJACENCY_ROWS = 4096
# A new tree is pruned and refined in turn this many times, since small cuts heal best.
_PASSES = 5


def fit_tree(
    key: PRNGKeyArray,
    data: Dataset,
    start: Tree,
    stage: Stage,
    scaling: Scaling,
    settings: Settings,
) -> Tree:
    """Fit the tree that `start` leads to and any rivals, and round the one with least error."""
    data, bounds = scaling.data(data), scaling.bounds(start.spec)
    clipped = np.isfinite(start.spec.action_bounds).any()
    unclipped = unclip_linear_actions(data, bounds) if clipped else data
    key, sample_key = jax.random.split(key)
    sample, _ = node_sample(sample_key, data, data.weight > 0, _ADJACENCY_ROWS)

    def one_pass(key: PRNGKeyArray, tree: Tree, stage: Stage, warm: Bool[ArrayLike, ""]) -> Tree:
        grow_key, refine_key = jax.random.split(key)
        # Least squares cannot see the clip, so it is given targets that allow for it.
        latent = unclipped
        if settings.refine_steps and clipped:
            latent = select(warm, through_the_clip(tree, data, bounds), latent)
        if tree.depth:
            tree = grow(grow_key, tree, latent, stage.keep, stage.depth, settings)
            if stage.size is not None:
                tree = prune_splits(tree, latent, bounds, stage.size)
            tree = without_starved_leaves(tree, data, settings.min_samples / 2)
        adjacent = touching_leaves(tree, sample)
        tree, regions = merge(tree, leaf_moments(tree, latent), adjacent, settings.max_mse)
        tree = fit_heads(tree, regions, settings.tolerance, stage.size)
        return (
            refine(refine_key, tree, data, bounds, settings.refine_steps)
            if settings.refine_steps
            else tree
        )

    def attempt(number: Array, best: tuple[Tree, Array]) -> tuple[Tree, Array]:
        keep = jnp.where(number > 0, 0, stage.keep)
        depth = jnp.where(number > 0, _rival_depth(start, stage, number), stage.depth)
        passes = jnp.where(keep == 0, _PASSES, 1)

        def step(done: Array, tree: Tree) -> Tree:
            size = stage.size
            if size is not None:
                size = step_toward(tree.size, size, passes - 1 - done)
                size = jnp.where((done == 0) & (passes > 1), jnp.inf, size)
            this = Stage(jnp.where(done > 0, depth, keep), depth, size)
            warm = (done > 0) | ((keep > 0) & (keep == depth))
            return one_pass(jax.random.fold_in(key, number * _PASSES + done), tree, this, warm)

        tree = jax.lax.fori_loop(0, passes, step, scaling.scaled(start))
        error = action_errors(tree, data, bounds).sum()
        return select((number == 0) | (error < best[1]), (tree, error), best)

    if settings.refine_steps:
        tree, _ = jax.lax.fori_loop(0, 1 + stage.rivals, attempt, (start, jnp.float32(0)))
    else:
        tree = one_pass(key, scaling.scaled(start), stage, False)
    tree = tree.tallied(data.obs, data.weight)
    tree = rounded(sample_key, tree, data, scaling, action_errors(tree, data, bounds))
    finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
    return replace(tree, status=first_failure(start.status, failure(~finite, Status.OVERFLOW)))


def _rival_depth(tree: Tree, stage: Stage, number: Int[Array, ""]) -> Int[ArrayLike, ""]:
    """In turn, the depth at which a dense tree first fills the budget, and one more.

    A tree that is grown to size often beats a deeper one that is cut down to it.
    """
    if stage.size is None:
        return stage.depth
    _, actions, features = tree.gains.shape
    depths = np.arange(tree.depth)
    dense = (2**depths - 1) * features + 2**depths * (depths + actions * (features + 1))
    return jnp.minimum(jnp.sum(dense < stage.size, dtype=jnp.int32) + (number - 1) % 2, stage.depth)
