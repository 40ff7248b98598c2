"""Logs of observations and actions, in .npz and CSV files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import GIB, PathLike, check_size, read_npz, reading
from orcaid_jax.core.spec import Bounds, variables
from orcaid_jax.io.columns import Columns, check_shape, roles
from orcaid_jax.io.csv_log import read_csv

_MAX_BYTES = 4 * GIB
_OBS_ARRAYS, _ACTION_ARRAYS = ("obs", "observations", "states"), ("actions", "action", "acts")
# An action saturates at an end of its range where it sits in this share of the rows, and in 5.
_SATURATED = 0.01


class Log(NamedTuple):
    obs: Float[np.ndarray, "N F"]
    actions: Float[np.ndarray, "N A"]
    feature_names: list[str]
    action_names: list[str]

    @property
    def saturation(self) -> Bounds:
        ends = np.stack([self.actions.min(axis=0), self.actions.max(axis=0)])
        rows = np.sum(self.actions == ends[:, None], axis=1)
        saturates = rows >= max(_SATURATED * len(self.actions), 5)
        low, high = np.where(saturates, ends, [[-np.inf], [np.inf]])
        return low, high


def read_log(path: PathLike, actions: Sequence[str] | None, exclude: Sequence[str]) -> Log:
    actions, exclude = _names("actions", actions), _names("exclude", exclude)
    with reading("log", path):
        check_size(Path(path).stat().st_size, _MAX_BYTES)
        read = _read_npz if Path(path).suffix.lower() == ".npz" else read_csv
        features, targets = read(Path(path), actions, exclude)
        obs, taken = (np.column_stack(list(part.values())) for part in (features, targets))
        return Log(obs, taken, list(features), list(targets))


def _names(argument: str, names: Sequence[str] | None) -> list[str]:
    names = [names] if isinstance(names, str) else () if names is None else names
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise OrcaidError(
            f"with a log, {argument} must be names of columns, not {type(names).__name__}"
        )
    return list(names)


def _read_npz(path: Path, actions: list[str], exclude: list[str]) -> tuple[Columns, Columns]:
    arrays = read_npz(path, _MAX_BYTES)
    obs, taken = (next(filter(arrays.__contains__, k), None) for k in (_OBS_ARRAYS, _ACTION_ARRAYS))
    if obs and taken:
        targets = _split(arrays, taken, "action")
        columns = [*_split(arrays, obs, "feature"), *targets]
        names = [name for name, _ in targets]
        if not actions or [name.casefold() for name in actions] == [taken]:
            actions = names
        else:  # the actions that are not asked for are no features either
            chosen = roles(names, actions, [], need_features=False)[1]
            columns = [*columns[: -len(names)], *(targets[i] for i in chosen)]
    elif actions:
        columns = list(arrays.items())
    else:
        raise OrcaidError(
            f"it has the arrays {list(arrays)}; save 'obs' and 'actions' with one row for each "
            "step, or one array for each column and name the actions"
        )
    features, chosen = roles([name for name, _ in columns], actions, exclude)
    rows = np.shape(columns[chosen[0]][1])[:1] or (1,)
    check_shape(rows[0], len(features) + len(chosen))
    first, second = (
        {columns[i][0]: _checked(*columns[i], rows) for i in part} for part in (features, chosen)
    )
    return first, second


def _split(arrays: dict[str, np.ndarray], key: str, kind: str) -> list[tuple[str, np.ndarray]]:
    if arrays[key].ndim not in (1, 2) or not arrays[key].size:
        raise OrcaidError(f"{key} must have one row for each step, not shape {arrays[key].shape}")
    table, names = arrays[key].reshape(len(arrays[key]), -1), arrays.get(f"{kind}_names")
    named = variables(
        kind, table.shape[1], None if names is None else names.astype(str).ravel().tolist()
    )
    return [(variable.name, column) for variable, column in zip(named, table.T, strict=True)]


def _checked(name: str, column: np.ndarray, shape: tuple[int, ...]) -> Float[np.ndarray, "N"]:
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
