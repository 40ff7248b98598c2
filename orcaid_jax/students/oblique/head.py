"""What an oblique tree's fit needs from each kind of action."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import pytree
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import divide
from orcaid_jax.kernels.search import SearchSettings
from orcaid_jax.students.oblique.scaling import Scaling
from orcaid_jax.students.trees import Growth

# Grows and prunes a tree, and fits its leaves. The flag says if its old leaves are still of use.
Builder = Callable[[PRNGKeyArray, Tree, Growth, Bool[ArrayLike, ""]], Tree]
Outputs = Float[Array, "A L B"]
Gradients = tuple[Outputs, Float[Array, "L B"]]


@pytree
class Settings(SearchSettings):
    """The rest of a checked `ObliqueTree`'s settings that its fit reads."""

    max_features: int
    refine_steps: int
    refine: bool
    vary_depth: bool
    merge: bool
    clip_aware: bool
    linear_leaves: bool


class Batch(NamedTuple):
    """The rows of one refinement step."""

    rows: Float[Array, "B F+1"]
    target: Float[Array, "A B"]
    share: Float[Array, "B"]
    legal: Bool[Array, "A B"] | None

    @classmethod
    def of(cls, data: Dataset) -> "Batch":
        rows = jnp.column_stack([data.obs, jnp.ones_like(data.weight)])
        legal = None if data.legal is None else data.legal.T
        return cls(rows, data.target.T, divide(data.weight, data.weight.sum()), legal)


@pytree
class TreeHead(ABC):
    """The target scaling, loss, split criterion, leaf fit and pruning of one kind of action."""

    bounds: Float[Array, "2 A"]  # of the outputs, in scaled units
    learning_rate: ClassVar[float]  # Adam's for the leaves, in scaled units
    linear_sides: ClassVar[bool]  # a split is scored with a line on each side, and not a constant
    leaf_formulas: ClassVar[bool] = True  # a leaf has a formula for each output

    @staticmethod
    @abstractmethod
    def scaling(data: Dataset) -> Scaling: ...

    @abstractmethod
    def builder(self, key: PRNGKeyArray, data: Dataset, spec: Spec, settings: Settings) -> Builder:
        """Does once the work that all of a fit's passes share."""

    @abstractmethod
    def errors(self, tree: Tree, data: Dataset) -> Float[Array, "*A"]:
        """The hard tree's mean error: on each continuous action, or on the choice."""

    @abstractmethod
    def rise(
        self, own: Float[Array, "N A"], other: Float[Array, "N A"], data: Dataset
    ) -> Float[Array, "N"]:
        """What it costs if a row gets another leaf's outputs in place of its own."""

    @abstractmethod
    def gradients(self, outputs: Outputs, reach: Float[Array, "L B"], batch: Batch) -> Gradients:
        """Of the soft loss, in the leaves' outputs and in the log-probabilities of `reach`."""

    @abstractmethod
    def rounding_slack(self, errors: Float[Array, "*A"], scaling: Scaling) -> Float[Array, "*A"]:
        """How far rounding may move an output, in raw units."""
