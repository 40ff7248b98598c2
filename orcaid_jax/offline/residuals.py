"""How large a fit's errors are, and which of them stand out."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import divide, mean_and_std, weighted_mean
from orcaid_jax.offline.outliers import FEWEST_ROWS

# A gross error is this many times the usual one, and this share of the action's own deviation.
GROSS_ERRORS, _GROSS_SHARE = 3.5, 0.25
_GLITCH = 3  # gross errors


def row_errors(spec: Spec, values: Float[Array, "N A"], data: Dataset) -> Float[Array, "N"]:
    """1 for a wrong choice, or the squared error in each action's deviations. 0 without weight."""
    if spec.head.graded_error:
        unit = mean_and_std(data.target, data.weight)[1]
        error = jnp.sum(divide(spec.clip(values) - data.target, unit) ** 2, axis=1)
    else:
        error = spec.head.error(values, data.target, data.obs)
    return jnp.where(data.weight > 0, error, 0)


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


def glitches(tree: Tree, data: Dataset) -> Bool[Array, "N"]:
    """The rows that the tree misses by far, if they weigh too little to be a behaviour."""
    if not tree.spec.head.graded_error:
        return jnp.zeros_like(data.weight, bool)
    acted = tree.spec.clip(tree.outputs(data.obs))
    far = jnp.abs(acted - data.target) > _GLITCH * gross_error(acted, data)
    far = far.any(axis=1) & (data.weight > 0)
    return far & (data.weight.sum(where=far) < FEWEST_ROWS)


def loses_behaviour(tree: Tree, earlier: Tree, data: Dataset) -> Bool[Array, ""]:
    """Whether `tree` misses by far a group of rows that `earlier` met."""
    if not tree.spec.head.graded_error:
        return jnp.bool(False)
    now, before = (each.spec.clip(each.outputs(data.obs)) for each in (tree, earlier))
    gross = gross_error(before, data)
    now, before = (jnp.abs(divide(x - data.target, gross)).max(axis=1) for x in (now, before))
    missed = jnp.minimum(data.weight, 1) * (now > 1)
    # Where noise makes many gross errors, the earlier tree met a few of them by chance.
    return missed.sum(where=before < now / 4) >= jnp.maximum(FEWEST_ROWS, missed.sum() / 4)
