"""What the loop asks of a student."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import StructureError, check_like
from orcaid_jax.core.spec import Spec


class FitRequest(NamedTuple):
    """What a method asks of one fit.

    A student that has a `max_size` of its own must keep to this one. All else it may ignore.

    Attributes:
        round: [] How many fits came before. In round 0 the start is the student's `init`.
        max_size: [] The size not to exceed, or None. It is never above the student's own.
        restarts: [] Random restarts to try beside the start. The best fit wins.
        simplest: [] Fit the simplest model of its kind, such as one linear rule.
        stage: [] Grow this one of `Student.stages`, counted from 1, and keep the earlier ones. For
            a tree it is a level. None grows all.

    Example:
        >>> request = ox.FitRequest(max_size=20, restarts=2)  # for ox.Plan(..., request=request)
    """

    round: Int[ArrayLike, ""] = 0
    max_size: Float[ArrayLike, ""] | None = None
    restarts: Int[ArrayLike, ""] = 0
    simplest: Bool[ArrayLike, ""] = False
    stage: Int[ArrayLike, ""] | None = None


class Student(ABC):
    """Settings that fit a `Model` to a `Dataset`. Subclass it under `@ox.pytree`.

    Attributes:
        max_size: [] The size that no model exceeds, or None.
        on_host: Set it if `fit` is not written in JAX. It then gets concrete arrays.

    Example:
        >>> @ox.pytree
        ... class Mean(ox.Model):
        ...     action: jax.Array
        ...     size = 1
        ...
        ...     def outputs(self, obs):
        ...         return self.action
        >>> @ox.pytree
        ... class Averaging(ox.Student):
        ...     def init(self, spec):
        ...         return Mean(jnp.zeros(len(spec.actions)), spec=spec)
        ...
        ...     def fit(self, key, data, start, request):
        ...         return Mean(data.weight @ data.target / data.weight.sum(), spec=start.spec)
        >>> ox.fit(jax.random.key(0), np.eye(2), [1.0, 3.0], Averaging()).action.tolist()
        [2.0]
    """

    max_size: Float[ArrayLike, ""] | None = None
    on_host: ClassVar[bool] = False

    @abstractmethod
    def init(self, spec: Spec) -> Model:
        """The model that a first fit starts from. Every fit returns arrays of these shapes."""

    @abstractmethod
    def fit(self, key: PRNGKeyArray, data: Dataset, start: Any, request: FitRequest) -> Model:
        """A model like `start`, which is the result of `init` or of an earlier fit."""

    def checked(self, spec: Spec) -> Self:
        """These settings, with defaults filled in and numbers cast. Raises on a bad one."""
        return self

    @property
    def stages(self) -> int:
        """In how many stages a model can grow. A tree has one for each level."""
        return 1


def checked_fit(
    student: Student, key: PRNGKeyArray, data: Dataset, start: Model, request: FitRequest
) -> Model:
    model = student.fit(key, data, start, request)
    rule = "the student's fit must return a model with the fields, shapes and types of its init"
    if not isinstance(model, Model):
        raise StructureError(f"{rule}, not {type(model).__name__}")
    check_like(start, model, "model", rule)
    return model


def step_toward(
    size: Int[ArrayLike, ""], budget: Float[ArrayLike, ""], steps_left: Int[ArrayLike, ""]
) -> Float[Array, ""]:
    """The next size on a geometric path to the budget. Refinement repairs small cuts best."""
    excess = jnp.maximum(jnp.float32(size) / budget, 1)
    return jnp.float32(budget * excess ** (1 - 1 / jnp.maximum(jnp.float32(steps_left), 1)))
