"""Teachers in the .npz format of docs/environments.md."""

import os
import re
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.teachers.mlp import ACTIVATIONS, OUTPUTS, Mlp

# Each bundled teacher, with the environment that it was trained on.
BUNDLED = {
    "pendulum": "gymnax:Pendulum-v1",
    "mountain_car": "gymnax:MountainCarContinuous-v0",
    "inverted_double_pendulum": "brax:inverted_double_pendulum",
}
MAX_UNPACKED_BYTES = 2**30

Arrays = dict[str, np.ndarray]


def load(source: str | os.PathLike[str]) -> Mlp:
    """Load a bundled teacher by name, or an .npz file. Nothing in the file is run."""
    path = (
        Path(__file__).parent / "bundled" / f"{source}.npz" if source in BUNDLED else Path(source)
    )
    if not path.is_file():
        raise OrcaidError(
            f"no teacher file {str(source)!r}; the bundled teachers are {', '.join(BUNDLED)}"
        )
    try:
        return _build(_read(path))
    except OrcaidError as error:
        raise OrcaidError(f"cannot load the teacher {path}: {error}") from error


def _read(path: Path) -> Arrays:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise OrcaidError("it unpacks to more than the limit of 1 GiB")
        with np.load(path, allow_pickle=False) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except OrcaidError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise OrcaidError(f"it is not a whole .npz file of plain arrays ({error})") from error


def _build(arrays: Arrays) -> Mlp:
    depth = max(1, sum(bool(re.fullmatch(r"w\d+", name)) for name in arrays))
    layers, width = [], None
    for i in range(depth):
        weights = _numbers(arrays, f"w{i}", (width, None))
        width = weights.shape[1]
        layers.append((weights, _numbers(arrays, f"b{i}", (width,))))
    output = _choice(arrays, "output", OUTPUTS)
    features = layers[0][0].shape[:1]
    teacher = Mlp(
        tuple(layers),
        _numbers(arrays, "obs_mean", features),
        _numbers(arrays, "obs_std", features),
        _numbers(arrays, "obs_clip", (), finite=False),
        _numbers(arrays, "low", (width,), finite=output == "tanh"),
        _numbers(arrays, "high", (width,), finite=output == "tanh"),
        _choice(arrays, "activation", ACTIVATIONS),
        output,
    )
    for name in "obs_std", "obs_clip":
        if np.any(arrays[name] <= 0):
            raise OrcaidError(f"{name} must be positive")
    if np.any(arrays["low"] > arrays["high"]):
        raise OrcaidError("low is above high")
    return teacher


def _entry(arrays: Arrays, name: str) -> np.ndarray:
    if name not in arrays:
        raise OrcaidError(f"it has no array {name!r}, so it is not in the .npz teacher format")
    return arrays[name]


def _numbers(
    arrays: Arrays, name: str, shape: tuple[int | None, ...], finite: bool = True
) -> Array:
    array = _entry(arrays, name)
    if array.dtype.kind not in "fiu":
        raise OrcaidError(f"{name} holds {array.dtype}, not numbers")
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        wanted = str(shape).replace("None", "any")
        raise OrcaidError(f"{name} has shape {array.shape}, where {wanted} is needed")
    if np.isnan(array).any() or (finite and np.isinf(array).any()):
        raise OrcaidError(f"{name} holds a NaN or infinite value")
    return jnp.asarray(array, jnp.float32)


def _choice(arrays: Arrays, name: str, choices: Collection[str]) -> str:
    value = str(_entry(arrays, name))
    if value.startswith("argmax"):
        raise OrcaidError("it picks discrete actions, and only continuous ones are supported")
    if value not in choices:
        raise OrcaidError(f"{name} is {value!r}, not one of {', '.join(choices)}")
    return value
