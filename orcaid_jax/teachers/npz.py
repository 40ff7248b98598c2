"""Teachers in the .npz format of docs/teachers.md."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import npz_arrays
from orcaid_jax.teachers.mlp import mlp_teacher
from orcaid_jax.teachers.teacher import MAX_BYTES, Normaliser, Teacher


def read(path: Path) -> Teacher:
    with npz_arrays(path, MAX_BYTES) as arrays:
        return _teacher(arrays)


def _teacher(arrays: Mapping[str, np.ndarray]) -> Teacher:
    def entry(name: str) -> np.ndarray:
        if name not in arrays:
            raise OrcaidError(f"it has no array {name!r}, so it is not in the .npz teacher format")
        return arrays[name]

    def numbers(name: str) -> np.ndarray:
        if (array := entry(name)).dtype.kind not in "fiu":
            raise OrcaidError(f"{name} holds {array.dtype}, not numbers")
        return array

    depth = max(1, sum(bool(re.fullmatch(r"w\d+", name)) for name in arrays))
    layers = [(numbers(f"w{i}"), numbers(f"b{i}")) for i in range(depth)]
    output = str(entry("output"))
    bounds = (-1, 1) if output.startswith("argmax") else (numbers("low"), numbers("high"))
    teacher = mlp_teacher(layers, str(entry("activation")), output, bounds)
    for name, shape in ("obs_mean", (teacher.width,)), ("obs_clip", ()):
        if entry(name).shape != shape:
            raise OrcaidError(f"{name} has shape {entry(name).shape}, where {shape} is needed")
    normaliser = Normaliser.of(*map(numbers, ("obs_mean", "obs_std", "obs_clip")))
    return replace(teacher, normaliser=normaliser, raw_actions=True)
