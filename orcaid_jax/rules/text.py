"""Rules as aligned text. Every number is printed in full, so the text is the model."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, SupportsFloat

import jax
import numpy as np
from jaxtyping import Float

from orcaid_jax.core.heads import NO_ACTION, Choice, Continuous, MaskedChoice
from orcaid_jax.core.spec import Spec, shortest_decimal
from orcaid_jax.rules.base import Rules

_LINE_WIDTH = 100


def number(value: SupportsFloat) -> str:
    return repr(shortest_decimal(float(value))).removesuffix(".0")


class Notation(NamedTuple):
    """How a language writes a linear formula: a row of coefficients, and perhaps a constant."""

    names: Sequence[str]
    spell: Callable[[float], str] = number
    times: str = " * "

    def formula(self, row: Any) -> str:
        return " ".join(filter(None, self.cells(row)))

    def cells(self, row: Any) -> list[str]:
        """One for each number of the row, which is empty for a 0."""
        cells: list[str] = []
        for value, name in zip(row, [*self.names, ""], strict=False):
            size = self.spell(abs(value))
            term = name if abs(value) == 1 and name else size + (name and self.times + name)
            sign = ("- " if value < 0 else "+ ") if any(cells) else "-" * bool(value < 0)
            cells.append(sign + term if value else "")
        return cells if any(cells) else [*cells[:-1], self.spell(0)]

    def conditions(self, rules: Rules, form: str = "{} <= {}") -> dict[str, str]:
        """Each one's inequality, by its name."""
        return {
            condition_name(c): form.format(self.formula(weights), self.spell(limit))
            for c, (weights, limit) in enumerate(zip(rules.weights, rules.thresholds, strict=True))
        }


def plain(rules: Rules) -> Notation:
    return Notation([*map(quoted, rules.spec.feature_names)])


def as_text(rules: Rules) -> str:
    rules, notation, lines = jax.device_get(rules), plain(rules), []
    if len(rules.thresholds):
        labels = [f"  {condition_name(c)}:" for c in range(len(rules.thresholds))]
        ends = [f"<= {number(threshold)}" for threshold in rules.thresholds]
        lines += ["Conditions", *_table(labels, rules.weights, notation, ends), ""]
    for rule, share in enumerate(rules.shares):
        words, formulas = then(rules, rule)
        lines += [title(rule, share), *(f"  {premise}" for premise in premises(rules, rule))]
        lines += [f"  then {words}"] * bool(words)
        if formulas:
            width, leads = max(map(len, formulas)), ["" if words else "then", *[""] * len(formulas)]
            labels = [f"{a:>6} {name:<{width}} =" for a, name in zip(leads, formulas, strict=False)]
            lines += _table(labels, formulas.values(), notation, [""] * len(formulas))
        lines.append("")
    return "\n".join([*lines, *footnotes(rules)])


def premises(rules: Rules, rule: int) -> list[str]:
    return [
        f"{'or' if i else 'if':<4} {conjunction(clause)}" if clause else "always"
        for i, clause in enumerate(rules.literals(rule))
    ]


def consequences(rules: Rules, rule: int) -> list[str]:
    """A rule's one action or its formulas, each on one line."""
    (words, formulas), notation = then(rules, rule), plain(rules)
    return [words] * bool(words) + [f"{a} = {notation.formula(row)}" for a, row in formulas.items()]


def sentence(rules: Rules, rule: int, bold: str, code: Callable[[str], str]) -> str:
    """What stands before a rule's formulas in a document."""
    (words, formulas), clauses = then(rules, rule), [*map(conjunction, rules.literals(rule))]
    when = f"If {', or '.join(map(bold.format, clauses))}, then" if all(clauses) else "Always"
    return f"{when} {words if formulas else code(words)}".rstrip()


def footnotes(rules: Rules, code: Callable[[str], str] = str) -> list[str]:
    notes = ((note, map(quoted, names)) for note, names in notes_of(rules).items())
    return [f"{note} {', '.join(map(code, names))}".rstrip() for note, names in notes]


def condition_name(index: int) -> str:
    return f"c{index + 1}"


def literal(condition: int, holds: bool) -> str:
    return f"{'' if holds else 'not '}{condition_name(condition)}"


def conjunction(clause: Sequence[tuple[int, bool]]) -> str:
    return " and ".join(literal(*pair) for pair in clause)


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def assignments(names: Sequence[str], values: Any) -> str:
    return ", ".join(f"{quoted(n)} = {number(v)}" for n, v in zip(names, values, strict=True))


def decision(spec: Spec, action: np.ndarray) -> str:
    """What a policy returned, in words."""
    return spec.head.pick(_WORDING).decision(spec, action) or "no action"


def formula_rows(rules: Rules, rule: int) -> Float[np.ndarray, "A F+1"]:
    """For each action, its coefficients and then its offset."""
    return np.column_stack([rules.gains[rule], rules.offsets[rule]])


def then(
    rules: Rules, rule: int, spell: Callable[[str], str] | None = None
) -> tuple[str, dict[str, Float[np.ndarray, "F+1"]]]:
    """A rule's one action or the words before its formulas, and those formulas by action."""
    names = map(spell or quoted, rules.spec.action_names)
    formulas = dict(zip(names, formula_rows(rules, rule), strict=True))
    return rules.spec.head.pick(_WORDING).then(rules, rule, formulas)


def title(rule: int, share: float) -> str:
    """Rules written by hand may have no share."""
    percent = "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"
    return f"Rule {rule + 1}" + f" ({percent} of states)" * (not math.isnan(share))


def quoted(name: str) -> str:
    """A name as rules and statements spell it: in quotes, unless it is a word or a path.

    Example:
        >>> print(ox.verify.quoted("arm.angle[0]"), ox.verify.quoted("a + b"))
        arm.angle[0] "a + b"
    """
    steps = re.sub(r"\[\d+\]", "", name).split(".")
    plain = all(step.isidentifier() for step in steps) and not name.startswith("[")
    plain = plain and unicodedata.is_normalized("NFKC", name)  # or a parser would read another
    return name if plain else json.dumps(name, ensure_ascii=False)


def fence_for(text: str, shortest: int = 1) -> str:
    """Nothing in Markdown's code is markup, if its fence is longer than any backticks inside."""
    return "`" * max(1 + max(map(len, re.findall("`*", text))), shortest)


def _table(labels: list[str], rows: Any, notation: Notation, ends: list[str]) -> list[str]:
    """Formulas with each feature in a column of its own, or wrapped if that is too wide."""
    pad = max(map(len, labels))
    cells = [notation.cells(row) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = [
        " ".join(
            [label.ljust(pad), *(c.rjust(w) for c, w in zip(row, widths, strict=True) if w), end]
        )
        for label, row, end in zip(labels, cells, ends, strict=True)
    ]
    if max(map(len, aligned)) <= _LINE_WIDTH:
        return [line.rstrip() for line in aligned]
    lines = []
    for label, row, end in zip(labels, cells, ends, strict=True):
        lines.append(label.ljust(pad))
        for cell in filter(None, [*row, end]):
            if len(lines[-1]) > pad and len(lines[-1]) + len(cell) >= _LINE_WIDTH:
                lines.append(" " * pad)
            lines[-1] += f" {cell}"
    return lines


def notes_of(rules: Rules) -> dict[str, list[str]]:
    """What holds for all rules: each sentence, with the names of the actions that end it."""
    sentences = ["Where no rule fires, the teacher acts."] * rules.defers
    return {sentence: [] for sentence in sentences} | rules.spec.head.pick(_WORDING).notes(rules)


class _Numbers:
    """The wording for continuous actions."""

    def then(self, rules: Rules, rule: int, formulas: dict) -> tuple[str, dict]:
        return "", formulas

    def decision(self, spec: Spec, action: np.ndarray) -> str:
        return "" if np.isnan(action).any() else assignments(spec.action_names, action)

    def notes(self, rules: Rules) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for action in rules.spec.actions:
            clip = f"Clipped to [{number(action.low)}, {number(action.high)}]:"
            free = (action.low, action.high) == (-math.inf, math.inf)
            names.setdefault("Not clipped:" if free else clip, []).append(action.name)
        return names


class _Choices(NamedTuple):
    """The wording for discrete actions."""

    masked: bool

    def then(self, rules: Rules, rule: int, formulas: dict) -> tuple[str, dict]:
        shown = {name: row for name, row in formulas.items() if row.any()} or formulas
        return (next(iter(shown)), {}) if rules.names_action[rule] else ("choose by score:", shown)

    def decision(self, spec: Spec, action: np.ndarray) -> str:
        return "" if action == NO_ACTION else f"action = {quoted(spec.action_names[int(action)])}"

    def notes(self, rules: Rules) -> dict[str, list[str]]:
        applies = {
            "The highest score wins, and the first among equals. Scores not shown are 0.": (
                not np.all(rules.names_action)
            ),
            "Only legal actions count.": self.masked,
            "Where a rule's one action is not legal, the first legal one is taken.": (
                self.masked and np.any(rules.names_action)
            ),
        }
        names = {"Actions, numbered from 0:": list(rules.spec.action_names)}
        return {sentence: [] for sentence in applies if applies[sentence]} | names


_WORDING: dict[type, _Numbers | _Choices] = {
    Continuous: _Numbers(),
    Choice: _Choices(masked=False),
    MaskedChoice: _Choices(masked=True),
}
