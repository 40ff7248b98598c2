"""FIPE: fidelity-induced policy extraction, as in section VI of its paper."""

from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import pytree, static, take
from orcaid_jax.core.run import Round
from orcaid_jax.core.settings import as_scalar, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import Student
from orcaid_jax.loop.collect import Match, Visit
from orcaid_jax.loop.method import Evidence, Lesson
from orcaid_jax.loop.scoring import action_error
from orcaid_jax.methods.dagger import Dagger

_MAX_LIBRARY = 100


class _Memory(NamedTuple):
    """Models go by their round. Round 0 has none, so 0 marks an empty place."""

    kept: Int[Array, ""]  # the last that gained
    ranking: Int[Array, "library"]


@pytree
class Fipe(Dagger):
    """DAgger that keeps a new model and its data only if its score gains, and holds a competition.

    The score is the return, less `eta` times the size of the teacher's return times the
    disagreement. In each round the new model, the last one kept and the library play a small heat
    from the same fresh starts. The last heat is larger, and the model that then ranks first wins.

    Attributes:
        eta: The weight of fidelity. At 1, a point of disagreement costs 1% of the teacher's return.
            For continuous actions the disagreement is the squared action error.
        library: The most models in the competition.
    """

    eta: Float[ArrayLike, ""] = 5.0
    library: int = static(default=10)
    replays: ClassVar[int] = 0

    def checked(self, spec: Spec) -> Self:
        check_count("library", self.library, 1, _MAX_LIBRARY)
        return replace(super().checked(spec), eta=as_scalar("eta", self.eta))

    def start(self, spec: Spec) -> _Memory:
        return _Memory(jnp.int32(0), jnp.zeros(self.library, jnp.int32))

    def matches(
        self, memory: _Memory, number: Int[Array, ""], all_sets: Int[Array, ""]
    ) -> list[Match]:
        slots = jnp.arange(1, self.rounds + 1, dtype=jnp.int32)
        entered = jnp.isin(slots, jnp.hstack([number, *memory]))
        batches = entered * jnp.where(number == self.rounds, all_sets, 1)
        heats = Match(slots, jnp.zeros(self.rounds, jnp.float32), batches, jnp.zeros_like(entered))
        return [*super().matches(memory, number, all_sets), heats]

    def plan(
        self, key: PRNGKeyArray, memory: _Memory, evidence: Evidence, student: Student
    ) -> tuple[_Memory, Lesson]:
        number, history = evidence.number, evidence.history
        price = self.eta * jnp.abs(history.teacher_return[0])

        def score(both: tuple[Model, Visit]) -> Float[Array, ""]:
            policy, heat = both
            return jax.lax.cond(
                heat.batches > 0,
                lambda: heat.mean(heat.returns) - price * action_error(policy, heat.states),
                lambda: jnp.float32(-jnp.inf),
            )

        entrants = take((history.policy, evidence.matches), slice(1, None))
        scores = jnp.append(jnp.float32(-jnp.inf), jax.lax.map(score, entrants))
        scores = jnp.where(history.played & ~jnp.isnan(scores), scores, -jnp.inf)
        # Until a model gets through without diverging, the data must grow.
        gains = (scores[number] > scores[memory.kept]) | ~history.played[memory.kept]
        kept = jnp.where(gains, number, memory.kept)
        ranking = compete(memory.ranking, number * gains, scores)
        _, lesson = super().plan(key, memory, evidence, student)
        data = evidence.data.first(history.rows[kept])
        return _Memory(kept, ranking), lesson._replace(data=data, start=kept)

    def choose(self, memory: _Memory, history: Round, student: Student) -> Int[Array, ""]:
        first = memory.ranking[0]  # diverged only if the whole library did
        return jnp.where(history.played[first], first, super().choose(memory, history, student))


def compete(
    ranking: Int[Array, "library"], newcomer: Int[Array, ""], scores: Float[Array, "I"]
) -> Int[Array, "library"]:
    """The newcomer joins at the back, each model passes a worse neighbour, and the worst goes.

    The turns run from the back, so that a late model can still reach the front.
    """

    def meet(behind: Array, ahead: Array) -> tuple[Array, Array]:
        passes = scores[behind] > scores[ahead]
        return jnp.where(passes, behind, ahead), jnp.where(passes, ahead, behind)

    first, others = jax.lax.scan(meet, newcomer, ranking, reverse=True)
    ranked = jnp.append(first, others)
    worst = len(ranking) - jnp.argmin(scores[ranked][::-1])  # of equals, the one further back
    return jnp.where(jnp.arange(len(ranking)) < worst, ranked[:-1], ranked[1:])
