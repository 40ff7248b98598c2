"""From a user's arrays and weights to float32 rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

from orcaid_jax.core.dataset import MAX_ROWS, Dataset
from orcaid_jax.core.errors import OrcaidError, refusing
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.kernels.moments import divide


def as_rows(
    obs: ArrayLike, actions: ArrayLike, weights: ArrayLike | None, needs_weight: bool = False
) -> Dataset:
    """Checked rows, whose greatest weight is 1. Padding is a copy of a real row."""
    x, y = _as_table("obs", obs), _as_table("actions", actions)
    if len(x) != len(y):
        raise OrcaidError(
            f"obs has shape {x.shape} and actions has shape {y.shape}: "
            "they need the same number of rows"
        )
    weight = as_weights(weights, len(x), needs_weight)
    for name, table in ("obs", x), ("actions", y):
        if is_traced((table, weight)) or np.isfinite(table).all():
            continue
        for row, column in np.argwhere(~np.isfinite(table) & (weight[:, None] > 0))[:1]:
            raise OrcaidError(f"{name}[{row}, {column}] is NaN, infinite or too large for float32")
    if weights is not None:
        x, y = filled(x, weight), filled(y, weight)
    return Dataset(jnp.asarray(x), jnp.asarray(y), jnp.asarray(weight))


def as_weights(weights: ArrayLike | None, rows: int, needs_weight: bool = True) -> Float[Any, "N"]:
    """Divided by the greatest. Under a trace, a bad weight becomes NaN."""
    if weights is None:
        return np.ones(rows, np.float32)
    weight = as_numbers("weights", weights, float)
    if weight.shape != (rows,):
        raise OrcaidError(
            f"weights must have one number for each of the {rows:,} rows, not shape {weight.shape}"
        )
    good = (weight >= 0) & (weight < np.inf)
    if is_traced(weight):
        return jnp.float32(jnp.where(good, divide(weight, weight.max()), np.nan))
    for row in np.flatnonzero(~good)[:1]:
        raise OrcaidError(f"weights[{row}] is {weight[row]:g}; each must be finite, and 0 or more")
    if needs_weight and not weight.any():
        raise OrcaidError("every weight is 0, which leaves no row to fit")
    return np.asarray(weight / (weight.max() or 1), np.float32)


def filled(table: Shaped[Any, "N *D"], weight: Float[Any, "N"]) -> Shaped[Any, "N *D"]:
    """Rows of weight 0 become copies of the heaviest row, or zeros if all have weight 0."""
    xp = jnp if is_traced((table, weight)) else np
    copies = xp.asarray(table)[xp.where(weight > 0, xp.arange(len(weight)), weight.argmax())]
    return xp.where(weight.any(), copies, xp.zeros_like(copies))


def is_finite(data: Dataset) -> Bool[Array, ""]:
    """What `as_rows` cannot check under a trace."""
    return jnp.array([jnp.isfinite(part).all() for part in jax.tree.leaves(data)]).all()


def as_numbers(name: str, values: Any, dtype: type = np.float32) -> Any:
    """A NumPy array, unless the values are traced."""
    message = f"{name} must be an array of numbers: {{cause}}"
    with refusing(message, TypeError, ValueError), np.errstate(over="ignore"):
        return (jnp if is_traced(values) else np).asarray(values, dtype)


def _as_table(name: str, values: Any) -> Float[Any, "N columns"]:
    table = as_numbers(name, values)
    # A buffer of one environment has shape (N, 1, F).
    if not table.ndim or not table.size or any(side > 1 for side in table.shape[1:-1]):
        raise OrcaidError(f"{name} must have one row for each state, not shape {table.shape}")
    if len(table) > MAX_ROWS:
        raise OrcaidError(f"{name} has {len(table):,} rows, and the limit is {MAX_ROWS:,}")
    return table.reshape(len(table), -1)
