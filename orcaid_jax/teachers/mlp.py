"""A feed-forward actor."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.kernels.moments import matmul
from orcaid_jax.teachers.teacher import Teacher

# By PyTorch's names in lower case, and with its default parameters.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "celu": jax.nn.celu,
    "elu": jax.nn.elu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "hardswish": jax.nn.hard_swish,
    "hardtanh": jax.nn.hard_tanh,
    "identity": jax.nn.identity,
    "leakyrelu": jax.nn.leaky_relu,
    "mish": jax.nn.mish,
    "relu6": jax.nn.relu6,
    "selu": jax.nn.selu,
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "softplus": jax.nn.softplus,
    "softsign": jax.nn.soft_sign,
}
OUTPUTS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "tanh": lambda x, low, high: low + (jnp.tanh(x) + 1) * (high - low) / 2,
    "clip": jnp.clip,
    "argmax_q": lambda x, low, high: x,  # the `Teacher` chooses, since a mask may come first
    "argmax_logits": lambda x, low, high: x,
}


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
        return OUTPUTS[self.output](x.clip(-self.limit, self.limit), self.low, self.high)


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
        if (
            weights.ndim != 2
            or width not in (None, len(weights))
            or bias.shape != weights.shape[1:]
        ):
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
    return Teacher(
        Mlp(*arrays, activation=activation, output=output),  # type: ignore[misc]
        len(layers[0][0]),
        discrete=output.startswith("argmax"),
    )
