"""Rules as JSON, in the format of docs/rules.md."""

import json
import math
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Discriminator, Field, Tag

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.heads import Choice, Continuous
from orcaid_jax.core.spec import Spec, shortest_decimal
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.text import condition_name, literal, then
from orcaid_jax.storage.documents import Document, Number, Part, dense, described, place

FORMAT, VERSION = "orcaid-rules", 3
_MAX_ENTRIES = 1024
_MAX_NUMBERS = 2**25  # with the zeros that a file leaves out
_LINE_WIDTH = 100


class _Condition(Part):
    weights: dict[str, Number]
    at_most: Number


class _Head(Part):
    weights: dict[str, Number] = Field(default_factory=dict)
    offset: Number = 0


class _Rule(Part):
    share: Annotated[float, Field(ge=0, le=1)] | None = None
    when: Annotated[list[list[str]], Field(min_length=1, max_length=_MAX_ENTRIES)]
    then: Annotated[
        Annotated[dict[str, _Head], Tag("<heads>")] | Annotated[str, Tag("<action>")],
        Discriminator(lambda then: "<heads>" if isinstance(then, dict | None) else "<action>"),
    ]


class _File(Document):
    version: Literal[1, 2, 3]
    conditions: Annotated[dict[str, _Condition], Field(max_length=_MAX_ENTRIES)]
    rules: Annotated[list[_Rule], Field(min_length=1, max_length=_MAX_ENTRIES)]
    otherwise: Literal["teacher"] | None = None


def as_json(rules: RuleSet) -> str:
    rules = jax.device_get(rules)

    def terms(weights: np.ndarray) -> dict[str, float]:
        pairs = zip(rules.spec.feature_names, weights, strict=True)
        return {name: shortest_decimal(weight) for name, weight in pairs if weight}

    def rule(r: int) -> _Rule:
        action, formulas = then(rules, r, str)
        heads = {
            name: _Head(weights=terms(row[:-1]), offset=shortest_decimal(row[-1]))
            for name, row in formulas.items()
        }
        return _Rule(
            share=None if math.isnan(share := float(rules.shares[r])) else shortest_decimal(share),
            when=[[literal(*pair) for pair in clause] for clause in rules.literals(r)],
            then=heads or action,
        )

    planes = zip(np.asarray(rules.weights), np.asarray(rules.thresholds), strict=True)
    file = _File(
        format=FORMAT,
        # The earliest version that can hold them.
        version=3 if rules.defers else rules.spec.head.pick({Continuous: 1, Choice: 2}),
        **described(rules.spec),
        conditions={
            condition_name(c): _Condition(weights=terms(weights), at_most=shortest_decimal(limit))
            for c, (weights, limit) in enumerate(planes)
        },
        rules=[rule(r) for r in range(len(rules))],
        otherwise="teacher" if rules.defers else None,
    )
    return _layout(file.model_dump(exclude_unset=True, exclude_none=True)) + "\n"


def from_document(document: dict[str, Any]) -> RuleSet:
    file = _File.model_validate(document)
    spec, conditions = file.spec, list(file.conditions)
    lines = len(conditions) + len(file.rules) * len(spec.actions)
    owners = [r for r, rule in enumerate(file.rules) for _ in rule.when]
    if lines * len(spec.features) + len(owners) * len(conditions) > _MAX_NUMBERS:
        raise OrcaidError(
            f"with its zeros, it holds more than the limit of {_MAX_NUMBERS:,} numbers"
        )
    if negated := [name for name in conditions if name.startswith("not ")]:
        raise OrcaidError(f"at conditions.{negated[0]}: a name cannot start with 'not '")

    def clause(literals: list[str], at: str) -> list[float]:
        signs = {
            text.removeprefix("not "): -1 if text.startswith("not ") else 1 for text in literals
        }
        if len(signs) < len(literals):
            raise OrcaidError(f"at {at}: a clause names one condition twice")
        return dense(signs, conditions, "condition", at)

    weights = [
        dense(condition.weights, spec.feature_names, "feature", f"conditions.{name}")
        for name, condition in file.conditions.items()
    ]
    clauses, gains, offsets = [], [], []
    for r, rule in enumerate(file.rules):
        heads = _heads(rule, spec, place("rules", r, "then"))
        clauses += [clause(literals, place("rules", r, "when")) for literals in rule.when]
        gains.append(
            [dense(h.weights, spec.feature_names, "feature", at) for at, h in heads.items()]
        )
        offsets.append([head.offset for head in heads.values()])
    return RuleSet(
        weights=jnp.array(weights, jnp.float32).reshape(len(conditions), len(spec.features)),
        thresholds=jnp.array([c.at_most for c in file.conditions.values()], jnp.float32),
        clauses=jnp.array(clauses, jnp.int8),
        rule_of_clause=jnp.array(owners),
        gains=jnp.array(gains, jnp.float32),
        offsets=jnp.array(offsets, jnp.float32),
        shares=jnp.asarray(np.array([rule.share for rule in file.rules], np.float32)),
        defers=file.otherwise is not None,
        spec=spec,
    )


def _heads(rule: _Rule, spec: Spec, at: str) -> dict[str, _Head]:
    """Every action's formula, by its place in the file."""
    complete = isinstance(rule.then, dict) and set(rule.then) == set(spec.action_names)
    if not (complete or spec.discrete):
        raise OrcaidError(f"at {at}: expected the actions {list(spec.action_names)}")
    if not rule.then:
        raise OrcaidError(f"at {at}: name an action, or give scores")
    given = {rule.then: _Head(offset=1)} if isinstance(rule.then, str) else rule.then
    heads = zip(spec.action_names, dense(given, spec.action_names, "action", at), strict=True)
    return {f"{at}.{name}": head or _Head() for name, head in heads}


def _layout(value: Any, indent: str = "") -> str:
    """JSON with each short part on one line, so that a condition reads as one."""
    flat = json.dumps(value, ensure_ascii=False)
    if len(indent + flat) <= _LINE_WIDTH or not isinstance(value, dict | list):
        return flat
    inner = indent + "  "
    if isinstance(value, dict):
        parts = [f"{_layout(name)}: {_layout(part, inner)}" for name, part in value.items()]
    else:
        parts = [_layout(part, inner) for part in value]
    return f"{flat[0]}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{flat[-1]}"
