"""Logs of observations and actions, in .npz and CSV files."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import GIB, PathLike, check_size, npz_arrays, reading
from orcaid_jax.core.spec import Bounds, variables
from orcaid_jax.logs.columns import Columns, check_shape, folded, roles
from orcaid_jax.logs.csv_log import read_csv

_MAX_BYTES = 4 * GIB
_TABLES = ("obs", "observations", "states"), ("actions", "action", "acts")
# An action saturates at an end of its range where it sits in this share of the rows, and in 5.
_SATURATED = 0.01


class Log(NamedTuple):
    obs: Float[np.ndarray, "N F"]
    actions: Float[np.ndarray, "N A"]
    feature_names: list[str]
    action_names: list[str] | None
    ignored: dict[str, str]  # the columns that must get no weight, each with the reason

    @property
    def saturation(self) -> Bounds:
        ends = np.stack([self.actions.min(axis=0), self.actions.max(axis=0)])
        rows = np.sum(self.actions == ends[:, None], axis=1)
        saturates = rows >= max(_SATURATED * len(self.actions), 5)
        low, high = np.where(saturates, ends, [[-np.inf], [np.inf]])
        return low, high


def is_log(source: Any) -> bool:
    """Whether this is a path or a pandas DataFrame."""
    frame = getattr(sys.modules.get("pandas"), "DataFrame", ())
    return isinstance(source, (str, os.PathLike, frame))


def read_log(
    source: Any,
    actions: Any,
    *,
    exclude: Sequence[str] = (),
    include: Sequence[str] = (),
    discrete: bool = False,
    action_names: Sequence[str] | None = None,
) -> Log:
    path = source
    actions, exclude = _names("actions", actions), _names("exclude", exclude)
    with reading("log", path):
        check_size(Path(path).stat().st_size, _MAX_BYTES)
        read = _read_npz if Path(path).suffix.lower() == ".npz" else read_csv
        features, targets = read(Path(path), actions, exclude, discrete)
        obs, taken = (np.column_stack(list(part.values())) for part in (features, targets))
        indices = discrete and len(targets) == 1
        names = _index_names(path) if indices else list(targets)
        return Log(obs.astype(float), taken, list(features), names, {})


def _names(argument: str, names: Sequence[str] | None) -> list[str]:
    names = [names] if isinstance(names, str) else () if names is None else names
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise OrcaidError(
            f"with a log, {argument} must be names of columns, not {type(names).__name__}"
        )
    return list(names)


def _read_npz(
    path: Path, actions: list[str], exclude: list[str], discrete: bool
) -> tuple[Columns, Columns]:
    with npz_arrays(path, _MAX_BYTES) as arrays:
        obs, taken = (next((k for k in keys if k in arrays), "") for keys in _TABLES)
        if obs and taken and not (actions and arrays[obs].ndim == 1):
            indices = discrete and arrays[taken].size == len(np.atleast_1d(arrays[taken]))
            targets = (
                [(taken, arrays[taken].ravel())] if indices else _split(arrays, taken, "action")
            )
            inputs = _split(arrays, obs, "feature")
            columns, names = inputs + targets, [name for name, _ in targets]
            if not actions or list(map(folded, actions)) == [taken]:
                actions = [name for name in names if folded(name) not in map(folded, exclude)]
            exclude = exclude + names  # those that are not asked for are no features either
        else:
            columns = list(arrays.items())
        if not actions:
            raise OrcaidError(
                f"it has the arrays {list(arrays)}; save 'obs' and 'actions' with one row for each "
                "step, or one array for each column and name the actions"
            )
    features, chosen = roles([name for name, _ in columns], actions, exclude)
    rows = np.shape(columns[chosen[0]][1])[:1] or (1,)
    check_shape(rows[0], len(features) + len(chosen))
    first, second = (
        {columns[i][0]: _checked(*columns[i], rows, words) for i in part}
        for part, words in ((features, False), (chosen, discrete and len(chosen) == 1))
    )
    return first, second


def _index_names(path: PathLike) -> list[str] | None:
    """Where one column holds discrete actions, only an .npz file can list their names."""
    if Path(path).suffix.lower() != ".npz":
        return None
    with npz_arrays(Path(path), _MAX_BYTES) as arrays:
        return [*arrays["action_names"].astype(str).flat] if "action_names" in arrays else None


def _split(arrays: Mapping[str, np.ndarray], key: str, kind: str) -> list[tuple[str, np.ndarray]]:
    table, names = arrays[key], arrays.get(f"{kind}_names")
    if table.ndim not in (1, 2) or not table.size:
        raise OrcaidError(f"{key} must have one row for each step, not shape {table.shape}")
    columns = table.reshape(len(table), -1).T
    named = variables(kind, len(columns), None if names is None else [*names.astype(str).flat])
    return [(variable.name, column) for variable, column in zip(named, columns, strict=True)]


def _checked(name: str, column: np.ndarray, shape: tuple[int, ...], words: bool) -> np.ndarray:
    if words and column.dtype.kind == "U" and column.shape == shape:
        return column
    if column.dtype.kind not in "fiub" or column.shape != shape:
        raise OrcaidError(
            f"{name!r} holds {column.dtype} of shape {column.shape}, where a number for each of "
            f"the actions' {shape[0]} rows is needed"
        )
    with np.errstate(over="ignore"):
        values = column.astype(np.float32)
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise OrcaidError(
            f"row {bad[0]} (from 0), column {name!r}: {column[bad[0]]} is missing or beyond "
            "float32; fill it in, or remove the row"
        )
    return values
