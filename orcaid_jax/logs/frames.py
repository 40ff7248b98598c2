"""A log's columns, from a pandas DataFrame."""

from typing import Any

import numpy as np
import pandas as pd

from orcaid_jax.core.errors import OrcaidError, refusing
from orcaid_jax.logs.arrays import Table, series
from orcaid_jax.logs.columns import check_shape, folded


def from_frame(frame: pd.DataFrame, actions: list[str], exclude: list[str]) -> Table:
    """A column of lists becomes one column for each entry, and its name stands for them all."""
    check_shape(*frame.shape)
    if not len(frame):
        raise OrcaidError("it has no rows")
    columns: list[pd.Series] = []
    entries = {}
    for label, column in frame.items():
        name = " ".join(" ".join(map(str, label if isinstance(label, tuple) else [label])).split())
        if np.ndim(column.iloc[0]) and folded(name) not in map(folded, exclude):
            table = stacked(name, column)
            entries[folded(name)] = [f"{name}[{i}]" for i in range(table.shape[1])]
            columns += map(series, entries[folded(name)], table.T)
        else:
            columns.append(series(name, column.array))
    actions, exclude = (
        [entry for name in names for entry in entries.get(folded(name), [name])]
        for names in (actions, exclude)
    )
    return Table(columns, actions, exclude)


def with_actions(frame: pd.DataFrame, actions: Any, exclude: list[str]) -> Table:
    """Features and actions that come apart, as scikit-learn takes them, and pair by position."""
    if np.shape(actions)[:1] != (len(frame),) or np.ndim(actions) > 2:
        raise OrcaidError(
            f"actions must be names of columns, or have a row for each of its {len(frame):,}, "
            f"not shape {np.shape(actions)}"
        )
    taken = pd.DataFrame(
        actions if isinstance(actions, pd.Series | pd.DataFrame) else np.asarray(actions)
    )
    frame, taken = (
        part.rename(columns=f"{letter}{{}}".format)
        if list(part) == list(range(part.shape[1]))
        else part
        for part, letter in ((frame, "x"), (taken, "a"))
    )
    targets = from_frame(taken, [], []).columns
    table = from_frame(frame, [], exclude)
    columns = [
        c for c in table.columns if not any(c.name == t.name and c.equals(t) for t in targets)
    ]
    return Table(columns + targets, [str(target.name) for target in targets], table.exclude)


def stacked(name: str, rows: Any) -> np.ndarray:
    with refusing(f"column {name!r} must hold as many numbers in each row", TypeError, ValueError):
        return np.array(list(rows), float).reshape(len(rows), -1)
