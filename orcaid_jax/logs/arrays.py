"""A log's columns, from named arrays such as those of an .npz file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.spec import variables
from orcaid_jax.logs.columns import Request, check_shape, folded

Named = list[tuple[str, np.ndarray]]
_TABLES = ("obs", "observations", "states"), ("actions", "action", "acts")


class Table(NamedTuple):
    columns: list[pd.Series]
    actions: list[str]
    exclude: list[str]
    delimiter: str = ""
    choices: list[str] | None = None  # the names of a discrete action's indices
    observation: bool = False  # the file itself says that its features are what was observed


def series(name: str, values: Any) -> pd.Series:
    rows = pd.RangeIndex(len(values), name="row {} (from 0)")
    return pd.Series(values, rows, name=name, copy=False)


def from_arrays(arrays: Mapping[str, np.ndarray], request: Request) -> Table:
    actions, exclude, discrete, weights = request
    seen, taken = (next((key for key in keys if key in arrays), "") for keys in _TABLES)
    listed = _names(arrays, "action")
    if not (seen and taken) or ((obs := arrays[seen]).ndim == 1 and actions):
        if not actions:
            raise OrcaidError(
                f"it has the arrays {list(arrays)}; save 'obs' and 'actions' with one row for each "
                "step, or one array for each column and name the actions"
            )
        unused = [key for key in arrays if folded(key) in {"action_names", *map(folded, exclude)}]
        named = [(key, _squeezed(arrays[key])) for key in arrays if key not in unused]
        skipped = [series(key, []) for key in unused if key != "action_names"]
        return Table(_columns(named, actions[0]) + skipped, actions, exclude, choices=listed)
    obs, acts = _steps(obs, arrays[taken], arrays.get("indices"))
    indices = discrete and acts.size == len(acts)
    targets = [(taken, acts.ravel())] if indices else _split(taken, acts, "action", listed)
    names = [name for name, _ in targets]
    if not actions or list(map(folded, actions)) == [taken]:
        actions = [name for name in names if folded(name) not in map(folded, exclude)]
    features = _split(seen, obs, "feature", _names(arrays, "feature"))
    weighing = [(key, _squeezed(arrays[key])) for key in weights if key in arrays]
    columns = _columns(features + targets + weighing, names[0])
    # The actions that are not asked for are no features either.
    choices = listed if indices else None
    return Table(columns, actions, exclude + names, choices=choices, observation=True)


def _steps(
    obs: np.ndarray, acts: np.ndarray, indices: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """One row for each step, with each environment's or episode's steps in a run."""
    obs, acts = np.atleast_1d(obs, acts)
    if indices is not None and indices.ndim == 1 and len(obs) == len(acts) + len(indices) + 1:
        # The imitation library lists where episodes start, and ends each with one more observation.
        ends = np.append(indices, len(acts)).astype(int)
        if (np.diff(ends, prepend=0) >= 0).all():
            obs = np.delete(obs, ends + np.arange(len(ends)), axis=0)
    if obs.ndim == 3 and obs.shape[:2] == acts.shape[:2] and obs.size and obs.dtype.kind in "fiub":
        if min(obs.shape[:2]) > 1 and _changes(obs, 0) < _changes(obs, 1):  # so time comes first
            obs, acts = obs.swapaxes(0, 1), acts.swapaxes(0, 1)
        # The zeros after a run's last step are padding, or the part of a buffer not yet filled.
        filled = obs.any(axis=2) | (acts != 0).reshape(*obs.shape[:2], -1).any(axis=2)
        real = np.logical_or.accumulate(filled[:, ::-1], axis=1)[:, ::-1]
        obs, acts = obs[real], acts[real]
    return _squeezed(obs), _squeezed(acts)


def _changes(obs: np.ndarray, axis: int) -> float:
    corner = obs[:64, :64].astype(float)
    return float(np.mean(np.abs(np.diff(corner, axis=axis)) / (corner.std(axis=(0, 1)) + 1e-30)))


def _squeezed(array: np.ndarray) -> np.ndarray:
    return array.squeeze(tuple(axis for axis in range(1, array.ndim) if array.shape[axis] == 1))


def _names(arrays: Mapping[str, np.ndarray], kind: str) -> list[str] | None:
    key = f"{kind}_names"
    return [*arrays[key].astype(str).ravel().tolist()] if key in arrays else None


def _split(key: str, table: np.ndarray, kind: str, names: list[str] | None) -> Named:
    if table.ndim > 2 or not table.size:
        raise OrcaidError(f"{key} must have one row for each step, not shape {table.shape}")
    columns = table.reshape(len(table), -1).T
    return [(v.name, columns[i]) for i, v in enumerate(variables(kind, len(columns), names))]


def _columns(named: Named, action: str) -> list[pd.Series]:
    lengths = (array.shape[:1] for name, array in named if folded(name) == folded(action))
    shape = next(lengths, None)
    if shape is None:
        return [series(name, []) for name, _ in named]  # to be listed in the error
    check_shape(rows := (*shape, 1)[0], len(named))
    for name, array in named:
        if array.dtype.kind not in "fiubUMm" or array.shape != (rows,) or not rows:
            raise OrcaidError(
                f"{name!r} holds {array.dtype} of shape {array.shape}, where a number for each of "
                f"the actions' {rows} rows is needed"
            )
    return [series(name, array) for name, array in named]
