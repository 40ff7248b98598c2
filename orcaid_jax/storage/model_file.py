"""kNN and SVM models as JSON, in the format of docs/discrete.md."""

import json
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.storage.documents import Document, Number, Part, described
from orcaid_jax.students.knn import MAX_NEIGHBOURS, Neighbours
from orcaid_jax.students.svm import Margins

FORMAT, VERSION = "orcaid-model", 1


class _Knn(Part):
    k: Annotated[int, Field(ge=1, le=MAX_NEIGHBOURS)]
    centre: list[Number]
    scale: list[Number]
    states: list[list[Number]]
    targets: list[list[Number]]
    weights: Annotated[list[Annotated[float, Field(ge=1e-37, le=1e36)]], Field(min_length=1)]


class _Svm(Part):
    centre: list[Number]
    weights: list[list[Number]]
    offsets: list[Number]


class _File(Document):
    version: Literal[1]
    knn: _Knn | None = None
    svm: _Svm | None = None


def as_json(model: Neighbours | Margins) -> str:
    model = jax.device_get(model)
    if isinstance(model, Margins):
        kind, parts, arrays = "svm", {}, {name: getattr(model, name) for name in _Svm.model_fields}
    else:
        kind, parts, real = "knn", {"k": model.k}, model.weights > 0
        arrays = {"centre": model.centre, "scale": model.scale, "states": model.states.T[real]}
        arrays |= {"targets": model.targets[real], "weights": model.weights[real]}
    parts |= {name: as_printed(x).tolist() for name, x in arrays.items()}
    document = {"format": FORMAT, "version": VERSION} | described(model.spec) | {kind: parts}
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")) + "\n"


def from_document(document: dict[str, Any]) -> Neighbours | Margins:
    file = _File.model_validate(document)
    spec = file.spec
    features, actions = len(spec.features), len(spec.actions)
    if file.svm and not file.knn:
        shapes = {"weights": (actions, features), "offsets": (actions,), "centre": (features,)}
        return Margins(*_arrays(file.svm, "svm", shapes), spec=spec)
    if file.knn and not file.svm:
        rows = len(file.knn.weights)
        shapes = {"states": (rows, features), "targets": (rows, actions), "weights": (rows,)}
        shapes |= {"centre": (features,), "scale": (features,)}
        states, targets, weights, centre, scale = _arrays(file.knn, "knn", shapes)
        return Neighbours(states.T, targets, weights, centre, scale, file.knn.k, spec=spec)
    raise OrcaidError('it must have either "knn" or "svm"')


def _arrays(part: Part, kind: str, shapes: dict[str, tuple[int, ...]]) -> list[jax.Array]:
    for name, (rows, *columns) in shapes.items():
        values = getattr(part, name)
        if len(values) != rows or (columns and any([len(row)] != columns for row in values)):
            wanted = f"{rows} lists of {columns[0]}" if columns else rows
            raise OrcaidError(f"at {kind}.{name}: expected {wanted} numbers")
    return [jnp.asarray(np.array(getattr(part, name), np.float32)) for name in shapes]
