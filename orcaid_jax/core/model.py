"""What students' models and rules have in common."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.policy import act_on_rows
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import Spec


@pytree
class Policy(ABC):
    """A policy that knows its task."""

    spec: Spec = static(kw_only=True)

    def __call__(
        self, obs: Float[ArrayLike, "F"], legal: Bool[ArrayLike, "A"] | None = None
    ) -> Float[Array, "A"] | Int[Array, ""]:
        """The action, or a discrete action's index. NaN or -1 if it has none to give.

        Where a task has masks, the flags of the legal actions end `obs` or come as `legal`.
        """
        obs = self.spec.as_observation(obs, legal)
        return self.spec.head.decision(self.values(obs), obs)

    def values(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        """The continuous action, or each discrete action's score. NaN for a NaN or an infinity."""
        return jnp.where(jnp.isfinite(obs).all(), self.spec.clip(self.outputs(obs)), jnp.nan)

    @abstractmethod
    def outputs(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        """The values before the clip."""

    @property
    @abstractmethod
    def size(self) -> Any:
        """How many numbers a reader must take in."""


class HeldOut(NamedTuple):
    rows: Int[Array, ""]
    rms_error: Float[Array, "A"]  # in each action's own units
    r_squared: Float[Array, "A"]  # NaN where the action is constant


class HeldOutChoices(NamedTuple):
    rows: Int[Array, ""]
    agreement: Float[Array, ""]


@pytree
class Model(Policy):
    """What a student's fit returns. If the fit failed, it gives no action."""

    status: Int[Array, ""] = dataclasses.field(default_factory=lambda: jnp.int32(0), kw_only=True)
    held_out: HeldOut | HeldOutChoices | None = dataclasses.field(default=None, kw_only=True)
    report: Any = dataclasses.field(default=None, kw_only=True)  # a log's `FitReport`
    # The least and greatest value of each feature in a run's states.
    visited: Float[Array, "2 F"] | None = dataclasses.field(default=None, kw_only=True)

    def values(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        return jnp.where(self.status == 0, super().values(obs), jnp.nan)

    def error(self, data: Dataset) -> Float[Array, ""]:
        """The weighted mean of the squared action error, or of disagreement on discrete actions."""
        values = jnp.asarray(act_on_rows(self, data.obs, data.weight > 0))
        errors = self.spec.head.error(values, data.target, data.obs)
        return jnp.sum(errors * data.weight) / jnp.maximum(data.weight.sum(), 1e-30)

    def tallied(self, obs: Float[Array, "N F"], weight: Float[Array, "N"]) -> Self:
        """The same model, with whatever it records of the states that it meets."""
        return self
