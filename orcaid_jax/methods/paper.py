"""The ORCAID paper's own recipe: section 4.1 for the data, and Algorithm 2 for DAgger."""

from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.model import Model
from orcaid_jax.core.policy import act_on_rows
from orcaid_jax.core.pytree import pytree, select, static
from orcaid_jax.core.run import Round
from orcaid_jax.core.settings import as_scalar, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import Stage, Student
from orcaid_jax.kernels.kmeans import kmeans
from orcaid_jax.kernels.moments import divide, extent
from orcaid_jax.loop.collect import Match
from orcaid_jax.loop.method import (
    MAX_STEPS,
    Evidence,
    Extent,
    Lesson,
    check_collection,
    perturb,
)

_MAX_CLUSTERS = 20_000


class _Kept(NamedTuple):
    """The last model that was accepted."""

    number: Int[Array, ""]
    mean_return: Float[Array, ""]
    rows: Int[Array, ""]


class _Memory(NamedTuple):
    kept: _Kept
    winner: Int[Array, ""]  # the last one kept that did not diverge
    depth: Int[Array, ""]
    retries: Int[Array, ""]  # made at this depth
    seen: Extent  # in the teacher's episodes


@pytree
class Paper:
    """Fit to noisy cluster centres, and grow the tree one level at a time.

    At each depth, the states where the student strays far from the teacher are clustered,
    resampled and added, and the last level is grown again. That repeats until the return falls,
    which restores the previous model and data, or until no state strays.

    Attributes:
        steps: States gathered from the teacher's episodes.
        clusters: k for k-means. None picks it by the elbow method, up to 128.
        samples: Noisy states drawn around the centres at first. Each retry adds a quarter as many.
        noise: Its standard deviation, as a share of each feature's range.
        retries: The most retries at each depth. The paper sets no limit; a scan needs one.
        episodes: How many episodes score each model. None suits them to the task.
    """

    steps: int = static(default=20_000)
    clusters: int | None = static(default=None)
    samples: int = static(default=10_000)
    noise: Float[ArrayLike, ""] = 0.1
    retries: int = static(default=3)
    episodes: int | None = static(default=None)
    replays: ClassVar[int] = 0
    sets: ClassVar[int] = 1
    invents_states: ClassVar[bool] = True

    def checked(self, spec: Spec) -> Self:
        check_collection(self)
        if self.clusters is not None:
            check_count("clusters", self.clusters, 1, _MAX_CLUSTERS)
        check_count("samples", self.samples, 4, MAX_STEPS)
        check_count("retries", self.retries, 0, 100)
        return replace(self, noise=as_scalar("noise", self.noise))

    def most_fits(self, student: Student) -> int:
        return max(student.max_depth, 1) * (1 + self.retries)

    def capacity(self, student: Student) -> int:
        return self.samples + max(student.max_depth, 1) * self.retries * (self.samples // 4)

    def start(self, spec: Spec) -> _Memory:
        zero, zeros = jnp.int32(0), jnp.zeros(len(spec.features), jnp.float32)
        kept = _Kept(zero, jnp.float32(0), zero)
        return _Memory(kept, zero, zero, zero, Extent(zeros, zeros, zeros > 0))

    def matches(
        self, memory: _Memory, number: Int[Array, ""], all_sets: Int[Array, ""]
    ) -> list[Match]:
        return []

    def plan(
        self, key: PRNGKeyArray, memory: _Memory, evidence: Evidence, student: Student
    ) -> tuple[_Memory, Lesson]:
        number, this, data = evidence.number, evidence.round, evidence.data
        states, spec, first = evidence.visit.states, this.policy.spec, number == 0
        seen = select(first, Extent.of(states, spec), memory.seen)

        no_worse = (memory.retries == 0) | (this.mean_return >= memory.kept.mean_return)
        accepted = ~first & no_worse
        winner = jnp.where(accepted & this.played, number, memory.winner)
        kept = select(accepted, _Kept(number, this.mean_return, data.count), memory.kept)
        data = data.first(kept.rows)

        strayed = _strays(this.policy, states)
        retry = accepted & strayed.any() & (memory.retries < self.retries)
        depth = memory.depth + ~retry
        wanted = jnp.where(first, self.samples, retry * (self.samples // 4))
        source = jnp.where(first, states.weight > 0, strayed & retry)
        queries = replace(
            Dataset.empty(self.samples, spec),
            obs=self._resample(key, states.obs, source, seen, spec),
            weight=(jnp.arange(self.samples) < wanted).astype(jnp.float32),
        )

        stage = Stage(depth - 1, jnp.minimum(depth, student.max_depth), student.max_size)
        lesson = Lesson(data, queries, kept.number, stage, depth > max(student.max_depth, 1))
        return _Memory(kept, winner, depth, retry * (memory.retries + 1), seen), lesson

    def choose(self, memory: _Memory, history: Round, student: Student) -> Int[Array, ""]:
        return memory.winner

    def _resample(
        self,
        key: PRNGKeyArray,
        obs: Float[Array, "N F"],
        source: Bool[Array, "N"],
        seen: Extent,
        spec: Spec,
    ) -> Float[Array, "samples F"]:
        """Noisy copies of cluster centres, each centre equally likely whatever its size."""
        cluster_key, pick_key, noise_key = jax.random.split(key, 3)
        span = seen.high - seen.low
        centres, sizes = kmeans(cluster_key, divide(obs - seen.low, span), source, self.clusters)
        picked = jax.random.choice(pick_key, centres, (self.samples,), p=jnp.sign(sizes))
        return perturb(noise_key, seen.low + span * picked, self.noise * span, seen, spec)


def _strays(policy: Model, states: Dataset) -> Bool[Array, "N"]:
    """Algorithm 2's filter. It compares a squared distance with a plain one, as the paper does."""
    values = jnp.asarray(act_on_rows(policy, states.obs, states.weight > 0))
    if policy.spec.discrete:
        return states.weight * policy.spec.action_error(values, states.target, states.obs) > 0
    distance = jnp.sum((values - states.target) ** 2, axis=1)
    low, high = policy.spec.action_bounds
    least, most = extent(states.target, states.weight)
    span = jnp.where(jnp.isfinite(high - low), high - low, most - least)
    return (states.weight > 0) & (distance > jnp.linalg.norm(span) / 2)
