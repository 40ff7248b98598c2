"""Where the teacher goes, and noisy states there for it to label."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.spec import Spec
from orcaid_jax.kernels.moments import extent, mean_and_std

# Far larger float32 numbers are whole by rounding alone.
_LARGEST_CODE = 10_000
# A state that is further than this share of a feature's range outside it is out of distribution,
# as when a runner lies on its back. No student recovers there, so fitting it would waste size.
_REACH = 0.5
# Where episodes end early, states outside the range are mostly the last moments of a fall.
_FALLING_REACH = 0.1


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
        self, key: PRNGKeyArray, obs: Float[Array, "N F"], sigma: Float[Array, "F"], spec: Spec
    ) -> Dataset:
        """Rows without labels, with Gaussian noise on continuous features and whole ones rounded.

        Noise stops at the task's bounds, outside which a teacher need not be defined.
        """
        low, high = spec.feature_bounds
        noisy = obs + sigma * jax.random.normal(key, obs.shape, jnp.float32)
        noisy = jnp.clip(noisy, jnp.minimum(low, self.low), jnp.maximum(high, self.high))
        blank, noisy = Dataset.empty(len(obs), spec), jnp.where(self.whole, jnp.round(obs), noisy)
        return replace(blank, obs=noisy, weight=blank.weight + 1)
