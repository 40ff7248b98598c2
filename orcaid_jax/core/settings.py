"""Checks on the values that users set."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import is_traced


def check_count(name: str, value: Any, least: int, most: int) -> None:
    """Refuse a setting that sets a shape, unless it is a whole number within its limits."""
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise OrcaidError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


def check_switches(settings: Any, *names: str) -> None:
    for name in names:
        if not isinstance(switch := getattr(settings, name), bool):
            raise OrcaidError(f"{name} must be True or False, not {switch!r}")


def as_scalar(name: str, value: Any, least: float = 0, most: float = math.inf) -> Float[Array, ""]:
    """Check a traced setting and cast it, so that 1, 1.0 and an array share one program."""
    if is_traced(value):
        valid = jnp.ndim(value) == 0
    else:
        number = np.asarray(value)
        valid = number.ndim == 0 and number.dtype.kind in "iuf" and bool(np.isfinite(number))
        valid = valid and least <= float(number) <= most
    if not valid:
        limits = f"{least} or more" if most == math.inf else f"from {least} to {most}"
        raise OrcaidError(f"{name} must be one finite number, {limits}, not {value!r}")
    return jnp.asarray(value, jnp.float32)


def as_settings(given: Any, kind: type, example: str) -> Any:
    """A student or a method, which a compiled loop must be able to take."""
    role = kind.__name__.lower()
    if not isinstance(given, kind):
        raise OrcaidError(f"the {role} must be an object such as ox.{example}(), not {given!r}")
    for leaf in jax.tree.leaves(given):
        if leaf is given:
            raise OrcaidError(f"put @ox.pytree above the class {type(given).__name__}")
        if isinstance(leaf, str) or not isinstance(
            leaf, numbers.Number | np.ndarray | np.generic | jax.Array
        ):
            raise OrcaidError(
                f"the {role}'s setting {leaf!r} is no number; if it is meant, declare its field "
                "with ox.static()"
            )
    return given


def as_key(key: Any) -> PRNGKeyArray:
    """One typed random key, from a typed or a raw one."""
    if getattr(key, "dtype", None) == jnp.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key)
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        if key.ndim == 0:
            return key
        raise OrcaidError(f"expected one key, not keys of shape {key.shape}; use jax.vmap")
    raise OrcaidError("the first argument must be a random key, such as jax.random.key(0)")
