"""Rules as one C99 function, which allocates nothing and calls no library."""

import itertools
import math
from collections.abc import Iterator
from typing import SupportsFloat

from orcaid_jax.core.heads import Choice, Continuous
from orcaid_jax.core.spec import Spec, shortest_decimal
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.text import Notation, condition_name, formula_rows, quoted

# The user's names appear only in // comments. A name holds no line break, and one that ends in a
# backslash or a trigraph is quoted, so no comment runs on into the next line.
_PROGRAM = """\
// Rules written by orcaid_jax. C99, with no allocation, no library and no state.
//
{comment}

#include <stdint.h>

#define ORCAID_FEATURES {features}
#define ORCAID_ACTIONS {actions}

{declaration};

// NaN is tested and made by its bits, since -ffast-math removes comparisons with it.
typedef union {{
    uint32_t bits;
    float value;
}} orcaid_number;

static int orcaid_fire(const float *x, float *a)
{{
    for (int i = 0; i < ORCAID_FEATURES; i++) {{
        const orcaid_number feature = {{.value = x[i]}};
        if ((feature.bits & 0x7f800000u) == 0x7f800000u) return 0;
    }}
{rules}
    return 0;
}}

{signature}
{{
    float a[ORCAID_ACTIONS] = {{0}};
    const int rule = orcaid_fire(obs, a);
{acting}
}}
"""
_CLIPPING = """\
// Fills `action` and returns the number of the rule that fired, from 1. If a feature is NaN or
// infinite, or no rule fires, it returns 0 and every action is NaN.
int orcaid_act(const float obs[ORCAID_FEATURES], float action[ORCAID_ACTIONS])"""
_CHOOSING = """\
// Sets `*action` to an action's index and returns the number of the rule that fired, from 1. If a
// feature is NaN or infinite, no rule fires or no action is legal, it returns 0 and sets -1.
int orcaid_act(const float obs[ORCAID_FEATURES], int *action)"""


def as_c(rules: RuleSet) -> str:
    spec = rules.spec
    # The function's declaration and body, an action's label, and whether formulas of 0 are written.
    declaration, acting, label, zeros = spec.head.pick(
        {
            Continuous: (_CLIPPING, _clip, "action[{}]", True),
            Choice: (_CHOOSING, _choose, "action {}", False),
        }
    )
    comment = [
        *(f"obs[{i}]: {quoted(name)}" for i, name in enumerate(spec.feature_names)),
        *(f"{label.format(i)}: {quoted(name)}" for i, name in enumerate(spec.action_names)),
        *("", *str(rules).splitlines()),
    ]
    return _PROGRAM.format(
        comment="\n".join(f"// {line}".rstrip() for line in comment),
        features=len(spec.features),
        actions=len(spec.actions),
        rules="\n".join(f"    {line}" for line in _rules(rules, zeros)),
        declaration=declaration,
        signature=declaration.splitlines()[-1],
        acting="\n".join(f"    {line}" for line in acting(spec)),
    )


def _rules(rules: RuleSet, zeros: bool) -> Iterator[str]:
    notation = Notation([f"x[{i}]" for i in range(len(rules.spec.features))], _float)
    used = itertools.compress(notation.conditions(rules).items(), rules.clauses.any(axis=0))
    yield from (f"const int {name} = {line};" for name, line in used)  # -Wall objects to others
    for rule in range(len(rules)):
        clauses = [
            " && ".join("!" * (not holds) + condition_name(c) for c, holds in clause) or "1"
            for clause in rules.literals(rule)
        ]
        yield f"if ({' || '.join(f'({c})' if len(clauses) > 1 else c for c in clauses)}) {{"
        for action, row in enumerate(formula_rows(rules, rule)):
            if row.any() or zeros:
                yield f"    a[{action}] = {notation.formula(row)};"
        yield from (f"    return {rule + 1};", "}")


def _choose(spec: Spec) -> Iterator[str]:
    yield "int best = -1;"
    yield "for (int i = 0; rule && i < ORCAID_ACTIONS; i++) {"
    if spec.masked:
        yield "    if (obs[ORCAID_FEATURES - ORCAID_ACTIONS + i] <= 0.5f) continue;"
    yield from ("    if (best < 0 || a[i] > a[best]) best = i;", "}")
    yield from ("*action = best;", "return best < 0 ? 0 : rule;")


def _clip(spec: Spec) -> Iterator[str]:
    yield "const orcaid_number not_a_number = {.bits = 0x7fc00000u};"
    for i, action in enumerate(spec.actions):
        for beyond, bound in ("<", action.low), (">", action.high):
            if math.isfinite(bound):
                yield f"if (a[{i}] {beyond} {_float(bound)}) a[{i}] = {_float(bound)};"
    yield "for (int i = 0; i < ORCAID_ACTIONS; i++) action[i] = rule ? a[i] : not_a_number.value;"
    yield "return rule;"


def _float(value: SupportsFloat) -> str:
    return f"{shortest_decimal(float(value))!r}f"
