"""The rules that are printed, saved and exported."""

from typing import Any

from jaxtyping import ArrayLike, Bool, Float

from orcaid_jax.core.observations import as_observation
from orcaid_jax.core.pytree import pytree
from orcaid_jax.rules.base import Rules
from orcaid_jax.rules.explanation import Explanation, explain
from orcaid_jax.rules.table import as_html
from orcaid_jax.rules.text import as_text


@pytree
class RuleSet(Rules):
    """A policy made of rules: if these linear conditions hold, act by this linear formula.

    A clause is a conjunction of conditions, and a rule fires where any of its clauses holds. Among
    distilled rules, exactly one fires for every input. `len` counts them, and `print` shows them.

    Attributes:
        weights: [C, F] Condition c holds where `weights[c] @ obs <= thresholds[c]`.
        thresholds: [C] See `weights`.
        clauses: [K, C] 1 where a condition must hold, -1 where it must not, and 0 for either.
        rule_of_clause: [K] The rule that each clause belongs to, from 0.
        gains: [R, A, F] Rule r acts by `gains[r] @ obs + offsets[r]`, clipped to the action bounds.
            For discrete actions those are scores, and the highest legal one wins.
        offsets: [R, A] See `gains`.
        shares: [R] Each rule's share of the visited states.
        defers: Whether they override a teacher, which acts where none fires.
        spec: The task's `Spec`.
    """

    def explain(
        self, obs: Float[ArrayLike, "F"], legal: Bool[ArrayLike, "A"] | None = None
    ) -> Explanation:
        """Why the rules act as they do on one observation [F]. The result prints itself.

        It has `rule`, numbered from 1, or 0 if none fires; the `conditions` of the clause that
        fires, each with `name`, `text`, `holds` and `margin`; the rule's `formulas` as text; the
        `action`; and `moves`, which gives for each feature the nearest change down and up that
        makes another rule act, each with `by` and `rule`, or None.
        """
        return explain(self, as_observation(self.spec, obs, legal))

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(as_text(self))
