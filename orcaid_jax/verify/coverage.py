"""The states that an answer covers."""

import itertools
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.spec import Spec
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.text import number, quoted


@dataclass(frozen=True)
class Coverage:
    """The region that an answer is about. It prints itself.

    Attributes:
        spec: The task's `Spec`.
        low: [F] The least value of each feature. Infinite where only what is given bounds it.
        high: [F] The greatest value of each feature.
        given: The statements that cut that box.
    """

    spec: Spec = field(repr=False)
    low: Float[np.ndarray, "F"]
    high: Float[np.ndarray, "F"]
    given: tuple[str, ...]

    def __str__(self) -> str:
        groups: dict[tuple[float, float], list[str]] = {}
        for place, ends in enumerate(zip(self.low, self.high, strict=True)):
            feature = self.spec.features[place]
            is_flag = feature.binary or place >= self.spec.observed
            if np.isfinite(ends).any() and not (is_flag and ends == (0, 1)):
                groups.setdefault(ends, []).append(quoted(feature.name))
        sides = (
            f"{number(low)} <= " * bool(low > -np.inf)
            + ", ".join(names)
            + f" <= {number(high)}" * bool(high < np.inf)
            for (low, high), names in groups.items()
        )
        return "; ".join(itertools.chain(self.given, sides)) or "all inputs"


def default_box(rules: RuleSet) -> Float[np.ndarray, "2 F"]:
    """The features' bounds, less those that the rules' own shares of visited states disprove."""
    box, weights = rules.spec.feature_bounds.astype(float), np.asarray(rules.weights, float)
    ends = weights * np.where(weights != 0, box[:, None], 0)
    least, most = ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1)
    clauses, limits = np.asarray(rules.clauses), np.asarray(rules.thresholds)
    # On a bound, rounding may reach a rule that exact arithmetic does not.
    near = 1e-5 * np.abs(np.where(np.isfinite(ends), ends, 0)).max(axis=0).sum(axis=1)
    beyond = ((clauses > 0) & (least > limits + near)) | ((clauses < 0) & (most < limits - near))
    for rule in np.flatnonzero(np.asarray(rules.shares) > 0):
        own = beyond[np.asarray(rules.rule_of_clause) == rule]
        if own.any(axis=1).all():
            box[:, weights[own.any(axis=0)].any(axis=0)] = [[-np.inf], [np.inf]]
    return box
