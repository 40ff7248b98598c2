"""Rules as a Python module that imports nothing."""

import math

import numpy as np

from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.text import condition_name, conjunction, formula, number

# The user's names appear only as string literals and in comments, and hold no line break.
_MODULE = '''\
"""Rules written by orcaid_jax. Call act(obs) with the features in the order of FEATURES."""

{text}

FEATURES = {features!r}
ACTIONS = {actions!r}
INF = float("inf")
LOW = [{low}]
HIGH = [{high}]


def act(obs):
    """The actions for one observation, as a list. All are NaN if a feature is NaN or infinite."""
    x = [float(value) for value in obs]
    if len(x) != len(FEATURES):
        raise ValueError(f"expected {{len(FEATURES)}} features, not {{len(x)}}")
    action = _unclipped(x) if all(-INF < value < INF for value in x) else None
    if action is None:
        return [float("nan")] * len(ACTIONS)
    return [float(min(max(value, low), high)) for value, low, high in zip(action, LOW, HIGH)]


def _unclipped(x):
{body}
    return None
'''


def as_python(rules: RuleSet) -> str:
    names = [f"x[{i}]" for i in range(len(rules.spec.features))]
    planes = zip(np.asarray(rules.weights), np.asarray(rules.thresholds), strict=True)
    body = [
        f"{condition_name(c)} = {_expression(weights, names)} <= {number(threshold)}"
        for c, (weights, threshold) in enumerate(planes)
    ]
    for rule in range(len(rules)):
        test = " or ".join(f"({conjunction(clause) or True})" for clause in rules.literals(rule))
        terms = np.column_stack([rules.gains[rule], rules.offsets[rule]])
        heads = [f"        {_expression(head, [*names, ''])}," for head in terms]
        body += [f"if {test}:  # Rule {rule + 1}", "    return [", *heads, "    ]"]
    low, high = (", ".join(map(_bound, side)) for side in rules.spec.action_bounds)
    return _MODULE.format(
        text="\n".join(f"# {line}".rstrip() for line in str(rules).splitlines()),
        features=list(rules.spec.feature_names),
        actions=list(rules.spec.action_names),
        low=low,
        high=high,
        body="\n".join(f"    {line}" for line in body),
    )


def _expression(coefficients: np.ndarray, names: list[str]) -> str:
    return " ".join(filter(None, formula(coefficients, names)))


def _bound(value: float) -> str:
    return number(value) if math.isfinite(value) else number(value).upper()
