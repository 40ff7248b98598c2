"""Logs of observations and actions."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int, Shaped

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import reading
from orcaid_jax.core.spec import UNBOUNDED, Bounds
from orcaid_jax.kernels.inputs import as_weights
from orcaid_jax.logs import cells, formats, frames
from orcaid_jax.logs.arrays import Table
from orcaid_jax.logs.columns import Request, check_shape, folded, place, roles
from orcaid_jax.logs.leaks.rows import Rows
from orcaid_jax.logs.leaks.search import find_leaks
from orcaid_jax.logs.saturation import saturation


class Log(NamedTuple):
    obs: Float[np.ndarray, "N F"]  # float64
    actions: Shaped[np.ndarray, "N A"]  # numbers, or one column of words
    feature_names: list[str]
    action_names: list[str] | None
    ignored: dict[str, str]  # the columns that must get no weight, each with the reason
    weights: Float[np.ndarray, "N"]  # all positive
    steps: Int[np.ndarray, "N"]  # each row's place in the log, from 0

    @property
    def saturation(self) -> Bounds:
        used = [i for i, name in enumerate(self.feature_names) if name not in self.ignored]
        words = self.actions.dtype.kind == "U"
        return UNBOUNDED if words else saturation(self.obs, self.actions, used)


def read_log(
    source: Any,
    actions: Any,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
    discrete: bool = False,
    action_names: Sequence[str] | None = None,
    weights: Any = None,
) -> Log:
    """Read a file or a DataFrame, and find the columns that leak.

    Args:
        source: A path or a DataFrame.
        actions: Names of columns; or with a DataFrame, the actions themselves.
        exclude: Columns that are no features.
        include: Columns to use even if they seem to leak.
        discrete: Whether a single column of actions holds choices, which may be words.
        action_names: The words that such a column may hold.
        weights: A number for each row, or the name of a column. Rows of weight 0 are not read.
    """
    named, include = [weights] if isinstance(weights, str) else [], _names("include", include)
    exclude = [n for n in _names("exclude", exclude) if folded(n) not in map(folded, named)]
    is_path = isinstance(source, str | os.PathLike)
    with reading("log", source) if is_path else contextlib.nullcontext():
        if is_path:
            request = Request(_names("actions", actions), exclude, discrete, named)
            table = formats.read_file(Path(source), request)
        elif _are_names(actions, source):
            table = frames.from_frame(source, _names("actions", actions), exclude)
        else:
            table = frames.with_actions(source, actions, exclude)
        return _from_table(table, include, discrete, action_names, weights)


def _from_table(
    table: Table, include: list[str], discrete: bool, listed: Sequence[str] | None, weights: Any
) -> Log:
    names = [str(column.name) for column in table.columns]
    named = [weights] if isinstance(weights, str) else []
    inputs, chosen = roles(names, table.actions, table.exclude + named)
    if not (rows := len(table.columns[chosen[0]])):
        raise OrcaidError("it has no rows under its header")
    if named:
        if (own := place(names, weights)) in chosen:
            raise OrcaidError(f"{names[own]!r} is an action, so it cannot hold the weights")
        weights = cells.weights(table.columns[own], table.delimiter)
    weights = as_weights(weights, rows)
    if len(steps := np.flatnonzero(weights)) < rows:
        table.columns[:] = [c.iloc[steps] if len(c) else c for c in table.columns]
    included = {place(names, name) for name in include}
    if both := included - set(inputs):
        raise OrcaidError(
            f"{names[min(both)]!r} is an action or excluded, so it cannot be included"
        )
    dates = [i for i in inputs if i not in included and cells.is_date(table.columns[i])]
    inputs = [i for i in inputs if i not in dates]
    if not inputs:
        raise OrcaidError("it has only dates to fit the actions to; add what the policy observed")
    choice = names[chosen[0]] if discrete and len(chosen) == 1 else None
    read = {i: table.columns[i] for i in inputs + chosen}
    table.columns.clear()
    cells.parse(read, table.delimiter, choice)

    listed = table.choices if listed is None else listed
    actions = np.column_stack([cells.action(read[i], choice is not None, listed) for i in chosen])

    features = [(i, *feature) for i in inputs for feature in cells.features(read.pop(i)).items()]
    check_shape(len(actions), len(features))
    origins, feature_names, columns = map(list, zip(*features, strict=True))
    obs = np.array(columns, float).T
    del features, columns
    pa.default_memory_pool().release_unused()  # or Arrow keeps the text's memory from the fit
    targets = [names[i] for i in chosen]
    after = np.array(origins) > max(chosen)
    examined = Rows(obs, actions, feature_names, targets, after & ~after.all(), table.observation)
    leaks = find_leaks(examined, np.isin(origins, list(included)))
    ignored = {names[i]: "a date" for i in dates} | leaks
    action_names = table.choices if choice else targets
    return Log(obs, actions, feature_names, action_names, ignored, weights[steps], steps)


def _are_names(actions: Any, frame: Any) -> bool:
    """Words as many as the rows are the actions themselves, unless they all name columns."""
    if actions is None or isinstance(actions, str):
        return True
    if np.ndim(actions) != 1 or not all(isinstance(name, str) for name in actions):
        return False
    return len(actions) != len(frame) or set(actions) <= set(frame)


def _names(argument: str, names: Any) -> list[str]:
    names = [names] if isinstance(names, str) else () if names is None else names
    if not np.iterable(names) or not all(isinstance(name, str) for name in names):
        raise OrcaidError(
            f"with a log, {argument} must be names of columns, not {type(names).__name__}"
        )
    return list(map(str, names))
