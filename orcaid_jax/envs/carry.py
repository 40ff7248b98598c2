"""A compiled loop needs a state that keeps its structure, shapes and types from step to step."""

from collections.abc import Iterator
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
    leaves = []
    for path, old, leaf in _paired(types, state):
        new = jax.typeof(leaf)
        if old.dtype != new.dtype and not old.weak_type:  # the loop widens a weak type itself
            if not np.can_cast(new.dtype, old.dtype, "same_kind"):
                raise _mismatch(path, old, new)
            leaf = jnp.asarray(leaf, old.dtype)
        leaves.append(leaf if old.shape == new.shape else jnp.reshape(leaf, old.shape))
    return jax.tree.unflatten(jax.tree.structure(types), leaves)


def widened(before: Any, after: Any) -> Any:
    """Types, none of them weak, that hold the entries of both states."""
    leaves = [
        jax.ShapeDtypeStruct(old.shape, _holding(old.dtype, new.dtype))
        for _, old, new in _paired(before, after)
    ]
    return jax.tree.unflatten(jax.tree.structure(before), leaves)


def _holding(one: Any, other: Any) -> Any:
    return one if one == other else jnp.result_type(one, other)  # which refuses a key's type


def _paired(before: Any, after: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each entry's path and both its leaves. Their shapes may differ only by axes of length 1."""
    old, new = (dict(jax.tree.leaves_with_path(state)) for state in (before, after))
    for path in old | new:
        shapes = {_squeezed(state[path]) if path in state else None for state in (old, new)}
        if len(shapes) > 1:
            raise _mismatch(path, old.get(path), new.get(path))
        yield path, old[path], new[path]


def _squeezed(leaf: Any) -> tuple[int, ...]:
    return tuple(length for length in getattr(leaf, "shape", ()) if length != 1)


def _mismatch(path: Any, *leaves: Any) -> OrcaidError:
    types = (None if leaf is None else jax.typeof(leaf) for leaf in leaves)
    old, new = ("missing" if t is None else f"{t.dtype}{list(t.shape)}" for t in types)
    entry = jax.tree_util.keystr(path).removeprefix(".users_state")
    return OrcaidError(
        f"the environment's state{entry} is {old} after reset and {new} after step; make both "
        "return the same entries, shapes and types"
    )
