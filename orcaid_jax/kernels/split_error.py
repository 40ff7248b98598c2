"""The hot path: the error of many candidate splits, from one matrix product (ORCAID Def. 4)."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from orcaid_jax.kernels.moments import divide, matmul

# Inputs are whitened, so this is a share of the node's variance.
_LEAST_PIVOT = 1e-5
# The masks of this many rows stay in the cache.
_BLOCK_ROWS = 4096


class Packed(NamedTuple):
    """Each row's products of [1, x] with itself and with y, so that any sum of rows is moments."""

    products: Float[Array, "N M"]
    transposed: Float[Array, "M N"]  # a copy, since XLA is slow to multiply by a transpose
    real: Float[Array, "N"]  # 0 for padding, and 1 otherwise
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
    transposed = jax.lax.optimization_barrier(products.T)
    total, error = transposed.sum(axis=1), matmul(share, y**2).mean()
    return Packed(products, transposed, jnp.float32(weight > 0), total, error, columns)


def split_errors(
    packed: Packed, x: Float[Array, "N F"], planes: Float[Array, "B F+1"]
) -> tuple[Float[Array, "B"], Float[Array, "B"]]:
    """Each split's mean squared error with a line on each side, and its real rows on the left."""
    rows = x, packed.products, packed.real

    def left_sums(x: Array, products: Array, real: Array) -> tuple[Array, Array]:
        goes_left = jnp.float32(matmul(planes[:, :-1], x.T) <= planes[:, -1:])
        return matmul(goes_left, products), matmul(goes_left, real)

    def add_block(block: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        parts = (jax.lax.dynamic_slice_in_dim(r, block * _BLOCK_ROWS, _BLOCK_ROWS) for r in rows)
        return jax.tree.map(jnp.add, sums, left_sums(*parts))

    blocks = (len(x) - 1) // _BLOCK_ROWS
    sums = left_sums(*(r[blocks * _BLOCK_ROWS :] for r in rows))
    if blocks:
        sums = jax.lax.fori_loop(0, blocks, add_block, sums)
    left = jax.lax.optimization_barrier(sums[0]).T
    sides = jnp.hstack([left, packed.total[:, None] - left])
    explained = _explained(sides[packed.columns])
    return jnp.maximum(packed.error - explained.reshape(2, -1).sum(axis=0), 0), sums[1]


def split_error(packed: Packed, x: Float[Array, "N F"], plane: Float[Array, "F+1"]) -> Array:
    """One split's error. `vmap` over planes becomes `split_errors`, whose layout is far faster."""

    def plain(planes: Array, x: Array, arrays: Any) -> Array:
        return split_errors(Packed._make((*arrays, packed.columns)), x, planes)[0]

    errors = jax.custom_batching.custom_vmap(plain)

    @errors.def_vmap
    def batched(size: int, mapped: Any, planes: Array, *rows: Any) -> tuple[Array, bool]:
        if any(jax.tree.leaves(mapped[1:])):
            axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, mapped)
            return jax.vmap(plain, axes)(planes, *rows), True
        return errors(planes.reshape(-1, planes.shape[-1]), *rows).reshape(planes.shape[:2]), True

    return errors(plane[None], x, packed[:-1])[0]


def split_slopes(packed: Packed, left_share: Float[Array, "B N"]) -> Float[Array, "B N"]:
    """The gradient of `split_errors`, for rows that go partly each way. For small batches."""
    pivots = len(packed.columns)

    def error(left: Float[Array, "B M"]) -> Float[Array, ""]:
        matrices = jnp.stack([left, packed.total - left])[..., packed.columns]
        gram, cross = jnp.split(matrices, [pivots], axis=-1)
        # The lines are optimal, so the gradient need not pass through the solver.
        ridged = jax.lax.stop_gradient(gram) + _LEAST_PIVOT * jnp.eye(pivots, dtype=gram.dtype)
        factor = jax.lax.linalg.cholesky(ridged, symmetrize_input=False)
        lines = cho_solve((factor, True), jax.lax.stop_gradient(cross))
        return -jnp.sum(lines * (2 * cross - matmul(gram, lines))) / cross.shape[-1]

    return matmul(jax.grad(error)(matmul(left_share, packed.products)), packed.transposed)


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
