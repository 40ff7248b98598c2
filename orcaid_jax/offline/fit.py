"""The entry point."""

import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace

from jaxtyping import ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.devices import Devices, shared_by
from orcaid_jax.core.errors import OrcaidError, OrcaidWarning
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.model import Model
from orcaid_jax.core.programs import make_room
from orcaid_jax.core.pytree import is_traced, under_jit
from orcaid_jax.core.settings import as_key
from orcaid_jax.core.spec import UNBOUNDED, Bounds
from orcaid_jax.core.student import Student
from orcaid_jax.offline import start as starting
from orcaid_jax.offline.arrays import as_dataset
from orcaid_jax.offline.learning import learn
from orcaid_jax.offline.report import FitReport
from orcaid_jax.offline.resolution import check_resolution
from orcaid_jax.rules.text import quoted
from orcaid_jax.students import ObliqueTree, as_student

_FEWEST_ROWS = 10


def fit(
    key: PRNGKeyArray,
    obs: Float[ArrayLike, "N F"] | PathLike,
    actions: Float[ArrayLike, "N A"] | Sequence[str] | None = None,
    student: Student | None = None,
    *,
    weights: Float[ArrayLike, "N"] | str | None = None,
    start: Model | None = None,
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
        key: PRNG key.
        obs: [N, F] Observations; or a log, as a path or a pandas DataFrame.
        actions: [N, A] or [N] Actions; or the names of a log's action columns.
        student: What to fit. `ObliqueTree()` by default.
        weights: [N] Each row's weight, or the name of a log's column, which is then no feature.
            Only their ratios count. A row of weight 0 is left out, and may hold anything.
        start: An earlier fit's model, or a run's `policy`, to start from. It supplies the names,
            bounds and kind of action that are not given. If it is within `max_size`, the result
            has no more error on these rows. A tree may be shallower than the student's.
        feature_names: A name for each feature. By default a log's own, or x0, x1, ...
        action_names: A name for each action.
        action_bounds: (low, high), each one number or one for each action. Actions are clipped.
            By default arrays have none, and a log has those at which its actions saturate.
        exclude: The names of a log's columns that are no features.
        include: The names of a log's columns to use although they look like a clock or a leak.
        discrete: Each row's action is one choice: its index, its name, or a score for each action.
        devices: Share the rows among these, such as `jax.devices()`.

    Returns:
        The model. Under `jit` or `vmap`, bad rows or weights give it the status `DATA`.

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> tree = ox.fit(jax.random.key(0), x, np.abs(x), student)
        >>> tree = ox.fit(jax.random.key(1), x, np.abs(x), student, weights=x + 1, start=tree)
        >>> round(tree([-0.5]).item(), 2)
        0.5
    """
    key, student = as_key(key), as_student(ObliqueTree() if student is None else student)
    if start is not None:
        starting.check_start(start)
        discrete = discrete or start.spec.discrete
    bounds_given = action_bounds is not None
    frame = getattr(sys.modules.get("pandas"), "DataFrame", ())
    if from_log := isinstance(obs, (str, os.PathLike, frame)):
        from orcaid_jax.logs.log import read_log  # pandas and Arrow are slow to import

        if under_jit() or is_traced((key, weights, start)):
            raise OrcaidError("a log cannot be fitted under jit or vmap; pass its rows as arrays")
        log = read_log(obs, actions, exclude, include, discrete, action_names, weights)
        if (rows := len(log.obs)) < _FEWEST_ROWS:
            raise OrcaidError(f"the log has {rows} rows, and a fit needs at least {_FEWEST_ROWS}")
        if columns := ", ".join(f"{quoted(name)} ({why})" for name, why in log.ignored.items()):
            message = f"No weight for {columns}. To use such a column, name it in --include."
            warnings.warn(message, OrcaidWarning, stacklevel=2)
        # No fit gives a constant any weight.
        ignored = [name in log.ignored for name in log.feature_names]
        log.obs[:, ignored] = 0
        obs, actions, weights = log.obs, log.actions, log.weights
        feature_names = log.feature_names if feature_names is None else feature_names
        action_names = log.action_names if action_names is None else action_names
        action_bounds = log.saturation if action_bounds is None and not discrete else action_bounds
    elif exclude or include or isinstance(weights, str):
        raise OrcaidError(
            f"{'exclude' if exclude else 'include' if include else 'weights'} names columns of a "
            "log; with arrays, every column is a feature"
        )
    if start is not None and start.spec.discrete and action_names is None:
        action_names = start.spec.action_names  # so that words and indices mean what they did
        actions = starting.as_named_by(start.spec, actions)
    bounds = UNBOUNDED if action_bounds is None else action_bounds
    data, spec = as_dataset(obs, actions, feature_names, action_names, bounds, discrete, weights)
    visited = None
    if start is not None:
        spec = starting.inherited(spec, start.spec, bounds_given)
        visited = starting.visited_range(start, data)
        data = starting.as_seen_in(spec, data)
        start = starting.without_features(start, ignored) if from_log else start

    def fitted(rows: Dataset, start: Model | None = None) -> Model:
        return shared_by(devices, lambda: learn(key, rows, student, spec, start, from_log))

    make_room()
    model = fitted(data, start)
    if not is_traced(model) and not model.status:
        check_resolution(obs, data, spec, model)
    if from_log:  # the second fit has no start, which may have seen the held-out rows
        report = FitReport.of(spec, data, log.steps, model, fitted)
        model = replace(model, held_out=report.held_out, report=report)
    return replace(model, spec=spec, visited=visited)
