"""What students' models and rules have in common."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.observations import as_batch, over_rows
from orcaid_jax.core.policy import act_on_rows
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import Spec


@pytree
class Policy(ABC):
    """A policy that knows its task."""

    spec: Spec = static(kw_only=True)

    def __call__(
        self, obs: Float[ArrayLike, "*N F"], legal: Bool[ArrayLike, "*N A"] | None = None
    ) -> Float[Array, "*N A"] | Int[Array, "*N"]:
        """The action [..., A], or a discrete action's index [...], for observations [..., F].

        A row that holds a NaN or an infinity gets NaN, or -1. Where a task has masks, the flags of
        the legal actions end `obs`, or come as `legal` [..., A]. A data frame that has the names
        of all features among its columns is read by name.
        """
        return over_rows(Policy._decision, self, as_batch(self.spec, obs, legal))

    def _decision(self, obs: Float[Array, "F"]) -> Array:
        return self.spec.head.decision(self.values(obs), obs)

    def values(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        """The `outputs` [A] for one observation [F], clipped. NaN if it is not finite."""
        return jnp.where(jnp.isfinite(obs).all(), self.spec.clip(self.outputs(obs)), jnp.nan)

    @abstractmethod
    def outputs(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        """The action before the clip, or each discrete action's score: [A] for one state [F]."""

    @property
    @abstractmethod
    def size(self) -> Any:
        """[] How many numbers a reader must take in, such as the non-zero coefficients."""


class Perturbation(NamedTuple):
    """A change to the numbers of a tree or of rules, in units that its search chooses."""

    weights: Float[Array, "C F"]
    thresholds: Float[Array, "C"]
    gains: Float[Array, "R A F"]
    offsets: Float[Array, "R A"]


class HeldOut(NamedTuple):
    rows: Int[Array, ""]
    rms_error: Float[Array, "A"]  # in each action's own units
    r_squared: Float[Array, "A"]  # NaN where the action is constant


class HeldOutChoices(NamedTuple):
    rows: Int[Array, ""]
    agreement: Float[Array, ""]


@pytree
class Model(Policy):
    """What a student's `fit` returns. Subclass it under `@ox.pytree`.

    Add your arrays as fields, and write `outputs` and `size` in JAX, since the loop compiles both.
    `outputs` takes one observation. Calling the model then takes batches too, hides excluded
    features, clips the action and obeys masks. The fields below are given by keyword, and only
    `spec` is required.

    Attributes:
        spec: The task's `Spec`.
        status: [] 0, or the `Status` of a failed fit. A model that failed gives no action.
        held_out: After a fit to a log, a second fit's figures on rows that it never saw: the count
            of `rows`, and `rms_error` [A] and `r_squared` [A] or, for discrete actions,
            `agreement`. Otherwise None.
        report: After a fit to a log, a report that prints itself. It has `held_out`; `worst_rows`,
            `worst_logged` and `worst_fitted` [A, 3], the largest errors; `few_values` [A], which
            flags actions that may be discrete; or, for discrete ones, `confusion` [A, A], the rows
            by logged and by fitted action. Otherwise None.
        visited: [2, F] The least and greatest value of each feature in a run's states, or None.

    Example:
        >>> @ox.pytree
        ... class Linear(ox.Model):
        ...     gains: jax.Array  # [A, F]
        ...
        ...     def outputs(self, obs):
        ...         return self.gains @ obs
        ...
        ...     @property
        ...     def size(self):
        ...         return jnp.count_nonzero(self.gains)
        >>> spec = ox.envs.make("gymnax:Pendulum-v1").spec
        >>> Linear(jnp.array([[0.0, 0.0, -1.0]]), spec=spec)([[1, 0, 0.5], [1, 0, 8]]).tolist()
        [[-0.5], [-2.0]]
    """

    status: Int[Array, ""] = dataclasses.field(default_factory=lambda: jnp.int32(0), kw_only=True)
    held_out: HeldOut | HeldOutChoices | None = dataclasses.field(default=None, kw_only=True)
    report: Any = dataclasses.field(default=None, kw_only=True)
    visited: Float[Array, "2 F"] | None = dataclasses.field(default=None, kw_only=True)

    def values(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        if jnp.ndim(self.status):
            raise OrcaidError("this is a batch of models; pick one, or call it under jax.vmap")
        return jnp.where(self.status == 0, super().values(self.spec.hide_excluded(obs)), jnp.nan)

    def error(self, data: Dataset) -> Float[Array, ""]:
        """The weighted mean [] of the squared action error, or of disagreement on choices."""
        values = jnp.asarray(act_on_rows(self, data.obs, data.weight > 0))
        errors = self.spec.head.error(values, data.target, data.obs)
        return jnp.sum(errors * data.weight) / jnp.maximum(data.weight.sum(), 1e-30)

    def with_shares(self, obs: Float[Array, "N F"], weight: Float[Array, "N"]) -> Self:
        """The same model, with whatever it records of the states [N, F] and their weights [N]."""
        return self
