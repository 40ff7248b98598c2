"""Rows that lie far from all others, such as a log's 99999 or an alarm's readings."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from orcaid_jax.kernels.moments import divide
from orcaid_jax.kernels.sampling import packed_rows

# Fewer rows than this are an accident, and no behaviour.
FEWEST_ROWS = 6
# Outliers are this many times farther from the median than the next row, and one in so many rows.
_GAP, _ONE_IN = 5, 100
_MEDIAN_ROWS = 255


class Outliers(NamedTuple):
    weight: Float[Array, "N"]  # as much as leaves an outlier the leverage of the next row; else 1
    lone: Bool[Array, "N"]  # an outlier with fewer than `FEWEST_ROWS` in its group


def find_outliers(table: Float[Array, "N D"], real: Bool[Array, "N"]) -> Outliers:
    """It takes a gap to set rows apart, so a transient that decays into the rest has none."""
    rows, count = packed_rows(real)
    most = jnp.minimum(jnp.maximum(count // _ONE_IN, FEWEST_ROWS - 1), count // 10)
    ranks = np.arange(1, len(table) // _ONE_IN + FEWEST_ROWS)[: len(table) - 1]
    # Evenly spaced rows. `slot * count` would overflow int32.
    slot, last = jnp.arange(_MEDIAN_ROWS), jnp.clip(count, 2, _MEDIAN_ROWS) - 1
    each, extra = jnp.divmod(count - 1, last)
    spaced = table[rows[slot * each + slot * extra // last]]
    median = jnp.nanmedian(jnp.where(slot[:, None] <= last, spaced, jnp.nan), axis=0)
    distance = jnp.abs(table - median) * real[:, None]
    # Ranking is slow, and finds a gap only where few rows come near the farthest.
    farthest = jax.lax.cond(
        jnp.any(jnp.sum(_GAP * distance >= distance.max(axis=0), axis=0) <= most),
        lambda: jax.lax.top_k(distance.T, len(ranks) + 1)[0],
        lambda: jnp.zeros((table.shape[1], len(ranks) + 1), distance.dtype),
    )
    following, few = farthest[:, 1:], ranks < FEWEST_ROWS
    gaps = (farthest[:, :-1] > _GAP * following) & (following > 0) & (ranks <= most)
    # A column that is mostly constant, such as a flag, has no spread for a group to swamp.
    gaps &= few | (farthest[:, most, None] > 0)
    edge = following.min(axis=1, where=gaps, initial=jnp.inf)
    lone_edge = following.min(axis=1, where=gaps & few, initial=jnp.inf)
    reach = jnp.where(distance > edge, divide(edge, distance), 1).min(axis=1)
    return Outliers(jnp.maximum(reach, 1e-15) ** 2, jnp.any(distance > lone_edge, axis=1))
