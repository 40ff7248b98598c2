"""The rules that are printed, saved and exported."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import Spec
from orcaid_jax.rules.text import as_text


@pytree
class RuleSet:
    """A policy made of rules: if these linear conditions hold, act by this linear formula.

    Condition c holds where `weights[c] @ obs <= thresholds[c]`. A clause is a conjunction, and a
    rule fires where any of its clauses holds. Rule r acts by `gains[r] @ obs + offsets[r]`,
    clipped to the action bounds. Among distilled rules, exactly one fires for every input.
    """

    weights: Float[Array, "C F"]
    thresholds: Float[Array, "C"]
    clauses: Int[Array, "K C"]  # 1: the condition must hold; -1: it must not; 0: either
    rule_of_clause: Int[Array, "K"]
    gains: Float[Array, "R A F"]
    offsets: Float[Array, "R A"]
    shares: Float[Array, "R"]  # of the visited states
    spec: Spec = static()

    def __call__(self, obs: Float[ArrayLike, "F"]) -> Float[Array, "A"]:
        """The first firing rule's action. NaN if none fires, or the observation is not finite."""
        obs = self.spec.as_observation(obs)
        fires = self.fires(obs)
        rule = jnp.argmax(fires)
        action = self.spec.clip(jnp.sum(self.gains[rule] * obs, axis=1) + self.offsets[rule])
        return jnp.where(fires.any() & jnp.isfinite(obs).all(), action, jnp.nan)

    def fires(self, obs: Float[ArrayLike, "F"]) -> Bool[Array, "R"]:
        """Which rules fire on one observation."""
        holds = jnp.sum(self.weights * self.spec.as_observation(obs), axis=1) <= self.thresholds
        met = jnp.all(self.clauses * jnp.where(holds, 1, -1) >= 0, axis=1)
        return jnp.zeros(len(self), bool).at[self.rule_of_clause].max(met)

    @property
    def size(self) -> int:
        """ORCAID's Def. 7: coefficients of conditions, uses of conditions, and terms of heads."""
        parts = self.weights, self.clauses, self.gains, self.offsets
        return sum(int(np.count_nonzero(part)) for part in parts)

    def literals(self, rule: int) -> list[list[tuple[int, bool]]]:
        """Each of a rule's clauses, as pairs of a condition and whether it must hold."""
        clauses = np.asarray(self.clauses)[np.asarray(self.rule_of_clause) == rule]
        return [[(int(c), bool(row[c] > 0)) for c in np.flatnonzero(row)] for row in clauses]

    def __len__(self) -> int:
        return len(self.offsets)

    def __str__(self) -> str:
        return as_text(self)
