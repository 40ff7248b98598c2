"""The arrays of rules, and how they act. What shows them builds on this."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from orcaid_jax.core.heads import Choice
from orcaid_jax.core.model import Policy
from orcaid_jax.core.observations import as_batch, over_rows
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.kernels.moments import weighted_mean


@pytree
class Rules(Policy):
    """A `RuleSet`, less its text. The fields are described there."""

    weights: Float[Array, "C F"]
    thresholds: Float[Array, "C"]
    clauses: Int[Array, "K C"]
    rule_of_clause: Int[Array, "K"]
    gains: Float[Array, "R A F"]
    offsets: Float[Array, "R A"]
    shares: Float[Array, "R"]
    defers: bool = static(default=False)

    def outputs(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        """The formulas [A] of the first rule that fires on one state [F], or NaN if none does."""
        fires = self._fires(obs)
        rule = jnp.argmax(fires)
        outputs = jnp.sum(self.gains[rule] * obs, axis=1) + self.offsets[rule]
        return jnp.where(fires.any(), outputs, jnp.nan)

    def fires(
        self, obs: Float[ArrayLike, "*N F"], legal: Bool[ArrayLike, "*N A"] | None = None
    ) -> Bool[Array, "*N R"]:
        """Which rules fire [..., R] on observations [..., F]. None does on a NaN or an infinity."""
        return over_rows(Rules._fires, self, as_batch(self.spec, obs, legal))

    def _fires(self, obs: Float[Array, "F"]) -> Bool[Array, "R"]:
        signs = jnp.where(self._holds(obs), 1, -1)
        met = jnp.all(self.clauses * signs >= 0, axis=1) & jnp.isfinite(obs).all()
        return jnp.zeros(len(self), bool).at[self.rule_of_clause].max(met, mode="drop")

    def holds(self, obs: Float[ArrayLike, "*N F"]) -> Bool[Array, "*N C"]:
        """Which conditions hold [..., C] on observations [..., F]."""
        return over_rows(Rules._holds, self, as_batch(self.spec, obs))

    def _holds(self, obs: Float[Array, "F"]) -> Bool[Array, "C"]:
        # The select keeps XLA from fusing the products into the sum, which would round unlike C.
        terms = jnp.where(jnp.isfinite(obs), self.weights * obs, jnp.nan)
        return terms.sum(axis=1) <= self.thresholds

    @jax.jit
    def with_shares(self, obs: Float[Array, "N F"], weight: Float[Array, "N"]) -> Self:
        """The same rules, with each one's share of these states."""
        fires = jnp.float32(jax.vmap(self._fires)(obs))
        return replace(self, shares=weighted_mean(fires, weight).clip(0, 1))

    @property
    def size(self) -> int:
        """ORCAID's Def. 7: the conditions' coefficients and uses, and the formulas' terms."""
        parts = self.weights, self.clauses, self.gains, self.offsets
        return sum(int(np.count_nonzero(part)) for part in parts)

    @property
    def names_action(self) -> Bool[Array, "R"]:
        """Which rules [R] are one discrete action: they score it 1, and the others 0."""
        one_hot = (self.offsets.max(axis=1) == 1) & ((self.offsets != 0).sum(axis=1) == 1)
        return one_hot & ~self.gains.any(axis=(1, 2)) & isinstance(self.spec.head, Choice)

    def literals(self, rule: int) -> list[list[tuple[int, bool]]]:
        """Each of a rule's clauses, as pairs of a condition and whether it must hold."""
        clauses = np.asarray(self.clauses)[np.asarray(self.rule_of_clause) == rule]
        return [[(int(c), bool(row[c] > 0)) for c in np.flatnonzero(row)] for row in clauses]

    def __len__(self) -> int:
        return len(self.offsets)
