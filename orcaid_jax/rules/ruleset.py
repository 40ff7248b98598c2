"""The rules that are printed, saved and exported."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from orcaid_jax.core.model import Policy
from orcaid_jax.core.observations import as_batch, as_observation, over_rows
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.kernels.moments import weighted_mean
from orcaid_jax.rules.explanation import Explanation, explain
from orcaid_jax.rules.table import as_html
from orcaid_jax.rules.text import as_text


@pytree
class RuleSet(Policy):
    """A policy made of rules: if these linear conditions hold, act by this linear formula.

    Condition c holds where `weights[c] @ obs <= thresholds[c]`. A clause is a conjunction, and a
    rule fires where any of its clauses holds. Rule r acts by `gains[r] @ obs + offsets[r]`,
    clipped to the action bounds. For discrete actions those are scores, and the highest legal one
    wins. Among distilled rules, exactly one fires for every input. If `defers` is true, they
    override a teacher, which acts where none fires.
    """

    weights: Float[Array, "C F"]
    thresholds: Float[Array, "C"]
    clauses: Int[Array, "K C"]  # 1: the condition must hold; -1: it must not; 0: either
    rule_of_clause: Int[Array, "K"]
    gains: Float[Array, "R A F"]
    offsets: Float[Array, "R A"]
    shares: Float[Array, "R"]  # of the visited states
    defers: bool = static(default=False)

    def outputs(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        """Those of the first rule that fires, or NaN if none does."""
        fires = self.fired(obs)
        rule = jnp.argmax(fires)
        outputs = jnp.sum(self.gains[rule] * obs, axis=1) + self.offsets[rule]
        return jnp.where(fires.any(), outputs, jnp.nan)

    def fires(
        self, obs: Float[ArrayLike, "*N F"], legal: Bool[ArrayLike, "*N A"] | None = None
    ) -> Bool[Array, "*N R"]:
        """Which rules fire [..., R] on observations [..., F]. None does on a NaN or an infinity."""
        return over_rows(RuleSet._fires, self, as_batch(self.spec, obs, legal))

    def _fires(self, obs: Float[Array, "F"]) -> Bool[Array, "R"]:
        return self.fired(obs) & jnp.isfinite(obs).all()

    def fired(self, obs: Float[Array, "F"]) -> Bool[Array, "R"]:
        holds = self.holds(obs)
        met = jnp.all(self.clauses * jnp.where(holds, 1, -1) >= 0, axis=1)
        return jnp.zeros(len(self), bool).at[self.rule_of_clause].max(met, mode="drop")

    def holds(self, obs: Float[Array, "F"]) -> Bool[Array, "C"]:
        return jnp.sum(self.weights * obs, axis=1) <= self.thresholds

    def explain(
        self, obs: Float[ArrayLike, "F"], legal: Bool[ArrayLike, "A"] | None = None
    ) -> Explanation:
        """The rule that acts on one observation, and how far each feature is from changing it."""
        return explain(self, as_observation(self.spec, obs, legal))

    @jax.jit
    def tallied(self, obs: Float[Array, "N F"], weight: Float[Array, "N"]) -> Self:
        """The same rules, with each one's share of these states."""
        fires = jnp.float32(jax.vmap(self.fired)(obs))
        return replace(self, shares=weighted_mean(fires, weight).clip(0, 1))

    @property
    def size(self) -> int:
        """ORCAID's Def. 7: coefficients of conditions, uses of conditions, and terms of heads."""
        parts = self.weights, self.clauses, self.gains, self.offsets
        return sum(int(np.count_nonzero(part)) for part in parts)

    @property
    def names_action(self) -> Bool[Array, "R"]:
        """Which rules are one discrete action: they score it 1, and the others 0."""
        one_hot = (self.offsets.max(axis=1) == 1) & ((self.offsets != 0).sum(axis=1) == 1)
        return one_hot & ~self.gains.any(axis=(1, 2)) & self.spec.discrete

    def literals(self, rule: int) -> list[list[tuple[int, bool]]]:
        """Each of a rule's clauses, as pairs of a condition and whether it must hold."""
        clauses = np.asarray(self.clauses)[np.asarray(self.rule_of_clause) == rule]
        return [[(int(c), bool(row[c] > 0)) for c in np.flatnonzero(row)] for row in clauses]

    def __len__(self) -> int:
        return len(self.offsets)

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(as_text(self))
