"""The default recipe's data: the teacher's states, and those of the latest students."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import select, take
from orcaid_jax.kernels.moments import divide

# With discrete actions, this share of a round's states comes from the episodes that fell short.
_BLAME = 0.9


def by_shortfall(
    key: PRNGKeyArray, states: Dataset, origins: Int[Array, "N"], shortfalls: Float[Array, "E"]
) -> Dataset:
    """Draw the states again, each episode's by how far its return fell below the teacher's.

    An episode that fails early has few states, and would otherwise teach next to nothing.
    """
    # One that diverged fell infinitely short, and counts as the worst of the others.
    worst = shortfalls.max(where=jnp.isfinite(shortfalls), initial=0)
    shortfalls = jnp.minimum(shortfalls, jnp.where(worst > 0, worst, 1))
    rows = jax.ops.segment_sum(states.weight, origins, len(shortfalls))
    blame = states.weight * divide(jnp.maximum(shortfalls, 0), rows)[origins]
    shares = _BLAME * divide(blame, blame.sum()) + (1 - _BLAME) * states.weight / states.count
    drawn = take(states, jax.random.choice(key, len(shares), shares.shape, p=shares))
    return select(blame.sum() > 0, drawn, states)


def with_room(data: Dataset, first: int, added: int) -> Dataset:
    """The `first` rows stay. If `added` more would not fit, the oldest of the others go."""
    places = jnp.arange(len(data.weight))
    later = take(data, jnp.where(places < first, places, places + added))
    return select(data.count + added > len(places), later.first(len(places) - added), data)
