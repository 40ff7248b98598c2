"""The default recipe: DAgger on the student's own states, within a size."""

from dataclasses import KW_ONLY, replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.method import MAX_ROUNDS, Method, Plan, RoundInfo, least
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.run import Round
from orcaid_jax.core.settings import as_scalar, check_count, check_switches
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import FitRequest, Student, step_toward
from orcaid_jax.kernels.sampling import indices_below, packed_rows
from orcaid_jax.methods.aggregation import TrainingRange, by_shortfall, with_room

# Returns that differ by at most this share of the teacher's count as equal.
_TIE = 0.005


@pytree
class Orcaid(Method):
    """Fit a tree to the teacher's states, then refit it on the states that it visits itself.

    With a `max_size`, every model fits it. Among those with the best return, the most faithful
    wins. Without one, the later rounds prune ever further, and the smallest model wins that keeps
    the teacher's return and most of the fidelity; if none does, the best one wins.

    Attributes:
        rounds: How many models are fitted and played.
        steps: States gathered from the teacher's episodes. Each round adds a quarter as many.
        noise: Noise added to those states, in standard deviations of each feature.
        episodes: How many episodes score each model. None suits them to the task.
        window: How many rounds of students' states are kept beside the teacher's. Later students
            no longer make the older mistakes. 0 fits the teacher's states alone.
        drop_ood: Leave out states far outside the teacher's range, from which no student recovers.
        restarts: Random restarts beside each refit.
        try_simplest: The last round fits one linear rule or condition, which solves some tasks.
        reevaluations: The most times that a leading model plays three times as many episodes.

    Example:
        >>> method = ox.Orcaid(rounds=12, noise=0.05)
        >>> method.capacity(ox.ObliqueTree())  # rows, at most
        60000
    """

    rounds: int = static(default=24)
    steps: int = static(default=20_000)
    noise: Float[ArrayLike, ""] = 0.1
    episodes: int | None = static(default=None)
    _: KW_ONLY
    window: int = static(default=8)
    drop_ood: bool = static(default=True)
    restarts: Float[ArrayLike, ""] = 1
    try_simplest: bool = static(default=True)
    reevaluations: int = static(default=5)
    fresh_starts: ClassVar[bool] = False

    @property
    def sets(self) -> int:  # type: ignore[override]
        return super().sets if self.reevaluations else 1

    def checked(self, spec: Spec) -> Self:
        check_count("window", self.window, 0, MAX_ROUNDS)
        check_switches(self, "drop_ood", "try_simplest")
        restarts = as_scalar("restarts", self.restarts, most=100)
        return replace(
            super().checked(spec), noise=as_scalar("noise", self.noise), restarts=restarts
        )

    def capacity(self, student: Student) -> int:
        return self.steps + self.window * self._added

    def init(
        self, key: PRNGKeyArray, info: RoundInfo, student: Student
    ) -> tuple[TrainingRange, Plan]:
        usual = TrainingRange.of(info.rollouts.states, info.spec)
        queries = self._noisy(key, info.rollouts.states, usual, info.spec, first=True)
        return usual, Plan(info.data, queries=queries, request=self._request(info, student))

    def update(
        self, key: PRNGKeyArray, memory: TrainingRange, info: RoundInfo, student: Student
    ) -> tuple[TrainingRange, Plan]:
        rollouts, request = info.rollouts, self._request(info, student)
        if not self.window:
            return memory, Plan(info.data, request=request)
        states = rollouts.states
        if self.drop_ood:
            states = memory.in_distribution(states, rollouts.ended_early)
        if not info.spec.head.graded_error:  # then only returns tell which mistakes matter
            key, draw_key = jax.random.split(key)
            shortfalls = (info.teacher.returns - rollouts.returns).ravel()
            states = by_shortfall(draw_key, states, rollouts.origins, shortfalls)
        queries = self._noisy(key, states, memory, info.spec, first=False)
        data = with_room(info.data, self.steps, self._added)
        return memory, Plan(data, queries=queries, request=request)

    def select(self, memory: TrainingRange, history: Round, student: Student) -> Int[Array, ""]:
        # Beating the teacher earns nothing: the rules are to explain it.
        gap = jnp.minimum(history.cautious_gap, 0)
        best = gap.max(where=history.played, initial=-jnp.inf)
        allowed = history.played & (gap >= best - _TIE * jnp.abs(history.teacher_return))
        if student.max_size is None:
            keepers = history.keeps_return & history.keeps_fidelity
            smallest = keepers & (history.size == history.size[least(history.size, keepers)])
            allowed = jnp.where(keepers.any(), smallest, allowed)
        return least(history.error_on_own_states + history.error_on_teacher_states, allowed)

    @property
    def _added(self) -> int:
        return max(self.steps // 4, 1)

    def _noisy(
        self, key: PRNGKeyArray, states: Dataset, usual: TrainingRange, spec: Spec, first: bool
    ) -> Dataset:
        """Noisy copies of states that are drawn at random. The first round takes each once."""
        draw_key, noise_key = jax.random.split(key)
        rows, count = packed_rows(states.weight > 0)
        slots = jnp.arange(self.steps if first else self._added)
        drawn = indices_below(draw_key, count, slots.shape)
        rows = rows[jnp.where(first & (slots < count), slots, drawn)]
        usual = usual._replace(whole=usual.whole & TrainingRange.of(states, spec).whole)
        noisy = usual.perturbed(noise_key, states.obs[rows], self.noise * usual.std, spec)
        return noisy.first(len(slots) * (count > 0))

    def _request(self, info: RoundInfo, student: Student) -> FitRequest:
        round, spec = info.round, info.spec
        simplest = (round == self.rounds - 1) & (self.rounds > 2) & self.try_simplest
        if student.max_size is not None:
            # At a fixed size, the last third of the rounds lets the best shape settle.
            restarts = self.restarts * (round <= 2 * self.rounds // 3)
            return FitRequest(restarts=restarts, simplest=simplest)
        smallest = spec.head.simplest_size(len(spec.features))
        shrunk = step_toward(info.latest.size, smallest, self.rounds - round)
        size = jnp.where(round > self.rounds // 4, shrunk, jnp.inf)
        return FitRequest(max_size=size, restarts=self.restarts, simplest=simplest)
