"""The default recipe: DAgger on the student's own states, within a size."""

from dataclasses import replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import pytree, select, static
from orcaid_jax.core.run import Round
from orcaid_jax.core.settings import as_scalar, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import Stage, Student, step_toward
from orcaid_jax.loop.collect import Match
from orcaid_jax.loop.method import MAX_ROUNDS, Evidence, Lesson, check_collection, least
from orcaid_jax.methods import aggregation
from orcaid_jax.methods.aggregation import Habitat

# Returns that differ by at most this share of the teacher's count as equal.
_TIE = 0.005
# Trees between whole actions take this many depths in turn, down from the greatest.
_DEPTHS = 4


@pytree
class Orcaid:
    """Fit a tree to the teacher's states, then refit it on the states that it visits itself.

    With a `max_size`, every model fits it. Among those with the best return, the most faithful
    wins. Without one, the later rounds prune ever further, and the smallest model wins that keeps
    the teacher's return and most of the fidelity; if none does, the best one wins.

    Attributes:
        rounds: How many models are fitted and played. The last is one linear rule or condition.
        steps: States gathered from the teacher's episodes. Each round adds a quarter as many.
        noise: Noise added to those states, in standard deviations of each feature.
        episodes: How many episodes score each model. None suits them to the task.
    """

    rounds: int = static(default=24)
    steps: int = static(default=20_000)
    noise: Float[ArrayLike, ""] = 0.1
    episodes: int | None = static(default=None)
    replays: ClassVar[int] = 5
    sets: ClassVar[int] = 3
    invents_states: ClassVar[bool] = True

    def checked(self, spec: Spec) -> Self:
        check_collection(self)
        check_count("rounds", self.rounds, 1, MAX_ROUNDS)
        return replace(self, noise=as_scalar("noise", self.noise))

    def most_fits(self, student: Student) -> int:
        return self.rounds

    def capacity(self, student: Student) -> int:
        return aggregation.capacity(self.steps)

    def start(self, spec: Spec) -> Habitat:
        return Habitat.of(Dataset.empty(1, spec), spec)

    def matches(
        self, memory: Habitat, number: Int[Array, ""], all_sets: Int[Array, ""]
    ) -> list[Match]:
        return []

    def plan(
        self, key: PRNGKeyArray, memory: Habitat, evidence: Evidence, student: Student
    ) -> tuple[Habitat, Lesson]:
        number, this, visit, _, data, _, teacher = evidence
        spec = this.policy.spec
        habitat = select(number == 0, Habitat.of(visit.states, spec), memory)
        states = habitat.without_lost(visit.states, visit.ended_early)
        if spec.discrete:
            key, draw_key = jax.random.split(key)
            shortfalls = (teacher.returns - visit.returns).ravel()
            states = aggregation.by_shortfall(draw_key, states, visit.origins, shortfalls)
        data, queries = aggregation.aggregate(key, data, states, habitat, self.noise, spec)
        stage = self._stage(number, this, student)
        return habitat, Lesson(data, queries, number, stage, number >= self.rounds)

    def choose(self, memory: Habitat, history: Round, student: Student) -> Int[Array, ""]:
        # Beating the teacher earns nothing: the rules are to explain it.
        gap = jnp.minimum(history.cautious_gap, 0)
        best = gap.max(where=history.played, initial=-jnp.inf)
        allowed = history.played & (gap >= best - _TIE * jnp.abs(history.teacher_return))
        if student.max_size is None:
            keepers = history.keeps_return & history.keeps_fidelity
            smallest = keepers & (history.size == history.size[least(history.size, keepers)])
            allowed = jnp.where(keepers.any(), smallest, allowed)
        return least(history.error_on_own_states + history.error_on_teacher_states, allowed)

    def _stage(self, number: Int[Array, ""], this: Round, student: Student) -> Stage:
        """The fit that follows this round."""
        last, spec = self.rounds - 1, this.policy.spec
        size, line = student.max_size, len(spec.features) + 1
        if size is None:
            smallest = line + 3 if spec.free_choice else line * len(spec.actions)
            shrunk = step_toward(this.size, smallest, self.rounds - number)
            size = jnp.where(number > self.rounds // 4, shrunk, jnp.inf)
        # One linear rule or condition solves some tasks, where larger trees fit better and fail.
        simplest = (number == last) & (last > 1)
        if spec.free_choice:
            # Equally faithful trees differ widely in return here, so each round tries a new one.
            fewer = 0 if student.max_size is None else number % _DEPTHS
            depth = jnp.where(simplest, 1, jnp.maximum(student.max_depth - fewer, 1))
            return Stage(0, jnp.minimum(depth, student.max_depth), size)
        depth = jnp.where(simplest, 0, jnp.int32(student.max_depth))
        # At a fixed size, the last third of the rounds lets the best shape settle.
        settling = (number > 2 * self.rounds // 3) & (student.max_size is not None)
        rivals = jnp.int32((number > 0) & (depth > 0) & ~settling)
        return Stage(jnp.where(number == 0, 0, depth), depth, size, rivals, turn=number)
