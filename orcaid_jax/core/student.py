"""What the loop asks of a student."""

from typing import NamedTuple, Protocol, Self, runtime_checkable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree


class Stage(NamedTuple):
    """What one fit is to do with the model that it starts from."""

    keep: Int[ArrayLike, ""]  # levels taken over from that model
    depth: Int[ArrayLike, ""]  # levels after the fit
    size: Float[ArrayLike, ""] | None  # the size not to exceed
    rivals: Int[ArrayLike, ""] = 0  # models grown afresh, which win if they fit better
    turn: Int[ArrayLike, ""] = 0  # counts the fits, so that rivals can differ from one to the next


@runtime_checkable
class Student(Protocol):
    """A pytree of settings that fits a `Dataset`."""

    @property
    def max_depth(self) -> int: ...

    @property
    def max_size(self) -> Float[ArrayLike, ""] | None: ...

    def checked(self, spec: Spec) -> Self:
        """These settings, with defaults filled in and numbers cast. Raises on a bad one."""

    def blank(self, spec: Spec) -> Tree:
        """The model that a first fit starts from."""

    def fit(self, key: PRNGKeyArray, data: Dataset, start: Tree, stage: Stage) -> Tree: ...


def step_toward(
    size: Int[ArrayLike, ""], budget: Float[ArrayLike, ""], steps_left: Int[ArrayLike, ""]
) -> Float[Array, ""]:
    """The next size on a geometric path to the budget. Refinement repairs small cuts best."""
    excess = jnp.maximum(jnp.float32(size) / budget, 1)
    return jnp.float32(budget * excess ** (1 - 1 / jnp.maximum(jnp.float32(steps_left), 1)))
