"""The order of the steps in one fit."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import Status, failure, first_failure
from orcaid_jax.core.pytree import select
from orcaid_jax.core.student import Stage, step_toward
from orcaid_jax.core.tree import Tree
from orcaid_jax.numerics.sampling import sample_of
from orcaid_jax.students.oblique.budget import prune_splits
from orcaid_jax.students.oblique.growth import grow, without_starved_leaves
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
from orcaid_jax.students.oblique.screening import on_useful_features
from orcaid_jax.students.oblique.settings import Settings

_ADJACENCY_ROWS = 4096
# A new tree is pruned and refined in turn this many times, since small cuts heal best.
_PASSES = 4
# Rivals take these depths in turn, counted from the one at which a dense tree fills the budget.
# A tree grown to size often beats a deeper one that is cut down, unless the rules are sparse.
_EXTRA_LEVELS = (99, 0, 1, 0)


def fit_tree(
    key: PRNGKeyArray,
    data: Dataset,
    start: Tree,
    stage: Stage,
    scaling: Scaling,
    settings: Settings,
) -> Tree:
    """Fit in scaled units, and return short decimals in raw ones."""
    data, bounds = scaling.data(data), scaling.bounds(start.spec)
    fit_key, round_key = jax.random.split(key)
    tree = on_useful_features(
        lambda tree, data: _best_tree(fit_key, tree, data, bounds, stage, settings),
        scaling.scaled(start),
        data,
        settings.max_features,
    )
    tree = tree.tallied(data.obs, data.weight)
    tree = rounded(round_key, tree, data, scaling, action_errors(tree, data, bounds))
    finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
    return replace(tree, status=first_failure(start.status, failure(~finite, Status.OVERFLOW)))


def _best_tree(
    key: PRNGKeyArray,
    start: Tree,
    data: Dataset,
    bounds: Float[Array, "2 A"],
    stage: Stage,
    settings: Settings,
) -> Tree:
    """The tree that `start` leads to, or a rival with less error."""
    clipped = np.isfinite(start.spec.action_bounds).any()
    unclipped = unclip_linear_actions(data, bounds) if clipped else data
    key, sample_key = jax.random.split(key)
    sample = sample_of(sample_key, data, _ADJACENCY_ROWS)

    def shaped(key: PRNGKeyArray, tree: Tree, stage: Stage, latent: Dataset) -> Tree:
        if tree.depth:
            tree = grow(key, tree, latent, stage.keep, stage.depth, settings)
            if stage.size is not None:
                tree = prune_splits(tree, latent, bounds, stage.size)
            tree = without_starved_leaves(tree, data, settings.min_samples / 2)
        adjacent = touching_leaves(tree, sample)
        tree, regions = merge(tree, leaf_moments(tree, latent), adjacent, settings.max_mse)
        return fit_heads(tree, regions, settings.tolerance, stage.size)

    if not settings.refine_steps:
        return shaped(key, start, stage, unclipped)

    def one_pass(
        key: PRNGKeyArray, tree: Tree, stage: Stage, warm: Bool[ArrayLike, ""]
    ) -> tuple[Tree, Array]:
        shape_key, refine_key = jax.random.split(key)
        # Least squares cannot see the clip, so it is given targets that allow for it.
        latent = select(warm, through_the_clip(tree, data, bounds), unclipped) if clipped else data
        tree = shaped(shape_key, tree, stage, latent)
        return refine(refine_key, tree, data, bounds, settings.refine_steps)

    def attempt(number: Array, best: tuple[Tree, Array]) -> tuple[Tree, Array]:
        keep = jnp.where(number > 0, 0, stage.keep)
        depth = jnp.where(number > 0, _rival_depth(start, stage, number), stage.depth)
        passes = jnp.where(keep == 0, _PASSES, 1)

        def step(done: Array, latest: tuple[Tree, Array]) -> tuple[Tree, Array]:
            tree, size = latest[0], stage.size
            if size is not None:
                size = step_toward(tree.size, size, passes - done)
                size = jnp.where((done == 0) & (passes > 1), jnp.inf, size)
            this = Stage(jnp.where(done > 0, depth, keep), depth, size)
            warm = (done > 0) | ((keep > 0) & (keep == depth))
            return one_pass(jax.random.fold_in(key, number * _PASSES + done), tree, this, warm)

        tried = jax.lax.fori_loop(0, passes, step, (start, best[1]))
        return select((number == 0) | (tried[1] < best[1]), tried, best)

    return jax.lax.fori_loop(0, 1 + stage.rivals, attempt, (start, jnp.float32(0)))[0]


def _rival_depth(tree: Tree, stage: Stage, number: Int[Array, ""]) -> Int[ArrayLike, ""]:
    if stage.size is None:
        return stage.depth
    _, actions, features = tree.gains.shape
    depths = np.arange(tree.depth)
    dense = (2**depths - 1) * features + 2**depths * (depths + actions * (features + 1))
    extra = jnp.int32(_EXTRA_LEVELS)[(stage.turn + number) % len(_EXTRA_LEVELS)]
    return jnp.minimum(jnp.sum(dense < stage.size, dtype=jnp.int32) + extra, stage.depth)
