"""The hot path: the error of many candidate splits, from one matrix product (ORCAID Def. 4)."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float

from orcaid_jax.numerics.moments import divide, matmul

# Inputs are whitened, so this is a share of the node's variance.
_LEAST_PIVOT = 1e-5


class Packed(NamedTuple):
    """Each row's products of [1, x] with itself and with y, so that any sum of rows is moments."""

    products: Float[Array, "N M"]
    total: Float[Array, "M"]
    error: Float[Array, ""]  # the mean squared error of one line through all rows
    columns: np.ndarray  # [P+1, P+1+A]: where each entry of the moment matrix lies in M


def pack(x: Float[Array, "N P"], y: Float[Array, "N A"], weight: Float[Array, "N"]) -> Packed:
    """Pack rows whose `x` is whitened: zero mean, and unit or zero variance, uncorrelated."""
    chex.assert_equal_shape_prefix([x, y, weight], 1)
    share = divide(weight, weight.sum())
    inputs = jnp.hstack([jnp.ones_like(x, shape=(len(x), 1)), x])
    weighted = inputs * share[:, None]
    # Subtracting the node's own line changes no split's error, and saves float32 digits.
    y = y - matmul(inputs, matmul(weighted.T, y))
    both = jnp.hstack([inputs, y])
    pivots = inputs.shape[1]
    products = jnp.hstack([weighted[:, i, None] * both[:, i:] for i in range(pivots)])
    upper = np.triu_indices(pivots, m=both.shape[1])
    columns = np.zeros((pivots, both.shape[1]), np.int32)
    columns[upper] = np.arange(len(upper[0]))
    columns[:, :pivots] = np.maximum(columns[:, :pivots], columns[:, :pivots].T)
    return Packed(products, products.sum(axis=0), matmul(share, y**2).mean(), columns)


def split_errors(packed: Packed, goes_left: Bool[Array, "B N"]) -> Float[Array, "B"]:
    """The mean squared error of each split, with a least-squares line on each side."""
    left = matmul(goes_left.astype(jnp.float32), packed.products).T
    sides = jnp.hstack([left, packed.total[:, None] - left])
    explained = _explained(sides[packed.columns])
    return jnp.maximum(packed.error - explained.reshape(2, -1).sum(axis=0), 0)


def soft_split_errors(packed: Packed, left_share: Float[Array, "B N"]) -> Float[Array, "B"]:
    """`split_errors` for rows that go partly each way, with a cheap gradient. For small batches."""
    left = matmul(left_share, packed.products)
    matrices = jnp.stack([left, packed.total - left])[..., packed.columns]
    gram, cross = jnp.split(matrices, [len(packed.columns)], axis=-1)
    ridge = _LEAST_PIVOT * jnp.eye(len(packed.columns), dtype=gram.dtype)
    # The lines are optimal, so the gradient need not pass through the solver.
    factor = jax.lax.linalg.cholesky(jax.lax.stop_gradient(gram + ridge), symmetrize_input=False)
    lines = cho_solve((factor, True), jax.lax.stop_gradient(cross))
    explained = jnp.sum(lines * (2 * cross - matmul(gram, lines)), axis=(0, 2, 3))
    return packed.error - explained / cross.shape[-1]


def _explained(matrices: Float[Array, "P+1 P+1+A B"]) -> Float[Array, "B"]:
    """Gaussian elimination with the batch last. Batched LAPACK can hang in jaxlib 0.10."""
    pivots, columns, _ = matrices.shape
    actions = columns - pivots
    explained = jnp.zeros_like(matrices[0, 0])
    for remaining in range(pivots, 0, -1):
        row = matrices[0]
        inverse = jnp.where(row[0] > _LEAST_PIVOT, 1 / row[0], 0)
        explained += jnp.sum(row[remaining:] ** 2, axis=0) * inverse
        matrices = matrices[1:, 1:] - (row[1:remaining] * inverse)[:, None] * row[1:]
    return explained / actions
