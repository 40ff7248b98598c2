"""Rules as HTML tables, for notebooks."""

from html import escape

import jax

from orcaid_jax.rules import text
from orcaid_jax.rules.base import Rules

_CELL = 'style="text-align:left;vertical-align:baseline;padding:.2em .6em"'


def as_html(rules: Rules) -> str:
    rules = jax.device_get(rules)
    conditions = [(name, [line]) for name, line in text.plain(rules).conditions(rules).items()]
    cases = [
        (text.title(rule, share), text.premises(rules, rule), text.consequences(rules, rule))
        for rule, share in enumerate(rules.shares)
    ]
    notes = "<br>".join(map(_code, text.footnotes(rules)))
    tables = _table(("", "holds if"), conditions) + _table(("", "when", "then"), cases)
    return f"<div>{tables}<p>{notes}</p></div>"


def _table(headings: tuple[str, ...], rows: list) -> str:
    lines = ["".join(f"<th {_CELL}>{heading}</th>" for heading in headings)]
    for name, *cells in rows:
        body = "".join(f"<td {_CELL}>{'<br>'.join(map(_code, cell))}</td>" for cell in cells)
        lines.append(f"<th {_CELL}>{name}</th>{body}")
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>" if rows else ""


def _code(line: str) -> str:
    """In a code element, since MathJax would typeset a name with dollar signs anywhere else."""
    return f'<code style="background:none;white-space:pre-wrap">{escape(line)}</code>'
