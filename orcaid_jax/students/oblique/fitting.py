"""The order of the steps in one fit."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.devices import sharded
from orcaid_jax.core.errors import Status, failure, first_failure
from orcaid_jax.core.pytree import select
from orcaid_jax.core.student import step_toward
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import NO_ERROR
from orcaid_jax.kernels.moments import divide
from orcaid_jax.students.oblique.head import Settings, TreeHead
from orcaid_jax.students.oblique.refinement import refine
from orcaid_jax.students.oblique.rounding import rounded
from orcaid_jax.students.oblique.screening import on_useful_features
from orcaid_jax.students.trees import Growth

# A new tree is pruned and refined in turn this many times, since small cuts heal best.
_PASSES = 4
# Restarts take these depths in turn, counted from the one at which a dense tree fills the budget.
# A tree grown to size often beats a deeper one that is cut down, unless the rules are sparse.
_EXTRA_LEVELS = (99, 0, 1, 0)
_LIFTING_ROUND = 2


def fit_tree(
    key: PRNGKeyArray,
    data: Dataset,
    start: Tree,
    growth: Growth,
    kind: type[TreeHead],
    settings: Settings,
) -> Tree:
    """Fit in scaled units, and return short decimals in raw ones."""
    scaling = kind.scaling(data)
    head = kind(scaling.bounds(start.spec))
    max_mse = jnp.maximum(divide(settings.max_mse, jnp.mean(scaling.radius**2)), NO_ERROR)
    data, settings = sharded(scaling.data(data)), replace(settings, max_mse=max_mse)
    fit_key, round_key = jax.random.split(key)
    tree = on_useful_features(
        lambda tree, data: _best_tree(fit_key, tree, data, head, growth, settings),
        scaling.scaled(start),
        data,
        settings.max_features,
    )
    tree = rounded(round_key, tree.with_shares(data.obs, data.weight), data, scaling, head)
    finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
    return replace(tree, status=first_failure(start.status, failure(~finite, Status.OVERFLOW)))


def _best_tree(
    key: PRNGKeyArray,
    start: Tree,
    data: Dataset,
    head: TreeHead,
    growth: Growth,
    settings: Settings,
) -> Tree:
    """The tree that `start` leads to, or a restart with less error."""
    key, sample_key = jax.random.split(key)
    build = head.builder(sample_key, data, start.spec, settings)
    if not settings.refine_steps:
        return build(key, start, growth, False)
    unbounded = jnp.full_like(head.bounds, jnp.inf).at[0].set(-jnp.inf)
    refined = head if settings.clip_aware else replace(head, bounds=unbounded)

    def attempt(number: Array, best: tuple[Tree, Array]) -> tuple[Tree, Array]:
        keep = jnp.where(number > 0, 0, growth.keep)
        depth = growth.depth
        if settings.vary_depth and growth.size is not None:
            depth = jnp.where(number > 0, _restart_depth(start, head, growth, number), depth)
        passes = jnp.where(keep == 0, _PASSES, 1)

        def step(done: Array, latest: tuple[Tree, Array]) -> tuple[Tree, Array]:
            tree, size = latest[0], growth.size
            if size is not None:
                size = step_toward(tree.size, size, passes - done)
                size = jnp.where((done == 0) & (passes > 1), jnp.inf, size)
            this = growth._replace(keep=jnp.where(done > 0, depth, keep), depth=depth, size=size)
            warm = (done > 0) | ((keep > 0) & (keep == depth))
            if growth.strictness is not None and tree.depth > 1:
                # A lone fit has no later round to mend a greedy root, so one restart tries another.
                lifts = (keep == 0) & (done == 1) & (growth.round + number == _LIFTING_ROUND)
                regrown = _with_lifted_root(tree), this._replace(keep=1, size=jnp.inf)
                (tree, this), warm = select(lifts, regrown, (tree, this)), warm & ~lifts
            keys = jax.random.split(jax.random.fold_in(key, number * _PASSES + done))
            tree = build(keys[0], tree, this, warm)
            if not settings.refine:
                return tree, head.errors(tree, data).sum()
            return refine(keys[1], tree, data, refined, settings.refine_steps)

        tried = jax.lax.fori_loop(0, passes, step, (start, best[1]))
        return select((number == 0) | (tried[1] < best[1]), tried, best)

    return jax.lax.fori_loop(0, 1 + growth.restarts, attempt, (start, jnp.float32(0)))[0]


def _with_lifted_root(tree: Tree) -> Tree:
    """The root takes the split of its first child that has one."""
    child = jnp.argmax(tree.splits[:3] * jnp.array([1, 3, 2]))
    return replace(
        tree,
        weights=tree.weights.at[0].set(tree.weights[child]),
        thresholds=tree.thresholds.at[0].set(tree.thresholds[child]),
    )


def _restart_depth(tree: Tree, head: TreeHead, growth: Growth, number: Array) -> Int[Array, ""]:
    _, actions, features = tree.gains.shape
    depths = np.arange(tree.depth)
    leaf = head.leaf_formulas * actions * (features + 1)
    dense = (2**depths - 1) * features + 2**depths * (depths + leaf)
    extra = jnp.int32(_EXTRA_LEVELS)[(growth.round + number) % len(_EXTRA_LEVELS)]
    return jnp.minimum(jnp.sum(dense < growth.size, dtype=jnp.int32) + extra, growth.depth)
