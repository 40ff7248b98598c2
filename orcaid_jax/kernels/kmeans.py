"""k-means, and the elbow method for choosing k."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.kernels.moments import divide, matmul, weighted_mean
from orcaid_jax.kernels.sampling import sample_rows

_ITERATIONS = 15
_SEEDING_ROWS = 4096
_BLOCK_ROWS = 1024
_ELBOW_CHOICES = np.unique(np.geomspace(1, 128, 15).round().astype(np.int32))


def kmeans(
    key: PRNGKeyArray, points: Float[Array, "N F"], real: Bool[Array, "N"], clusters: int | None
) -> tuple[Float[Array, "G F"], Float[Array, "G"]]:
    """Centroids and their sizes, which are 0 for unused ones. None picks k by the elbow."""
    sample_key, seed_key = jax.random.split(key)
    origin = weighted_mean(points, real.astype(jnp.float32))
    points = points - origin
    most = clusters or int(_ELBOW_CHOICES[-1])
    rows, counts = sample_rows(sample_key, real, max(_SEEDING_ROWS, 2 * most))
    sample, sampled = points[rows], counts > 0
    seeds = _spread_seeds(seed_key, sample, sampled, most)
    count = clusters or _elbow(sample, sampled, seeds)
    centroids, sizes, _ = _lloyd(points, real, seeds, count)
    return centroids + origin, sizes


def _spread_seeds(
    key: PRNGKeyArray, points: Float[Array, "N F"], real: Bool[Array, "N"], count: int
) -> Float[Array, "G F"]:
    """k-means++. Its first k seeds are also the seeds for a smaller k."""

    def draw(distance: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        odds = real * jnp.where(jnp.isinf(distance), 1, distance + 1e-30)
        seed = points[jax.random.choice(key, len(points), p=odds)]
        return jnp.minimum(distance, jnp.sum((points - seed) ** 2, axis=1)), seed

    far = jnp.full(len(points), jnp.inf, jnp.float32)
    return jax.lax.scan(draw, far, jax.random.split(key, count))[1]


def _elbow(
    points: Float[Array, "N F"], real: Bool[Array, "N"], seeds: Float[Array, "G F"]
) -> Int[Array, ""]:
    """The k at which the curve of inertia lies farthest below the chord between its ends."""
    choices = jnp.asarray(_ELBOW_CHOICES)
    inertia = jax.lax.map(lambda count: _lloyd(points, real, seeds, count)[2], choices)
    chord = jnp.interp(choices, choices[jnp.array([0, -1])], inertia[jnp.array([0, -1])])
    return choices[jnp.argmax(chord - inertia)]


def _lloyd(
    points: Float[Array, "N F"],
    real: Bool[Array, "N"],
    seeds: Float[Array, "G F"],
    count: Int[Array, ""] | int,
) -> tuple[Float[Array, "G F"], Float[Array, "G"], Float[Array, ""]]:
    """Centroids, sizes and inertia, using the first `count` seeds."""
    padding = -len(points) % _BLOCK_ROWS
    blocks = jnp.pad(points, ((0, padding), (0, 0))).reshape(-1, _BLOCK_ROWS, points.shape[1])
    weights = jnp.pad(real, (0, padding)).reshape(-1, _BLOCK_ROWS).astype(jnp.float32)
    blocks_in_use = jnp.max(weights.any(axis=1) * jnp.arange(1, len(blocks) + 1))
    unused = jnp.where(jnp.arange(len(seeds)) < count, 0, jnp.inf)
    no_sizes = jnp.zeros_like(seeds[:, 0])

    def iterate(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centroids = state[0]
        half_norm = jnp.sum(centroids**2, axis=1) / 2 + unused

        def assign(block: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            rows, weight = blocks[block], weights[block]
            nearest = jnp.argmin(half_norm - matmul(rows, centroids.T), axis=1)
            sums, sizes = totals
            return sums.at[nearest].add(rows * weight[:, None]), sizes.at[nearest].add(weight)

        sums, sizes = jax.lax.fori_loop(0, blocks_in_use, assign, (0 * seeds, no_sizes))
        return jnp.where(sizes[:, None] > 0, divide(sums, sizes[:, None]), centroids), sizes

    centroids, sizes = jax.lax.fori_loop(0, _ITERATIONS, iterate, (seeds, no_sizes))
    inertia = jnp.sum(points**2 * real[:, None]) - jnp.sum(centroids**2 * sizes[:, None])
    return centroids, sizes, inertia
