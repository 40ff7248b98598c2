"""How each kind of student is fitted to rows that may hold noise, outliers and rare behaviour."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.devices import from_first_device
from orcaid_jax.core.errors import OrcaidError, Status, failure, first_failure
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import is_traced, under_jit
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import FitRequest, Student
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.inputs import is_finite
from orcaid_jax.offline.covering import tree_and_rare_rules
from orcaid_jax.offline.outliers import Outliers, find_outliers
from orcaid_jax.offline.start import better_of
from orcaid_jax.offline.validation import RESTARTS, grown_levels
from orcaid_jax.students.trees import Growth, TreeStudent

# Fits from a key, the rows, their outliers, the student and the model to start from.
Procedure = Callable[[PRNGKeyArray, Dataset, Outliers, Any, Any], Model]


class Learner(NamedTuple):
    """A checked student, and how to fit it without a start and with one."""

    student: Student
    cold: Procedure
    warm: Procedure
    keeps_splits: bool = False  # it cannot move a start's splits, so it also fits afresh

    @classmethod
    def of(cls, student: Student, spec: Spec, from_log: bool) -> Self:
        if not isinstance(student, TreeStudent):
            return cls(student.checked(spec), _first_fit, _later_fit)
        tree = student.for_one_fit(spec).checked(spec)
        # On arrays, CART and the paper's greedy tree stay the published algorithms.
        if spec.masked or not (from_log or tree.refine_steps):
            return cls(tree, _plain_tree, _plain_tree, not tree.refine_steps)
        if tree.max_size is None:
            tree = replace(tree, max_size=jnp.float32(jnp.inf))  # type: ignore[type-var]
        return cls(tree, tree_and_rare_rules, tree_and_rare_rules, not tree.refine_steps)

    def fit(self, key: PRNGKeyArray, data: Dataset, blank: Model, start: Model | None) -> Model:
        student = self.student
        if student.on_host and (under_jit() or is_traced((key, data, start))):
            raise OrcaidError("fit cannot run under jit or vmap: the student is fitted on the host")
        learn = _learn if student.on_host else _compiled
        if start is None:
            return learn(key, data, student, blank, self.cold)[0]
        model, weight = learn(key, data, student, start, self.warm)
        others = [learn(key, data, student, blank, self.cold)[0]] if self.keeps_splits else []
        for other in *others, start:
            model = better_of(model, other, replace(data, weight=weight), student.max_size)
        return model


def _learn(
    key: PRNGKeyArray, data: Dataset, student: Student, start: Model, procedure: Procedure
) -> tuple[Model, Float[Array, "N"]]:
    """The model, and the weights to judge it by, which leave out lone outliers."""
    spec, valid = start.spec, is_finite(data) & data.weight.any()
    status = first_failure(start.status, failure(~valid, Status.DATA))
    weight = jnp.where(valid, data.weight * (data.count / data.weight.sum()), 1)  # of mean 1
    data = jax.tree.map(jnp.nan_to_num, replace(data, target=spec.clip(data.target), weight=weight))
    table = jnp.hstack([data.obs, data.target]) if spec.head.graded_error else data.obs
    outliers = find_outliers(table, weight > 0)
    model = from_first_device(procedure(key, data, outliers, student, start))
    return replace(model, status=first_failure(status, model.status)), weight * ~outliers.lone


_compiled = jax.jit(_learn, static_argnames="procedure")


def _first_fit(
    key: PRNGKeyArray, data: Dataset, outliers: Outliers, student: Any, start: Any, round: int = 0
) -> Model:
    data = replace(data, weight=data.weight * outliers.weight)  # or they would set the scale
    return student.fit(key, data, start, FitRequest(round, student.max_size, RESTARTS))


_later_fit = functools.partial(_first_fit, round=1)


def _plain_tree(
    key: PRNGKeyArray, data: Dataset, outliers: Outliers, student: TreeStudent, start: Tree
) -> Tree:
    """No pruning of noise, and no rare rules. A tree can split a group of outliers off."""
    data = replace(data, weight=data.weight * jnp.where(outliers.lone, outliers.weight, 1))
    growth = Growth(grown_levels(start), jnp.int32(start.depth), student.max_size, RESTARTS)
    return student.grow(key, data, start, growth)
