"""A trained network, with all that stood between it and the task."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int

from orcaid_jax.core.errors import OrcaidError, OrcaidWarning, refusing
from orcaid_jax.core.files import GIB
from orcaid_jax.core.heads import best_legal
from orcaid_jax.core.pytree import is_traced, pytree, static
from orcaid_jax.teachers.functions import Function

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
        """Checked as float32, in which a tiny deviation is 0 and a huge mean is infinite."""
        xp = _library_of((mean, std))
        fault = "the normaliser's mean and std must be arrays of numbers ({cause})"
        with refusing(fault), np.errstate(over="ignore"):
            mean, std, clip = (xp.asarray(part, np.float32) for part in (mean, std, clip))
        if mean.shape != std.shape or not mean.size or clip.size not in (1, mean.size):
            raise OrcaidError(
                f"the normaliser's mean has shape {mean.shape} and its std {std.shape}; each needs "
                "one number for each feature, and a clip needs as many or one"
            )
        mean, std, clip = xp.broadcast_arrays(mean.ravel(), std.ravel(), clip.ravel())
        fine = xp.isfinite(mean) & xp.isfinite(std) & (std > 0) & (clip > 0)
        if xp is np and not fine.all():
            i = fine.argmin()
            raise OrcaidError(
                "the normaliser must be finite, with a positive deviation and clip, but feature "
                f"{i} has mean {mean[i]:g}, std {std[i]:g} and clip {clip[i]:g}; if a feature is "
                "constant, add to its std the epsilon that training did"
            )
        return cls(mean.copy(), std.copy(), clip.copy())


@pytree
class Teacher:
    """What `load` returns: a policy, with all that stood between it and the task in training.

    Call it on a raw observation [F], and optionally the legal actions [A], for its action [A] or a
    discrete action's index. It is a pytree, and works under `jit` if its network does.

    Attributes:
        width: How many features it takes, or None if it does not say.
    """

    # It uses only what NumPy and JAX arrays share, so a network on the host stays on the host.
    network: Callable[[Any, Any], Any]  # of the observation, and the legal actions or None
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
    source_digest: bytes = static(default=b"")  # of the user's files, if it was given by name

    def __call__(
        self, obs: Float[ArrayLike, "F"], legal: Bool[ArrayLike, "A"] | None = None
    ) -> ArrayLike:
        """With `legal`, a teacher that scores discrete actions picks among those."""
        outputs = _as_array(self.outputs(obs, legal))
        if outputs.dtype.kind != "f" or not (self.discrete or legal is not None):
            return outputs
        if legal is not None and np.shape(legal) != outputs.shape:
            raise OrcaidError(f"legal has shape {np.shape(legal)}, and the scores {outputs.shape}")
        return best_legal(outputs, np.ones(1, bool) if legal is None else jnp.asarray(legal) > 0)

    def outputs(self, obs: Float[ArrayLike, "F"], legal: Bool[ArrayLike, "A"] | None = None) -> Any:
        """The action [A] or, if the network has them, the Q-values or logits of discrete ones."""
        action = self.network(self._input(obs), legal)
        if self.squash:
            action = _library_of(action).tanh(_as_array(action))
        if self.rescale is None:
            return action
        (low, high), action = self.rescale, _as_array(action)
        if len(low) not in (1, width := math.prod(action.shape[-1:])):
            raise OrcaidError(f"the teacher has {width} actions, not {len(low)}")
        return low + (action.clip(-1, 1) + 1) * (high - low) / 2

    def _input(self, obs: Any) -> Any:
        is_function = isinstance(self.network, Function)
        if is_function and self.normaliser is None:
            return obs
        if isinstance(obs, Mapping):
            raise OrcaidError(f"the teacher takes one flat vector, of the entries {self.entries}")
        x: Any = obs if hasattr(obs, "shape") else np.asarray(obs, np.float32)
        if self.width not in (None, given := math.prod(x.shape[-1:])):
            raise OrcaidError(
                f"the normaliser is for {self.width} features, but the observation has {given}"
                if is_function
                else _mismatch(self.width or 0, given)
            )
        return x if self.normaliser is None else self.normaliser(x)


def warn_of_guess(what: str, guess: str, remedy: str) -> None:
    warnings.warn(
        f"The teacher's file does not record {what}, so this is taken to be {guess}. "
        f"If that is wrong, {remedy}.",
        OrcaidWarning,
        stacklevel=2,
    )


def _library_of(value: Any) -> Any:
    return jnp if is_traced(value) else np


def _as_array(value: Any) -> Any:
    """A function may return a number, a list or a tensor."""
    return value if isinstance(value, jax.Array) else _library_of(value).asarray(value)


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
