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
from orcaid_jax.loop.method import Extent, perturb

# Older students' states are dropped: later students no longer make those mistakes.
_KEPT_ROUNDS = 8
# A student that is further than this share of a feature's range outside it is lost for good,
# as when a runner lies on its back. Fitting such states would only waste size.
_REACH = 0.5
# Where episodes end early, states outside the range are mostly the last moments of a fall.
_FALLING_REACH = 0.1
# With discrete actions, this share of a round's states comes from the episodes that fell short.
_BLAME = 0.9


class Habitat(NamedTuple):
    """Where the teacher's own episodes go."""

    seen: Extent
    std: Float[Array, "F"]

    @classmethod
    def of(cls, states: Dataset, spec: Spec) -> "Habitat":
        return cls(Extent.of(states, spec), mean_and_std(states.obs, states.weight)[1])

    def without_lost(self, states: Dataset, ended_early: Bool[ArrayLike, ""]) -> Dataset:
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
    chance = _BLAME * divide(blame, blame.sum()) + (1 - _BLAME) * states.weight / states.count
    drawn = take(states, jax.random.choice(key, len(chance), chance.shape, p=chance))
    return select(blame.sum() > 0, drawn, states)


def capacity(steps: int) -> int:
    return steps + _KEPT_ROUNDS * _added(steps)


def aggregate(
    key: PRNGKeyArray,
    data: Dataset,
    states: Dataset,
    habitat: Habitat,
    noise: Float[ArrayLike, ""],
    spec: Spec,
) -> tuple[Dataset, Dataset]:
    """The rows to keep, and noisy copies of a round's states for the teacher to label.

    The first round fills the queries, and its rows stay. Later rounds add a quarter as many.
    """
    steps, first = len(states.weight), data.count == 0
    added, slots = _added(steps), jnp.arange(steps)
    draw_key, noise_key = jax.random.split(key)
    rows, count = packed_rows(states.weight > 0)
    drawn = jnp.where(first & (slots < count), slots, indices_below(draw_key, count, (steps,)))
    seen = habitat.seen._replace(whole=habitat.seen.whole & Extent.of(states, spec).whole)
    queries = replace(
        states,
        obs=perturb(noise_key, states.obs[rows[drawn]], noise * habitat.std, seen, spec),
        weight=jnp.float32((first | (slots < added)) & (count > 0)),
    )

    places = jnp.arange(len(data.weight))
    later = take(data, jnp.where(places < steps, places, places + added))
    later = replace(later, weight=later.weight * (places < len(places) - added))
    return select(data.count + added > len(places), later, data), queries


def _added(steps: int) -> int:
    return max(steps // 4, 1)
