"""Rules as a Markdown page."""

from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.text import (
    BY_SCORE,
    condition_name,
    conjunction,
    consequences,
    fence_for,
    inequality,
    notes,
    quoted,
    sole_action,
    title,
)


def as_markdown(rules: RuleSet) -> str:
    lines = ["# Rules", ""]
    if len(rules.thresholds):
        lines += ["## Conditions", ""]
        for c in range(len(rules.thresholds)):
            lines.append(f"- **{condition_name(c)}**: {_code(inequality(rules, c))}")
        lines.append("")
    for rule, share in enumerate(rules.shares):
        clauses = [conjunction(clause) for clause in rules.literals(rule)]
        when = f"If {', or '.join(f'**{c}**' for c in clauses)}, then" if all(clauses) else "Always"
        lines += [f"## {title(rule, share)}", ""]
        if action := sole_action(rules, rule):
            lines += [f"{when} {_code(quoted(action))}", ""]
            continue
        lines += [f"{when} {BY_SCORE}" if rules.spec.discrete else when, ""]
        lines += [f"- {_code(line)}" for line in consequences(rules, rule) if line != BY_SCORE]
        lines.append("")
    lines += ["## Actions", ""]
    for note, names in notes(rules).items():
        lines.append(f"- {note} {', '.join(_code(quoted(name)) for name in names)}".rstrip())
    return "\n".join([*lines, ""])


def _code(text: str) -> str:
    return f"{fence_for(text)}{text}{fence_for(text)}"
