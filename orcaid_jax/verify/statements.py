"""Linear statements about features and actions, written as the rules are printed. None is run."""

import ast
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.spec import choices, shortest_decimal
from orcaid_jax.verify.rounding import LARGEST

_LONGEST = 10_000
# The signs of right less left that a comparison asks for, and whether it is strict.
_COMPARISONS = {
    ast.LtE: ((1,), False),
    ast.Lt: ((1,), True),
    ast.GtE: ((-1,), False),
    ast.Gt: ((-1,), True),
    ast.Eq: ((1, -1), False),
}
# A row that is at least 0, and whether it must be above 0.
Inequality = tuple[Float[np.ndarray, "D+1"], bool]


def inequalities(text: str, names: Sequence[str]) -> list[Inequality]:
    """Of a text such as "-1 <= x - 2 * y <= 1 and z > 0"."""
    found = []
    for left, operator, right in _comparisons(text):
        if type(operator) not in _COMPARISONS:
            raise OrcaidError(f"in {text!r}: compare with <=, <, >=, > or ==")
        signs, strict = _COMPARISONS[type(operator)]
        try:
            with np.errstate(all="ignore"):
                row = _linear(right, names) - _linear(left, names)
        except (OrcaidError, OverflowError, RecursionError) as error:
            raise OrcaidError(f"in {text!r}: {error}") from error
        if not (np.abs(row) <= LARGEST).all():
            raise OrcaidError(f"in {text!r}: a number is too large for float32, or divided by 0")
        found += [(sign * row, strict) for sign in signs]
    return found


def allowed_actions(text: str, names: Sequence[str]) -> set[int]:
    """Of a text such as "action != left" or "action in [left, stop]"."""
    allowed = set(range(len(names)))
    for left, operator, right in _comparisons(text):
        admits, excludes = isinstance(operator, ast.Eq | ast.In), ast.NotEq | ast.NotIn
        if _name(left) != "action" or not (admits or isinstance(operator, excludes)):
            raise OrcaidError(
                f"in {text!r}: for discrete actions, write action == NAME, action != NAME "
                "or action in [NAME, NAME]"
            )
        named = list(map(_name, getattr(right, "elts", [right])))
        if unknown := [name for name in named if name not in names]:
            raise OrcaidError(f"in {text!r}: no action is named {unknown[0]!r}; {choices(names)}")
        places = set(map(names.index, named))
        allowed = allowed & places if admits else allowed - places
    return allowed


def _comparisons(text: str) -> Iterator[tuple[ast.expr, ast.cmpop, ast.expr]]:
    if not isinstance(text, str) or len(text) > _LONGEST:
        raise OrcaidError(f"a statement is a text of up to {_LONGEST:,} characters, like 'x <= 1'")
    try:
        whole = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise OrcaidError(
            f"cannot read {text!r}; write it like 0.5 * x - y <= 1, with == for equality and "
            'double quotes around a name such as "oil level"'
        ) from error
    joined = isinstance(whole, ast.BoolOp) and isinstance(whole.op, ast.And)
    for part in whole.values if joined else [whole]:  # type: ignore[attr-defined]
        if not isinstance(part, ast.Compare):
            raise OrcaidError(f"{text!r} must be one comparison, or several joined by 'and'")
        yield from zip([part.left, *part.comparators[:-1]], part.ops, part.comparators, strict=True)


def _name(node: ast.expr) -> str:
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return ast.literal_eval(node) if is_text else ast.unparse(node)


def _linear(node: ast.expr, names: Sequence[str]) -> Float[np.ndarray, "D+1"]:
    match node:
        case ast.Constant(int(value) | float(value)):
            in_full = float(np.float32(value)) == value  # as Python prints a float32
            value = shortest_decimal(value) if in_full else 1.0 * value
            return np.append(np.zeros(len(names)), value)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear(operand, names) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operator, right):
            first, second = _linear(left, names), _linear(right, names)
            match operator:
                case ast.Add():
                    return first + second
                case ast.Sub():
                    return first - second
                case ast.Mult() if not first[:-1].any():
                    return first[-1] * second
                case ast.Mult() if not second[:-1].any():
                    return first * second[-1]
                case ast.Div() if not second[:-1].any():
                    return first / second[-1]
        case ast.Name() | ast.Attribute() | ast.Subscript() | ast.Constant(str()):
            if (uses := names.count(name := _name(node))) > 1:
                raise OrcaidError(f"{name!r} names both a feature and an action; rename one")
            if not uses:
                raise OrcaidError(f"nothing here is named {name!r}; {choices(names)}")
            return np.append(np.array(names) == name, 0.0)
    raise OrcaidError(f"{ast.unparse(node)} is not linear")
