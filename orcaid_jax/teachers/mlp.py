"""A feed-forward actor."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static

ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh}
OUTPUTS = {
    "tanh": lambda x, low, high: low + (jnp.tanh(x) + 1) * (high - low) / 2,
    "clip": jnp.clip,
}


@pytree
class Mlp:
    """Normalises an observation, applies dense layers, and squashes or clips the action."""

    layers: tuple[tuple[Float[Array, "inputs outputs"], Float[Array, "outputs"]], ...]
    obs_mean: Float[Array, "F"]
    obs_std: Float[Array, "F"]
    obs_clip: Float[Array, ""]
    low: Float[Array, "A"]
    high: Float[Array, "A"]
    activation: str = static()
    output: str = static()

    def __call__(self, obs: Float[ArrayLike, "F"]) -> Float[Array, "A"]:
        obs = jnp.asarray(obs)
        if obs.shape[-1:] != self.obs_mean.shape:
            raise OrcaidError(
                f"the teacher takes {len(self.obs_mean)} features, but the observation has "
                f"shape {obs.shape}; check that it was trained on this task and version"
            )
        x = jnp.clip((obs - self.obs_mean) / self.obs_std, -self.obs_clip, self.obs_clip)
        for depth, (weights, bias) in enumerate(self.layers):
            x = ACTIVATIONS[self.activation](x) if depth else x
            x = jnp.matmul(x, weights, precision="highest") + bias
        return OUTPUTS[self.output](x, self.low, self.high)
