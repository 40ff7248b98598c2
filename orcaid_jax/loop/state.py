"""What the loop carries from round to round."""

from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.rollouts import RolloutBatch
from orcaid_jax.core.run import Round
from orcaid_jax.core.student import FitRequest

# Sets the starts of the episodes to learn from apart from all else that a round draws.
_FRESH_STREAM = 0x3A7C


class LoopState(NamedTuple):
    """A pytree of arrays, whose shapes never change.

    Attributes:
        key: PRNG key of the whole run.
        round: [] How many models have been fitted.
        history: A `Round` whose fields have an entry for each round.
        teacher: The teacher's episodes, from the starts on which models are scored.
        data: What the next fit gets.
        samples: [] How many states the teacher has labelled for fits.
        start: [] The round whose model the next fit starts from.
        request: What the next fit is asked for.
        memory: The method's own.
        finished: [] Further steps change nothing.
        status: [] 0, or the `Status` of a failure.
    """

    key: PRNGKeyArray
    round: Int[Array, ""]
    history: Round
    teacher: RolloutBatch
    data: Dataset
    samples: Int[Array, ""]
    start: Int[Array, ""]
    request: FitRequest
    memory: Any
    finished: Bool[Array, ""]
    status: Int[Array, ""]


class Keys(NamedTuple):
    scored_starts: PRNGKeyArray  # the same in every round
    fresh_starts: PRNGKeyArray
    sample: PRNGKeyArray
    plan: PRNGKeyArray
    fit: PRNGKeyArray

    @classmethod
    def of(cls, key: PRNGKeyArray, turn: Int[Array, ""] | int) -> "Keys":
        scored_key, turns_key = jax.random.split(key)
        play_key, fit_key = jax.random.split(jax.random.fold_in(turns_key, turn))
        fresh_key = jax.random.fold_in(play_key, _FRESH_STREAM)
        return cls(scored_key, fresh_key, *jax.random.split(play_key), fit_key)  # type: ignore[call-arg]

    @classmethod
    def to_play(cls, state: LoopState) -> "Keys":
        """Turn 0 is the teacher's. Then each new model has one, and each re-evaluation."""
        return cls.of(state.key, state.round + 1 + state.history.reevaluated.sum(dtype="int32"))
