"""How each kind of student is fitted to rows that may hold noise, outliers and rare behaviour."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.devices import from_first_device
from orcaid_jax.core.errors import OrcaidError, Status, failure, first_failure
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import is_traced, under_jit
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import FitRequest, Student, checked_fit
from orcaid_jax.kernels.inputs import is_finite
from orcaid_jax.offline.covering import tree_and_rare_rules
from orcaid_jax.offline.outliers import find_outliers
from orcaid_jax.offline.start import better_of, shaped_like
from orcaid_jax.offline.validation import RESTARTS, grown_levels
from orcaid_jax.students.trees import Growth, TreeStudent


def learn(
    key: PRNGKeyArray, data: Dataset, student: Any, spec: Spec, start: Model | None, from_log: bool
) -> Model:
    """The fitted model, whose features and actions have numbers for names."""
    is_tree = isinstance(student, TreeStudent)
    student = (student.for_one_fit(spec) if is_tree else student).checked(spec)
    if student.on_host and (under_jit() or is_traced((key, data, start))):
        raise OrcaidError("fit cannot run under jit or vmap: the student is fitted on the host")
    # On arrays, CART and the paper's greedy tree stay the published algorithms.
    rare_rules = is_tree and not spec.masked and bool(from_log or student.refine_steps)
    if rare_rules and student.max_size is None:
        student = replace(student, max_size=jnp.float32(jnp.inf))
    blank, fit = student.init(_unnamed(spec)), _fit if student.on_host else _compiled
    if start is None:
        return fit(key, data, student, blank, rare_rules, 0)[0]
    start = shaped_like(blank, start)
    # A tree needs no round, and so compiles once.
    model, weight = fit(key, data, student, start, rare_rules, 0 if is_tree else 1)
    stuck = is_tree and not student.refine_steps  # it cannot move the start's splits
    for other in [fit(key, data, student, blank, rare_rules, 0)[0], start] if stuck else [start]:
        model = better_of(model, other, replace(data, weight=weight), student.max_size)
    return model


def _fit(
    key: PRNGKeyArray, data: Dataset, student: Student, start: Any, rare_rules: bool, round: int
) -> tuple[Model, Float[Array, "N"]]:
    """The model, and the weights to judge it by, which leave out lone outliers."""
    spec, valid = start.spec, is_finite(data) & data.weight.any()
    status = first_failure(start.status, failure(~valid, Status.DATA))
    weight = jnp.where(valid, data.weight * (data.count / data.weight.sum()), 1)  # of mean 1
    data = jax.tree.map(jnp.nan_to_num, replace(data, target=spec.clip(data.target), weight=weight))
    table = jnp.hstack([data.obs, data.target]) if spec.head.graded_error else data.obs
    outliers = find_outliers(table, weight > 0)
    if not isinstance(student, TreeStudent):
        data = replace(data, weight=weight * outliers.weight)  # or they would set the scale
        request = FitRequest(round, student.max_size, RESTARTS)
        model = checked_fit(student, key, data, start, request)
    elif rare_rules:
        model = tree_and_rare_rules(key, data, outliers, student, start)
    else:  # a tree can split a group of outliers off
        data = replace(data, weight=weight * jnp.where(outliers.lone, outliers.weight, 1))
        growth = Growth(grown_levels(start), jnp.int32(start.depth), student.max_size, RESTARTS)
        model = student.grow(key, data, start, growth)
    model = from_first_device(model)
    return replace(model, status=first_failure(status, model.status)), weight * ~outliers.lone


_compiled = jax.jit(_fit, static_argnames=("rare_rules", "round"))


def _unnamed(spec: Spec) -> Spec:
    """So that new names compile nothing."""
    features, actions = (
        tuple(replace(variable, name=str(i)) for i, variable in enumerate(group))
        for group in (spec.features[: spec.observed], spec.actions)
    )
    unnamed = Spec(features, actions, discrete=spec.discrete)
    return unnamed.with_mask() if spec.masked else unnamed
