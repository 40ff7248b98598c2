"""What the rows usually do, and how far from that an action must be to stand out.

A fitted tree is no guide to this: it bends toward a few odd rows with a small leaf or a steep term.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import take
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import correlation, pivot_in, regress
from orcaid_jax.kernels.moments import (
    divide,
    group_moments,
    matmul,
    mean_and_std,
    moments,
    weighted_mean,
)
from orcaid_jax.offline.strays import FEWEST_ROWS
from orcaid_jax.students.oblique.growth import without_starved_leaves
from orcaid_jax.students.oblique.scaling import Scaling

# A gross error is this many times the usual one, and this share of the action's own deviation.
GROSS_ERRORS, _GROSS_SHARE = 3.5, 0.25
# A leaf is common with this share of the rows, or in a short log with the rows or share after it.
_COMMON_SHARE, _COMMON_ROWS, _SHORT_LOG_SHARE = 0.02, 60, 0.1
_FAR_OUT = 4  # deviations beyond the usual distance
_TRIMS = 3
_GLITCH = 3  # gross errors


def usual_actions(tree: Tree, data: Dataset) -> Float[Array, "N A"]:
    """The actions of the tree's common leaves, refitted without odd rows."""
    rows = jnp.float32(data.count)
    fewest = jnp.maximum(_COMMON_SHARE * rows, jnp.minimum(_COMMON_ROWS, _SHORT_LOG_SHARE * rows))
    tree = without_starved_leaves(tree, data, fewest)
    if tree.spec.discrete:
        return tree.outputs(data.obs)
    scaling, leaf = Scaling.of(data), tree.leaf(data.obs)
    scaled = scaling.data(replace(data, weight=jnp.ones_like(data.weight)))
    near = data.weight * ~_far_out(scaled.obs, data.weight)
    both, every = jnp.hstack([scaled.obs, scaled.target]), jnp.ones_like(scaling.std, bool)

    def trim(_: Array, fit: tuple[Array, Array]) -> tuple[Array, Array]:
        values, gross = fit
        weight = near * jnp.all(jnp.abs(values - data.target) <= gross, axis=1)
        leaves = group_moments(both, weight, leaf, len(tree.region))
        gains, offsets = take(jax.vmap(regress, (0, None))(leaves, every), leaf)
        values = jnp.sum(gains * scaled.obs[:, None], axis=2) + offsets
        values = tree.spec.clip(scaling.middle + scaling.radius * values)
        return values, gross_error(values, data)

    return jax.lax.fori_loop(0, _TRIMS, trim, (data.target, jnp.ones_like(data.target[0])))[0]


def _far_out(x: Float[Array, "N F"], weight: Float[Array, "N"]) -> Bool[Array, "N"]:
    """By Mahalanobis distance, for standardised rows. A line would bend to meet such a row."""
    matrix, used = pivot_in(correlation(moments(x, weight).scatter)[0], jnp.ones_like(x[0], bool))
    distance = -jnp.sum(matmul(x * used, matrix) * x * used, axis=1)
    return ~(distance < (jnp.sqrt(jnp.float32(used.sum())) + _FAR_OUT) ** 2)


def glitches(tree: Tree, data: Dataset) -> Bool[Array, "N"]:
    """The rows that the tree misses by far, if they are too few to be a behaviour."""
    if tree.spec.discrete:  # no wrong choice weighs more than another
        return jnp.zeros_like(data.weight, bool)
    acted = tree.spec.clip(tree.outputs(data.obs))
    far = jnp.abs(acted - data.target) > _GLITCH * gross_error(acted, data)
    far = far.any(axis=1) & (data.weight > 0)
    return far & (far.sum() < FEWEST_ROWS)


def gross_error(
    acted: Float[Array, "N A"], data: Dataset, times: Float[ArrayLike, "*T 1"] = GROSS_ERRORS
) -> Float[Array, "*T A"]:
    """The size from which an error is gross. Gross ones are capped in turn, to count for little."""
    std = mean_and_std(data.target, data.weight)[1]
    squares = jnp.where(data.weight[:, None] > 0, divide(acted - data.target, std) ** 2, 0)

    def capped(_: Array, limit: Array) -> Array:
        return GROSS_ERRORS**2 * weighted_mean(jnp.minimum(squares, limit), data.weight)

    limit = jax.lax.fori_loop(0, 8, capped, jnp.full_like(std, jnp.inf))
    return std * jnp.maximum(jnp.sqrt(limit) * times / GROSS_ERRORS, _GROSS_SHARE)
