"""Rules as aligned text. Every number is printed in full, so the text is the model."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, SupportsFloat

import jax
import numpy as np

from orcaid_jax.core.spec import Variable, shortest_decimal

if TYPE_CHECKING:
    from orcaid_jax.rules.ruleset import RuleSet

_LINE_WIDTH = 100


def as_text(rules: RuleSet) -> str:
    rules = jax.device_get(rules)
    features = [_name(name) for name in rules.spec.feature_names]
    actions = [_name(name) for name in rules.spec.action_names]
    lines = []
    if len(rules.thresholds):
        labels = [f"  {condition_name(c)}:" for c in range(len(rules.thresholds))]
        ends = [f"<= {number(threshold)}" for threshold in rules.thresholds]
        lines += ["Conditions", *_table(labels, np.asarray(rules.weights), features, ends), ""]
    for rule, share in enumerate(rules.shares):
        lines.append(f"Rule {rule + 1} ({_percent(share)} of states)")
        for i, clause in enumerate(rules.literals(rule)):
            lines.append(
                f"  {'or' if i else 'if':<4} {conjunction(clause)}" if clause else "  always"
            )
        pad = max(map(len, actions))
        labels = [f"  {'' if a else 'then':<4} {name:<{pad}} =" for a, name in enumerate(actions)]
        terms = np.column_stack([rules.gains[rule], rules.offsets[rule]])
        lines += [*_table(labels, terms, [*features, ""], [""] * len(actions)), ""]
    return "\n".join(lines + _clips(rules.spec.actions))


def condition_name(index: int) -> str:
    return f"c{index + 1}"


def literal(condition: int, holds: bool) -> str:
    return f"{'' if holds else 'not '}{condition_name(condition)}"


def conjunction(clause: Sequence[tuple[int, bool]]) -> str:
    return " and ".join(literal(*pair) for pair in clause)


def number(value: SupportsFloat) -> str:
    return repr(shortest_decimal(float(value))).removesuffix(".0")


def formula(coefficients: np.ndarray, names: Sequence[str]) -> list[str]:
    """A linear formula, with one cell for each coefficient. An empty name marks the constant."""
    cells: list[str] = []
    for value, name in zip(coefficients, names, strict=True):
        size = number(abs(value))
        term = name if size == "1" and name else f"{size} * {name}" if name else size
        sign = ("- " if value < 0 else "+ ") if any(cells) else "-" * bool(value < 0)
        cells.append(sign + term if value else "")
    return cells if any(cells) else [*cells[:-1], "0"]


def _table(labels: list[str], rows: np.ndarray, names: list[str], ends: list[str]) -> list[str]:
    """Formulas with each feature in a column of its own, or wrapped if that is too wide."""
    pad = max(map(len, labels))
    cells = [formula(row, names) for row in rows]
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


def _name(name: str) -> str:
    """Quoted unless it is one word, so that no name can pass for part of a formula."""
    return name if name.isidentifier() else json.dumps(name, ensure_ascii=False)


def _percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _clips(actions: Sequence[Variable]) -> list[str]:
    names: dict[tuple[float, float], list[str]] = {}
    for action in actions:
        names.setdefault((action.low, action.high), []).append(_name(action.name))
    return [
        f"Not clipped: {', '.join(group)}"
        if (low, high) == (-math.inf, math.inf)
        else f"Clipped to [{number(low)}, {number(high)}]: {', '.join(group)}"
        for (low, high), group in names.items()
    ]
