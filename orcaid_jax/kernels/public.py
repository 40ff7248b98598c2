"""The public kernels. Each checks and scales its input, and then calls what a tree's fit calls."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import T
from orcaid_jax.core.settings import as_key, as_scalar, check_count
from orcaid_jax.core.spec import MAX_WIDTH
from orcaid_jax.kernels.inputs import as_numbers, as_rows, is_finite
from orcaid_jax.kernels.least_squares import NO_ERROR, needed_terms, regress, regress_each
from orcaid_jax.kernels.moments import divide, matmul, mean_and_std, moments
from orcaid_jax.kernels.proposals import Standardised, planes_through
from orcaid_jax.kernels.sampling import weighted_rows
from orcaid_jax.kernels.search import SearchSettings, checked_search, split_node
from orcaid_jax.kernels.split_error import pack, split_error


def propose_planes(
    key: PRNGKeyArray,
    obs: Float[ArrayLike, "N F"],
    count: int,
    *,
    weights: Float[ArrayLike, "N"] | None = None,
    pca_dim: int | None = None,
) -> tuple[Float[Array, "B F"], Float[Array, "B"]]:
    """Random hyperplanes, each through as many rows as the observations have dimensions.

    Rows that fix no plane, as when one is drawn twice, give a random plane through one of them.
    Constant features, and those that earlier ones determine, get a coefficient of 0.

    Args:
        key: PRNG key.
        obs: [N, F] Observations.
        count: How many planes, B. Static under `jit`.
        weights: [N] Rows are drawn in proportion to these.
        pca_dim: Draw the planes in this many principal components, and not in all. Static.

    Returns:
        Normals [B, F], which are not of unit length, and thresholds [B].

    Example:
        >>> obs = jax.random.normal(jax.random.key(0), (200, 3))
        >>> normals, thresholds = ox.kernels.propose_planes(jax.random.key(1), obs, 16)
        >>> normals.shape, thresholds.shape
        ((16, 3), (16,))
    """
    check_count("count", count, 1, 10_000_000)
    return _propose_planes(as_key(key), as_rows(obs, obs, weights), count, _components(pca_dim))


@jax.jit(static_argnums=(2, 3))
def _propose_planes(
    key: PRNGKeyArray, data: Dataset, count: int, components: int
) -> tuple[Array, Array]:
    row_key, normal_key = jax.random.split(key)
    rows = Standardised.of(data.obs, data.weight)
    axes = rows.axes(components)
    points = matmul(rows.x, axes)
    drawn = weighted_rows(row_key, data.weight, (count, axes.shape[1]))
    normals = planes_through(points, drawn)[:, :-1]
    spare = jax.random.normal(normal_key, normals.shape, jnp.float32)
    normals = jnp.where(normals.any(axis=1, keepdims=True), normals, spare)
    normals = divide(matmul(normals, axes.T), rows.std)
    # The last row drawn is on its plane, however few axes are live.
    return _or_nan(data, (normals, jnp.sum(normals * data.obs[drawn[:, -1]], axis=1)))


def split_loss(
    normal: Float[ArrayLike, "F"],
    threshold: Float[ArrayLike, ""],
    obs: Float[ArrayLike, "N F"],
    actions: Float[ArrayLike, "N A"],
    *,
    weights: Float[ArrayLike, "N"] | None = None,
    pca_dim: int | None = None,
) -> Float[Array, ""]:
    """The weighted split MSE of ORCAID's Def. 4.

    Each side of the plane gets its own least-squares fit, with an intercept. The loss is the
    squared residual, averaged over all rows by their weights, and over the actions. An empty side
    adds nothing, so a plane that splits nothing has the error of one fit to all rows. Nor does a
    side whose few rows are fitted exactly. If all weights are 0, the loss is 0.

    Under `vmap` over planes, the rows are prepared once, and all planes cost one matrix product.
    The loss is a step function of the plane, and `jax.grad` does not apply to it.

    Args:
        normal: [F] A row goes left if `obs @ normal <= threshold`.
        threshold: [] See `normal`.
        obs: [N, F] Observations.
        actions: [N, A] or [N] Actions.
        weights: [N] Whole numbers give the loss of so many copies of each row.
        pca_dim: Fit the sides on this many principal components, and not on all features, whose
            cost grows with their square. Static under `jit`.

    Returns:
        [] The loss, in the actions' units squared.

    Example:
        >>> x = np.linspace(-1, 1, 200)[:, None]
        >>> losses = jax.vmap(ox.kernels.split_loss, (0, 0, None, None))
        >>> np.asarray(losses(jnp.ones((2, 1)), jnp.array([0.0, 5.0]), x, np.abs(x))).round(3)
        array([0.   , 0.084], dtype=float32)
    """
    data = as_rows(obs, actions, weights)
    plane = as_numbers("normal", normal), as_numbers("threshold", threshold)
    if plane[0].shape != data.obs.shape[1:] or plane[1].shape:
        raise OrcaidError(
            f"expected a normal of shape {data.obs.shape[1:]} and one threshold, not shapes "
            f"{plane[0].shape} and {plane[1].shape}; for many planes, use jax.vmap"
        )
    return _split_loss(*plane, data, _components(pca_dim))


@jax.jit(static_argnums=3)
def _split_loss(normal: Array, threshold: Array, data: Dataset, components: int) -> Array:
    rows, plane = Standardised.of(data.obs, data.weight), jnp.append(normal, threshold)
    target, unit = _scaled_actions(data)
    packed = pack(matmul(rows.x, rows.axes(components)), target, data.weight)
    loss = split_error(packed, data.obs, plane) * unit * unit
    return _or_nan(data, jnp.where(jnp.isnan(plane).any(), jnp.nan, loss))


def fit_leaf(
    obs: Float[ArrayLike, "N F"],
    actions: Float[ArrayLike, "N A"],
    *,
    weights: Float[ArrayLike, "N"] | None = None,
    tolerance: Float[ArrayLike, ""] | None = None,
) -> tuple[Float[Array, "A F"], Float[Array, "A"]]:
    """Least squares for each action: LeafNode in Algorithm 1.

    Constant features, and those that earlier ones determine, get a gain of exactly 0. So rows that
    are too few to fix every gain are fitted exactly. If all weights are 0, so is the result.

    Args:
        obs: [N, F] Observations.
        actions: [N, A] Actions, or [N] for A = 1.
        weights: [N] Whole numbers give the fit to so many copies of each row.
        tolerance: If given, backward elimination drops a gain if that adds at most this share
            to its action's error. `ObliqueTree` uses 0.005.

    Returns:
        Gains [A, F] and offsets [A]. The fitted actions are `obs @ gains.T + offsets`.

    Example:
        >>> gains, offsets = ox.kernels.fit_leaf([[0, 7], [1, 7], [2, 7]], [1, 3, 5])
        >>> np.asarray(gains).round(3), np.asarray(offsets).round(3)
        (array([[2., 0.]], dtype=float32), array([1.], dtype=float32))
    """
    tolerance = None if tolerance is None else as_scalar("tolerance", tolerance)
    return _fit_leaf(as_rows(obs, actions, weights), tolerance)


@jax.jit
def _fit_leaf(data: Dataset, tolerance: Array | None) -> tuple[Array, Array]:
    both, width = jnp.hstack([data.obs, data.target]), data.obs.shape[1]
    mean, std = mean_and_std(both, data.weight)
    leaf = moments(divide(both - mean, std), data.weight)
    if tolerance is None:
        gains, offsets = regress(leaf, jnp.ones(width, bool))
    else:
        gains, offsets = regress_each(leaf, needed_terms(leaf, width, tolerance) > 0)
    gains = divide(gains * std[width:, None], std[:width])
    offsets = offsets * std[width:] + mean[width:] - matmul(gains, mean[:width])
    return _or_nan(data, (gains, offsets))


def find_split(
    key: PRNGKeyArray,
    obs: Float[ArrayLike, "N F"],
    actions: Float[ArrayLike, "N A"],
    *,
    weights: Float[ArrayLike, "N"] | None = None,
    max_mse: Float[ArrayLike, ""] = 0.0,
    min_samples: Float[ArrayLike, ""] | None = None,
    tolerance: Float[ArrayLike, ""] = 0.005,
    pca_dim: int = 32,
    proposals: int = 24,
    descent_steps: int = 8,
    population: int = 8,
    generations: int = 2,
    node_rows: int | None = None,
) -> tuple[Float[Array, "F"], Float[Array, ""]]:
    """Search for a sparse plane with a low `split_loss`: FindSplit in Algorithm 1.

    The best random proposals are improved by gradient steps and differential evolution. The
    settings and their defaults are `ObliqueTree`'s. From `pca_dim` on, they are static under `jit`.

    Args:
        key: PRNG key.
        obs: [N, F] Observations.
        actions: [N, A] or [N] Actions.
        weights: [N] Each row's weight in the loss.
        max_mse: Rows that one linear fit leaves with no more error than this are not split.
        min_samples: The fewest rows of positive weight on each side. By default 4 for each
            principal component and 4 more, or at least 20.
        tolerance: A plane with fewer terms wins if it adds at most this share of the loss.
        pca_dim: The most principal components to search in.
        proposals: How many random planes are scored.
        descent_steps: Gradient steps on the best few. The paper takes none.
        population: How many of the best differential evolution starts from.
        generations: Generations of differential evolution.
        node_rows: Planes are scored on a sample of at most this many rows.

    Returns:
        A normal [F] and a threshold []. Both are 0, which sends every row left, if no allowed
        plane lowers the loss or the error is within `max_mse`. Test for that with `normal.any()`.

    Example:
        >>> x = np.linspace(-1, 1, 200)[:, None]
        >>> normal, threshold = ox.kernels.find_split(jax.random.key(0), x, np.abs(x - 0.5))
        >>> round(float(threshold / normal[0]), 1)
        0.5
    """
    data = as_rows(obs, actions, weights)
    search = pca_dim, proposals, descent_steps, population, generations, node_rows
    given = SearchSettings(max_mse, min_samples, tolerance, *search)
    features, targets = data.obs.shape[1], data.target.shape[1]
    settings = checked_search(given, features, targets, linear=True, greedy=True)
    return _find_split(as_key(key), data, settings)


@jax.jit
def _find_split(key: PRNGKeyArray, data: Dataset, settings: SearchSettings) -> tuple[Array, Array]:
    target, unit = _scaled_actions(data)
    max_mse = jnp.maximum(divide(divide(settings.max_mse, unit), unit), NO_ERROR)
    settings = replace(settings, max_mse=max_mse)
    normal, threshold = split_node(key, replace(data, target=target), data.weight > 0, settings)
    return _or_nan(data, (normal, threshold))


def _components(pca_dim: int | None) -> int:
    check_count("pca_dim", components := MAX_WIDTH if pca_dim is None else pca_dim, 1, MAX_WIDTH)
    return components


def _scaled_actions(data: Dataset) -> tuple[Float[Array, "N A"], Float[Array, ""]]:
    """Centred actions of about [-1, 1], and their unit. One unit for all keeps the best split."""
    mean, std = mean_and_std(data.target, data.weight)
    unit = 2 * std.max()
    return divide(data.target - mean, unit), unit


def _or_nan(data: Dataset, results: T) -> T:
    return jax.tree.map(lambda result: jnp.where(is_finite(data), result, np.nan), results)
