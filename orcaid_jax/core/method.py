"""What the loop asks of a method."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import take
from orcaid_jax.core.rollouts import RolloutBatch, RolloutRequest
from orcaid_jax.core.run import Round
from orcaid_jax.core.settings import check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import FitRequest, Student

MAX_STEPS = 2_000_000
MAX_ROUNDS = 1000
MAX_EPISODES = 10_000


class RoundInfo(NamedTuple):
    """What a method knows when it plans a fit.

    Attributes:
        round: [] The round of that fit, which is how many models have played.
        rollouts: The latest model's episodes to learn from. Before round 0, the teacher's.
        data: What the latest model was fitted to. Before round 0, padding.
        history: A `Round` whose fields have an entry for each round.
        teacher: The teacher's episodes, from the starts on which models are scored.
        extra: The episodes of `Method.extra_rollouts`, along a leading axis.
    """

    round: Int[Array, ""]
    rollouts: RolloutBatch
    data: Dataset
    history: Round
    teacher: RolloutBatch
    extra: RolloutBatch

    @property
    def spec(self) -> Spec:
        """The task's features and actions."""
        return self.history.policy.spec

    @property
    def latest(self) -> Round:
        """The latest model and its figures."""
        return take(self.history, jnp.maximum(self.round - 1, 0))


class Plan(NamedTuple):
    """The next fit. It gets `data`, then `labelled`, then `queries`, up to the method's capacity.

    Attributes:
        data: The rows to keep: `info.data`, or some of it. Real rows come first.
        labelled: Rows to add with the labels that they have, such as `info.rollouts.states`.
        queries: Rows to add once the teacher has labelled them, such as noisy copies of states.
        start: [] The round whose model the fit starts from. By default the latest.
        request: What to ask of the student. The loop fills in the round and the student's size.
        finished: [] Make no more fits. The loop also stops by itself, after the last round.

    Example:
        >>> def update(self, key, memory, info, student):  # DAgger: keep all, add the new states
        ...     return memory, ox.Plan(info.data, labelled=info.rollouts.states)
    """

    data: Dataset
    labelled: Dataset | None = None
    queries: Dataset | None = None
    start: Int[ArrayLike, ""] | None = None
    request: FitRequest = FitRequest(restarts=1)
    finished: Bool[ArrayLike, ""] = False


class Method(ABC):
    """Settings that say which data each fit gets, and which model wins.

    Subclass it under `@ox.pytree`, and write `update`. All else has a default.

    Attributes:
        rounds: How many models are fitted and played.
        steps: The most states that a round samples. The teacher plays until it has as many.
        episodes: How many episodes score each model. None suits them to the task.
        reevaluations: The most times that a leading model plays again before one is selected.
        sets: The teacher, and a re-evaluated model, play this many times a round's episodes.
        fresh_starts: Learn from episodes with new starts. If false, the scored ones serve too.

    Example:
        >>> @ox.pytree
        ... class Latest(ox.Method):  # fits each model to the last one's states alone
        ...     def update(self, key, memory, info, student):
        ...         return None, ox.Plan(info.data.first(0), labelled=info.rollouts.states)
    """

    rounds: int = 10
    steps: int = 2000
    episodes: int | None = None
    reevaluations: int = 3
    sets: int = 3
    fresh_starts: ClassVar[bool] = True

    @abstractmethod
    def update(
        self, key: PRNGKeyArray, memory: Any, info: RoundInfo, student: Student
    ) -> tuple[Any, Plan]:
        """The new memory and the next plan, once a model has played."""

    def init(self, key: PRNGKeyArray, info: RoundInfo, student: Student) -> tuple[Any, Plan]:
        """The first memory, a pytree, and the first plan. By default `update`, with None."""
        return self.update(key, None, info, student)

    def select(self, memory: Any, history: Round, student: Student) -> Int[Array, ""]:
        """The round [] whose model wins. By default the best `cautious_gap`, then least error."""
        gap = history.cautious_gap
        best = gap.max(where=history.played, initial=-jnp.inf)
        return least(history.error_on_own_states, history.played & (gap == best))

    def teacher_share(self, round: Int[Array, ""]) -> Float[ArrayLike, ""]:
        """DAgger's beta []: the probability that the teacher takes a step. By default 0.

        It holds in the episodes from fresh starts that round 1, 2, ... learns from.
        """
        return 0.0

    def extra_rollouts(
        self, memory: Any, round: Int[Array, ""], all_sets: Int[Array, ""]
    ) -> list[RolloutRequest]:
        """What else to play once this round's model is fitted, for `RoundInfo.extra`.

        `all_sets` [] is how many batches of episodes the teacher played.
        """
        return []

    def most_fits(self, student: Student) -> int:
        """The length of the history. By default `rounds`."""
        return self.rounds

    def capacity(self, student: Student) -> int:
        """The most rows that a fit can get. By default `steps` for each round."""
        return self.most_fits(student) * self.steps

    def checked(self, spec: Spec) -> Self:
        """These settings, with numbers cast. Raises on a bad one."""
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        for field in fields:
            if field.name in Method.__annotations__ and not field.metadata.get("static"):
                raise OrcaidError(f"{field.name} sets a shape: declare its field with ox.static()")
        check_count("rounds", self.rounds, 1, MAX_ROUNDS)
        check_count("steps", self.steps, 1, MAX_STEPS)
        check_count("reevaluations", self.reevaluations, 0, MAX_ROUNDS)
        check_count("sets", self.sets, 1, 100)
        if self.episodes is not None:
            check_count("episodes", self.episodes, 1, MAX_EPISODES)
        return self


def least(values: Float[Array, "I"], allowed: Bool[Array, "I"]) -> Int[Array, ""]:
    """An allowed place if there is any, although its value may be NaN or infinite."""
    return jnp.argmin(jnp.where(allowed, jnp.fmin(values, jnp.finfo(jnp.float32).max), jnp.inf))
