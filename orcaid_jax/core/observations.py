"""The observations that users hand to a policy: one, or a batch."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import vmap_in_blocks
from orcaid_jax.core.spec import Spec, choices

_BLOCK_ROWS = 1024  # at a time, which bounds memory
_NUMERIC = jax.Array, np.ndarray, np.generic, numbers.Number
_OfOneRow = Callable[[Any, Array], Array]


def as_batch(spec: Spec, obs: Any, legal: ArrayLike | None = None) -> Float[Array, "*N F"]:
    """Cast observations and append any flags of legal actions, or say why they do not fit."""
    if isinstance(obs, Mapping):
        raise OrcaidError(f"the policy takes one flat vector; {choices(spec.feature_names)}")
    names = spec.feature_names[: None if legal is None else spec.observed]
    labels = obs.columns if hasattr(obs, "columns") else getattr(obs, "keys", tuple)()
    if set(names) <= set(labels):  # a data frame, or one of its rows
        obs = obs[list(names)]
    try:
        obs = jnp.asarray(obs, jnp.float32)
    except (TypeError, ValueError) as error:
        raise OrcaidError(f"observations must be an array of numbers ({error})") from error
    flags = (*obs.shape[:-1], len(spec.features) - spec.observed)
    if legal is not None and not (flags[-1] and np.shape(legal) in (flags, flags[-1:])):
        wanted = f"flags of shape {flags}" if flags[-1] else "no flags"
        raise OrcaidError(f"the policy takes {wanted} of legal actions, not {np.shape(legal)}")
    if obs.shape[-1:] != (len(names),):
        then = f" and then {flags[-1]} flags of legal actions" * (len(names) > spec.observed)
        raise OrcaidError(
            f"the policy takes observations of {spec.observed} features{then}, not an array of "
            f"shape {obs.shape}; the shape must be ({len(names)},) or (..., {len(names)})"
        )
    if legal is None:
        return obs
    return jnp.append(obs, jnp.broadcast_to(jnp.asarray(legal, jnp.float32), flags), axis=-1)


def as_observation(spec: Spec, obs: Any, legal: ArrayLike | None = None) -> Float[Array, "F"]:
    """As `as_batch`, for what is about one state."""
    obs = as_batch(spec, obs, legal)
    if obs.ndim > 1:
        raise OrcaidError(f"this takes one observation, not a batch of shape {obs.shape}")
    return obs


def over_rows(method: _OfOneRow, policy: Any, obs: Float[Array, "*N F"]) -> Array:
    """A policy's method of one observation, applied to each. It compiles once for each shape."""
    if all(isinstance(leaf, _NUMERIC) for leaf in jax.tree.leaves(policy)):
        return _compiled(method, policy, obs)
    # It holds Python code, such as a teacher in NumPy. An empty batch plays one row, for its shape.
    rows = obs.reshape(-1, obs.shape[-1])
    results = [method(policy, row) for row in (rows if len(rows) else [rows.sum(axis=0)])]
    return jnp.array(results)[: len(rows)].reshape(obs.shape[:-1] + results[0].shape)


@jax.jit(static_argnums=0)
def _compiled(method: _OfOneRow, policy: Any, obs: Float[Array, "*N F"]) -> Array:
    if obs.ndim == 1:
        return method(policy, obs)
    rows = obs.reshape(-1, obs.shape[-1])
    results = vmap_in_blocks(lambda row: method(policy, row), rows, _BLOCK_ROWS)
    return results.reshape(obs.shape[:-1] + results.shape[1:])
