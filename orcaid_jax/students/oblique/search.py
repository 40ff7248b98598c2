"""The search for one node's split: FindSplit in ORCAID's Algorithm 1."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import select
from orcaid_jax.numerics.evolution import evolve
from orcaid_jax.numerics.least_squares import Swept, correlation, sweep
from orcaid_jax.numerics.moments import divide, extent, matmul, mean_and_std, moments, weighted_mean
from orcaid_jax.numerics.split_error import pack, split_errors
from orcaid_jax.students.oblique.proposals import propose, whitening
from orcaid_jax.students.oblique.scaling import NO_ERROR
from orcaid_jax.students.oblique.settings import Settings

_CANDIDATES_AT_ONCE = 512

Loss = Callable[[Float[Array, "B F+1"]], Float[Array, "B"]]


class Split(NamedTuple):
    weights: Float[Array, "F"]
    threshold: Float[Array, ""]


def find_split(
    key: PRNGKeyArray, sample: Dataset, counts: Int[Array, "N"], settings: Settings
) -> Split:
    """The best split of a node, or zeros where it should stay a leaf.

    Each row of `sample` stands for `counts` of the node's rows, and real rows come first.
    """
    mean, std = mean_and_std(sample.obs, sample.weight)
    x = divide(sample.obs - mean, std) * (counts > 0)[:, None]
    correlations, _ = correlation(moments(x, sample.weight).scatter)
    low, high = extent(x, sample.weight)
    # A plane through sampled points mostly lies flat in a binary feature, so these split alone.
    binary = jnp.all((x == low) | (x == high) | (counts == 0)[:, None], axis=0) & (std > 0)
    everything, continuous = jnp.ones_like(binary), ~binary
    swept = jax.vmap(sweep, (None, 0))(correlations, jnp.stack([everything, continuous]))
    regressors, axes = jax.vmap(whitening, (None, 0, None))(
        correlations, swept.used, settings.components
    )
    packed = pack(matmul(x, regressors), sample.target, sample.weight)

    def loss(planes: Float[Array, "B F+1"]) -> Float[Array, "B"]:
        goes_left = matmul(planes[:, :-1], x.T) <= planes[:, -1:]
        errors = split_errors(packed, goes_left)
        allowed = _enough_rows(goes_left, counts, settings) & jnp.isfinite(errors)
        return jnp.where(allowed, errors, jnp.inf)

    def search() -> Float[Array, "F+1"]:
        alone = jnp.column_stack([jnp.diag(binary), binary * (low + high) / 2])
        plane, error = _best_plane(key, loss, matmul(x, axes), counts > 0, axes, alone, settings)
        continuous_part = Swept(swept.matrix[1], swept.used[1] & (plane[:-1] != 0))
        limit = error * (1 + settings.tolerance) + NO_ERROR
        plane = _drop_features(plane, loss, limit, x, sample.weight, continuous_part)
        return jnp.where(error < packed.error, plane, 0)

    no_split = jnp.zeros(len(mean) + 1, jnp.float32)
    plane = jax.lax.cond(packed.error > settings.max_mse, search, lambda: no_split)
    weights = divide(plane[:-1], std)
    return Split(weights, plane[-1] + matmul(weights, mean))


def boundary_centre(
    x: Float[Array, "N F"], weight: Float[Array, "N"], margin: Float[Array, "N"]
) -> Float[Array, "F"]:
    """The mean of the rows near a plane. Tilting the plane about it moves few rows across."""
    width = 0.01 * weighted_mean(margin**2, weight)
    return weighted_mean(x, weight / (1 + divide(margin**2, width)))


def _enough_rows(
    goes_left: Bool[Array, "B N"], counts: Int[Array, "N"], settings: Settings
) -> Bool[Array, "B"]:
    """The minimum-samples constraint. From a sample, it must hold by three standard errors."""
    drawn = jnp.sum(counts > 0)
    left = matmul(goes_left.astype(jnp.float32), (counts > 0).astype(jnp.float32))
    fewer = jnp.minimum(left, drawn - left)
    each = counts.sum() / drawn
    rows = fewer * each - 3 * jnp.sqrt(fewer * each * (each - 1))
    return rows >= settings.min_samples


def _best_plane(
    key: PRNGKeyArray,
    loss: Loss,
    points: Float[Array, "N P"],
    real: Bool[Array, "N"],
    axes: Float[Array, "F P"],
    alone: Float[Array, "F F+1"],
    settings: Settings,
) -> tuple[Float[Array, "F+1"], Float[Array, ""]]:
    """Evolve the best proposals, unless a plane of `alone` does as well.

    The threshold evolves beside the normal. The paper fixes it at -1, which cannot express a
    plane through the origin.
    """

    def in_features(planes: Float[Array, "*B P+1"]) -> Float[Array, "*B F+1"]:
        return jnp.concatenate([matmul(planes[..., :-1], axes.T), planes[..., -1:]], axis=-1)

    propose_key, evolve_key = jax.random.split(key)
    proposals = propose(propose_key, points, real, settings.proposals)
    errors = _in_chunks(loss, jnp.vstack([in_features(proposals), alone]))
    errors, alone_errors = jnp.split(errors, [len(proposals)])
    _, best = jax.lax.top_k(-errors, settings.population)
    population = proposals[best]
    # A plane and its negation are one split. Differences need them all to face one way.
    population *= jnp.where(matmul(population[:, :-1], population[0, :-1]) < 0, -1, 1)[:, None]
    generations = jnp.where(errors[best[0]] > settings.max_mse, settings.generations, 0)
    plane, error = evolve(
        evolve_key, lambda planes: loss(in_features(planes)), population, errors[best], generations
    )
    simple = alone[jnp.argmin(alone_errors)], alone_errors.min()
    return select(simple[1] <= error, simple, (in_features(plane), error))


def _in_chunks(loss: Loss, planes: Float[Array, "B F+1"]) -> Float[Array, "B"]:
    """Bounds the memory of candidates by rows."""
    chunks = -(-len(planes) // _CANDIDATES_AT_ONCE)
    padded = jnp.pad(planes, ((0, -len(planes) % chunks), (0, 0)))
    return jax.lax.map(loss, padded.reshape(chunks, -1, planes.shape[1])).ravel()[: len(planes)]


def _drop_features(
    plane: Float[Array, "F+1"],
    loss: Loss,
    limit: Float[Array, ""],
    x: Float[Array, "N F"],
    weight: Float[Array, "N"],
    swept: Swept,
) -> Float[Array, "F+1"]:
    """Backward elimination on a split, while its error stays within `limit`.

    A dropped feature hands its weight to the features that predict it.
    """

    def drop(carry: tuple[Array, Swept, Array]) -> tuple[Array, Swept, Array]:
        plane, swept, _ = carry
        normal, threshold = plane[:-1], plane[-1]
        centre = boundary_centre(x, weight, matmul(x, normal) - threshold)
        inverse = -swept.matrix
        normals = normal - divide(normal, jnp.diag(inverse))[:, None] * inverse
        normals *= swept.used & ~jnp.eye(len(normal), dtype=bool)
        planes = jnp.column_stack([normals, threshold + matmul(normals - normal, centre)])
        errors = jnp.where(swept.used, loss(planes), jnp.inf)
        feature = jnp.argmin(errors)
        smaller = planes[feature], swept.without(feature), jnp.bool(True)
        return select(errors[feature] <= limit, smaller, (plane, swept, jnp.bool(False)))

    def can_drop(carry: tuple[Array, Swept, Array]) -> Array:
        return carry[2] & (carry[1].used.sum() > 1)

    return jax.lax.while_loop(can_drop, drop, (plane, swept, jnp.isfinite(limit)))[0]
