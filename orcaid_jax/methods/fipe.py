"""FIPE: fidelity-induced policy extraction, as in section VI of its paper."""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from orcaid_jax.core.method import Plan, RoundInfo
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.rollouts import RolloutBatch, RolloutRequest
from orcaid_jax.core.run import Round
from orcaid_jax.core.settings import as_scalar, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import Student
from orcaid_jax.methods.dagger import Dagger

_MAX_LIBRARY = 100
_EMPTY = -1  # a place without a model. The scores end with -inf for it


class _Memory(NamedTuple):
    """Models go by their round."""

    kept: Int[Array, ""]  # the last that gained
    ranking: Int[Array, "library"]


@pytree
class Fipe(Dagger):
    """DAgger that keeps a new model and its data only if its score gains, and holds a competition.

    The score is the return, less `eta` times the size of the teacher's return times the
    disagreement. In each round the new model, the last one kept and the library play a few
    episodes from the same fresh starts. The last round plays more, and its leader wins.

    Attributes:
        eta: The weight of fidelity. At 1, a point of disagreement costs 1% of the teacher's return.
            For continuous actions the disagreement is the squared action error.
        library: The most models in the competition.

    Example:
        >>> method = ox.Fipe(eta=1.0, library=5)  # return counts for more than by default
    """

    eta: Float[ArrayLike, ""] = 5.0
    library: int = static(default=10)
    reevaluations = 0

    def checked(self, spec: Spec) -> Self:
        check_count("library", self.library, 1, _MAX_LIBRARY)
        return replace(super().checked(spec), eta=as_scalar("eta", self.eta))

    def extra_rollouts(
        self, memory: _Memory, round: Int[Array, ""], all_sets: Int[Array, ""]
    ) -> list[RolloutRequest]:
        rounds = jnp.arange(self.rounds)
        entered = jnp.isin(rounds, jnp.hstack([round, *memory]))
        return [RolloutRequest(rounds, entered * jnp.where(round == self.rounds - 1, all_sets, 1))]

    def init(self, key: PRNGKeyArray, info: RoundInfo, student: Student) -> tuple[_Memory, Plan]:
        memory = _Memory(jnp.int32(_EMPTY), jnp.full(self.library, _EMPTY, jnp.int32))
        return super().update(key, memory, info, student)

    def update(
        self, key: PRNGKeyArray, memory: _Memory, info: RoundInfo, student: Student
    ) -> tuple[_Memory, Plan]:
        latest, history = info.round - 1, info.history
        penalty = self.eta * jnp.abs(info.teacher.mean(info.teacher.returns))

        def score(both: tuple[Model, RolloutBatch]) -> Float[Array, ""]:
            policy, own = both
            return jax.lax.cond(
                own.batches > 0,
                lambda: own.mean(own.returns) - penalty * policy.error(own.states),
                lambda: jnp.float32(-jnp.inf),
            )

        scores = jax.lax.map(score, (history.policy, info.extra))
        scores = jnp.where(history.played & ~jnp.isnan(scores), scores, -jnp.inf)
        scores = jnp.append(scores, jnp.float32(-jnp.inf))
        # Until a model gets through without diverging, the data must grow.
        gains = (scores[latest] > scores[memory.kept]) | (scores[memory.kept] == -jnp.inf)
        kept = jnp.where(gains, latest, memory.kept)
        ranking = compete(memory.ranking, jnp.where(gains, latest, _EMPTY), scores)
        plan = Plan(info.data.first(history.rows[kept]), info.rollouts.states, start=kept)
        return _Memory(kept, ranking), plan

    def select(self, memory: _Memory, history: Round, student: Student) -> Int[Array, ""]:
        first = memory.ranking[0]  # diverged only if the whole library did
        stands = (first != _EMPTY) & history.played[first]
        return jnp.where(stands, first, super().select(memory, history, student))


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
