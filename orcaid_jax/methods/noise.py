"""Noisy states for the teacher to label."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.spec import Spec
from orcaid_jax.kernels.moments import extent

# Far larger float32 numbers are whole by rounding alone.
_LARGEST_CODE = 10_000


class Extent(NamedTuple):
    """The range of each feature in a set of states."""

    low: Float[Array, "F"]
    high: Float[Array, "F"]
    whole: Bool[Array, "F"]  # a flag, a count or a category's code

    @classmethod
    def of(cls, states: Dataset, spec: Spec) -> "Extent":
        whole = (states.obs == jnp.round(states.obs)) & (jnp.abs(states.obs) <= _LARGEST_CODE)
        whole |= (states.weight == 0)[:, None]
        declared = jnp.array([feature.binary for feature in spec.features])
        return cls(*extent(states.obs, states.weight), declared | whole.all(axis=0))


def perturb(
    key: PRNGKeyArray,
    obs: Float[Array, "N F"],
    sigma: Float[ArrayLike, "F"],
    seen: Extent,
    spec: Spec,
) -> Float[Array, "N F"]:
    """Add Gaussian noise to continuous features, and round whole ones.

    Noise stops at the task's bounds, outside which a teacher need not be defined.
    """
    low, high = spec.feature_bounds
    noisy = obs + sigma * jax.random.normal(key, obs.shape, jnp.float32)
    noisy = jnp.clip(noisy, jnp.minimum(low, seen.low), jnp.maximum(high, seen.high))
    return jnp.where(seen.whole, jnp.round(obs), noisy)
