"""Rounding to few decimal digits."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

_POWERS_OF_TEN = np.array([float(f"1e{n}") for n in range(39)], np.float32)
# A cut may lie this share of the gap between two values from its middle, to have fewer digits.
_LEEWAY = 0.45


def round_within(value: Float[Array, "..."], tolerance: Float[Array, "..."]) -> Float[Array, "..."]:
    """The decimal with the fewest digits that lies within `tolerance` of `value`."""
    # Points of the finer grid are always near enough. At most one of the coarser grid's is,
    # and any still shorter decimal is one of its points.
    exponent = jnp.clip(jnp.floor(jnp.log10(2 * tolerance)), -38, 37).astype(jnp.int32)
    coarse, fine = _round_to(value, exponent + 1), _round_to(value, exponent)
    rounded = jnp.where(jnp.abs(coarse - value) <= tolerance, coarse, fine)
    rounded = jnp.where(jnp.abs(value) <= tolerance, 0, rounded)
    return jnp.where(tolerance > 1e-7 * jnp.abs(value), rounded, value)


def between(below: Float[Array, "*N"], above: Float[Array, "*N"]) -> Float[Array, "*N"]:
    """A short decimal that is at least `below`, and less than `above`."""
    middle = round_within(below / 2 + above / 2, _LEEWAY * (above - below))
    return jnp.where(jnp.isinf(above), above, jnp.where(middle < above, middle, below))


def tidy(values: Float[Array, "..."]) -> Float[np.ndarray, "..."]:
    """A device may miss a short decimal by one last bit, which would print as a tail of digits."""
    exact = np.asarray(values)
    short = np.array([float(f"{v:.5g}") for v in exact.ravel()], np.float32).reshape(exact.shape)
    near = np.abs(short - exact) <= np.spacing(np.abs(exact))
    return np.where(near, short, exact) + np.float32(0)


def as_printed(values: ArrayLike | list) -> Float[np.ndarray, "..."]:
    """In float64, the shortest decimals that read back as the same float32."""
    distinct, places = np.unique(np.asarray(values, np.float32), return_inverse=True)
    return distinct.astype(str).astype(float)[places].reshape(np.shape(values))


def _round_to(value: Array, exponent: Array) -> Array:
    # Never a negative power: those are inexact in binary, and would leave a tail of digits.
    power = jnp.asarray(_POWERS_OF_TEN)[jnp.abs(exponent)]
    return jnp.where(
        exponent < 0, jnp.round(value * power) / power, jnp.round(value / power) * power
    )
