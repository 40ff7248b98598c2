"""Rules as a Markdown page."""

import re

from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.text import (
    BY_SCORE,
    condition_name,
    conjunction,
    expression,
    formulas,
    notes,
    number,
    quoted,
    sole_action,
    title,
)


def as_markdown(rules: RuleSet) -> str:
    features = [quoted(name) for name in rules.spec.feature_names]
    lines = ["# Rules", ""]
    if len(rules.thresholds):
        lines += ["## Conditions", ""]
        for c, weights in enumerate(rules.weights):
            test = f"{expression(weights, features)} <= {number(rules.thresholds[c])}"
            lines.append(f"- **{condition_name(c)}**: {_code(test)}")
        lines.append("")
    for rule, share in enumerate(rules.shares):
        clauses = [conjunction(clause) for clause in rules.literals(rule)]
        when = f"If {', or '.join(f'**{c}**' for c in clauses)}, then" if all(clauses) else "Always"
        lines += [f"## {title(rule, share)}", ""]
        if action := sole_action(rules, rule):
            lines += [f"{when} {_code(quoted(action))}", ""]
            continue
        lines += [f"{when} {BY_SCORE}" if rules.spec.discrete else when, ""]
        for name, head in formulas(rules, rule).items():
            formula = f"{quoted(name)} = {expression(head, [*features, ''])}"
            lines.append(f"- {_code(formula)}")
        lines.append("")
    lines += ["## Actions", ""]
    for note, names in notes(rules).items():
        lines.append(f"- {note} {', '.join(_code(quoted(name)) for name in names)}".rstrip())
    return "\n".join([*lines, ""])


def _code(text: str) -> str:
    """Nothing in a code span is markup, if its fence is longer than any backticks inside."""
    fence = "`" * (1 + max(map(len, re.findall("`*", text))))
    return f"{fence}{text}{fence}"
