"""A compiled loop needs a state that keeps its structure, shapes and types from step to step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from orcaid_jax.core.errors import OrcaidError


def is_numeric(leaf: Any) -> bool:
    """Whether JAX takes it as an array."""
    try:
        jax.typeof(leaf)
    except TypeError:
        return False
    return True


def types_of(state: Any) -> Any:
    return jax.tree.map(jax.typeof, state)


def as_carry(state: Any, types: Any) -> Any:
    """The state with these types, where no fraction is lost by that."""

    def cast(old: Any, leaf: Any) -> Any:
        new = jax.typeof(leaf)
        differs = old.dtype != new.dtype and not old.weak_type  # the loop widens a weak type itself
        if differs and np.can_cast(new.dtype, old.dtype, "same_kind"):
            leaf = jnp.asarray(leaf, old.dtype)
        return leaf if old.shape == new.shape else jnp.reshape(leaf, old.shape)

    return _map(cast, types, state)


def widened(before: Any, after: Any) -> Any:
    """Types, none of them weak, that hold the entries of both states."""

    def holding(old: Any, new: Any) -> jax.ShapeDtypeStruct:  # `result_type` refuses a key's type
        dtype = old.dtype if old.dtype == new.dtype else jnp.result_type(old.dtype, new.dtype)
        return jax.ShapeDtypeStruct(old.shape, dtype)

    return _map(holding, before, after)


def _map(function: Callable[[Any, Any], Any], before: Any, after: Any) -> Any:
    """Over types and the next state. Their shapes may differ only by axes of length 1."""
    old, new = (dict(jax.tree.leaves_with_path(state)) for state in (before, after))
    for path in old | new:
        types = old.get(path), jax.typeof(new[path]) if path in new else None
        if len({None if t is None else tuple(n for n in t.shape if n != 1) for t in types}) > 1:
            was, now = ("missing" if t is None else f"{t.dtype}{list(t.shape)}" for t in types)
            entry = jax.tree_util.keystr(path).removeprefix(".users_state")
            raise OrcaidError(
                f"the environment's state{entry} is {was} after reset and {now} after step; make "
                "both return the same entries, shapes and types"
            )
    return jax.tree.map_with_path(lambda path, leaf: function(leaf, new[path]), before)
