"""Rules as JSON, in the format of docs/rules.md."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import jax.numpy as jnp
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.spec import Spec, Variable, choices, shortest_decimal
from orcaid_jax.io.atomic import write_text
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.simplify import simplify
from orcaid_jax.rules.text import condition_name, literal

FORMAT, VERSION = "orcaid-rules", 1
_MAX_BYTES = 2**27
_MAX_ENTRIES = 1024
_MAX_NUMBERS = 2**25  # with the zeros that a file leaves out
_LINE_WIDTH = 100

_PLAINER = {
    "missing": "it is missing",
    "extra_forbidden": "there is no such key; check its spelling",
    "model_type": "it should be an object, {...}",
    "float_type": "it should be a number, with a decimal point and no quotes",
}

_Number = Annotated[float, Field(ge=-3.4e38, le=3.4e38, allow_inf_nan=False)]


class _Part(BaseModel, strict=True, extra="forbid"):
    pass


class _Action(_Part):
    name: str
    low: _Number | None = None
    high: _Number | None = None


class _Feature(_Action):
    binary: bool = False


class _Condition(_Part):
    weights: dict[str, _Number]
    at_most: _Number


class _Head(_Part):
    weights: dict[str, _Number] = {}
    offset: _Number = 0


class _Rule(_Part):
    share: Annotated[float, Field(ge=0, le=1)] | None = None
    when: Annotated[list[list[str]], Field(min_length=1, max_length=_MAX_ENTRIES)]
    then: dict[str, _Head]


class _File(_Part):
    format: str
    version: Literal[1]
    features: list[_Feature]
    actions: list[_Action]
    conditions: Annotated[dict[str, _Condition], Field(max_length=_MAX_ENTRIES)]
    rules: Annotated[list[_Rule], Field(min_length=1, max_length=_MAX_ENTRIES)]


def save(rules: RuleSet, path: PathLike) -> None:
    """Write rules as JSON. An existing file is replaced whole or not at all."""
    document = _document(simplify(rules)).model_dump(exclude_unset=True, exclude_none=True)
    write_text(path, _layout(document) + "\n")


def load(path: PathLike) -> RuleSet:
    """Read rules that `save` wrote. Nothing in the file is run."""
    try:
        return _rules(_File.model_validate(_read(Path(path))))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"at {_place(*first['loc'])}: {_PLAINER.get(first['type'], first['msg'])}"
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        cause = f"it is not valid JSON ({error})"
    except OSError as error:
        cause = str(error.strerror)
    except ValueError as error:
        cause = str(error)
    raise OrcaidError(f"cannot load the rules {path}: {cause}")


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise OrcaidError("it is larger than the limit of 128 MiB")
    document = json.loads(content, object_pairs_hook=_without_repeats)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise OrcaidError(f'it is not a rule file, which has "format": "{FORMAT}"')
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise OrcaidError(
            f"its format version {version} is newer than {VERSION}; upgrade orcaid_jax"
        )
    return document


def _place(*steps: str | int) -> str:
    """Entries of lists count from 1, as printed rules do: rules.1.then is in Rule 1."""
    return ".".join(str(step + 1 if isinstance(step, int) else step) for step in steps)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, uses in Counter(name for name, _ in pairs).items():
        if uses > 1:
            raise OrcaidError(f"the key {name!r} occurs {uses} times in one object")
    return dict(pairs)


def _document(rules: RuleSet) -> _File:
    def terms(weights: np.ndarray) -> dict[str, float]:
        pairs = zip(rules.spec.feature_names, weights, strict=True)
        return {name: shortest_decimal(weight) for name, weight in pairs if weight}

    def described(v: Variable) -> dict[str, Any]:
        bounds = {"low": v.low, "high": v.high}
        known = {k: bound for k, bound in bounds.items() if math.isfinite(bound)}
        return {"name": v.name} | known | ({"binary": True} if v.binary else {})

    def rule(r: int) -> _Rule:
        heads = zip(np.asarray(rules.gains[r]), np.asarray(rules.offsets[r]), strict=True)
        then = [
            _Head(weights=terms(gain), offset=shortest_decimal(offset)) for gain, offset in heads
        ]
        return _Rule(
            share=None if math.isnan(share := float(rules.shares[r])) else shortest_decimal(share),
            when=[[literal(*pair) for pair in clause] for clause in rules.literals(r)],
            then=dict(zip(rules.spec.action_names, then, strict=True)),
        )

    planes = zip(np.asarray(rules.weights), np.asarray(rules.thresholds), strict=True)
    return _File(
        format=FORMAT,
        version=1,
        features=[_Feature(**described(v)) for v in rules.spec.features],
        actions=[_Action(**described(v)) for v in rules.spec.actions],
        conditions={
            condition_name(c): _Condition(weights=terms(weights), at_most=shortest_decimal(limit))
            for c, (weights, limit) in enumerate(planes)
        },
        rules=[rule(r) for r in range(len(rules))],
    )


def _rules(file: _File) -> RuleSet:
    def variable(part: _Action) -> Variable:
        low = -math.inf if part.low is None else part.low
        high = math.inf if part.high is None else part.high
        return Variable(part.name, low, high, isinstance(part, _Feature) and part.binary)

    spec = Spec(tuple(map(variable, file.features)), tuple(map(variable, file.actions)))
    features, conditions = spec.feature_names, list(file.conditions)
    _check_size(file)
    if negated := [name for name in conditions if name.startswith("not ")]:
        raise OrcaidError(f"at conditions.{negated[0]}: a name cannot start with 'not '")

    def clause(literals: list[str], place: str) -> list[float]:
        signs = {
            text.removeprefix("not "): -1 if text.startswith("not ") else 1 for text in literals
        }
        if len(signs) < len(literals):
            raise OrcaidError(f"at {place}: a clause names one condition twice")
        return _dense(signs, conditions, "condition", place)

    weights = [
        _dense(condition.weights, features, "feature", f"conditions.{name}")
        for name, condition in file.conditions.items()
    ]
    clauses, gains, offsets = [], [], []
    for r, rule in enumerate(file.rules):
        if set(rule.then) != set(spec.action_names):
            raise OrcaidError(
                f"at {_place('rules', r)}.then: expected the actions {list(spec.action_names)}"
            )
        heads = {_place("rules", r, "then", name): rule.then[name] for name in spec.action_names}
        clauses += [clause(literals, _place("rules", r, "when")) for literals in rule.when]
        gains.append([_dense(head.weights, features, "feature", at) for at, head in heads.items()])
        offsets.append([head.offset for head in heads.values()])
    return RuleSet(
        weights=jnp.array(weights, jnp.float32).reshape(len(conditions), len(features)),
        thresholds=jnp.array([c.at_most for c in file.conditions.values()], jnp.float32),
        clauses=jnp.array(clauses, jnp.int8),
        rule_of_clause=jnp.array([r for r, rule in enumerate(file.rules) for _ in rule.when]),
        gains=jnp.array(gains, jnp.float32),
        offsets=jnp.array(offsets, jnp.float32),
        shares=jnp.asarray(np.array([rule.share for rule in file.rules], np.float32)),
        spec=spec,
    )


def _check_size(file: _File) -> None:
    lines = len(file.conditions) + len(file.rules) * len(file.actions)
    clauses = sum(len(rule.when) for rule in file.rules)
    if lines * len(file.features) + clauses * len(file.conditions) > _MAX_NUMBERS:
        raise OrcaidError(
            f"with its zeros, it holds more than the limit of {_MAX_NUMBERS:,} numbers"
        )


def _dense(values: dict[str, Any], names: Sequence[str], kind: str, place: str) -> list[float]:
    if unknown := values.keys() - names:
        raise OrcaidError(
            f"at {place}: there is no {kind} named {min(unknown)!r}; {choices(names)}"
        )
    return [values.get(name, 0) for name in names]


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
