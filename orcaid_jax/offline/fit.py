"""The entry point."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.devices import Devices, shared_by
from orcaid_jax.core.errors import OrcaidError, OrcaidWarning
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.model import Model
from orcaid_jax.core.policy import act_on_rows
from orcaid_jax.core.programs import make_room
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.settings import as_key
from orcaid_jax.core.spec import UNBOUNDED, Bounds, Spec
from orcaid_jax.core.student import Student
from orcaid_jax.logs import is_log, read_log
from orcaid_jax.offline.arrays import as_dataset
from orcaid_jax.offline.learning import learn
from orcaid_jax.offline.report import FitReport
from orcaid_jax.offline.resolution import check_resolution
from orcaid_jax.offline.support import held_stretches
from orcaid_jax.rules.text import quoted
from orcaid_jax.students import ObliqueTree, as_student
from orcaid_jax.students.trees import TreeStudent

_FEWEST_ROWS = 10


def fit(
    key: PRNGKeyArray,
    obs: Float[ArrayLike, "N F"] | PathLike,
    actions: Float[ArrayLike, "N A"] | Sequence[str] | None = None,
    student: Student | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    action_bounds: Bounds | None = None,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
    discrete: bool = False,
    devices: Devices | None = None,
) -> Model:
    """Fit a student to arrays, which works under `jit` and `vmap`, or to a log.

    The result is the smallest model that the rows support, and keeps their rare behaviour. From a
    log it has a `report`, and `held_out` figures from a second fit to four fifths of the rows.

    Args:
        key: Picks all that is random.
        obs: One row for each state; or a log, as a path or a pandas DataFrame.
        actions: One row, or one number, for each state; or the names of a log's action columns.
        student: What to fit. `ObliqueTree()` by default.
        feature_names: A name for each feature. By default a log's own, or x0, x1, ...
        action_names: A name for each action.
        action_bounds: (low, high), each one number or one for each action. Actions are clipped.
            By default arrays have none, and a log has those at which its actions saturate.
        exclude: The names of a log's columns that are no features.
        include: The names of a log's columns to use although they look like a clock or a leak.
        discrete: Each row's action is one choice: its index, its name, or a score for each action.
        devices: Share the rows among these, such as `jax.devices()`.
    """
    key, student = as_key(key), as_student(ObliqueTree() if student is None else student)
    if from_log := is_log(obs):
        log = read_log(
            obs,
            actions,
            exclude=exclude,
            include=include,
            discrete=discrete,
            action_names=action_names,
        )
        if (rows := len(log.obs)) < _FEWEST_ROWS:
            raise OrcaidError(f"the log has {rows} rows, and a fit needs at least {_FEWEST_ROWS}")
        _warn_of_ignored(log.ignored)
        # No fit gives a constant any weight.
        log.obs[:, [name in log.ignored for name in log.feature_names]] = 0
        obs, actions = log.obs, log.actions
        feature_names = log.feature_names if feature_names is None else feature_names
        action_names = log.action_names if action_names is None else action_names
        action_bounds = log.saturation if action_bounds is None and not discrete else action_bounds
    elif exclude or include:
        raise OrcaidError(
            f"{'exclude' if exclude else 'include'} names columns of a log; with arrays, "
            "every column is a feature"
        )
    bounds = UNBOUNDED if action_bounds is None else action_bounds
    data, spec = as_dataset(obs, actions, feature_names, action_names, bounds, discrete)  # type: ignore[arg-type]
    if isinstance(student, ObliqueTree) and student.max_features is None:
        student = replace(student, max_features=len(spec.features))  # one fit can afford them all
    student = student.checked(spec)
    # On arrays, CART and the paper's greedy tree stay the published algorithms.
    plain = not (from_log or (isinstance(student, ObliqueTree) and student.refine_steps))
    if student.max_size is None and isinstance(student, TreeStudent) and not plain:
        student = replace(student, max_size=jnp.float32(np.inf))  # type: ignore[type-var]
    blank = student.init(_unnamed(spec))
    make_room()

    def fitted(weight: Float[ArrayLike, "N"]) -> Model:
        rows = replace(data, weight=jnp.float32(weight))
        return shared_by(devices, lambda: learn(key, rows, student, blank, plain))

    def values(model: Model) -> Float[np.ndarray, "N A"]:
        return np.asarray(act_on_rows(model, data.obs, data.weight > 0))

    model = fitted(data.weight)
    if not is_traced(model) and not model.status:
        check_resolution(obs, data, spec, model, lambda: values(model))
    if not from_log:
        return replace(model, spec=spec)
    held = np.asarray(held_stretches(data.weight > 0)) > 0
    report = FitReport.of(spec, data, values(model), held, values(fitted(~held))[held])
    return replace(model, spec=spec, held_out=report.held_out, report=report)


def _unnamed(spec: Spec) -> Spec:
    """So that new names compile nothing."""
    features, actions = (
        tuple(replace(variable, name=str(i)) for i, variable in enumerate(group))
        for group in (spec.features, spec.actions)
    )
    return replace(spec, features=features, actions=actions)


def _warn_of_ignored(ignored: dict[str, str]) -> None:
    if ignored:
        columns = ", ".join(f"{quoted(name)} ({reason})" for name, reason in ignored.items())
        message = f"No weight for {columns}. To use such a column, name it in --include."
        warnings.warn(message, OrcaidWarning, stacklevel=3)
