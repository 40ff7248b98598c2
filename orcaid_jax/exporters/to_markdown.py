"""Rules as a Markdown page."""

from orcaid_jax.rules import text
from orcaid_jax.rules.ruleset import RuleSet


def as_markdown(rules: RuleSet) -> str:
    features = [*map(text.quoted, rules.spec.feature_names), ""]
    conditions = [
        f"- **{text.condition_name(c)}**: {_code(text.inequality(rules, c))}"
        for c in range(len(rules.thresholds))
    ]
    parts = ["# Rules", *["## Conditions", "\n".join(conditions)] * bool(conditions)]
    for rule, share in enumerate(rules.shares):
        clauses = [text.conjunction(clause) for clause in rules.literals(rule)]
        when = f"If {', or '.join(f'**{c}**' for c in clauses)}, then" if all(clauses) else "Always"
        words, formulas = text.then(rules, rule)
        lines = (f"{action} = {text.expression(row, features)}" for action, row in formulas.items())
        parts += [f"## {text.title(rule, share)}"]
        parts += [f"{when} {words if formulas else _code(words)}".rstrip()]
        parts += ["\n".join(f"- {_code(line)}" for line in lines)] * bool(formulas)
    notes = (
        f"- {note} {', '.join(_code(text.quoted(name)) for name in names)}".rstrip()
        for note, names in text.notes(rules).items()
    )
    return "\n\n".join([*parts, "## Actions", "\n".join(notes)]) + "\n"


def _code(line: str) -> str:
    return f"{text.fence_for(line)}{line}{text.fence_for(line)}"
