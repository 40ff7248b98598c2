"""The default recipe's data: the teacher's states, and those of the latest students."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import select, take
from orcaid_jax.core.spec import Spec
from orcaid_jax.kernels.moments import divide, mean_and_std
from orcaid_jax.kernels.sampling import indices_below, packed_rows
from orcaid_jax.methods.noise import Extent, perturb

# A state that is further than this share of a feature's range outside it is out of distribution,
# as when a runner lies on its back. No student recovers there, so fitting it would waste size.
_REACH = 0.5
# Where episodes end early, states outside the range are mostly the last moments of a fall.
_FALLING_REACH = 0.1
# With discrete actions, this share of a round's states comes from the episodes that fell short.
_BLAME = 0.9


class TrainingRange(NamedTuple):
    """Where the teacher's own episodes go."""

    seen: Extent
    std: Float[Array, "F"]

    @classmethod
    def of(cls, states: Dataset, spec: Spec) -> "TrainingRange":
        return cls(Extent.of(states, spec), mean_and_std(states.obs, states.weight)[1])

    def in_distribution(self, states: Dataset, ended_early: Bool[ArrayLike, ""]) -> Dataset:
        low, high, whole = self.seen
        slack = jnp.where(ended_early, jnp.float32(_FALLING_REACH), _REACH) * (high - low)
        within = (states.obs >= low - slack) & (states.obs <= high + slack)
        near = jnp.all(within | whole | (self.std == 0), axis=1)
        return replace(states, weight=states.weight * near)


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
    probabilities = (
        _BLAME * divide(blame, blame.sum()) + (1 - _BLAME) * states.weight / states.count
    )
    drawn = take(
        states, jax.random.choice(key, len(probabilities), probabilities.shape, p=probabilities)
    )
    return select(blame.sum() > 0, drawn, states)


def noisy_copies(
    key: PRNGKeyArray,
    states: Dataset,
    kept: int,
    drawn: int,
    usual: TrainingRange,
    noise: Float[ArrayLike, ""],
    spec: Spec,
) -> Dataset:
    """`drawn` noisy states for the teacher to label. Up to `kept` of the states come once each."""
    draw_key, noise_key = jax.random.split(key)
    (rows, count), slots = packed_rows(states.weight > 0), jnp.arange(drawn)
    once = slots < jnp.minimum(kept, count)
    rows = rows[jnp.where(once, slots, indices_below(draw_key, count, (drawn,)))]
    seen = usual.seen._replace(whole=usual.seen.whole & Extent.of(states, spec).whole)
    obs = perturb(noise_key, states.obs[rows], noise * usual.std, seen, spec)
    weight = jnp.full(drawn, count > 0, jnp.float32)
    return replace(Dataset.empty(drawn, spec), obs=obs, weight=weight)


def with_room(data: Dataset, first: int, added: int) -> Dataset:
    """The `first` rows stay. If `added` more would not fit, the oldest of the others go."""
    places = jnp.arange(len(data.weight))
    later = take(data, jnp.where(places < first, places, places + added))
    return select(data.count + added > len(places), later.first(len(places) - added), data)
