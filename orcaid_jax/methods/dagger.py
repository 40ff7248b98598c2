"""DAgger (Ross, Gordon and Bagnell) and VIPER (Bastani, Pu and Solar-Lezama)."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static, take
from orcaid_jax.core.run import Round
from orcaid_jax.core.settings import as_scalar, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import Stage, Student
from orcaid_jax.loop.collect import Match
from orcaid_jax.loop.method import (
    MAX_ROUNDS,
    MAX_STEPS,
    Evidence,
    Lesson,
    check_collection,
    least,
)

# A weight of 0 would mark the row as padding.
_LEAST_IMPORTANCE = 1e-12


@pytree
class Dagger:
    """Gather states with a mix of teacher and student, keep them all, and refit.

    The model with the best return wins, and among equals the most faithful.

    Attributes:
        rounds: How many models are fitted and played.
        samples: States that the teacher labels, in equal parts over the rounds.
        decay: In round i the teacher takes each step with chance beta = decay ** i.
        episodes: How many episodes score each model. None suits them to the task.
    """

    rounds: int = static(default=15)
    samples: int = static(default=30_000)
    decay: Float[ArrayLike, ""] = 0.5
    episodes: int | None = static(default=None)
    replays: ClassVar[int] = 3
    sets: ClassVar[int] = 3
    invents_states: ClassVar[bool] = False

    @property
    def steps(self) -> int:
        return self.samples // self.rounds

    def checked(self, spec: Spec) -> Self:
        check_count("rounds", self.rounds, 1, MAX_ROUNDS)
        check_count("samples", self.samples, self.rounds, MAX_STEPS)
        check_collection(self)
        return replace(self, decay=as_scalar("decay", self.decay, most=1))

    def most_fits(self, student: Student) -> int:
        return self.rounds

    def capacity(self, student: Student) -> int:
        return self.rounds * self.steps

    def start(self, spec: Spec) -> Any:
        return None

    def matches(self, memory: Any, number: Int[Array, ""], all_sets: Int[Array, ""]) -> list[Match]:
        beta = jnp.where(number == 0, 1, jnp.float32(self.decay) ** number)
        # Slot 0 would ask for the teacher's whole round. No model acts while beta is 1.
        return [Match(jnp.maximum(number, 1), beta, jnp.int32(0), number < self.rounds)]

    def plan(
        self, key: PRNGKeyArray, memory: Any, evidence: Evidence, student: Student
    ) -> tuple[Any, Lesson]:
        number, depth = evidence.number, student.max_depth
        gathered = self._weighted(take(evidence.matches.states, 0), evidence.round.policy.spec)
        # The data keeps growing, so every round gets a rival that is grown afresh.
        rivals = jnp.int32((number > 0) & (depth > 0))
        stage = Stage(jnp.where(number == 0, 0, depth), depth, student.max_size, rivals, number)
        return memory, Lesson(evidence.data, gathered, number, stage, number >= self.rounds)

    def choose(self, memory: Any, history: Round, student: Student) -> Int[Array, ""]:
        gap = history.cautious_gap
        best = gap.max(where=history.played, initial=-jnp.inf)
        return least(history.error_on_own_states, history.played & (gap == best))

    def _weighted(self, states: Dataset, spec: Spec) -> Dataset:
        return states


@pytree
class Viper(Dagger):
    """DAgger in which a state weighs as much as the worst mistake there would cost.

    That is the gap between the teacher's highest and lowest score of a legal action: in Q-values,
    or in logits, where it equals the gap in log-probabilities. The paper resamples by these
    weights. As there, the student plays alone after the first round, unless `decay` is set.
    A teacher that gives only its action's index makes all weights equal.
    """

    decay: Float[ArrayLike, ""] = 0.0

    def checked(self, spec: Spec) -> Self:
        if not spec.discrete:
            raise OrcaidError(
                "VIPER weighs states by the teacher's scores of discrete actions, and this task's "
                "actions are continuous; use DAgger or FIPE"
            )
        return super().checked(spec)

    def _weighted(self, states: Dataset, spec: Spec) -> Dataset:
        legal = spec.legal(states.obs)
        highest = states.target.max(axis=1, where=legal, initial=-jnp.inf)
        lowest = states.target.min(axis=1, where=legal, initial=jnp.inf)
        importance = jnp.maximum(highest - lowest, _LEAST_IMPORTANCE)
        return replace(states, weight=states.weight * importance)
