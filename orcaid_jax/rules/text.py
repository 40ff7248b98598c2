"""Rules as aligned text. Every number is printed in full, so the text is the model."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat

import jax
import numpy as np

from orcaid_jax.core.heads import NO_ACTION
from orcaid_jax.core.spec import Spec, shortest_decimal
from orcaid_jax.rules.base import Rules

BY_SCORE = "choose by score:"
_LINE_WIDTH = 100


def as_text(rules: Rules) -> str:
    rules = jax.device_get(rules)
    features = [quoted(name) for name in rules.spec.feature_names]
    lines = []
    if len(rules.thresholds):
        labels = [f"  {condition_name(c)}:" for c in range(len(rules.thresholds))]
        ends = [f"<= {number(threshold)}" for threshold in rules.thresholds]
        lines += ["Conditions", *_table(labels, np.asarray(rules.weights), features, ends), ""]
    for rule, share in enumerate(rules.shares):
        lines.append(title(rule, share))
        lines += [f"  {premise}" for premise in premises(rules, rule)]
        if action := sole_action(rules, rule):
            lines += [f"  then {quoted(action)}", ""]
            continue
        shown = {quoted(name): head for name, head in formulas(rules, rule).items()}
        labels = [f"       {name:<{max(map(len, shown))}} =" for name in shown]
        if rules.spec.discrete:
            lines.append(f"  then {BY_SCORE}")
        else:
            labels[0] = "  then" + labels[0][6:]
        table = _table(labels, np.array([*shown.values()]), [*features, ""], [""] * len(shown))
        lines += [*table, ""]
    return "\n".join([*lines, *footnotes(rules)])


def inequality(rules: Rules, condition: int) -> str:
    left = expression(rules.weights[condition], list(map(quoted, rules.spec.feature_names)))
    return f"{left} <= {number(rules.thresholds[condition])}"


def premises(rules: Rules, rule: int) -> list[str]:
    return [
        f"{'or' if i else 'if':<4} {conjunction(clause)}" if clause else "always"
        for i, clause in enumerate(rules.literals(rule))
    ]


def consequences(rules: Rules, rule: int) -> list[str]:
    """A rule's one action or its formulas, each on one line."""
    if action := sole_action(rules, rule):
        return [quoted(action)]
    names = [*map(quoted, rules.spec.feature_names), ""]
    lines = [
        f"{quoted(a)} = {expression(head, names)}" for a, head in formulas(rules, rule).items()
    ]
    return [BY_SCORE] * rules.spec.discrete + lines


def footnotes(rules: Rules) -> list[str]:
    return [
        f"{note} {', '.join(map(quoted, names))}".rstrip() for note, names in notes(rules).items()
    ]


def condition_name(index: int) -> str:
    return f"c{index + 1}"


def literal(condition: int, holds: bool) -> str:
    return f"{'' if holds else 'not '}{condition_name(condition)}"


def conjunction(clause: Sequence[tuple[int, bool]]) -> str:
    return " and ".join(literal(*pair) for pair in clause)


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def number(value: SupportsFloat) -> str:
    return repr(shortest_decimal(float(value))).removesuffix(".0")


def assignments(names: Sequence[str], values: Any) -> str:
    return ", ".join(f"{quoted(n)} = {number(v)}" for n, v in zip(names, values, strict=True))


def decision(spec: Spec, action: np.ndarray) -> str:
    """What a policy returned, in words."""
    if np.isnan(action).any() or (spec.discrete and action == NO_ACTION):
        return "no action"
    if spec.discrete:
        return f"action = {quoted(spec.action_names[int(action)])}"
    return assignments(spec.action_names, action)


def expression(
    coefficients: Any,
    names: Sequence[str],
    spell: Callable[[float], str] = number,
    times: str = " * ",
) -> str:
    return " ".join(filter(None, _cells(coefficients, names, spell, times)))


def heads(rules: Rules, rule: int) -> np.ndarray:
    """For each action, its coefficients and then its offset."""
    return np.column_stack([rules.gains[rule], rules.offsets[rule]])


def formulas(rules: Rules, rule: int) -> dict[str, np.ndarray]:
    """The heads to show, by action. Scores of 0 are left out, unless all are."""
    named = dict(zip(rules.spec.action_names, heads(rules, rule), strict=True))
    return {
        name: head for name, head in named.items() if rules.spec.discrete and head.any()
    } or named


def sole_action(rules: Rules, rule: int) -> str | None:
    return next(iter(formulas(rules, rule))) if rules.names_action[rule] else None


def title(rule: int, share: float) -> str:
    """Rules written by hand may have no share."""
    percent = "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"
    return f"Rule {rule + 1}" + f" ({percent} of states)" * (not math.isnan(share))


def quoted(name: str) -> str:
    """Unless it is one word or a path like arm.angle[0], so that no name can pass for a formula."""
    steps = re.sub(r"\[\d+\]", "", name).split(".")
    plain = all(step.isidentifier() for step in steps) and not name.startswith("[")
    plain = plain and unicodedata.is_normalized("NFKC", name)  # or a parser would read another
    return name if plain else json.dumps(name, ensure_ascii=False)


def fence_for(text: str, shortest: int = 1) -> str:
    """Nothing in Markdown's code is markup, if its fence is longer than any backticks inside."""
    return "`" * max(1 + max(map(len, re.findall("`*", text))), shortest)


def _cells(
    coefficients: np.ndarray,
    names: Sequence[str],
    spell: Callable[[float], str] = number,
    times: str = " * ",
) -> list[str]:
    """A linear formula, with one cell for each coefficient. An empty name marks the constant."""
    cells: list[str] = []
    for value, name in zip(coefficients, names, strict=True):
        size = spell(abs(value))
        term = name if abs(value) == 1 and name else f"{size}{times}{name}" if name else size
        sign = ("- " if value < 0 else "+ ") if any(cells) else "-" * bool(value < 0)
        cells.append(sign + term if value else "")
    return cells if any(cells) else [*cells[:-1], spell(0)]


def _table(labels: list[str], rows: np.ndarray, names: list[str], ends: list[str]) -> list[str]:
    """Formulas with each feature in a column of its own, or wrapped if that is too wide."""
    pad = max(map(len, labels))
    cells = [_cells(row, names) for row in rows]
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


def notes(rules: Rules) -> dict[str, list[str]]:
    """What holds for all rules: each sentence, with the names of the actions that end it."""
    names: dict[str, list[str]] = {}
    if rules.defers:
        names["Where no rule fires, the teacher acts."] = []
    if rules.spec.discrete:
        if not np.all(rules.names_action):
            names[
                "The highest score wins, and the first among equals. Scores not shown are 0."
            ] = []
        if rules.spec.masked:
            names["Only legal actions count."] = []
        if rules.spec.masked and np.any(rules.names_action):
            names["Where a rule's one action is not legal, the first legal one is taken."] = []
        return names | {"Actions, numbered from 0:": list(rules.spec.action_names)}
    for action in rules.spec.actions:
        free = (action.low, action.high) == (-math.inf, math.inf)
        how = "Not clipped" if free else f"Clipped to [{number(action.low)}, {number(action.high)}]"
        names.setdefault(f"{how}:", []).append(action.name)
    return names
