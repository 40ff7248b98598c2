"""Which inputs of an ONNX model take the observation and the mask, and in what shape."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from orcaid_jax.core.errors import OrcaidError, refusing
from orcaid_jax.teachers.onnx_graph import Sources

_MASK = "mask|legal|avail"
_SENSOR = r"obs(ervation)?_?\d+$"  # ML-Agents has an input for each
_MEMORY = (
    r"state_?in|hidden|recurrent|memory|lstm|gru|rnn|cell|prev|last|(^|_)[hc](x|xs|n)?(_|\d|$)"
)
_RECURRENT_LAYERS = {"LSTM", "GRU", "RNN"}
_IMAGE_SIDE = 8  # the least


class Input(NamedTuple):
    name: str
    dtype: np.dtype
    batch: int
    shape: tuple[int, ...]  # with the batch, and -1 where the features are left free

    @property
    def width(self) -> int | None:
        return None if -1 in self.shape else math.prod(self.shape) // self.batch

    def filled(self, row: np.ndarray) -> np.ndarray:
        return row[None].repeat(self.batch, axis=0).astype(self.dtype).reshape(self.shape)

    def blank(self) -> np.ndarray:
        return np.zeros(np.abs(np.array(self.shape, int)), self.dtype)


class Inputs(NamedTuple):
    observation: tuple[Input, ...]  # its parts, in order
    mask: Input | None
    unread: tuple[Input, ...]  # ONNX Runtime wants them all the same


def classify_inputs(declared: list[Any], action: Any, sources: Sources) -> Inputs:
    """Raises if this is no policy of one observation."""
    read = [each for each in declared if each.name in sources.tensors]
    masks = [each for each in read if len(read) > 1 and re.search(_MASK, each.name, re.I)][:1]
    seen = [each for each in read if each not in masks]
    _check_names([each.name for each in seen], action.name)
    for each in seen:
        _check_features(each, bool(sources.operators & _RECURRENT_LAYERS))
    parts = tuple(_input(each, action) for each in seen)
    if len(parts) > 1 and not all(part.width for part in parts):
        raise OrcaidError("its inputs do not say how wide they are; export it with fixed widths")
    return Inputs(
        parts,
        _input(masks[0], action) if masks else None,
        tuple(_input(each, action) for each in declared if each not in read),
    )


def _check_names(names: list[str], action: str) -> None:
    if not names:
        raise OrcaidError(f"its output {action!r} reads no input; choose another one")
    if len(names) == 1 or all(re.match(_SENSOR, name, re.I) for name in names):
        return
    if memory := [name for name in names if re.search(_MEMORY, name, re.I)]:
        raise _recurrent(f"its action reads the input {memory[0]!r}")
    if actions := [name for name in names if re.search("act|^[au]$", name, re.I)]:
        raise OrcaidError(
            f"it reads {actions[0]!r} beside the observation, as a critic does; export the actor"
        )
    raise OrcaidError(
        f"its output {action!r} reads several inputs, {names}, and they may be parts of the "
        "observation, a recurrent state or a critic's action; export the actor with one flat "
        "observation as its input"
    )


def _check_features(declared: Any, recurrent: bool) -> None:
    axes = _fixed(declared.shape)
    long = [size or math.inf for size in axes[1:] if size != 1]
    if len(long) > 2 or (len(axes) > 3 and len(long) == 2 and min(long) >= _IMAGE_SIDE):
        raise OrcaidError(
            f"its input has the shape {declared.shape}, as for images; rules need a vector of "
            "features, so train on the task's state"
        )
    if _dtype(declared).kind != "f":
        raise OrcaidError(
            f"its input is a {declared.type}, and features are floats; export it with a float "
            "input, one-hot for a category"
        )
    # Over a window of fixed length, such a layer keeps nothing between steps.
    if recurrent and sum((size or 1) > 1 for size in axes) < 2:
        raise _recurrent("it has an LSTM, GRU or RNN layer")


def _input(declared: Any, action: Any) -> Input:
    if not (axes := _fixed(declared.shape)):  # a scalar, or of unknown rank
        return Input(declared.name, _dtype(declared), 1, (1, -1))
    # A first axis is a batch only if the action has it too, which a column of features does not.
    batched = len(axes) > 1 and _fixed(action.shape[:1]) in ([], [None], axes[:1])
    shape = (*(size or 1 for size in axes[:-1]), -1 if axes[-1] is None else axes[-1])
    return Input(declared.name, _dtype(declared), shape[0] if batched else 1, shape)


def _fixed(axes: list[Any]) -> list[int | None]:
    return [size if isinstance(size, int) and size >= 0 else None for size in axes]


def _dtype(declared: Any) -> np.dtype:
    name = declared.type.removeprefix("tensor(").removesuffix(")")
    with refusing(f"its input {declared.name!r} is a {declared.type}; export it with float inputs"):
        return np.dtype("float32" if name == "float" else name)


def _recurrent(sign: str) -> OrcaidError:
    return OrcaidError(
        f"{sign}, so it is recurrent, and rules have no memory; train a feed-forward policy, on "
        "stacked observations if it needs a history"
    )
