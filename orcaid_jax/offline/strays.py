"""Rows that lie far from all others, such as a log's 99999 or an alarm's readings."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from orcaid_jax.kernels.moments import divide

# Fewer rows than this are an accident, and no behaviour.
FEWEST_ROWS = 6
# Strays are this many times farther from the median than the next row, and at most this share.
_GAP, _SHARE = 5, 0.01
_MEDIAN_ROWS = 255


class Strays(NamedTuple):
    weight: Float[Array, "N"]  # as much as leaves a stray the leverage of the next row; else 1
    lone: Bool[Array, "N"]  # a stray with fewer than `FEWEST_ROWS` in its group


def find_strays(table: Float[Array, "N D"]) -> Strays:
    """It takes a gap to set rows apart, so a transient that decays into the rest has no strays."""
    rows = len(table)
    most = min(max(int(_SHARE * rows), FEWEST_ROWS - 1), rows // 10)
    if not most:
        return Strays(jnp.ones(rows, jnp.float32), jnp.zeros(rows, bool))
    spaced = table[np.linspace(0, rows - 1, min(rows, _MEDIAN_ROWS)).astype(int)]
    distance = jnp.abs(table - jnp.median(spaced, axis=0))
    farthest = jax.lax.top_k(distance.T, most + 1)[0]
    following, few = farthest[:, 1:], np.arange(1, most + 1) < FEWEST_ROWS
    gaps = (farthest[:, :-1] > _GAP * following) & (following > 0)
    # A column that is mostly constant, such as a flag, has no spread for a group to swamp.
    gaps &= few | (farthest[:, -1:] > 0)
    edge = following.min(axis=1, where=gaps, initial=jnp.inf)
    lone_edge = following.min(axis=1, where=gaps & few, initial=jnp.inf)
    reach = jnp.where(distance > edge, divide(edge, distance), 1).min(axis=1)
    return Strays(jnp.maximum(reach, 1e-15) ** 2, jnp.any(distance > lone_edge, axis=1))
