"""One head for each kind of action: what a policy's outputs mean, and how they are judged.

`spec.head` is the task's. A layer with code of its own for each kind keeps that in a table, and
calls `spec.head.pick(table)` once. `xp` is `numpy` or `jax.numpy`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

T = TypeVar("T")
Values = Float[Any, "*N A"]  # a continuous action, or each discrete action's score
Obs = Float[Any, "*N F"]

NO_ACTION = -1
# An action that varies less than this is constant, and a model that misses by less explains it.
_LEAST_VARIANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Head(ABC):
    """A kind of action.

    Attributes:
        bounds: [2, A] The least and greatest value of each output.
        action_dtype: `float` or `int`, as the environment takes an action.
        fidelity_name: What 1 - error / `baseline_error` is called.
        graded_error: Whether one mistake can be larger than another.
        simplest_depth: The levels of splits in the simplest tree that reacts to the state.
    """

    bounds: Float[np.ndarray, "2 A"]
    action_dtype: ClassVar[type]
    fidelity_name: ClassVar[str]
    graded_error: ClassVar[bool]
    simplest_depth: ClassVar[int] = 0

    def pick(self, table: Mapping[Any, T]) -> T:
        """The entry for this class of head, or else for its nearest base class."""
        return table[next((kind for kind in type(self).__mro__ if kind in table), type(self))]

    @property
    def width(self) -> int:
        """How many outputs a policy has."""
        return self.bounds.shape[1]

    @property
    @abstractmethod
    def action_shape(self) -> tuple[int, ...]:
        """The shape of one action."""

    @property
    def least_size(self) -> int:
        """The size of a rule that ignores the state."""
        return self.width

    def simplest_size(self, features: int) -> int:
        """The size of the simplest rules that use every feature."""
        return self.width * (features + 1)

    def mask(self, obs: Obs) -> Bool[Any, "*N A"] | None:
        """Which actions are legal, or None if the task has no masks."""
        return None

    def legal(self, obs: Obs) -> Bool[Any, "*#N A"]:
        """Which actions are legal: all of them, if the task has no masks."""
        mask = self.mask(obs)
        return np.ones(self.width, bool) if mask is None else mask

    @abstractmethod
    def action(self, xp: Any, values: Values, obs: Obs) -> Any:
        """What the environment takes."""

    @abstractmethod
    def decision(self, values: Values, obs: Obs) -> Array:
        """What a policy returns for its clipped values: the action, or NaN or `NO_ACTION`."""

    @abstractmethod
    def target(self, values: Values, obs: Obs) -> Float[Array, "*N A"]:
        """A teacher's action, as `Dataset.target` holds it."""

    @abstractmethod
    def error(self, values: Values, target: Values, obs: Obs) -> Float[Array, "*N"]:
        """Each row's error."""

    @abstractmethod
    def baseline_error(self, target: Values, obs: Obs, weight: Float[Array, "N"]) -> Array:
        """The mean error at which fidelity is 0."""


class Continuous(Head):
    """A vector of numbers, clipped to their bounds."""

    action_dtype, fidelity_name, graded_error = float, "R²", True

    @property
    def action_shape(self) -> tuple[int, ...]:
        return (self.width,)

    def action(self, xp: Any, values: Values, obs: Obs) -> Float[Any, "*N A"]:
        return values.clip(*self.bounds)

    def decision(self, values: Values, obs: Obs) -> Float[Array, "*N A"]:
        return values

    def target(self, values: Values, obs: Obs) -> Float[Array, "*N A"]:
        return self.action(jnp, values, obs)

    def error(self, values: Values, target: Values, obs: Obs) -> Float[Array, "*N"]:
        """The mean squared difference, with bounded actions scaled to [-1, 1]."""
        radius = (self.bounds[1] - self.bounds[0]) / 2
        unit = np.where(np.isfinite(radius) & (radius > 0), radius, 1)
        return jnp.mean(((values - target) / unit) ** 2, axis=-1)

    def baseline_error(self, target: Values, obs: Obs, weight: Float[Array, "N"]) -> Array:
        target = target - target[jnp.argmax(weight)]  # so that a constant's mean is exact
        errors = self.error(jnp.average(target, axis=0, weights=weight), target, obs)
        return jnp.fmax(jnp.average(errors, weights=weight), _LEAST_VARIANCE)


class Choice(Head):
    """The index of one action: the first legal one of highest score. A rule names one action."""

    action_dtype, fidelity_name, graded_error = int, "agreement", False
    simplest_depth = 1

    @property
    def action_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def least_size(self) -> int:
        return 1

    def simplest_size(self, features: int) -> int:
        return features + 4  # one condition, used twice, and two actions

    def action(self, xp: Any, values: Values, obs: Obs) -> Int[Any, "*N"]:
        return xp.where(self.legal(obs), values, -np.inf).argmax(axis=-1)

    def decision(self, values: Values, obs: Obs) -> Int[Array, "*N"]:
        return best_legal(values, self.legal(obs))

    def target(self, values: Values, obs: Obs) -> Float[Array, "*N A"]:
        return jax.nn.one_hot(self.action(jnp, values, obs), self.width, dtype=jnp.float32)

    def error(self, values: Values, target: Values, obs: Obs) -> Float[Array, "*N"]:
        """1 where the choices differ, and else 0."""
        return jnp.float32(self.action(jnp, values, obs) != self.action(jnp, target, obs))

    def baseline_error(self, target: Values, obs: Obs, weight: Float[Array, "N"]) -> Array:
        return jnp.float32(1)


class MaskedChoice(Choice):
    """A choice among the actions that the observation's last features flag as legal.

    Any one action may be illegal, so a rule has a formula for each, as for continuous actions.
    """

    simplest_depth = Head.simplest_depth
    least_size, simplest_size = Head.least_size, Head.simplest_size

    def mask(self, obs: Obs) -> Bool[Any, "*N A"]:
        return obs[..., -self.width :] > 0.5


def best_legal(scores: Float[Array, "*N A"], legal: Bool[Any, "*N A"]) -> Int[Array, "*N"]:
    """The first legal index of highest score, or `NO_ACTION` for a NaN or if none is legal."""
    usable = legal.any(axis=-1) & ~jnp.isnan(scores).any(axis=-1)
    return jnp.where(usable, jnp.where(legal, scores, -jnp.inf).argmax(axis=-1), NO_ACTION)
