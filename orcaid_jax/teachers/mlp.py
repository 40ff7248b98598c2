"""A feed-forward actor, and the .npz format of docs/teachers.md that holds one."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import npz_arrays
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.kernels.moments import matmul
from orcaid_jax.teachers.teacher import MAX_BYTES, Normaliser, Teacher

_IN_JAX = (
    *("relu", "tanh", "celu", "elu", "hard_swish", "hard_tanh", "identity", "leaky_relu"),
    *("mish", "relu6", "selu", "sigmoid", "silu", "softplus", "soft_sign"),
)
# By PyTorch's names in lower case, and with its default parameters.
ACTIVATIONS = {name.replace("_", ""): getattr(jax.nn, name) for name in _IN_JAX}
ACTIVATIONS["gelu"] = functools.partial(jax.nn.gelu, approximate=False)
OUTPUTS = "tanh", "clip", "argmax_q", "argmax_logits"


@pytree
class Mlp:
    layers: tuple[tuple[Float[Array, "inputs outputs"], Float[Array, "outputs"]], ...]
    limit: Float[Array, ""]  # on the size of the last layer's values
    low: Float[Array, "A"]
    high: Float[Array, "A"]
    activation: str = static()
    output: str = static()

    def __call__(self, obs: Float[ArrayLike, "F"], legal: Any = None) -> Float[Array, "A"]:
        x = jnp.asarray(obs)
        for depth, (weights, bias) in enumerate(self.layers):
            x = ACTIVATIONS[self.activation](x) if depth else x
            x = matmul(x, weights) + bias
        x = x.clip(-self.limit, self.limit)
        if self.output == "tanh":
            return self.low + (jnp.tanh(x) + 1) * (self.high - self.low) / 2
        # The `Teacher` takes an argmax, since a mask may come first.
        return x.clip(self.low, self.high) if self.output == "clip" else x


def mlp_teacher(
    layers: Sequence[tuple[np.ndarray, np.ndarray]],
    activation: str,
    output: str,
    bounds: tuple[Any, Any] = (-1, 1),
    limit: float = np.inf,
) -> Teacher:
    """Check a file's arrays. Each layer computes `x @ weights + bias`."""
    for kind, name, known in ("activation", activation, ACTIVATIONS), ("output", output, OUTPUTS):
        if name not in known:
            raise OrcaidError(f"its {kind} is {name!r}, not one of {', '.join(known)}")
    width = None
    for i, (weights, bias) in enumerate(layers):
        fits = weights.ndim == 2 and width in (None, len(weights))
        if not fits or bias.shape != weights.shape[1:]:
            raise OrcaidError(
                f"layer {i} has weights of shape {weights.shape} and a bias of shape {bias.shape}"
                + f", after a layer with {width} outputs" * (width is not None)
            )
        if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
            raise OrcaidError(f"layer {i} holds a NaN or infinite value")
        width = len(bias)
    low, high = map(np.ravel, bounds)
    if {len(low), len(high)} - {1, width}:
        raise OrcaidError(f"it has {width} outputs, but bounds for {len(low)} and {len(high)}")
    if not (low <= high).all() or (output == "tanh" and not np.isfinite(high - low).all()):
        raise OrcaidError(f"its actions cannot lie between {low} and {high}")
    arrays = jax.tree.map(jnp.float32, (tuple(layers), limit, low, high))
    network = Mlp(*arrays, activation=activation, output=output)  # type: ignore[misc]
    return Teacher(network, len(layers[0][0]), discrete=output.startswith("argmax"))


def read_npz(path: Path) -> Teacher:
    with npz_arrays(path, MAX_BYTES) as arrays:
        entry = functools.partial(_entry, arrays)
        depth = max(1, sum(bool(re.fullmatch(r"w\d+", name)) for name in arrays))
        layers = [(entry(f"w{i}"), entry(f"b{i}")) for i in range(depth)]
        output, activation = (str(entry(name, text=True)) for name in ("output", "activation"))
        bounds = (-1, 1) if output.startswith("argmax") else (entry("low"), entry("high"))
        mean, std, clip = map(entry, ("obs_mean", "obs_std", "obs_clip"))
    teacher = mlp_teacher(layers, activation, output, bounds)
    for name, array, shape in ("obs_mean", mean, (teacher.width,)), ("obs_clip", clip, ()):
        if array.shape != shape:
            raise OrcaidError(f"{name} has shape {array.shape}, where {shape} is needed")
    return replace(teacher, normaliser=Normaliser.of(mean, std, clip), raw_actions=True)


def _entry(arrays: Mapping[str, np.ndarray], name: str, text: bool = False) -> np.ndarray:
    if name not in arrays:
        raise OrcaidError(f"it has no array {name!r}, so it is not in the .npz teacher format")
    if (array := arrays[name]).dtype.kind not in "fiu" and not text:
        raise OrcaidError(f"{name} holds {array.dtype}, not numbers")
    return array
