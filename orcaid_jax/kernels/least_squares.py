"""Least squares and backward elimination from moments, by the sweep operator.

Columns are the F features and then the targets. Constant features, and those that earlier
ones already determine, get a coefficient of exactly 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from orcaid_jax.kernels.moments import Moments, divide, matmul

# A mean squared error below this, where actions span [-1, 1], counts as none.
NO_ERROR = 1e-7
# The least share of a feature's variance that must be its own, for float32 to resolve it.
_LEAST_PIVOT = 1e-5


class Regressed(NamedTuple):
    """A correlation matrix after regression on the `used` features.

    Among used features it holds minus their inverse; between those and the other columns,
    regression coefficients; among the other columns, what is left unexplained.
    """

    matrix: Float[Array, "D D"]
    used: Bool[Array, "F"]

    def without(self, feature: Int[Array, ""]) -> "Regressed":
        return Regressed(_pivot(self.matrix, feature, -1), self.used.at[feature].set(False))


class Line(NamedTuple):
    gains: Float[Array, "A F"]
    offsets: Float[Array, "A"]


class Elimination(NamedTuple):
    """The whole path of backward elimination, for each target. Errors are weighted sums."""

    error: Float[Array, "A"]  # with every feature
    rise: Float[Array, "A F"]  # added when the feature's turn comes
    saliency: Float[Array, "A F"]  # the largest rise up to that turn: any lower limit keeps it


def correlation(scatter: Float[Array, "D D"]) -> tuple[Float[Array, "D D"], Float[Array, "D"]]:
    """The correlation matrix, with zeros for constant columns, and each column's norm."""
    norm = jnp.sqrt(jnp.diag(scatter))
    return divide(divide(scatter, norm), norm[:, None]), norm


def pivot_in(correlations: Float[Array, "D D"], allowed: Bool[Array, "F"]) -> Regressed:
    def add(feature: Array, matrix: Array) -> Array:
        use = allowed[feature] & (matrix[feature, feature] > _LEAST_PIVOT)
        return jnp.where(use, _pivot(matrix, feature, 1), matrix)

    matrix = jax.lax.fori_loop(0, len(allowed), add, correlations)
    # A used feature's diagonal is at most -1, and any other's is at least 0 but for rounding.
    return Regressed(matrix, jnp.diag(matrix)[: len(allowed)] < -0.5)


def regress(moments: Moments, allowed: Bool[Array, "F"]) -> Line:
    """Fit every target on the allowed features."""
    width = len(allowed)
    correlations, norm = correlation(moments.scatter)
    matrix, used = pivot_in(correlations, allowed)
    gains = divide(matrix[width:, :width] * norm[width:, None], norm[:width] * used)
    return Line(gains, moments.mean[width:] - matmul(gains, moments.mean[:width]))


def regress_each(moments: Moments, allowed: Bool[Array, "A F"]) -> Line:
    """Fit each target on its own choice of features."""
    targets, width = allowed.shape

    def one(target: Array, allowed: Array) -> Line:
        return regress(moments.among(jnp.append(jnp.arange(width), width + target)), allowed)

    gains, offsets = jax.vmap(one)(jnp.arange(targets), allowed)
    return Line(gains[:, 0], offsets[:, 0])


def squared_error(moments: Moments, line: Line) -> Float[Array, "A"]:
    """The weighted sum of squared residuals of any line on these rows."""
    residual = jnp.hstack([line.gains, -jnp.eye(len(line.offsets), dtype=jnp.float32)])
    bias = matmul(residual, moments.mean) + line.offsets
    spread = jnp.sum(matmul(residual, moments.scatter) * residual, axis=1)
    return jnp.maximum(spread, 0) + moments.weight * bias**2


def eliminate(moments: Moments, width: int) -> Elimination:
    """Drop the cheapest of `width` features, refit, and repeat until none is left."""
    correlations, norm = correlation(moments.scatter)
    matrix, used = pivot_in(correlations, jnp.ones(width, bool))

    def path(target: Array) -> Elimination:
        columns = jnp.append(jnp.arange(width), target)

        def drop(carry: tuple[Regressed, Array, Array]) -> tuple[Regressed, Array, Array]:
            regressed, rise, peak = carry
            costs = divide(regressed.matrix[-1, :-1] ** 2, -jnp.diag(regressed.matrix)[:-1])
            feature = jnp.argmin(jnp.where(regressed.used, jnp.nan_to_num(costs), jnp.inf))
            rise = rise.at[feature].set(costs[feature])
            return regressed.without(feature), rise, peak.at[feature].set(rise.max())

        zeros = jnp.zeros(width, jnp.float32)
        start = Regressed(matrix[jnp.ix_(columns, columns)], used), zeros, zeros
        _, rise, peak = jax.lax.while_loop(lambda carry: carry[0].used.any(), drop, start)
        total = norm[target] ** 2
        return Elimination(
            jnp.maximum(matrix[target, target], 0) * total, rise * total, peak * total
        )

    return jax.vmap(path)(jnp.arange(width, len(norm)))


def needed_terms(
    moments: Moments, width: int, tolerance: Float[ArrayLike, ""]
) -> Float[Array, "A F"]:
    """Each coefficient's saliency, or 0 if backward elimination drops it.

    It goes if that adds at most `tolerance` of the error, or next to nothing: the second test
    covers the paper's test for a tiny coefficient.
    """
    error, _, peak = eliminate(moments, width)
    limit = tolerance * error + NO_ERROR * moments.weight
    return jnp.where(peak > limit[:, None], peak, 0)


def forward_selection(moments: Moments, first: Bool[Array, "F"], count: int) -> Int[Array, "count"]:
    """The features marked `first`, and then in turn the one that explains most of what is left."""
    width = len(first)

    def add(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        matrix, taken = carry
        own = jnp.where(jnp.diag(matrix)[:width] > _LEAST_PIVOT, jnp.diag(matrix)[:width], 0)
        gain = jnp.nan_to_num(divide(jnp.sum(matrix[width:, :width] ** 2, axis=0), own))
        feature = jnp.argmax(jnp.where(taken, -1, jnp.where(first, jnp.inf, gain)))
        matrix = jnp.where(own[feature] > 0, _pivot(matrix, feature, 1), matrix)
        return (matrix, taken.at[feature].set(True)), feature

    start = correlation(moments.scatter)[0], jnp.zeros_like(first)
    return jax.lax.scan(add, start, length=count)[1]


def _pivot(matrix: Float[Array, "D D"], k: Int[Array, ""], direction: int) -> Float[Array, "D D"]:
    """Bring feature k into the regression (direction 1), or take it out again (-1)."""
    row, pivot = matrix[k], matrix[k, k]
    is_k = jnp.arange(len(row)) == k
    edge = jnp.where(is_k, -1, direction * row) / pivot
    inner = matrix - jnp.outer(row, row) / pivot
    return jnp.where(is_k[:, None], edge, jnp.where(is_k, edge[:, None], inner))
