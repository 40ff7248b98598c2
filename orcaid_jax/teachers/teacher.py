"""A trained network, with all that stood between it and the task."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import GIB
from orcaid_jax.core.heads import best_legal
from orcaid_jax.core.pytree import pytree, static

MAX_BYTES = GIB


class Normaliser(NamedTuple):
    mean: Float[np.ndarray, "F"]
    std: Float[np.ndarray, "F"]
    clip: Float[np.ndarray, "F"]
    # If frames were stacked after normalising: each feature's frame, from 0 for the oldest.
    frame: Int[np.ndarray, "F"] | None = None

    def __call__(self, obs: Any) -> Any:
        x = ((obs - self.mean) / self.std).clip(-self.clip, self.clip)
        if self.frame is None:
            return x
        # The zeros that pad an episode's first frames were never normalised.
        first = ((obs != 0) * self.frame + (obs == 0) * self.frame.max()).min(-1, keepdims=True)
        return x * (self.frame >= first)

    @classmethod
    def of(cls, mean: Any, std: Any, clip: Any = np.inf) -> "Normaliser":
        if np.shape(mean) != np.shape(std):
            raise OrcaidError("the normaliser's mean and deviation differ in shape")
        mean, std, clip = (np.ravel(part) for part in np.broadcast_arrays(mean, std, clip))
        if not (np.isfinite([mean, std]).all() and (std > 0).all() and (clip > 0).all()):
            raise OrcaidError("the normaliser must be finite, with a positive deviation and clip")
        return cls(mean.astype(np.float32), std.astype(np.float32), clip.astype(np.float32))


@pytree
class Teacher:
    """Maps one raw observation to one action. A discrete action is its index.

    It uses only what NumPy and JAX arrays share, so a network on the host stays on the host.
    """

    network: Callable[..., Any]
    width: int | None = static()  # None if the network does not say
    normaliser: Normaliser | None = None
    rescale: Float[np.ndarray, "2 A"] | None = None  # the bounds that [-1, 1] maps onto
    training_returns: Float[np.ndarray, "E"] | None = None  # of its last episodes
    discrete: bool | None = static(default=False)  # None if its outputs could be either
    entries: tuple[str, ...] = static(default=())  # of a dict observation, in the order it takes
    stacks: tuple[int, ...] | None = static(default=None)  # how many frames it may see, if known
    raw_actions: bool = static(default=False)  # known to be in the task's own units
    maybe_mean: bool = static(default=False)  # its player may have squashed or rescaled its output
    squash: bool = static(default=False)  # with tanh, before any rescaling
    masked: bool | None = static(default=True)  # it was held to a task's mask. None if unknown
    takes_mask: bool = static(default=False)  # as the network's second argument

    def __call__(
        self, obs: Float[ArrayLike, "F"], legal: Bool[ArrayLike, "A"] | None = None
    ) -> ArrayLike:
        """With `legal`, a teacher that scores discrete actions picks among those."""
        outputs = self.outputs(obs, legal)
        if outputs.dtype.kind != "f" or not (self.discrete or legal is not None):
            return outputs
        allowed = np.ones(outputs.shape, bool) if legal is None else jnp.asarray(legal) > 0
        if allowed.shape != outputs.shape:
            raise OrcaidError(f"legal needs a flag for each of {outputs.shape[-1]} actions")
        return best_legal(outputs, allowed)

    def outputs(self, obs: Float[ArrayLike, "F"], legal: Bool[ArrayLike, "A"] | None = None) -> Any:
        """The action or, if the network has them, the Q-values or logits of discrete ones."""
        if isinstance(obs, Mapping):
            raise OrcaidError(f"the teacher takes one flat vector, of the entries {self.entries}")
        x: Any = obs if hasattr(obs, "shape") else np.asarray(obs, np.float32)
        if self.width is not None and x.shape[-1:] != (self.width,):
            raise OrcaidError(_mismatch(self.width, x.shape[-1] if x.shape else 1))
        x = x if self.normaliser is None else self.normaliser(x)
        action = self.network(x, legal) if self.takes_mask else self.network(x)
        action = np.tanh(action) if self.squash else action
        if self.rescale is None:
            return action
        low, high = self.rescale
        if len(low) not in (1, action.shape[-1]):
            raise OrcaidError(f"the teacher has {action.shape[-1]} actions, not {len(low)}")
        return low + (action.clip(-1, 1) + 1) * (high - low) / 2


def _mismatch(takes: int, given: int) -> str:
    if takes == given + 1:
        likely = "TimeFeatureWrapper, which adds one"
    elif takes % given == 0:
        likely = (
            f"one that stacks {takes // given} observations (VecFrameStack is Gymnasium's "
            "FrameStackObservation with padding_type='zero')"
        )
    else:
        likely = "one that changes the observation"
    return (
        f"the teacher takes {takes} features, but the observation has {given}; use the task and "
        f"version that it was trained on, and if that had a wrapper, such as {likely}, "
        "give the wrapped task as module:factory"
    )
