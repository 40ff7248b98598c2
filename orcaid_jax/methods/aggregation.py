"""Which visited states become data, and the noise that they get."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import select, take
from orcaid_jax.core.spec import Spec
from orcaid_jax.kernels.moments import divide, extent, mean_and_std

# Far larger float32 numbers are whole by rounding alone.
_LARGEST_CODE = 10_000
# A state that is further than this share of a feature's range outside it is out of distribution,
# as when a runner lies on its back. No student recovers there, so fitting it would waste size.
_REACH = 0.5
# Where episodes end early, states outside the range are mostly the last moments of a fall.
_FALLING_REACH = 0.1
# With discrete actions, this share of a round's states comes from the episodes that fell short.
_BLAME = 0.9


class TrainingRange(NamedTuple):
    """The range of each feature in the teacher's episodes."""

    low: Float[Array, "F"]
    high: Float[Array, "F"]
    std: Float[Array, "F"]
    whole: Bool[Array, "F"]  # a flag, a count or a category's code

    @classmethod
    def of(cls, states: Dataset, spec: Spec) -> "TrainingRange":
        whole = (states.obs == jnp.round(states.obs)) & (jnp.abs(states.obs) <= _LARGEST_CODE)
        whole |= (states.weight == 0)[:, None]
        declared = jnp.array([feature.binary for feature in spec.features])
        std = mean_and_std(states.obs, states.weight)[1]
        return cls(*extent(states.obs, states.weight), std, declared | whole.all(axis=0))

    def in_distribution(self, states: Dataset, ended_early: Bool[ArrayLike, ""]) -> Dataset:
        low, high, std, whole = self
        slack = jnp.where(ended_early, jnp.float32(_FALLING_REACH), _REACH) * (high - low)
        within = (states.obs >= low - slack) & (states.obs <= high + slack)
        return replace(states, weight=states.weight * jnp.all(within | whole | (std == 0), axis=1))

    def perturbed(
        self, key: PRNGKeyArray, obs: Float[Array, "N F"], sigma: Float[ArrayLike, "F"], spec: Spec
    ) -> Dataset:
        """Rows without labels, with Gaussian noise on continuous features and whole ones rounded.

        Noise stops at the task's bounds, outside which a teacher need not be defined.
        """
        low, high = spec.feature_bounds
        noisy = obs + sigma * jax.random.normal(key, obs.shape, jnp.float32)
        noisy = jnp.clip(noisy, jnp.minimum(low, self.low), jnp.maximum(high, self.high))
        blank, noisy = Dataset.empty(len(obs), spec), jnp.where(self.whole, jnp.round(obs), noisy)
        return replace(blank, obs=noisy, weight=blank.weight + 1)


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
