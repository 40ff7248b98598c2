"""Fitting a student to arrays, with no environment and no teacher."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.dataset import MAX_ROWS, Dataset
from orcaid_jax.core.devices import from_first_device
from orcaid_jax.core.errors import OrcaidError, Status, failure
from orcaid_jax.core.model import Fitted
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.spec import MAX_WIDTH, Bounds, Spec, choices, variables
from orcaid_jax.core.student import Stage, Student
from orcaid_jax.numerics.moments import divide

_RIVALS = 2
_SCALE_ROWS = 256
_FULL_WEIGHT_REACH = 20  # times the width of the middle 90% of a feature


def as_dataset(
    obs: Float[ArrayLike, "N F"],
    actions: Float[ArrayLike, "N A"],
    feature_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
    action_bounds: Bounds,
    discrete: bool,
) -> tuple[Dataset, Spec]:
    if discrete and not is_traced(actions) and np.asarray(actions).dtype.kind == "U":
        actions, action_names = _numbered(np.asarray(actions), action_names)
    obs, actions = _as_table("obs", obs), _as_table("actions", actions)
    if len(obs) != len(actions):
        raise OrcaidError(
            f"obs has shape {obs.shape} and actions has shape {actions.shape}: "
            "they need the same number of rows"
        )
    if discrete and actions.shape[1] == 1:
        actions = _one_hot(actions[:, 0], None if action_names is None else len(action_names))
    spec = Spec(
        variables("feature", obs.shape[1], feature_names),
        variables("action", actions.shape[1], action_names, action_bounds),
        discrete=discrete,
    )
    return Dataset(obs, actions, jnp.ones(len(obs), jnp.float32)), spec


@jax.jit
def fit_once(key: PRNGKeyArray, data: Dataset, student: Student, blank: Fitted) -> Fitted:
    finite = jnp.isfinite(data.obs).all() & jnp.isfinite(data.target).all()
    data = jax.tree.map(jnp.nan_to_num, replace(data, target=blank.spec.clip(data.target)))
    data = replace(data, weight=_bounded_leverage(data.obs))
    start = replace(blank, status=failure(~finite, Status.DATA))
    stage = Stage(0, student.max_depth, student.max_size, _RIVALS)
    return from_first_device(student.fit(key, data, start, stage))


def _numbered(words: np.ndarray, names: Sequence[str] | None) -> tuple[np.ndarray, list[str]]:
    """Each word's place among the names, which by default are the words in sorted order."""
    distinct, places = np.unique(words, return_inverse=True)
    names = distinct.tolist() if names is None else list(names)
    if unknown := [word for word in distinct.tolist() if word not in names]:
        raise OrcaidError(f"the action {unknown[0]!r} is not among action_names; {choices(names)}")
    return np.array([names.index(word) for word in distinct])[places].reshape(words.shape), names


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


def _bounded_leverage(obs: Float[Array, "N F"]) -> Float[Array, "N"]:
    """Weights that keep a stray row, such as a log's 99999, from swamping all others in float32."""
    spaced = obs[np.linspace(0, len(obs) - 1, min(len(obs), _SCALE_ROWS)).astype(int)]
    low, middle, high = jnp.quantile(spaced, jnp.float32([0.05, 0.5, 0.95]), axis=0)
    reach = divide(jnp.abs(obs - middle), high - low).max(axis=1)
    return jnp.clip(_FULL_WEIGHT_REACH / reach, 1e-15, 1) ** 2


def _as_table(name: str, values: Any) -> Float[Array, "N columns"]:
    try:
        with np.errstate(over="ignore"):
            table = (jnp if is_traced(values) else np).asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise OrcaidError(f"{name} must be an array of numbers: {error}") from error
    if table.ndim not in (1, 2) or not table.size:
        raise OrcaidError(f"{name} must have one row for each state, not shape {table.shape}")
    if len(table) > MAX_ROWS:
        raise OrcaidError(f"{name} has {len(table):,} rows, and the limit is {MAX_ROWS:,}")
    table = table.reshape(len(table), -1)
    if not is_traced(table) and not np.isfinite(table).all():
        row, column = np.argwhere(~np.isfinite(table))[0]
        raise OrcaidError(f"{name}[{row}, {column}] is NaN, infinite or too large for float32")
    return jnp.asarray(table)
