"""The search for one node's split: FindSplit in ORCAID's Algorithm 1."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import select, take
from orcaid_jax.kernels.descent import descend, sharpen
from orcaid_jax.kernels.evolution import evolve
from orcaid_jax.kernels.least_squares import NO_ERROR, Regressed, correlation, pivot_in
from orcaid_jax.kernels.moments import divide, extent, matmul, mean_and_std, moments, weighted_mean
from orcaid_jax.kernels.proposals import propose, whitening
from orcaid_jax.kernels.split_error import Packed, pack, split_errors

_CANDIDATES_AT_ONCE = 512
_DESCENTS = 4


@dataclass(frozen=True)
class SearchSettings:
    """`ObliqueTree`'s settings as a search reads them: none left open, and errors scaled."""

    max_mse: Float[Array, ""]
    min_samples: Float[Array, ""]
    tolerance: Float[Array, ""]
    components: int
    proposals: int
    descent_steps: int
    population: int
    generations: int
    linear_sides: bool  # a split is scored with a line on each side, and not a constant


class Split(NamedTuple):
    weights: Float[Array, "F"]
    threshold: Float[Array, ""]


def find_split(
    key: PRNGKeyArray, sample: Dataset, counts: Int[Array, "N"], settings: SearchSettings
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
    regressed = jax.vmap(pivot_in, (None, 0))(correlations, jnp.stack([everything, continuous]))
    regressors, axes = jax.vmap(whitening, (None, 0, None))(
        correlations, regressed.used, settings.components
    )
    regressors = regressors if settings.linear_sides else regressors[:, :0]
    packed = pack(matmul(x, regressors), sample.target, sample.weight)

    def loss(planes: Float[Array, "B F+1"]) -> Float[Array, "B"]:
        errors, left = split_errors(packed, x, planes)
        allowed = _enough_rows(left, counts, settings) & jnp.isfinite(errors)
        return jnp.where(allowed, errors, jnp.inf)

    def in_features(planes: Float[Array, "*B P+1"]) -> Float[Array, "*B F+1"]:
        return jnp.concatenate([matmul(planes[..., :-1], axes.T), planes[..., -1:]], axis=-1)

    def search() -> Float[Array, "F+1"]:
        points = matmul(x, axes)
        plane = _best_plane(
            key, lambda p: loss(in_features(p)), points, counts > 0, packed, settings
        )
        evolved = in_features(plane)  # stays in the running, in case sharpening misleads
        if settings.descent_steps:
            plane = sharpen(plane, points, packed)
        oblique = _ever_sparser(in_features(plane), x, sample.weight, take(regressed, 1))
        alone = jnp.column_stack([jnp.diag(binary), binary * (low + high) / 2])
        # Binary features take the last places, where no continuous feature is left to drop.
        order = jnp.argsort(binary)
        planes = jnp.vstack([evolved, jnp.where(binary[order, None], alone[order], oblique)])
        errors = loss(planes)
        good = errors <= errors.min() * (1 + settings.tolerance) + NO_ERROR
        terms = jnp.where(good, jnp.count_nonzero(planes[:, :-1], axis=1), len(planes))
        best = jnp.argmin(jnp.where(terms == terms.min(), errors, jnp.inf))
        return jnp.where(errors[best] < packed.error, planes[best], 0)

    no_split = jnp.zeros(len(mean) + 1, jnp.float32)
    plane = jax.lax.cond(packed.error > settings.max_mse, search, lambda: no_split)
    plane *= jnp.sign(plane[jnp.argmax(jnp.abs(plane[:-1]))])  # reads better with a plus in front
    weights = divide(plane[:-1], std)
    return Split(weights, plane[-1] + matmul(weights, mean))


def boundary_centre(
    x: Float[Array, "N F"], weight: Float[Array, "N"], margin: Float[Array, "N"]
) -> Float[Array, "F"]:
    """The mean of the rows near a plane. Tilting the plane about it moves few rows across."""
    width = 0.01 * weighted_mean(margin**2, weight)
    return weighted_mean(x, weight / (1 + divide(margin**2, width)))


def _enough_rows(
    left: Float[Array, "B"], counts: Int[Array, "N"], settings: SearchSettings
) -> Bool[Array, "B"]:
    """The minimum-samples constraint. From a sample, it must hold by three standard errors."""
    drawn = jnp.sum(counts > 0)
    fewer = jnp.minimum(left, drawn - left)
    each = counts.sum() / drawn
    rows = fewer * each - 3 * jnp.sqrt(fewer * each * (each - 1))
    return rows >= settings.min_samples


def _best_plane(
    key: PRNGKeyArray,
    loss: Callable[[Float[Array, "B P+1"]], Float[Array, "B"]],
    points: Float[Array, "N P"],
    real: Bool[Array, "N"],
    packed: Packed,
    settings: SearchSettings,
) -> Float[Array, "P+1"]:
    """Evolve the best proposals.

    The threshold evolves beside the normal. The paper fixes it at -1, which cannot express a
    plane through the origin.
    """
    propose_key, evolve_key = jax.random.split(key)
    proposals = propose(propose_key, points, real, settings.proposals)
    scores, best = jax.lax.top_k(-_in_chunks(loss, proposals), settings.population)
    population = proposals[best]
    if settings.descent_steps:
        descended = descend(population[:_DESCENTS], points, packed, settings.descent_steps)
        population = jnp.vstack([descended, population])[: settings.population]
    # A plane and its negation are one split. Differences need them all to face one way.
    population *= jnp.where(matmul(population[:, :-1], population[0, :-1]) < 0, -1, 1)[:, None]
    generations = jnp.where(-scores[0] > settings.max_mse, settings.generations, 0)
    return evolve(evolve_key, loss, population, generations)


def _in_chunks(loss: Callable[[Array], Array], planes: Float[Array, "B P+1"]) -> Float[Array, "B"]:
    """Bounds the memory of candidates by rows."""
    chunks = -(-len(planes) // _CANDIDATES_AT_ONCE)
    padded = jnp.pad(planes, ((0, -len(planes) % chunks), (0, 0)))
    return jax.lax.map(loss, padded.reshape(chunks, -1, planes.shape[1])).ravel()[: len(planes)]


def _ever_sparser(
    plane: Float[Array, "F+1"],
    x: Float[Array, "N F"],
    weight: Float[Array, "N"],
    regressed: Regressed,
) -> Float[Array, "F F+1"]:
    """Backward elimination on a split: the plane itself, then with one feature less each time.

    The feature that goes is the one that moves the margins least, once its weight has been handed
    to the features that predict it.
    """
    centre = boundary_centre(x, weight, matmul(x, plane[:-1]) - plane[-1])

    def drop(carry: tuple[Array, Regressed], _: None) -> tuple[tuple[Array, Regressed], Array]:
        normal, regressed = carry
        ratios = divide(normal, -jnp.diag(regressed.matrix))
        feature = jnp.argmin(jnp.where(regressed.used, normal * ratios, jnp.inf))
        rest = regressed.without(feature)
        sparser = (normal + ratios[feature] * regressed.matrix[feature]) * rest.used
        return select(rest.used.any(), (sparser, rest), carry), normal

    _, normals = jax.lax.scan(drop, (plane[:-1], regressed), length=len(centre))
    return jnp.column_stack([normals, plane[-1] + matmul(normals - plane[:-1], centre)])
