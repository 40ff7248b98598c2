"""From a user's arrays to rows that a student can fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.spec import MAX_WIDTH, Bounds, Spec, variables
from orcaid_jax.kernels.inputs import as_rows, as_weights, filled
from orcaid_jax.logs.words import check_words


def as_dataset(
    obs: Float[ArrayLike, "N F"],
    actions: Any,
    feature_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
    action_bounds: Bounds,
    discrete: bool,
    weights: Float[ArrayLike, "N"] | None = None,
) -> tuple[Dataset, Spec]:
    if isinstance(action_names, np.ndarray):
        action_names = action_names.tolist()
    if discrete and not is_traced(actions):
        labels = np.atleast_1d(actions)
        if weights is not None and not is_traced(weights):  # the labels of padding name no action
            labels = filled(labels, as_weights(weights, len(labels)))
        actions, action_names = _numbered(labels, action_names)
    data = as_rows(obs, actions, weights, needs_weight=True)
    if discrete:
        data = replace(data, target=_one_hot(data.target, action_names))
    features = variables("feature", data.obs.shape[1], feature_names)
    outputs = variables("action", data.target.shape[1], action_names, action_bounds)
    return data, Spec(features, outputs, discrete=discrete)


def _numbered(
    labels: np.ndarray, names: Sequence[str] | None
) -> tuple[np.ndarray, Sequence[str] | None]:
    """Each word's place among the names, which by default are the words in sorted order.

    Whole numbers that cannot be indices, such as -1, 0 and 1, count as words.
    """
    if labels.dtype == object and all(isinstance(label, str) for label in labels.flat):
        labels = labels.astype(str)  # as pandas keeps words
    numbers = labels.dtype.kind in "fi" and labels.size == len(labels) > 0
    whole = numbers and np.isfinite(labels).all() and not (labels % 1).any()
    if labels.dtype.kind != "U" and (not whole or 0 <= labels.min() <= labels.max() < MAX_WIDTH):
        return labels, names
    distinct, places = np.unique(labels, return_inverse=True)
    words = [str(int(label) if whole else label) for label in distinct]
    if whole and (names is None or (len(names) == len(words) and set(names) != set(words))):
        return places, names or words
    check_words(np.array(words)[places], names)
    return np.array([list(names or words).index(word) for word in words])[places], names or words


def _one_hot(table: Float[Array, "N #A"], names: Sequence[str] | None) -> Float[Array, "N A"]:
    """From indices or scores. NaN for an index that names no action."""
    indices, count = table[:, 0], None if names is None else len(names)
    if table.shape[1] > 1:
        indices = jnp.where(jnp.isfinite(table).all(axis=1), table.argmax(axis=1), jnp.nan)
        count = table.shape[1]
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
