"""Rules as a Python module that imports nothing."""

import math

from orcaid_jax.core.heads import Choice, Continuous
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.text import Notation, conjunction, formula_rows, number

# The user's names appear only as string literals and in comments, and hold no line break.
_MODULE = '''\
"""Rules written by orcaid_jax. Call act(obs) with the features in the order of FEATURES."""

{text}

FEATURES = {features!r}
ACTIONS = {actions!r}
LARGEST = 3.4028235e38  # that float32 holds
{acting}

def _float32(value):
    """Features are rounded, and conditions compared, in float32, as in the library and in C."""
    cell = memoryview(bytearray(4)).cast("f")
    cell[0] = min(max(value, -LARGEST), LARGEST)
    return cell[0]


def _fire(values):
    x = [float(value) for value in values]
    if len(x) != len(FEATURES):
        raise ValueError(f"expected {{len(FEATURES)}} features, not {{len(x)}}")
    if not all(abs(value) <= LARGEST for value in x):
        return 0, None
    x = [_float32(value) for value in x]
{body}
    return 0, None
'''
_CLIPPING = '''\
INF = float("inf")
LOW = [{low}]
HIGH = [{high}]


def act(obs):
    """The actions for one observation, as a list. All are NaN if a feature is NaN or infinite."""
    return decide(obs)[1]


def decide(obs):
    """The number of the rule that fires, and its actions. 0 and NaNs if none does."""
    rule, action = _fire(obs)
    if not rule:
        return 0, [float("nan")] * len(ACTIONS)
    return rule, [float(min(max(value, low), high)) for value, low, high in zip(action, LOW, HIGH)]
'''
_CHOOSING = '''\
MASKED = {masked}  # whether the last features say which actions are legal


def act(obs, legal=()):
    """The index of the action in ACTIONS. -1 if a feature is NaN or infinite, or none is legal."""
    return decide(obs, legal)[1]


def decide(obs, legal=()):
    """The number of the rule that fires, and its action. Flags may end obs or come as legal."""
    row = [*obs, *legal]
    rule, scores = _fire(row)
    allowed = [a for a in range(len(ACTIONS)) if not MASKED or row[a - len(ACTIONS)] > 0.5]
    return (rule, max(allowed, key=scores.__getitem__)) if rule and allowed else (0, -1)
'''


def as_python(rules: RuleSet) -> str:
    notation = Notation([f"x[{i}]" for i in range(len(rules.spec.features))])
    conditions = notation.conditions(rules, "_float32({}) <= _float32({})")
    body = [f"{name} = {line}" for name, line in conditions.items()]
    for rule in range(len(rules)):
        test = " or ".join(f"({conjunction(clause) or True})" for clause in rules.literals(rule))
        rows = [f"        {notation.formula(row)}," for row in formula_rows(rules, rule)]
        body += [f"if {test}:", f"    return {rule + 1}, [", *rows, "    ]"]
    low, high = (", ".join(map(_bound, side)) for side in rules.spec.action_bounds)
    acting = rules.spec.head.pick({Continuous: _CLIPPING, Choice: _CHOOSING})
    return _MODULE.format(
        text="\n".join(f"# {line}".rstrip() for line in str(rules).splitlines()),
        features=list(rules.spec.feature_names),
        actions=list(rules.spec.action_names),
        acting=acting.format(low=low, high=high, masked=rules.spec.masked),
        body="\n".join(f"    {line}" for line in body),
    )


def _bound(value: float) -> str:
    return number(value) if math.isfinite(value) else number(value).upper()
