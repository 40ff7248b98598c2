"""Why rules act as they do in one state, and how far that is from changing."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.spec import Spec
from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.rules import text
from orcaid_jax.rules.base import Rules


class Condition(NamedTuple):
    """One condition of the clause that fires."""

    name: str
    text: str
    holds: bool
    margin: float  # its threshold less its left side, so 0 or more where it holds


class Move(NamedTuple):
    """A change of one feature at which, or just beyond which, another rule acts."""

    by: float
    rule: int  # 0 for none


@dataclass(frozen=True)
class Explanation:
    """What `RuleSet.explain` returns. It prints itself.

    Attributes:
        rule: The rule that acts, numbered from 1 as printed. 0 if none does.
        conditions: Those of its first clause that holds.
        formulas: Its formulas, as lines of text.
        action: What the rules return.
        moves: For each feature, the nearest `Move` down and up. None where the rule never changes.
    """

    rule: int
    conditions: list[Condition]
    formulas: list[str]
    action: np.ndarray
    moves: dict[str, tuple[Move | None, Move | None]]
    spec: Spec = field(repr=False)

    def __str__(self) -> str:
        lines = [_name(self.rule).capitalize()]
        for name, inequality, holds, margin in self.conditions:
            lines.append(f"  {'not ' * (not holds)}{name}: {inequality}  (margin {margin:.4g})")
        lines += [f"  {formula}" for formula in self.formulas]
        lines += [f"  gives {text.decision(self.spec, self.action)}", "The rule changes at"]
        for name, moves in self.moves.items():
            ways = [f"{move.by:+.4g} to {_name(move.rule)}" for move in moves if move]
            lines.append(f"  {text.quoted(name)}: {', '.join(ways) or 'no value'}")
        return "\n".join(lines)


def explain(rules: Rules, obs: Float[jax.Array, "F"]) -> Explanation:
    if is_traced((rules, obs)):
        raise OrcaidError("explain runs on the host: call it outside jit and vmap")
    if not np.isfinite(obs).all():
        raise OrcaidError("the observation holds a NaN or an infinity, so no rule fires")
    action, holds = np.asarray(rules(obs)), np.asarray(rules.holds(obs))
    rules, state = jax.device_get(rules), as_printed(obs)
    weights = as_printed(rules.weights)
    margins = as_printed(rules.thresholds) - weights @ state
    rule, clause = _acting(rules, holds)

    def move(feature: int, way: int) -> Move | None:
        rates = way * weights[:, feature]
        if rules.spec.features[feature].binary:
            other, _ = _acting(rules, np.where(rates == 0, holds, margins >= rates))
            return Move(way, other) if other != rule and 0 <= state[feature] + way <= 1 else None
        crosses = np.where(holds, rates > 0, rates < 0)
        distances = np.divide(margins, rates, out=np.full(len(rates), np.inf), where=crosses)
        for distance in np.unique(distances[crosses]):
            other, _ = _acting(rules, holds ^ (distances <= distance))
            if other != rule:
                return Move(way * max(float(distance), 0.0), other)
        return None

    lines = [*text.plain(rules).conditions(rules).items()]
    conditions = [Condition(*lines[c], bool(holds[c]), float(margins[c])) for c in clause]
    formulas = text.consequences(rules, rule - 1) if rule else []
    moves = {name: (move(f, -1), move(f, 1)) for f, name in enumerate(rules.spec.feature_names)}
    return Explanation(rule, conditions, formulas, action, moves, rules.spec)


def _acting(rules: Rules, holds: Bool[np.ndarray, "C"]) -> tuple[int, list[int]]:
    """The number of the first rule that fires, and the conditions of its first clause to hold."""
    met = np.flatnonzero(np.all(rules.clauses * np.where(holds, 1, -1) >= 0, axis=1))
    if not len(met):
        return 0, []
    first = met[rules.rule_of_clause[met].argmin()]
    return int(rules.rule_of_clause[first]) + 1, np.flatnonzero(rules.clauses[first]).tolist()


def _name(rule: int) -> str:
    return f"rule {rule}" if rule else "no rule"
