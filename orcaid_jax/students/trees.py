"""What the students that grow trees have in common."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.settings import as_scalar
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import FitRequest, Student
from orcaid_jax.core.tree import Tree


class Growth(NamedTuple):
    """What one fit is to do with the tree that it starts from."""

    keep: Int[ArrayLike, ""]  # levels taken over from that tree
    depth: Int[ArrayLike, ""]  # levels after the fit
    size: Float[ArrayLike, ""] | None  # the size not to exceed
    restarts: Int[ArrayLike, ""] = 0  # trees grown afresh, which win if they fit better
    round: Int[ArrayLike, ""] = 0  # counts the fits, so that restarts differ from one to the next
    # How many times over each unit of size must earn what chance would give it. None for a
    # teacher's own labels, which have no noise.
    strictness: Float[ArrayLike, ""] | None = None


class TreeStudent(Student):
    max_depth: int
    refine_steps: int = 0
    oblique: ClassVar[bool] = False

    def for_one_fit(self, spec: Spec) -> Self:
        # A lone fit can afford costlier settings than one of many rounds.
        return self

    @property
    def stages(self) -> int:
        return max(self.max_depth, 1)

    def init(self, spec: Spec) -> Tree:
        return Tree.blank(spec, self.max_depth)

    def fit(self, key: PRNGKeyArray, data: Dataset, start: Tree, request: FitRequest) -> Tree:
        return self.grow(key, data, start, self._growth(request, start.spec))

    @abstractmethod
    def grow(self, key: PRNGKeyArray, data: Dataset, start: Tree, growth: Growth) -> Tree: ...

    def _growth(self, request: FitRequest, spec: Spec) -> Growth:
        if request.stage is not None:
            stage = jnp.int32(request.stage)
            return Growth(stage - 1, jnp.minimum(stage, self.max_depth), request.max_size)
        simplest = min(spec.head.simplest_depth, self.max_depth)
        depth = jnp.where(request.simplest, jnp.int32(simplest), self.max_depth)
        keep, restarts = depth * jnp.greater(request.round, 0), request.restarts * (depth > 0)
        return Growth(keep, depth, request.max_size, restarts, request.round)


def checked_size(max_size: Any, spec: Spec) -> Float[Array, ""] | None:
    return None if max_size is None else as_scalar("max_size", max_size, spec.head.least_size)


def ebic_penalty(rows: Int[ArrayLike, ""], features: int) -> Float[Array, ""]:
    """The fall in summed squared error, in noise variances, that a term seldom gets by chance.

    This is the extended Bayesian information criterion, with a little more for short logs.
    """
    return jnp.log(jnp.float32(rows)) + 2 * math.log(features) + 2
