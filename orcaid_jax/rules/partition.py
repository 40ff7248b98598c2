"""Which conditions may move while exactly one rule still fires for every input."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool

from orcaid_jax.rules.minimise import Clause, contradicts, emptiness
from orcaid_jax.rules.ruleset import RuleSet


def free_conditions(rules: RuleSet) -> Bool[np.ndarray, "C"]:
    """False for conditions on whose place the partition depends.

    Minimisation drops a condition that others imply. If those moved, rules could overlap or leave
    a gap. They are those that rule out a case which logic alone does not give to exactly one rule.
    """
    by_rule = [[frozenset(clause) for clause in rules.literals(r)] for r in range(len(rules))]
    overlaps = (
        one | other
        for pair in itertools.combinations(by_rule, 2)
        for one, other in itertools.product(*pair)
        if not contradicts(one | other)
    )
    gaps = _gaps(set(itertools.chain(*by_rule)), frozenset())
    is_empty, fixed = emptiness(np.asarray(rules.weights), np.asarray(rules.thresholds)), set()
    for case in itertools.chain(overlaps, gaps):
        for literal in sorted(case):
            if is_empty(case - {literal}):
                case -= {literal}
        fixed |= {condition for condition, _ in case}
    return ~np.isin(np.arange(len(rules.thresholds)), list(fixed))


def _gaps(clauses: set[Clause], case: Clause) -> Iterator[Clause]:
    """The ways to complete `case` in which none of the clauses holds."""
    if not clauses:
        yield case
    elif frozenset() not in clauses:
        uses = Counter(condition for clause in clauses for condition, _ in clause)
        condition = max(sorted(uses), key=uses.__getitem__)
        for holds in True, False:
            rest = {c - {(condition, holds)} for c in clauses if (condition, not holds) not in c}
            yield from _gaps(rest, case | {(condition, holds)})
