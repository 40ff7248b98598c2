"""What the loop asks of a method, and the noisy states that methods ask the teacher about."""

from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.run import Round
from orcaid_jax.core.settings import check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import Stage, Student
from orcaid_jax.kernels.moments import extent
from orcaid_jax.loop.collect import Match, Visit

MAX_STEPS = 2_000_000
MAX_ROUNDS = 1000
MAX_EPISODES = 10_000
# Far larger float32 numbers are whole by rounding alone.
_LARGEST_CODE = 10_000


class Evidence(NamedTuple):
    """What a method knows when a round has been played. In round 0 the teacher played."""

    number: Int[Array, ""]
    round: Round
    visit: Visit  # that scored the model
    matches: Visit  # those that the method asked for, along a leading axis
    data: Dataset  # that this round's model was fitted to
    history: Round
    teacher: Visit  # from the same starts as `visit`


class Lesson(NamedTuple):
    """How the next model is to be fitted."""

    data: Dataset  # to keep
    queries: Dataset  # to label and add
    start: Int[Array, ""]  # the round whose model the fit starts from; 0 for a blank one
    stage: Stage
    finished: Bool[Array, ""]


class Method(Protocol):
    """A pytree of settings that says which data is kept and which model wins."""

    @property
    def steps(self) -> int:
        """The most states to sample from one match. The teacher plays until it has as many."""

    @property
    def episodes(self) -> int | None:
        """How many episodes score each model. None suits them to the task."""

    @property
    def replays(self) -> int:
        """The most times that a leading model is called back to play more episodes."""

    @property
    def sets(self) -> int:
        """How many times a round's episodes the teacher plays, and a model in a replay."""

    @property
    def invents_states(self) -> bool:
        """Whether its queries are new states. Visited ones have their labels already."""

    def checked(self, spec: Spec) -> Self:
        """These settings, with numbers cast. Raises on a bad one."""

    def most_fits(self, student: Student) -> int: ...

    def capacity(self, student: Student) -> int:
        """The most rows that the training data can reach."""

    def start(self, spec: Spec) -> Any:
        """The method's memory before round 0."""

    def matches(self, memory: Any, number: Int[Array, ""], all_sets: Int[Array, ""]) -> list[Match]:
        """What else to play in this round, from fresh starts. A replay has `all_sets` batches."""

    def plan(
        self, key: PRNGKeyArray, memory: Any, evidence: Evidence, student: Student
    ) -> tuple[Any, Lesson]: ...

    def choose(self, memory: Any, history: Round, student: Student) -> Int[Array, ""]:
        """The round whose model wins."""


def check_collection(method: Method) -> None:
    check_count("steps", method.steps, 1, MAX_STEPS)
    if method.episodes is not None:
        check_count("episodes", method.episodes, 1, MAX_EPISODES)


def least(values: Float[Array, "I"], allowed: Bool[Array, "I"]) -> Int[Array, ""]:
    """An allowed place if there is any, although its value may be NaN or infinite."""
    return jnp.argmin(jnp.where(allowed, jnp.fmin(values, jnp.finfo(jnp.float32).max), jnp.inf))


class Extent(NamedTuple):
    """The range of each feature in a set of states."""

    low: Float[Array, "F"]
    high: Float[Array, "F"]
    whole: Bool[Array, "F"]  # a flag, a count or a category's code

    @classmethod
    def of(cls, states: Dataset, spec: Spec) -> "Extent":
        whole = (states.obs == jnp.round(states.obs)) & (jnp.abs(states.obs) <= _LARGEST_CODE)
        whole |= (states.weight == 0)[:, None]
        declared = jnp.array([feature.binary for feature in spec.features])
        return cls(*extent(states.obs, states.weight), declared | whole.all(axis=0))


def perturb(
    key: PRNGKeyArray,
    obs: Float[Array, "N F"],
    sigma: Float[ArrayLike, "F"],
    seen: Extent,
    spec: Spec,
) -> Float[Array, "N F"]:
    """Add Gaussian noise to continuous features, and round whole ones.

    Noise stops at the task's bounds, outside which a teacher need not be defined.
    """
    low, high = spec.feature_bounds
    noisy = obs + sigma * jax.random.normal(key, obs.shape, jnp.float32)
    noisy = jnp.clip(noisy, jnp.minimum(low, seen.low), jnp.maximum(high, seen.high))
    return jnp.where(seen.whole, jnp.round(obs), noisy)
