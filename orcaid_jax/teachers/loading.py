"""From a name, a file or a live Stable-Baselines3 model to a `Teacher`."""

import io
import os
import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import check_size, reading
from orcaid_jax.core.spec import Bounds
from orcaid_jax.teachers import brax_agent, npz, onnx_model, sb3, vec_normalize
from orcaid_jax.teachers.teacher import MAX_BYTES, Teacher

# Each bundled teacher, with the environment that it was trained on.
BUNDLED = {
    "pendulum": "gymnax:Pendulum-v1",
    "mountain_car": "gymnax:MountainCarContinuous-v0",
    "inverted_double_pendulum": "brax:inverted_double_pendulum",
    "smax-3m": "smax:3m",
    "smax-8m": "smax:8m",
    "smax-2s_vs_1sc": "smax:2s_vs_1sc",
}
SQUASHES = "tanh", "none"


def load(
    source: Any,
    *,
    normalizer: Any = None,
    rescale: Bounds | None = None,
    activation: str | None = None,
    output: str | None = None,
    squash: str | None = None,
    masked: bool | None = None,
) -> Teacher:
    """Load a teacher. Nothing in a file is run.

    Args:
        source: A bundled teacher's name; a Stable-Baselines3 zip or live model; an .onnx or .npz
            file; or a brax checkpoint folder or `save_params` pickle.
        normalizer: A VecNormalize or its pickle. False drops the one that the teacher has.
        rescale: The task's (low, high), for a teacher whose actions lie in [-1, 1] instead.
            Those beyond are first clamped to that.
        activation: For a brax pickle or checkpoint that records none.
        output: For an ONNX file, the name of the output that is the action.
        squash: For an ONNX file that gives a mean: "tanh" if its player applies that, before any
            rescaling, or "none" if it is the action as it is.
        masked: Whether it is held to the legal actions of a task with a mask. By default, as it
            was in training.
    """
    if is_sb3_model(source):
        teacher = _from_sb3_model(source)
        normalizer = source.get_vec_normalize_env() if normalizer is None else normalizer
    elif isinstance(source, str | os.PathLike):
        teacher = _from_path(_located(source), activation, output)
    else:
        raise OrcaidError(
            f"expected a name, a path or a Stable-Baselines3 model, not {type(source).__name__}; "
            "a function or another library's model goes to distill as it is"
        )
    if normalizer is not None:
        teacher = _normalised(teacher, normalizer)
    if squash is not None:
        teacher = _squashed(teacher, squash)
    if masked is not None:
        teacher = replace(teacher, masked=bool(masked))
    return teacher if rescale is None else _rescaled(teacher, rescale)


def loaded(agent: Any) -> Any:
    return load(agent) if is_sb3_model(agent) else agent


def is_sb3_model(source: Any) -> bool:
    return any(
        ancestor.__module__ == "stable_baselines3.common.base_class"
        for ancestor in type(source).__mro__
    )


def _from_sb3_model(model: Any) -> Teacher:
    saved = io.BytesIO()
    model.save(saved)
    with reading("model", type(model).__name__):
        return sb3.read(saved)


def _located(source: str | os.PathLike[str]) -> Path:
    if source in BUNDLED:
        return Path(__file__).parent / "bundled" / f"{source}.npz"
    # Stable-Baselines3 adds the suffix when it saves and loads, so its users leave it out.
    path, zipped = Path(source), Path(f"{source}.zip")
    if zipped.is_file() and not (path.is_file() or brax_agent.find_configs(path)):
        return zipped
    if path.is_file() or path.is_dir():
        return path
    raise OrcaidError(
        f"no teacher file {str(source)!r}; the bundled teachers are {', '.join(BUNDLED)}"
    )


def _from_path(path: Path, activation: str | None, output: str | None) -> Teacher:
    with reading("teacher", path):
        kind = "folder" if path.is_dir() else _kind(path)
        if activation is not None and kind not in ("pickle", "folder"):
            raise OrcaidError("only a brax pickle or checkpoint takes an activation; leave it out")
        if output is not None and kind != ".onnx":
            raise OrcaidError("only an ONNX file has outputs to choose from; leave it out")
        return {
            "folder": lambda: brax_agent.read_checkpoint(path, activation),
            "pickle": lambda: brax_agent.read_pickle(path, activation),
            ".npz": lambda: npz.read(path),
            ".onnx": lambda: onnx_model.read(path, output),
            ".zip": lambda: sb3.read(path),
        }[kind]()


def _kind(path: Path) -> str:
    check_size(path.stat().st_size, MAX_BYTES)
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise OrcaidError("it is a Git LFS pointer; fetch the file itself with `git lfs pull`")
    if (suffix := path.suffix.lower()) in (".npz", ".onnx", ".zip"):
        return suffix
    if suffix in (".pt", ".pth", ".ckpt", ".safetensors", ".cleanrl_model"):
        raise OrcaidError(
            "a bare state_dict or PyTorch checkpoint does not say what the network computes; "
            + sb3.INSTEAD
        )
    if start.startswith(b"PK"):  # Stable-Baselines3 adds no suffix to a name like ppo_lr0.001
        return ".zip"
    if start.startswith(pickle.PROTO):  # brax's examples save without a suffix
        return "pickle"
    raise OrcaidError(
        "it is not a Stable-Baselines3 .zip, an .onnx or .npz file, or a brax checkpoint; "
        + sb3.INSTEAD
    )


def _normalised(teacher: Teacher, source: Any) -> Teacher:
    if source is False:
        return replace(teacher, normaliser=None)
    own, given = teacher.normaliser, vec_normalize.read(source, teacher)
    if given is None:
        return teacher
    if own is not None and (own.mean.any() or (own.std != 1).any()):
        raise OrcaidError("this teacher has its own normaliser; leave the other one out")
    return replace(teacher, normaliser=given, width=len(given.mean))


def _squashed(teacher: Teacher, how: str) -> Teacher:
    if how not in SQUASHES:
        raise OrcaidError(f"squash must be one of {', '.join(SQUASHES)}, not {how!r}")
    if teacher.discrete is not None:
        raise OrcaidError("only an ONNX file's continuous output can be squashed; leave it out")
    if how == "none":
        return replace(teacher, raw_actions=True)
    return replace(teacher, squash=True, maybe_mean=False)


def _rescaled(teacher: Teacher, bounds: Bounds) -> Teacher:
    own = [getattr(teacher.network, end, unit) for end, unit in (("low", -1), ("high", 1))]
    if teacher.discrete or np.any(own[0] != -1) or np.any(own[1] != 1):
        raise OrcaidError("only actions in [-1, 1] can be rescaled, and this teacher's are not")
    try:
        low, high = np.broadcast_arrays(*(np.ravel(end).astype(np.float32) for end in bounds))
    except (TypeError, ValueError) as error:
        raise OrcaidError(f"rescale must be (low, high), not {bounds!r}") from error
    if not (np.isfinite([low, high]).all() and (low <= high).all()):
        raise OrcaidError(f"actions cannot be rescaled to lie between {low} and {high}")
    return replace(teacher, rescale=np.stack([low, high]))
