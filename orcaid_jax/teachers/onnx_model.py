"""ONNX files, run on the host by ONNX Runtime."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import optional_import
from orcaid_jax.teachers.teacher import Teacher

_INPUT_TYPES = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(float16)": "f2"}
# The first output to match the earliest of these is the action.
_ACTION_NAMES = (
    "^deterministic_continuous_actions$",
    "^(continuous_)?actions?$",
    "^(?!.*(val|prob|std|shape)).*(act|mean|^mu$)",
    "^(?!.*(val|prob|std))",
    "",
)


@dataclass(frozen=True)
class _Network:
    session: Any
    input: str
    output: str
    dtype: str
    batch: int
    shape: tuple[int, ...]  # of the whole input

    def __call__(self, obs: Float[ArrayLike, "*N F"]) -> Float[np.ndarray, "*N A"]:
        obs = np.asarray(obs, self.dtype)
        if obs.ndim > 1:
            return np.apply_along_axis(self, -1, obs)
        rows = obs[None].repeat(self.batch, axis=0).reshape(self.shape)
        (actions,) = self.session.run([self.output], {self.input: rows})
        action = actions.reshape(self.batch, -1)[0]
        return action if action.dtype.kind == "f" else action.squeeze()


def read(path: Path, output: str | None) -> Teacher:
    session = _session(path)
    if len(inputs := session.get_inputs()) != 1:
        raise OrcaidError(
            f"it takes the inputs {[each.name for each in inputs]}, as a recurrent policy or a "
            "critic does; export the actor alone, with one flat observation as its input"
        )
    name, kind, axes = inputs[0].name, inputs[0].type, inputs[0].shape
    if kind not in _INPUT_TYPES or len(axes) > 3:
        raise OrcaidError(
            f"its input is a {kind} of shape {axes}, as for images; rules need a vector of features"
        )
    fixed = [size if isinstance(size, int) and size > 0 else None for size in axes or [1, None]]
    batch = (fixed[0] or 1) if len(fixed) > 1 else 1
    shape = (*(size or 1 for size in fixed[:-1]), fixed[-1] or -1)
    network = _Network(session, name, _action(session, output), _INPUT_TYPES[kind], batch, shape)
    if not fixed[-1]:
        return Teacher(network, None, discrete=None)
    width = math.prod(shape) // batch
    return Teacher(network, width, discrete=_tried(network, width).dtype.kind != "f" or None)


def _session(path: Path) -> Any:
    runtime = optional_import("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    # One observation is too little work for two threads. Failures are raised, so need no log.
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions share no base class
        raise OrcaidError(
            f"it is not a whole ONNX model ({error}); download or export it again"
        ) from error


def _action(session: Any, chosen: str | None) -> str:
    names = [each.name for each in session.get_outputs()]
    if chosen is None:
        return next(n for pattern in _ACTION_NAMES for n in names if re.search(pattern, n, re.I))
    if chosen not in names:
        raise OrcaidError(f"it has no output {chosen!r}, only {names}")
    return chosen


def _tried(network: _Network, width: int) -> np.ndarray:
    try:
        first, *others = network(np.zeros((16, width)))
    except Exception as error:
        raise OrcaidError(f"it fails on one observation ({error}); export it again") from error
    if not all(np.array_equal(first, other, equal_nan=True) for other in others):
        raise OrcaidError("it samples its actions; export it again with deterministic=True")
    return first
