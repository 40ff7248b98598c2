"""From a name, a file, a function or a live Stable-Baselines3 model to a `Teacher`."""

import inspect
import io
import os
import pickle
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from orcaid_jax.core.errors import OrcaidError, refusing
from orcaid_jax.core.files import check_size, reading
from orcaid_jax.core.model import Policy
from orcaid_jax.core.spec import Bounds
from orcaid_jax.teachers import brax_agent, functions, mlp, normalisers, onnx_model, sb3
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
_SQUASHES = "tanh", "none"
_READERS: dict[str, Any] = {".npz": mlp.read_npz, ".onnx": onnx_model.read, ".zip": sb3.read}
# Of the options that only some readers take.
_MISPLACED = {
    "activation": "only a brax pickle or checkpoint takes an activation; leave out --activation",
    "output": "only an ONNX file has outputs to choose from; leave out --onnx-output",
}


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
    """Load a teacher, and put back what stood between it and the task. Nothing in a file is run.

    Args:
        source: A bundled teacher's name; a Stable-Baselines3 zip or live model; an .onnx or .npz
            file; a brax checkpoint folder or `save_params` pickle; a function; or
            "module:function", which is imported if no file has that name.
        normalizer: The pair (mean [F], std [F]), so that it sees `(obs - mean) / std`; an .npz file
            with the arrays `mean` and `std`; or a VecNormalize or its pickle. False drops the one
            that the teacher has.
        rescale: The task's (low, high), for a teacher whose actions lie in [-1, 1] instead.
            Those beyond are first clamped to that.
        activation: For a brax pickle or checkpoint that records none.
        output: For an ONNX file, the name of the output that is the action.
        squash: For an ONNX file or a function that gives a mean: "tanh" if its player applies
            that, before any rescaling, or "none" if it is the action as it is.
        masked: Whether it is held to the legal actions of a task with a mask. By default, as it
            was in training, and a function is.

    Example:
        >>> ox.teachers.load("pendulum")(np.array([1.0, 0.0, 0.0])).shape
        (1,)
        >>> teacher = ox.teachers.load(lambda x: x[:1] - x[1:], normalizer=([1, 2], [2, 4]))
        >>> teacher([5.0, 4.0]).tolist()
        [1.5]
    """
    options = {"activation": activation, "output": output}
    if (path := _located(source)) is not None:
        with reading("teacher", path):
            teacher = _read(_reader(path), path, options)
    elif isinstance(source, str):
        source, digest = functions.imported(source)
        teacher = replace(_read(_from_object, source, options), source_digest=digest)
    else:
        teacher = _read(_from_object, source, options)
    if is_sb3_model(source) and normalizer is None:
        normalizer = source.get_vec_normalize_env()
    if normalizer is not None:
        teacher = _normalised(teacher, normalizer)
    if squash is not None:
        teacher = _squashed(teacher, squash)
    if masked is not None:
        teacher = replace(teacher, masked=bool(masked))
    return teacher if rescale is None else _rescaled(teacher, rescale)


def as_teacher(agent: Any) -> Any:
    """A function or a live model as a `Teacher`. Rules, students and mistakes stay as they are."""
    loads = is_sb3_model(agent) or (callable(agent) and not isinstance(agent, Policy))
    return load(agent) if loads else agent


def is_sb3_model(source: Any) -> bool:
    modules = (ancestor.__module__ for ancestor in type(source).__mro__)
    return "stable_baselines3.common.base_class" in modules


def _from_object(source: Any) -> Teacher:
    if isinstance(source, Teacher):
        return source
    if is_sb3_model(source):
        source.save(saved := io.BytesIO())
        with reading("model", type(source).__name__):
            return sb3.read(saved)
    if not callable(source):
        raise OrcaidError(
            f"the teacher is of type {type(source).__name__}, which cannot be called; give a "
            "function from an observation to an action, a Stable-Baselines3 model or a file"
        )
    return Teacher(functions.of(source), None, discrete=None, raw_actions=True)


def _located(source: Any) -> Path | None:
    """None for an object, or for the name of one."""
    if not isinstance(source, str | os.PathLike):
        return None
    if source in BUNDLED:
        return Path(__file__).parent / "bundled" / f"{source}.npz"
    # Stable-Baselines3 adds the suffix when it saves and loads, so its users leave it out.
    path, zipped = Path(source), Path(f"{source}.zip")
    if zipped.is_file() and not (path.is_file() or brax_agent.find_configs(path)):
        return zipped
    if path.is_file() or path.is_dir():
        return path
    if functions.is_name(source):
        return None
    raise OrcaidError(
        f"no teacher file {str(source)!r}; the bundled teachers are {', '.join(BUNDLED)}, and a "
        "function is named as module:function"
    )


def _read(reader: Callable[..., Teacher], source: Any, options: dict[str, Any]) -> Teacher:
    taken = inspect.signature(reader).parameters
    for name, value in options.items():
        if value is not None and name not in taken:
            raise OrcaidError(f"{_MISPLACED[name]} ({name}= in Python)")
    return reader(source, **{name: options[name] for name in options if name in taken})


def _reader(path: Path) -> Callable[..., Teacher]:
    if path.is_dir():
        return brax_agent.read_checkpoint
    check_size(path.stat().st_size, MAX_BYTES)
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise OrcaidError("it is a Git LFS pointer; fetch the file itself with `git lfs pull`")
    if (suffix := path.suffix.lower()) in _READERS:
        return _READERS[suffix]
    if suffix == ".py":
        raise OrcaidError(f"name the function in it, as in {path.stem}:act")
    if suffix in (".pt", ".pth", ".ckpt", ".safetensors", ".cleanrl_model"):
        raise OrcaidError(
            "a bare state_dict or PyTorch checkpoint does not say what the network computes; "
            + sb3.INSTEAD
        )
    if start.startswith(b"PK"):  # Stable-Baselines3 adds no suffix to a name like ppo_lr0.001
        return sb3.read
    if start.startswith(pickle.PROTO):  # brax's examples save without a suffix
        return brax_agent.read_pickle
    raise OrcaidError(
        "it is not a Stable-Baselines3 .zip, an .onnx or .npz file, or a brax checkpoint; "
        + sb3.INSTEAD
    )


def _normalised(teacher: Teacher, source: Any) -> Teacher:
    if source is False:
        if isinstance(teacher.network, functions.Function) and teacher.normaliser is None:
            raise OrcaidError(
                "a function has no normaliser that can be dropped; leave out --normalizer none "
                "(normalizer=False in Python)"
            )
        return replace(teacher, normaliser=None)
    own, given = teacher.normaliser, normalisers.read(source, teacher)
    if given is None:
        return teacher
    if own is not None and (own.mean.any() or (own.std != 1).any()):
        raise OrcaidError("this teacher has its own normaliser; leave the other one out")
    return replace(teacher, normaliser=given, width=len(given.mean))


def _squashed(teacher: Teacher, how: str) -> Teacher:
    if how not in _SQUASHES:
        raise OrcaidError(f"squash must be one of {', '.join(_SQUASHES)}, not {how!r}")
    if teacher.discrete is not None:
        raise OrcaidError(
            "only an ONNX file's or a function's continuous output can be squashed; leave out "
            "--squash (squash= in Python)"
        )
    if how == "none":
        return replace(teacher, raw_actions=True)
    return replace(teacher, squash=True, maybe_mean=False, discrete=False)


def _rescaled(teacher: Teacher, bounds: Bounds) -> Teacher:
    own = [getattr(teacher.network, end, unit) for end, unit in (("low", -1), ("high", 1))]
    if teacher.discrete or np.any(own[0] != -1) or np.any(own[1] != 1):
        raise OrcaidError("only actions in [-1, 1] can be rescaled, and this teacher's are not")
    with refusing(f"rescale must be (low, high), not {bounds!r}"):
        low, high = np.broadcast_arrays(*(np.ravel(end).astype(np.float32) for end in bounds))
    if not (np.isfinite([low, high]).all() and (low <= high).all()):
        raise OrcaidError(f"actions cannot be rescaled to lie between {low} and {high}")
    return replace(teacher, rescale=np.stack([low, high]), discrete=False)
