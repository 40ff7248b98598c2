"""Labelled states, in arrays of fixed capacity."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree
from orcaid_jax.core.spec import Spec

MAX_ROWS = 20_000_000


@pytree
class Dataset:
    """States with the teacher's labels.

    Attributes:
        obs: [N, F] Observations, in raw units.
        target: [N, A] The teacher's action. A discrete one is one-hot.
        weight: [N] Rows of weight 0 are padding: they are finite, and must change no result.
        legal: [N, A] Which actions are legal. None unless the task has masks.

    Example:
        >>> spec = ox.Spec.of(features=1, actions=2, discrete=True)
        >>> ox.Dataset.of(spec, obs=[[0.0], [1.0]], outputs=[[3, -1], [0, 2]]).target.tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """

    obs: Float[Array, "N F"]
    target: Float[Array, "N A"]
    weight: Float[Array, "N"]
    legal: Bool[Array, "N A"] | None = None

    @classmethod
    def empty(cls, capacity: int, spec: Spec) -> Self:
        """`capacity` rows of padding."""
        shapes = (capacity, len(spec.features)), (capacity, len(spec.actions)), (capacity,)
        obs, target, weight = (jnp.zeros(shape, jnp.float32) for shape in shapes)
        return cls(obs, target, weight, spec.head.mask(obs))

    @classmethod
    def of(cls, spec: Spec, obs: ArrayLike, outputs: ArrayLike, weight: ArrayLike = 1.0) -> Self:
        """Rows from observations [N, F], a teacher's outputs [N, A], and weights [N].

        Continuous outputs are clipped. Discrete ones are scores, and the highest legal one wins.
        """
        obs, outputs, weight = (jnp.asarray(x, jnp.float32) for x in (obs, outputs, weight))
        wanted = [(*obs.shape[:1], len(group)) for group in (spec.features, spec.actions)]
        if [obs.shape, outputs.shape] != wanted or weight.shape not in ((), obs.shape[:1]):
            raise OrcaidError(
                f"obs, outputs and weight must have shapes [N, {len(spec.features)}], "
                f"[N, {len(spec.actions)}] and [N], not {obs.shape}, {outputs.shape} and "
                f"{weight.shape}"
            )
        weight = jnp.broadcast_to(weight, len(obs))
        return cls(obs, spec.head.target(outputs, obs), weight, spec.head.mask(obs))

    @property
    def allowed(self) -> Bool[Array, "N A"]:
        """[N, A] `legal`, or true throughout if the task has no masks."""
        return jnp.ones_like(self.target, bool) if self.legal is None else self.legal

    @property
    def count(self) -> Int[Array, ""]:
        """How many rows are not padding."""
        return jnp.sum(self.weight > 0, dtype=jnp.int32)

    def for_student(self, spec: Spec) -> Self:
        """Excluded features become constant, and no fit gives a constant any weight."""
        return replace(self, obs=spec.hide_excluded(self.obs))

    def first(self, count: Int[ArrayLike, ""]) -> Self:
        """The same arrays, with all but the first `count` rows as padding."""
        return replace(self, weight=self.weight * (jnp.arange(len(self.weight)) < count))

    def append(self, rows: "Dataset") -> Self:
        """Write the real rows after this set's own, which come first and must leave room."""
        real = rows.weight > 0
        slots = jnp.where(real, self.count + jnp.cumsum(real) - 1, len(self.weight))
        return jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), self, rows)
