"""DAgger (Ross, Gordon and Bagnell) and VIPER (Bastani, Pu and Solar-Lezama)."""

from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.heads import Choice
from orcaid_jax.core.method import MAX_ROUNDS, MAX_STEPS, Method, Plan, RoundInfo
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.settings import as_scalar, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import Student

# A weight of 0 would mark the row as padding.
_LEAST_IMPORTANCE = 1e-12


@pytree
class Dagger(Method):
    """Gather states with a mix of teacher and student, keep them all, and refit.

    The model with the best `Round.cautious_gap` wins, and among equals the most faithful.

    Attributes:
        rounds: How many models are fitted and played.
        samples: States that the teacher labels, in equal parts over the rounds.
        decay: In round i the teacher takes each step with probability beta = decay ** i.
        episodes: How many episodes score each model. None suits them to the task.

    Example:
        >>> method = ox.Dagger(rounds=10, samples=20_000)
        >>> method.steps, float(method.teacher_share(2))
        (2000, 0.25)
    """

    rounds: int = static(default=15)
    samples: int = static(default=30_000)
    decay: Float[ArrayLike, ""] = 0.5
    episodes: int | None = static(default=None)

    @property
    def steps(self) -> int:  # type: ignore[override]
        return self.samples // self.rounds

    def checked(self, spec: Spec) -> Self:
        check_count("rounds", self.rounds, 1, MAX_ROUNDS)
        check_count("samples", self.samples, self.rounds, MAX_STEPS)
        return replace(super().checked(spec), decay=as_scalar("decay", self.decay, most=1))

    def teacher_share(self, round: Int[Array, ""]) -> Float[Array, ""]:
        return jnp.float32(self.decay) ** round

    def update(
        self, key: PRNGKeyArray, memory: Any, info: RoundInfo, student: Student
    ) -> tuple[Any, Plan]:
        return memory, Plan(info.data, labelled=info.rollouts.states)


@pytree
class Viper(Dagger):
    """DAgger in which a state weighs as much as the worst mistake there would cost.

    That is the gap between the teacher's highest and lowest score of a legal action: in Q-values,
    or in logits, where it equals the gap in log-probabilities. The paper resamples by these
    weights. As there, the student plays alone after the first round, unless `decay` is set.
    A teacher that gives only its action's index makes all weights equal.

    Example:
        >>> student, method = ox.AxisTree(max_size=40), ox.Viper(rounds=10)
        >>> float(method.teacher_share(1))
        0.0
    """

    decay: Float[ArrayLike, ""] = 0.0

    def checked(self, spec: Spec) -> Self:
        if not isinstance(spec.head, Choice):
            raise OrcaidError(
                "VIPER weighs states by the teacher's scores of discrete actions, and this task's "
                "actions are continuous; use DAgger or FIPE"
            )
        return super().checked(spec)

    def update(
        self, key: PRNGKeyArray, memory: Any, info: RoundInfo, student: Student
    ) -> tuple[Any, Plan]:
        states, scores = info.rollouts.states, info.rollouts.teacher_outputs
        highest = scores.max(axis=1, where=states.legal, initial=-jnp.inf)
        lowest = scores.min(axis=1, where=states.legal, initial=jnp.inf)
        importance = jnp.maximum(highest - lowest, _LEAST_IMPORTANCE)
        return memory, Plan(info.data, labelled=replace(states, weight=states.weight * importance))
