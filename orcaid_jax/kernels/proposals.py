"""A node's principal components, and hyperplanes through its points (ORCAID section 4.3)."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from orcaid_jax.kernels.least_squares import correlation, pivot_in
from orcaid_jax.kernels.moments import divide, mean_and_std, moments

_LEAST_VARIANCE = 1e-6


class Standardised(NamedTuple):
    """A node's rows with zero mean and unit variance. Constant features and padding are 0."""

    x: Float[Array, "N F"]
    mean: Float[Array, "F"]
    std: Float[Array, "F"]
    correlations: Float[Array, "F F"]

    @classmethod
    def of(cls, obs: Float[Array, "N F"], weight: Float[Array, "N"]) -> Self:
        mean, std = mean_and_std(obs, weight)
        x = divide(obs - mean, std) * (weight > 0)[:, None]
        return cls(x, mean, std, correlation(moments(x, weight).scatter)[0])

    def axes(self, components: int) -> Float[Array, "F P"]:
        """The whitening of all features that earlier ones do not determine."""
        used = pivot_in(self.correlations, jnp.ones(len(self.std), bool)).used
        return whitening(self.correlations, used, components)


def whitening(
    correlations: Float[Array, "F F"], used: Bool[Array, "F"], components: int
) -> Float[Array, "F P"]:
    """The leading principal axes of the used features, each scaled to unit variance.

    Axes along which nothing varies are zero, where the paper would divide by zero.
    """
    variances, axes = jnp.linalg.eigh(correlations * used * used[:, None])
    variances, axes = variances[-components:], axes[:, -components:]
    spread = jnp.sqrt(jnp.where(variances > _LEAST_VARIANCE, variances, 0))
    return divide(axes, spread) * used[:, None]


def plane_through(points: Float[Array, "P P"], live: Bool[Array, "P"]) -> Float[Array, "P+1"]:
    """The unit normal and threshold of the plane through one point for each live axis.

    Points that span no plane give zeros, which split nothing.
    """
    system = jnp.where(live & live[:, None], points, jnp.eye(len(live), dtype=points.dtype))
    normal = jnp.linalg.solve(system, live.astype(points.dtype))
    plane = jnp.append(normal, 1) / jnp.linalg.norm(normal)
    return jnp.where(jnp.isfinite(plane).all(), plane, 0)


def planes_through(points: Float[Array, "N P"], drawn: Int[Array, "B P"]) -> Float[Array, "B P+1"]:
    """One plane through each set of drawn points."""
    return jax.vmap(plane_through, (0, None))(points[drawn], points.any(axis=0))
