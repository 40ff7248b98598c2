"""Gradient steps on a node's planes. The paper has none.

In many dimensions, one gradient teaches more than a whole generation of evolution.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from orcaid_jax.kernels.moments import divide, matmul
from orcaid_jax.kernels.split_error import Packed, split_slopes

# The first and last (softness, stride), in standard deviations of the node's points.
_COARSE = (0.2, 0.6), (0.06, 0.1)
_FINE = (0.03, 0.04), (0.0005, 0.001)
_FINE_STEPS = 30
_MOMENTUM = 0.5


def descend(
    planes: Float[Array, "B P+1"], points: Float[Array, "N P"], packed: Packed, steps: int
) -> Float[Array, "B P+1"]:
    """Move planes far, refitting the lines on both sides at every step."""
    schedule = np.geomspace(*_COARSE, steps)
    return _slide(planes, points, lambda left: split_slopes(packed, left), schedule)


def sharpen(
    plane: Float[Array, "P+1"], points: Float[Array, "N P"], packed: Packed
) -> Float[Array, "P+1"]:
    """Settle a plane between the rows that each side's line fits better. The lines stay fixed."""
    goes_left = jnp.float32(matmul(points, plane[:-1]) <= plane[-1])
    cost_of_left = split_slopes(packed, goes_left[None])
    schedule = np.geomspace(*_FINE, _FINE_STEPS)
    return _slide(plane[None], points, lambda left: cost_of_left, schedule)[0]


def _slide(
    planes: Float[Array, "B P+1"],
    points: Float[Array, "N P"],
    cost_of_left: Callable[[Float[Array, "B N"]], Float[Array, "B N"]],
    schedule: Float[np.ndarray, "steps 2"],
) -> Float[Array, "B P+1"]:
    """Steps of set length down the error, given its gradient in how much of each row goes left."""
    rows = jnp.column_stack([points, -jnp.ones_like(points[:, 0])])
    columns = jax.lax.optimization_barrier(rows.T)

    def step(carry: tuple[Array, Array], sizes: Array) -> tuple[tuple[Array, Array], None]:
        planes, heading = carry
        left = jax.nn.sigmoid(-matmul(planes, columns) / sizes[0])
        slope = jnp.nan_to_num(matmul(cost_of_left(left) * left * (left - 1), rows))
        # Normals keep their length, so only the part of the slope that turns them counts.
        slope -= jnp.sum(slope * planes, axis=1, keepdims=True) * planes.at[:, -1].set(0)
        direction = divide(slope, jnp.linalg.norm(slope, axis=1, keepdims=True))
        heading = _MOMENTUM * heading + (1 - _MOMENTUM) * direction
        return (_unit_normals(planes - sizes[1] * heading), heading), None

    start = _unit_normals(planes), jnp.zeros_like(planes)
    return jax.lax.scan(step, start, jnp.float32(schedule))[0][0]


def _unit_normals(planes: Float[Array, "B P+1"]) -> Float[Array, "B P+1"]:
    return divide(planes, jnp.linalg.norm(planes[:, :-1], axis=1, keepdims=True))
