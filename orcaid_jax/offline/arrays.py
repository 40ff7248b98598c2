"""From a user's arrays to rows that a student can fit."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.dataset import MAX_ROWS, Dataset
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.spec import MAX_WIDTH, Bounds, Spec, choices, variables
from orcaid_jax.logs import check_words


def as_dataset(
    obs: Float[ArrayLike, "N F"],
    actions: Float[ArrayLike, "N A"],
    feature_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
    action_bounds: Bounds,
    discrete: bool,
) -> tuple[Dataset, Spec]:
    if isinstance(action_names, np.ndarray):
        action_names = action_names.tolist()
    if discrete and not is_traced(actions):
        actions, action_names = _numbered(np.asarray(actions), action_names)
    obs, actions = _as_table("obs", obs), _as_table("actions", actions)
    if len(obs) != len(actions):
        raise OrcaidError(
            f"obs has shape {obs.shape} and actions has shape {actions.shape}: "
            "they need the same number of rows"
        )
    if discrete and actions.shape[1] == 1:
        actions = _one_hot(actions[:, 0], None if action_names is None else len(action_names))
    elif discrete:  # scores
        chosen = jnp.where(jnp.isfinite(actions).all(axis=1), actions.argmax(axis=1), jnp.nan)
        actions = _one_hot(chosen, actions.shape[1])
    spec = Spec(
        variables("feature", obs.shape[1], feature_names),
        variables("action", actions.shape[1], action_names, action_bounds),
        discrete=discrete,
    )
    return Dataset(obs, actions, jnp.ones(len(obs), jnp.float32)), spec


def _numbered(
    labels: np.ndarray, names: Sequence[str] | None
) -> tuple[np.ndarray, Sequence[str] | None]:
    """Each word's place among the names, which by default are the words in sorted order.

    Whole numbers that cannot be indices, such as -1, 0 and 1, count as words.
    """
    if labels.dtype == object and all(isinstance(label, str) for label in labels.flat):
        labels = labels.astype(str)  # as pandas keeps words
    numbers = labels.dtype.kind in "fi" and labels.size == len(np.atleast_1d(labels)) > 0
    whole = numbers and np.isfinite(labels).all() and not (labels % 1).any()
    if labels.dtype.kind == "U":
        check_words(labels, names)
    elif not whole or 0 <= labels.min() <= labels.max() < MAX_WIDTH:
        return labels, names
    distinct, places = np.unique(labels, return_inverse=True)
    words = [str(int(label) if whole else label) for label in distinct]
    if names is None or (whole and len(names) == len(words) and set(names) != set(words)):
        return places.reshape(labels.shape), words if names is None else names
    if unknown := [word for word in words if word not in names]:
        raise OrcaidError(f"the action {unknown[0]!r} is not among action_names; {choices(names)}")
    indices = np.array([list(names).index(word) for word in words])
    return indices[places].reshape(labels.shape), names


def _one_hot(indices: Float[Array, "N"], count: int | None) -> Float[Array, "N A"]:
    """NaN for an index that names no action."""
    if not is_traced(indices):
        known, limit = np.asarray(indices), count or MAX_WIDTH
        if len(bad := np.flatnonzero(~np.isin(known, np.arange(limit)))):
            raise OrcaidError(
                f"a discrete action is a whole number from 0 to {limit - 1}, "
                f"but row {bad[0]} (from 0) has {known[bad[0]]:g}"
            )
        count = count or int(known.max()) + 1
    if count is None:
        raise OrcaidError("under jit or vmap, give action_names to say how many actions there are")
    hot = indices[:, None] == jnp.arange(count)
    return jnp.where(hot.any(axis=1, keepdims=True), jnp.float32(hot), jnp.nan)


def _as_table(name: str, values: Any) -> Float[Array, "N columns"]:
    try:
        with np.errstate(over="ignore"):
            table = (jnp if is_traced(values) else np).asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise OrcaidError(f"{name} must be an array of numbers: {error}") from error
    # A buffer of one environment has shape (N, 1, F).
    if not table.ndim or not table.size or any(side > 1 for side in table.shape[1:-1]):
        raise OrcaidError(f"{name} must have one row for each state, not shape {table.shape}")
    if len(table) > MAX_ROWS:
        raise OrcaidError(f"{name} has {len(table):,} rows, and the limit is {MAX_ROWS:,}")
    table = table.reshape(len(table), -1)
    if not is_traced(table) and not np.isfinite(table).all():
        row, column = np.argwhere(~np.isfinite(table))[0]
        raise OrcaidError(f"{name}[{row}, {column}] is NaN, infinite or too large for float32")
    return jnp.asarray(table)
