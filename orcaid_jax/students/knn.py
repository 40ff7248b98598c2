"""k nearest neighbours."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.model import Model
from orcaid_jax.core.observations import as_observation
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.settings import check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import FitRequest, Student
from orcaid_jax.kernels.moments import divide, extent, matmul
from orcaid_jax.kernels.sampling import sample_within

MAX_NEIGHBOURS = 100
_MAX_NUMBERS = 8_000_000  # so that any model fits in a file that loads
_DEFAULT_ROWS, _BLOCK_ROWS = 30_000, 2048
# Rows with less than this share of the greatest weight, such as a log's outliers, set no range.
_STRAY_WEIGHT = 1e-3
# A matrix product is faster, but among so few features neighbours are nearer than it resolves.
_FEW_FEATURES = 32


class Nearest(NamedTuple):
    """A decision, and the stored states that made it, nearest first."""

    action: Float[Array, "A"] | Int[Array, ""]
    states: Float[Array, "k F"]
    actions: Float[Array, "k A"] | Int[Array, "k"]  # the teacher's, in those states
    distances: Float[Array, "k"]  # infinite where fewer than k states are stored
    weights: Float[Array, "k"]  # their shares of the vote


@pytree
class Neighbours(Model):
    """Stored states, of which the nearest vote. Those of zero weight are padding, and come last."""

    states: Float[Array, "F N"]
    targets: Float[Array, "N A"]  # a discrete action is one-hot
    weights: Float[Array, "N"]
    centre: Float[Array, "F"]
    scale: Float[Array, "F"]  # 1 over the range, or 0 for a feature that plays no part
    k: int = static()

    def outputs(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        rows, shares = self._nearest(obs)
        return matmul(shares, self.targets[rows])

    def explain(self, obs: ArrayLike, legal: Bool[ArrayLike, "A"] | None = None) -> Nearest:
        """The action in one state [F], with the neighbours that voted."""
        obs = as_observation(self.spec, obs, legal)
        rows, shares = self._nearest(obs)
        states, targets = self.states[:, rows].T, self.targets[rows]
        distances = jnp.where(
            shares > 0, jnp.linalg.norm((states - obs) * self.scale, axis=1), jnp.inf
        )
        actions = self.spec.head.action(jnp, targets, states)
        return Nearest(self(obs), states, actions, distances, shares)

    @property
    def size(self) -> Int[Array, ""]:
        outputs = math.prod(self.spec.head.action_shape)
        return jnp.int32(
            jnp.count_nonzero(self.weights) * (jnp.count_nonzero(self.scale) + outputs)
        )

    def __str__(self) -> str:
        return f"The {self.k} nearest of {np.count_nonzero(self.weights):,} stored states decide."

    def _nearest(self, obs: Float[Array, "F"]) -> tuple[Int[Array, "k"], Float[Array, "k"]]:
        """In blocks up to the last stored state, to bound memory and to skip padding."""
        size = min(len(self.weights), _BLOCK_ROWS)

        def search(block: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            start = jnp.minimum(block * size, len(self.weights) - size)
            rows = start + jnp.arange(size, dtype=jnp.int32)
            points = jax.lax.dynamic_slice_in_dim(self.states, start, size, axis=1)
            counts = (self.weights[rows] > 0) & (rows >= block * size)
            closeness = jnp.where(counts, self._closeness(obs, points), -jnp.inf)
            closeness, places = jax.lax.top_k(closeness, min(self.k, size))
            closeness, kept = jax.lax.top_k(jnp.append(best[0], closeness), self.k)
            return closeness, jnp.append(best[1], rows[places])[kept]

        blocks = -(-jnp.count_nonzero(self.weights).astype(jnp.int32) // size)
        none = jnp.full(self.k, -jnp.inf, jnp.float32), jnp.zeros(self.k, jnp.int32)
        closeness, rows = jax.lax.fori_loop(jnp.int32(0), blocks, search, none)
        weights = jnp.where(closeness > -jnp.inf, self.weights[rows], 0)
        return rows, weights / weights.sum()

    def _closeness(self, obs: Float[Array, "F"], points: Float[Array, "F N"]) -> Float[Array, "N"]:
        """Minus the squared distance, but for a term that all points share."""
        if len(obs) <= _FEW_FEATURES:
            return -jnp.sum(((points - obs[:, None]) * self.scale[:, None]) ** 2, axis=0)
        points = (points - self.centre[:, None]) * self.scale[:, None]
        return 2 * matmul((obs - self.centre) * self.scale, points) - jnp.sum(points**2, axis=0)


@pytree
class Knn(Student):
    """The nearest states vote, or their actions are averaged. Each feature is scaled by its range.

    The model's `explain(obs)` gives the `action`, and the neighbours' `states` [k, F], the
    teacher's `actions` there, their `distances` [k] and their `weights` [k] in the vote.

    Attributes:
        k: How many neighbours decide.
        rows: The most states to store; of more, an even sample is kept. 30,000 by default, or as
            many as fit in 8 million numbers.

    Example:
        >>> x = np.arange(10.0)
        >>> model = ox.fit(jax.random.key(0), x, x**2, ox.Knn(k=2, rows=10))
        >>> model.explain([2.4]).actions.tolist(), model([2.4]).tolist()
        ([[4.0], [9.0]], [6.5])
    """

    k: int = static(default=5)
    rows: int | None = static(default=None)

    def checked(self, spec: Spec) -> Self:
        most = _MAX_NUMBERS // (len(spec.features) + len(spec.actions) + 1)
        rows = min(_DEFAULT_ROWS, most) if self.rows is None else self.rows
        check_count("k", self.k, 1, MAX_NEIGHBOURS)
        check_count("rows", rows, 1, most)
        return replace(self, rows=rows)

    def init(self, spec: Spec) -> Neighbours:
        assert self.rows, "call checked() first"
        none = Dataset.empty(self.rows, spec)
        zeros = none.obs[0]
        return Neighbours(none.obs.T, none.target, none.weight, zeros, zeros, self.k, spec=spec)

    def fit(
        self, key: PRNGKeyArray, data: Dataset, start: Neighbours, request: FitRequest
    ) -> Neighbours:
        rows = len(start.weights)
        sample, counts = sample_within(key, data, data.weight > 0, rows)
        sample = replace(sample, weight=divide(sample.weight, counts))
        kept = Dataset.empty(rows, start.spec).append(sample)
        low, high = extent(kept.obs, kept.weight > _STRAY_WEIGHT * kept.weight.max())
        return replace(
            start,
            states=kept.obs.T,
            targets=kept.target,
            weights=kept.weight,
            centre=low / 2 + high / 2,
            scale=divide(1, high - low),
        )
