"""The entry point."""

import os
from collections.abc import Sequence
from dataclasses import replace

from jaxtyping import ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.devices import Devices, shared_by
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.model import Fitted
from orcaid_jax.core.settings import as_key
from orcaid_jax.core.spec import UNBOUNDED, Bounds
from orcaid_jax.core.student import Student, as_student
from orcaid_jax.logs import read_log
from orcaid_jax.offline.arrays import as_dataset, fit_once
from orcaid_jax.offline.held_out import fit_and_test
from orcaid_jax.students import ObliqueTree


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
    discrete: bool = False,
    devices: Devices | None = None,
) -> Fitted:
    """Fit a student to arrays, which works under `jit` and `vmap`, or to a log.

    A log's fit leaves out a fifth of the rows, and the result's `held_out` has the error on them.

    Args:
        key: Picks all that is random.
        obs: One row for each state; or the path of a CSV or .npz log.
        actions: One row, or one number, for each state; or the names of a log's action columns.
        student: What to fit. `ObliqueTree()` by default.
        feature_names: A name for each feature. By default a log's own, or x0, x1, ...
        action_names: A name for each action.
        action_bounds: (low, high), each one number or one for each action. Actions are clipped.
            By default arrays have none, and a log has those at which its actions saturate.
        exclude: The names of a log's columns that are no features.
        discrete: Each row's action is one choice: its index, its name, or a score for each action.
        devices: Share the rows among these, such as `jax.devices()`.
    """
    key, student = as_key(key), ObliqueTree() if student is None else student
    if from_log := isinstance(obs, str | os.PathLike):
        log = read_log(obs, actions, exclude=exclude, discrete=discrete)
        obs, actions = log.obs, log.actions
        feature_names = log.feature_names if feature_names is None else feature_names
        action_names = log.action_names if action_names is None else action_names
        action_bounds = log.saturation if action_bounds is None and not discrete else action_bounds
    elif exclude:
        raise OrcaidError("exclude names columns of a log; with arrays, leave the columns out")
    bounds = UNBOUNDED if action_bounds is None else action_bounds
    data, spec = as_dataset(obs, actions, feature_names, action_names, bounds, discrete)  # type: ignore[arg-type]
    if isinstance(student, ObliqueTree) and student.max_features is None:
        student = replace(student, max_features=len(spec.features))  # one fit can afford them all
    student, fitter = as_student(student).checked(spec), fit_and_test if from_log else fit_once
    return shared_by(devices, lambda: fitter(key, data, student, student.blank(spec)))
