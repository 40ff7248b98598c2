"""Weighted means and scatter matrices. Centred, because float32 raw moments cancel badly."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from orcaid_jax.core.devices import by_shard
from orcaid_jax.core.pytree import stack, take

_BLOCK_ROWS = 512
# A column that varies by less than this share of its size holds only rounding noise.
_RESOLUTION = 2e-7


class Moments(NamedTuple):
    weight: Float[Array, ""]
    mean: Float[Array, "D"]
    scatter: Float[Array, "D D"]  # weighted sum of centred products

    def among(self, columns: Int[Array, "C"]) -> "Moments":
        return Moments(self.weight, self.mean[columns], self.scatter[jnp.ix_(columns, columns)])


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """A true float32 product. The default is TF32 on GPUs and bfloat16 on TPUs."""
    return jnp.matmul(a, b, precision="highest")


def divide(a: ArrayLike, b: Array) -> Array:
    """a / b, or 0 where b is not positive."""
    return jnp.where(b > 0, a / jnp.where(b > 0, b, 1), 0)


def weighted_mean(rows: Float[Array, "N *D"], weight: Float[Array, "N"]) -> Float[Array, "*D"]:
    """Exact for a constant column, since it averages the differences from a real row."""
    origin = rows[jnp.argmax(weight)]
    return origin + matmul(divide(weight, weight.sum()), rows - origin)


def mean_and_std(
    rows: Float[Array, "N D"], weight: Float[Array, "N"]
) -> tuple[Float[Array, "D"], Float[Array, "D"]]:
    """Safe at any scale that float32 holds. A constant column has a deviation of exactly 0."""
    mean = weighted_mean(rows, weight)
    centred = jnp.where(weight[:, None] > 0, rows - mean, 0)
    reach = jnp.abs(centred).max(axis=0)
    std = reach * jnp.sqrt(weighted_mean(divide(centred, reach) ** 2, weight))
    return mean, jnp.where(reach > _RESOLUTION * jnp.abs(mean), std, 0)


def extent(
    rows: Float[Array, "N D"], weight: Float[Array, "N"]
) -> tuple[Float[Array, "D"], Float[Array, "D"]]:
    """Each column's least and greatest value."""
    real = weight[:, None] > 0
    return rows.min(0, where=real, initial=jnp.inf), rows.max(0, where=real, initial=-jnp.inf)


def moments(rows: Float[Array, "N D"], weight: Float[Array, "N"]) -> Moments:
    mean = weighted_mean(rows, weight)
    centred = rows - mean
    return Moments(weight.sum(), mean, matmul(centred.T * weight, centred))


def combine(a: Moments, b: Moments) -> Moments:
    """The moments of two sets of rows together."""
    weight = a.weight + b.weight
    share = divide(b.weight, weight)
    gap = b.mean - a.mean
    mean = jnp.where(a.weight > 0, a.mean + share * gap, b.mean)
    return Moments(weight, mean, a.scatter + b.scatter + a.weight * share * jnp.outer(gap, gap))


def group_moments(
    rows: Float[Array, "N D"], weight: Float[Array, "N"], group: Int[Array, "N"], groups: int
) -> Moments:
    """Moments with a leading axis G. Each device sums its own rows, and then the sums combine."""

    def of_shard(own: tuple[Array, Array, Array], real: Array) -> Moments:
        return stack([_group_moments(own[0], own[1] * real, own[2], groups)])

    shards = by_shard(of_shard, (rows, weight, group))
    return functools.reduce(jax.vmap(combine), (take(shards, i) for i in range(len(shards.weight))))


def _group_moments(
    rows: Float[Array, "N D"], weight: Float[Array, "N"], group: Int[Array, "N"], groups: int
) -> Moments:
    """Each group reads its own rows only."""
    group = jnp.where(weight > 0, group, groups)
    order = _order_by(group, groups + 1)
    counts = jnp.bincount(group, length=groups + 1)[:groups]
    nothing = moments(rows[:1], jnp.zeros_like(weight[:1]))

    def of_group(span: tuple[Array, Array]) -> Moments:
        end, count = span

        def add_block(block: Array, total: Moments) -> Moments:
            places = end - count + block * _BLOCK_ROWS + jnp.arange(_BLOCK_ROWS)
            chosen = order[jnp.minimum(places, len(order) - 1)]
            return combine(total, moments(rows[chosen], weight[chosen] * (places < end)))

        return jax.lax.fori_loop(0, -(-count // _BLOCK_ROWS), add_block, nothing)

    return jax.lax.map(of_group, (jnp.cumsum(counts), counts))


def _order_by(group: Int[Array, "N"], groups: int) -> Int[Array, "N"]:
    """A stable `argsort`. On a CPU, sorting one array is several times faster than sorting two."""
    rows = len(group)
    if groups * rows >= 2**31:
        return jnp.argsort(group)
    return jnp.sort(group * rows + jnp.arange(rows, dtype=jnp.int32), stable=False) % rows
