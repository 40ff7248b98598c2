"""A bound on the features that one fit sees, since its cost grows with their cube."""

from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import forward_selection
from orcaid_jax.kernels.moments import moments

# Backward elimination takes leaves * actions * features^3 operations, in each pass of each round.
_OPERATIONS, _FEWEST_FEATURES = 1.4e8, 64


def affordable_features(depth: int, actions: int) -> int:
    return max(int((_OPERATIONS / 2**depth / actions) ** (1 / 3)), _FEWEST_FEATURES)


def on_useful_features(
    fit: Callable[[Tree, Dataset], Tree], start: Tree, data: Dataset, count: int
) -> Tree:
    """Fit on the features that `start` uses, and those that best predict the actions."""
    if data.obs.shape[1] <= count:
        return fit(start, data)
    in_use = start.weights.any(axis=0) | start.gains.any(axis=(0, 1))
    rows = moments(jnp.hstack([data.obs, data.target]), data.weight)
    columns = jnp.sort(forward_selection(rows, in_use, count))
    narrow = replace(start, weights=start.weights[:, columns], gains=start.gains[..., columns])
    tree = fit(narrow, replace(data, obs=data.obs[:, columns]))
    return replace(
        tree,
        weights=jnp.zeros_like(start.weights).at[:, columns].set(tree.weights),
        gains=jnp.zeros_like(start.gains).at[..., columns].set(tree.gains),
    )
