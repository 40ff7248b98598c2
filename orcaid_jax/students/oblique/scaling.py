"""Between the user's raw units and the scaled ones that a fit works in."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import divide, extent, matmul, mean_and_std

_REACH = 20  # standard deviations


class Scaling(NamedTuple):
    """Features get zero mean and unit variance, and the teacher's continuous actions span [-1, 1].

    A constant feature becomes exactly 0, so no rule can depend on it.
    """

    mean: Float[Array, "F"]
    std: Float[Array, "F"]
    middle: Float[Array, "A"]
    radius: Float[Array, "A"]

    @classmethod
    def of_features(cls, data: Dataset) -> "Scaling":
        """The targets stay as they are."""
        ones = jnp.ones_like(data.target[0])
        return cls(*mean_and_std(data.obs, data.weight), 0 * ones, ones)

    @classmethod
    def of(cls, data: Dataset) -> "Scaling":
        low, high = extent(data.target, data.weight)
        mean, std = mean_and_std(data.target, data.weight)
        # A few wild actions must not set the scale, and rounding noise on a constant is no signal.
        low, high = jnp.clip(jnp.stack([low, high]), mean - _REACH * std, mean + _REACH * std)
        middle = low / 2 + high / 2
        radius = jnp.maximum(high / 2 - low / 2, 1e-3 * jnp.abs(middle))
        return cls(*mean_and_std(data.obs, data.weight), middle, jnp.where(radius > 0, radius, 1))

    def data(self, data: Dataset) -> Dataset:
        """Scaled rows, with weights that sum to 1: a weighted sum of errors is then their mean."""
        real = data.weight[:, None] > 0
        return Dataset(
            jnp.where(real, divide(data.obs - self.mean, self.std), 0),
            jnp.where(real, (data.target - self.middle) / self.radius, 0),
            divide(data.weight, data.weight.sum()),
            None if data.legal is None else data.legal | ~real,  # so that a softmax is finite
        )

    def bounds(self, spec: Spec) -> Float[Array, "2 A"]:
        return (spec.action_bounds - self.middle) / self.radius

    def scaled(self, tree: Tree) -> Tree:
        return replace(
            tree,
            weights=tree.weights * self.std,
            thresholds=tree.thresholds - matmul(tree.weights, self.mean),
            gains=tree.gains * self.std / self.radius[:, None],
            offsets=(tree.offsets + matmul(tree.gains, self.mean) - self.middle) / self.radius,
        )
