"""Bounded samples of a subset of rows."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import take


def indices_below(
    key: PRNGKeyArray, limit: Int[Array, "..."], shape: tuple[int, ...]
) -> Int[Array, "..."]:
    """Random indices from one stream of bits. `randint` takes three, each slow to compile."""
    bits = jax.random.bits(key, shape, jnp.uint32)
    return (bits % jnp.maximum(limit, 1).astype(jnp.uint32)).astype(jnp.int32)


def packed_rows(eligible: Bool[Array, "N"]) -> tuple[Int[Array, "N"], Int[Array, ""]]:
    """The eligible rows in order and then zeros, and how many are eligible."""
    rank, rows = jnp.cumsum(eligible, dtype=jnp.int32), jnp.arange(len(eligible), dtype=jnp.int32)
    slots = jnp.where(eligible, rank - 1, len(rows))
    return jnp.zeros_like(rows).at[slots].set(rows, mode="drop"), rank[-1]


def weighted_rows(
    key: PRNGKeyArray, weight: Float[Array, "N"], shape: tuple[int, ...]
) -> Int[Array, "..."]:
    """Rows drawn in proportion to their weights. Rounding cannot pick one of weight 0."""
    rows, count = packed_rows(weight > 0)
    odds = jnp.where(jnp.arange(len(rows)) < count, weight[rows], 0)
    return rows[jnp.minimum(jax.random.choice(key, len(rows), shape, p=odds), count - 1)]


def sample_rows(
    key: PRNGKeyArray, eligible: Bool[Array, "N"], capacity: int
) -> tuple[Int[Array, "capacity"], Int[Array, "capacity"]]:
    """Cut the eligible rows into even runs and draw one row from each, without sorting.

    Returns the rows, and how many each stands for. If all eligible rows fit, each appears
    once and the slots left over stand for 0.
    """
    rows, count = packed_rows(eligible)
    each, extra = jnp.divmod(count, capacity)
    # Runs differ in length by at most one. `slot * count` would overflow int32.
    slot = jnp.arange(capacity + 1, dtype=jnp.int32)
    spread = (slot * (extra.astype(jnp.float32) / capacity)).astype(jnp.int32)
    edges = slot * each + jnp.where(each > 0, spread, jnp.minimum(slot, extra))
    lengths = jnp.diff(edges.at[-1].set(count))
    drawn = edges[:-1] + indices_below(key, lengths, (capacity,))
    return rows[jnp.minimum(drawn, len(rows) - 1)], lengths


def sample_within(
    key: PRNGKeyArray, data: Dataset, inside: Bool[Array, "N"], capacity: int
) -> tuple[Dataset, Int[Array, "capacity"]]:
    """A bounded sample of some rows, and how many rows each stands for."""
    rows, counts = sample_rows(key, inside & (data.weight > 0), min(capacity, len(inside)))
    sample = take(data, rows)
    return replace(sample, weight=sample.weight * counts), counts


def sample_of(key: PRNGKeyArray, data: Dataset, capacity: int) -> Dataset:
    return sample_within(key, data, data.weight > 0, capacity)[0]
