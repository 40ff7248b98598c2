"""Rules as a Markdown page."""

from orcaid_jax.rules import text
from orcaid_jax.rules.ruleset import RuleSet


def as_markdown(rules: RuleSet) -> str:
    lines = text.plain(rules).conditions(rules).items()
    conditions = "\n".join(f"- **{name}**: {_code(line)}" for name, line in lines)
    parts = ["# Rules", conditions and "## Conditions", conditions]
    for rule, share in enumerate(rules.shares):
        formulas = text.consequences(rules, rule)[bool(text.then(rules, rule)[0]) :]
        parts += [f"## {text.title(rule, share)}", text.sentence(rules, rule, "**{}**", _code)]
        parts.append("\n".join(f"- {_code(line)}" for line in formulas))
    notes = "\n".join(f"- {note}" for note in text.footnotes(rules, _code))
    return "\n\n".join(filter(None, [*parts, "## Actions", notes])) + "\n"


def _code(line: str) -> str:
    return f"{text.fence_for(line)}{line}{text.fence_for(line)}"
