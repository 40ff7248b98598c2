"""The search for one node's split: FindSplit in ORCAID's Algorithm 1."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import pytree, select, static, take
from orcaid_jax.core.settings import as_scalar, check_count
from orcaid_jax.kernels.descent import descend, sharpen
from orcaid_jax.kernels.evolution import evolve
from orcaid_jax.kernels.least_squares import NO_ERROR, Regressed, pivot_in
from orcaid_jax.kernels.moments import divide, extent, matmul, weighted_mean
from orcaid_jax.kernels.proposals import Standardised, planes_through, whitening
from orcaid_jax.kernels.sampling import indices_below, sample_within
from orcaid_jax.kernels.split_error import Packed, pack, split_errors

_CANDIDATES_AT_ONCE = 512
_DESCENTS = 4
_MAX_COMPONENTS = 64


@pytree
class SearchSettings:
    """`ObliqueTree`'s settings of these names. A search needs them checked, and errors scaled."""

    max_mse: Any
    min_samples: Any
    tolerance: Any
    pca_dim: int = static()
    proposals: int = static()
    descent_steps: int = static()
    population: int = static()
    generations: int = static()
    node_rows: Any = static()
    # A split is scored with a line on each side, and not a constant.
    linear_sides: bool = static(default=True, kw_only=True)


def checked_search(given: Any, features: int, actions: int, linear: bool, greedy: bool) -> Any:
    """Check the search's fields of a dataclass, and fill in those that are None."""
    check_count("pca_dim", given.pca_dim, 1, _MAX_COMPONENTS)
    check_count("descent_steps", given.descent_steps, 0, 10_000)
    check_count("population", given.population, 4, 1024)
    check_count("proposals", given.proposals, 1, 100_000)
    check_count("generations", given.generations, 0, 10_000)
    components = min(given.pca_dim, features)
    # Narrow tasks get more rows, since a row costs them less. Constant sides cost next to nothing.
    row_cost = (components + 1) * (components // 2 + 1 + actions)
    rows = max(150_000 // row_cost, 896) if linear else 4096
    if greedy:  # nothing then mends a split that fitted its sample's noise
        rows = max(rows, 80 * components)
    rows = min(rows, 4096) if given.node_rows is None else given.node_rows
    check_count("node_rows", rows, 16, 1_000_000)
    fewest = max(20, 4 * components + 4) if given.min_samples is None else given.min_samples
    return replace(
        given,
        max_mse=as_scalar("max_mse", given.max_mse),
        min_samples=as_scalar("min_samples", fewest, 1),
        tolerance=as_scalar("tolerance", given.tolerance),
        pca_dim=components,
        node_rows=rows,
    )


class Split(NamedTuple):
    weights: Float[Array, "F"]
    threshold: Float[Array, ""]


def split_node(
    key: PRNGKeyArray, data: Dataset, inside: Bool[Array, "N"], settings: SearchSettings
) -> Split:
    """The best split of the rows inside a node, or zeros where it should stay a leaf."""
    sample_key, search_key = jax.random.split(key)
    sample, counts = sample_within(sample_key, data, inside, settings.node_rows)
    return jax.lax.cond(
        counts.sum() >= 2 * settings.min_samples,
        lambda: _split_sample(search_key, sample, counts, settings),
        lambda: Split(jnp.zeros_like(data.obs[0]), jnp.float32(0)),
    )


def _split_sample(
    key: PRNGKeyArray, sample: Dataset, counts: Int[Array, "N"], settings: SearchSettings
) -> Split:
    """Each row of `sample` stands for `counts` of the node's rows, and real rows come first."""
    x, mean, std, correlations = Standardised.of(sample.obs, sample.weight)
    low, high = extent(x, sample.weight)
    # A plane through sampled points mostly lies flat in a binary feature, so these split alone.
    binary = jnp.all((x == low) | (x == high) | (counts == 0)[:, None], axis=0) & (std > 0)
    everything, continuous = jnp.ones_like(binary), ~binary
    regressed = jax.vmap(pivot_in, (None, 0))(correlations, jnp.stack([everything, continuous]))
    regressors, axes = jax.vmap(whitening, (None, 0, None))(
        correlations, regressed.used, settings.pca_dim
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
    """The mean of the rows near a plane. Pivoting the plane on it moves few rows across."""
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
    shape = max(settings.proposals, settings.population), points.shape[1]
    proposals = planes_through(points, indices_below(propose_key, real.sum(), shape))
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
