"""What the loop asks of a student."""

import math
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.model import Model
from orcaid_jax.core.settings import as_scalar
from orcaid_jax.core.spec import Spec


class Stage(NamedTuple):
    """What one fit is to do with the model that it starts from. Only trees heed it."""

    keep: Int[ArrayLike, ""]  # levels taken over from that model
    depth: Int[ArrayLike, ""]  # levels after the fit
    size: Float[ArrayLike, ""] | None  # the size not to exceed
    rivals: Int[ArrayLike, ""] = 0  # models grown afresh, which win if they fit better
    turn: Int[ArrayLike, ""] = 0  # counts the fits, so that rivals can differ from one to the next
    # How many times over each unit of size must earn what chance would give it. None for a
    # teacher's own labels, which have no noise.
    strictness: Float[ArrayLike, ""] | None = None


@runtime_checkable
class Student(Protocol):
    """A pytree of settings that fits a `Dataset`."""

    @property
    def max_depth(self) -> int: ...

    @property
    def max_size(self) -> Float[ArrayLike, ""] | None: ...

    def checked(self, spec: Spec) -> Self:
        """These settings, with defaults filled in and numbers cast. Raises on a bad one."""

    def blank(self, spec: Spec) -> Model:
        """The model that a first fit starts from."""

    def fit(self, key: PRNGKeyArray, data: Dataset, start: Any, stage: Stage) -> Model:
        """A model like `start`, which is its blank or an earlier fit."""


class NoRules:
    """A student that is no tree, and so has no depth and takes no budget."""

    max_depth: ClassVar[int] = 0
    max_size: ClassVar[None] = None


def as_student(student: Any) -> Student:
    if isinstance(student, type) or not isinstance(student, Student):
        raise OrcaidError(
            f"the student must be an object such as ox.ObliqueTree(), not {student!r}"
        )
    return student


def checked_size(max_size: Any, spec: Spec) -> Float[Array, ""] | None:
    """The smallest rule is one discrete action, or else one constant for each action."""
    least = 1 if spec.free_choice else len(spec.actions)
    return None if max_size is None else as_scalar("max_size", max_size, least)


def chance_gain(rows: Int[ArrayLike, ""], features: int) -> Float[Array, ""]:
    """The fall in summed squared error, in noise variances, that a term seldom gets by luck.

    This is the extended Bayesian information criterion, with a little more for short logs.
    """
    return jnp.log(jnp.float32(rows)) + 2 * math.log(features) + 2


def step_toward(
    size: Int[ArrayLike, ""], budget: Float[ArrayLike, ""], steps_left: Int[ArrayLike, ""]
) -> Float[Array, ""]:
    """The next size on a geometric path to the budget. Refinement repairs small cuts best."""
    excess = jnp.maximum(jnp.float32(size) / budget, 1)
    return jnp.float32(budget * excess ** (1 - 1 / jnp.maximum(jnp.float32(steps_left), 1)))
