"""Rules as a Python module that imports nothing."""

import math

from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.text import condition_name, conjunction, expression, heads, number

# The user's names appear only as string literals and in comments, and hold no line break.
_MODULE = '''\
"""Rules written by orcaid_jax. Call act(obs) with the features in the order of FEATURES."""

{text}

FEATURES = {features!r}
ACTIONS = {actions!r}
INF = float("inf")
LOW = [{low}]
HIGH = [{high}]
LARGEST = 3.4028235e38  # that float32 holds


def act(obs):
    """The actions for one observation, as a list. All are NaN if a feature is NaN or infinite."""
    return decide(obs)[1]


def decide(obs):
    """The number of the rule that fires, and its actions. 0 and NaNs if none does."""
    x = [float(value) for value in obs]
    if len(x) != len(FEATURES):
        raise ValueError(f"expected {{len(FEATURES)}} features, not {{len(x)}}")
    rule, action = _unclipped(x) if all(abs(value) <= LARGEST for value in x) else (0, None)
    if not rule:
        return 0, [float("nan")] * len(ACTIONS)
    return rule, [float(min(max(value, low), high)) for value, low, high in zip(action, LOW, HIGH)]


def _unclipped(x):
{body}
    return 0, None
'''


def as_python(rules: RuleSet) -> str:
    names = [f"x[{i}]" for i in range(len(rules.spec.features))]
    body = [
        f"{condition_name(c)} = {expression(weights, names)} <= {number(rules.thresholds[c])}"
        for c, weights in enumerate(rules.weights)
    ]
    for rule in range(len(rules)):
        test = " or ".join(f"({conjunction(clause) or True})" for clause in rules.literals(rule))
        formulas = [f"        {expression(head, [*names, ''])}," for head in heads(rules, rule)]
        body += [f"if {test}:", f"    return {rule + 1}, [", *formulas, "    ]"]
    low, high = (", ".join(map(_bound, side)) for side in rules.spec.action_bounds)
    return _MODULE.format(
        text="\n".join(f"# {line}".rstrip() for line in str(rules).splitlines()),
        features=list(rules.spec.feature_names),
        actions=list(rules.spec.action_names),
        low=low,
        high=high,
        body="\n".join(f"    {line}" for line in body),
    )


def _bound(value: float) -> str:
    return number(value) if math.isfinite(value) else number(value).upper()
