"""A node's principal components, and hyperplanes through its points (ORCAID section 4.3)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from orcaid_jax.kernels.moments import divide
from orcaid_jax.kernels.sampling import indices_below

_LEAST_VARIANCE = 1e-6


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


def propose(
    key: PRNGKeyArray,
    points: Float[Array, "N P"],
    real: Bool[Array, "N"],
    count: int,
) -> Float[Array, "B P+1"]:
    """Planes through randomly drawn points. The real points come first."""
    drawn = indices_below(key, real.sum(), (count, points.shape[1]))
    return jax.vmap(plane_through, (0, None))(points[drawn], points.any(axis=0))
