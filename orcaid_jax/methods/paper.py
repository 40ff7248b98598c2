"""The ORCAID paper's own recipe: section 4.1 for the data, and Algorithm 2 for DAgger."""

from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.method import MAX_STEPS, Method, Plan, RoundInfo
from orcaid_jax.core.model import Model
from orcaid_jax.core.policy import act_on_rows
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.run import Round
from orcaid_jax.core.settings import as_scalar, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import FitRequest, Student
from orcaid_jax.kernels.kmeans import kmeans
from orcaid_jax.kernels.moments import divide, extent
from orcaid_jax.methods.aggregation import TrainingRange

_MAX_CLUSTERS = 20_000


class _Memory(NamedTuple):
    kept: Int[Array, ""]  # the round of the last model that was accepted
    winner: Int[Array, ""]  # the last one kept that did not diverge
    stage: Int[Array, ""]  # a tree's depth
    retries: Int[Array, ""]  # made at this stage
    seen: TrainingRange


@pytree
class Paper(Method):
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

    Example:
        >>> ox.Paper(retries=2).most_fits(ox.ObliqueTree(max_depth=4))
        12
    """

    steps: int = static(default=20_000)
    clusters: int | None = static(default=None)
    samples: int = static(default=10_000)
    noise: Float[ArrayLike, ""] = 0.1
    retries: int = static(default=3)
    episodes: int | None = static(default=None)
    reevaluations = 0
    sets = 1
    fresh_starts: ClassVar[bool] = False

    def checked(self, spec: Spec) -> Self:
        if self.clusters is not None:
            check_count("clusters", self.clusters, 1, _MAX_CLUSTERS)
        check_count("samples", self.samples, 4, MAX_STEPS)
        check_count("retries", self.retries, 0, 100)
        return replace(super().checked(spec), noise=as_scalar("noise", self.noise))

    def most_fits(self, student: Student) -> int:
        return student.stages * (1 + self.retries)

    def capacity(self, student: Student) -> int:
        return self.samples + student.stages * self.retries * (self.samples // 4)

    def init(self, key: PRNGKeyArray, info: RoundInfo, student: Student) -> tuple[_Memory, Plan]:
        states, zero = info.rollouts.states, jnp.int32(0)
        memory = _Memory(zero, zero, zero + 1, zero, TrainingRange.of(states, info.spec))
        queries = self._resample(key, info, memory.seen, states.weight > 0, self.samples)
        return memory, Plan(info.data, queries=queries, request=FitRequest(stage=1))

    def update(
        self, key: PRNGKeyArray, memory: _Memory, info: RoundInfo, student: Student
    ) -> tuple[_Memory, Plan]:
        round, latest, history = info.round - 1, info.latest, info.history
        accepted = (memory.retries == 0) | (latest.mean_return >= history.mean_return[memory.kept])
        winner = jnp.where(accepted & latest.played, round, memory.winner)
        kept = jnp.where(accepted, round, memory.kept)

        strayed = _strays(latest.policy, info.rollouts.states)
        retry = accepted & strayed.any() & (memory.retries < self.retries)
        stage = memory.stage + ~retry
        plan = Plan(
            info.data.first(history.rows[kept]),
            queries=self._resample(key, info, memory.seen, strayed & retry, self.samples // 4),
            start=kept,
            request=FitRequest(stage=stage),
            finished=stage > student.stages,
        )
        return _Memory(kept, winner, stage, retry * (memory.retries + 1), memory.seen), plan

    def select(self, memory: _Memory, history: Round, student: Student) -> Int[Array, ""]:
        return memory.winner

    def _resample(
        self, key: PRNGKeyArray, info: RoundInfo, seen: TrainingRange, source: Array, count: int
    ) -> Dataset:
        """Noisy copies of the `source` states' cluster centres, all equally likely."""
        cluster_key, pick_key, noise_key = jax.random.split(key, 3)
        obs, span = info.rollouts.states.obs, seen.high - seen.low
        centres, sizes = kmeans(cluster_key, divide(obs - seen.low, span), source, self.clusters)
        picked = jax.random.choice(pick_key, centres, (count,), p=jnp.sign(sizes))
        noisy = seen.perturbed(noise_key, seen.low + span * picked, self.noise * span, info.spec)
        return noisy.first(count * source.any())


def _strays(policy: Model, states: Dataset) -> Bool[Array, "N"]:
    """Algorithm 2's filter. It compares a squared distance with a plain one, as the paper does."""
    values = jnp.asarray(act_on_rows(policy, states.obs, states.weight > 0))
    if not policy.spec.head.graded_error:
        return states.weight * policy.spec.head.error(values, states.target, states.obs) > 0
    distance = jnp.sum((values - states.target) ** 2, axis=1)
    low, high = policy.spec.action_bounds
    least, most = extent(states.target, states.weight)
    span = jnp.where(jnp.isfinite(high - low), high - low, most - least)
    return (states.weight > 0) & (distance > jnp.linalg.norm(span) / 2)
