"""A node's principal components, and hyperplanes through its points (ORCAID section 4.3)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from orcaid_jax.numerics.moments import divide, matmul
from orcaid_jax.numerics.sampling import indices_below
from orcaid_jax.numerics.split_error import Packed, soft_split_errors

_LEAST_VARIANCE = 1e-6
# The first and last step of a descent, in standard deviations of the node's points.
_STRIDE = (0.6, 0.1)
_SOFTNESS = (0.2, 0.06)
_MOMENTUM = 0.5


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


def descend(
    planes: Float[Array, "B P+1"], points: Float[Array, "N P"], packed: Packed, steps: int
) -> Float[Array, "B P+1"]:
    """Slide planes down the gradient of a blurred split error. The paper has no such step.

    In many dimensions one gradient teaches more than a whole generation of evolution.
    """
    rows = jnp.column_stack([points, -jnp.ones_like(points[:, 0])]).T

    def error(planes: Float[Array, "B P+1"], softness: Array) -> Float[Array, ""]:
        margins = matmul(_unit_normals(planes), rows)
        return soft_split_errors(packed, jax.nn.sigmoid(-margins / softness)).sum()

    def step(carry: tuple[Array, Array], sizes: Array) -> tuple[tuple[Array, Array], None]:
        planes, heading = carry
        slope = jnp.nan_to_num(jax.grad(error)(planes, sizes[0]))
        direction = divide(slope, jnp.linalg.norm(slope, axis=1, keepdims=True))
        heading = _MOMENTUM * heading + (1 - _MOMENTUM) * direction
        return (_unit_normals(planes - sizes[1] * heading), heading), None

    first, last = np.transpose([_SOFTNESS, _STRIDE])
    schedule = jnp.float32(np.geomspace(first, last, steps))
    return jax.lax.scan(step, (planes, jnp.zeros_like(planes)), schedule)[0][0]


def _unit_normals(planes: Float[Array, "B P+1"]) -> Float[Array, "B P+1"]:
    return divide(planes, jnp.linalg.norm(planes[:, :-1], axis=1, keepdims=True))
