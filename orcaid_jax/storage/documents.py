"""What the JSON formats share: limits, the description of a task, and errors that name a place."""

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.pytree import T
from orcaid_jax.core.spec import Spec, Variable, choices

MAX_BYTES = 2**27
_PLAINER = {
    "missing": "it is missing",
    "extra_forbidden": "there is no such key; check its spelling",
    "model_type": "it should be an object, {...}",
    "float_type": "it should be a number, with a decimal point and no quotes",
}

Number = Annotated[float, Field(ge=-3.4e38, le=3.4e38, allow_inf_nan=False)]


class Part(BaseModel, strict=True, extra="forbid"):
    pass


class _Action(Part):
    name: str
    low: Number | None = None
    high: Number | None = None


class _Feature(_Action):
    binary: bool = False


class Document(Part):
    format: str
    version: int
    discrete: bool = False
    masked: bool = False
    features: list[_Feature]
    actions: list[_Action]

    @property
    def spec(self) -> Spec:
        def variable(part: _Action) -> Variable:
            low = -math.inf if part.low is None else part.low
            high = math.inf if part.high is None else part.high
            return Variable(part.name, low, high, isinstance(part, _Feature) and part.binary)

        features, actions = (tuple(map(variable, part)) for part in (self.features, self.actions))
        return Spec(features, actions, discrete=self.discrete, masked=self.masked)


def described(spec: Spec) -> dict[str, Any]:
    def entry(v: Variable) -> dict[str, Any]:
        bounds = {"low": v.low, "high": v.high}
        known = {k: bound for k, bound in bounds.items() if math.isfinite(bound)}
        return {"name": v.name} | known | ({"binary": True} if v.binary else {})

    kinds = {kind: True for kind in ("discrete", "masked") if getattr(spec, kind)}
    return kinds | {
        "features": [*map(entry, spec.features)],
        "actions": [*map(entry, spec.actions)],
    }


def read(
    path: PathLike,
    readers: dict[str, tuple[int, Callable[[dict[str, Any]], T]]],
    what: str = "rules",
) -> T:
    """`readers` has each format's newest version, and the function that reads its documents."""
    try:
        document = _json(Path(path))
        if not isinstance(document, dict) or document.get("format") not in list(readers):
            raise OrcaidError(
                f'it is not a file of {what}, which has "format": "{next(iter(readers))}"'
            )
        newest, reader = readers[document["format"]]
        if isinstance(version := document.get("version"), int) and version > newest:
            raise OrcaidError(
                f"its format version {version} is newer than {newest}; upgrade orcaid_jax"
            )
        return reader(document)
    except ValidationError as error:
        first = error.errors()[0]
        steps = (step for step in first["loc"] if not str(step).startswith("<"))  # tags of unions
        cause = f"at {place(*steps)}: {_PLAINER.get(first['type'], first['msg'])}"
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        cause = f"it is not valid JSON ({error})"
    except OSError as error:
        cause = str(error.strerror)
    except ValueError as error:
        cause = str(error)
    raise OrcaidError(f"cannot load the {what} {path}: {cause}")


def place(*steps: str | int) -> str:
    """Entries of lists count from 1, as printed rules do: rules.1.then is in Rule 1."""
    return ".".join(str(step + 1 if isinstance(step, int) else step) for step in steps)


def dense(values: dict[str, Any], names: Sequence[str], kind: str, at: str) -> list[Any]:
    if unknown := values.keys() - names:
        raise OrcaidError(f"at {at}: there is no {kind} named {min(unknown)!r}; {choices(names)}")
    return [values.get(name, 0) for name in names]


def _json(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise OrcaidError("it is larger than the limit of 128 MiB")
    return json.loads(content, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, uses in Counter(name for name, _ in pairs).items():
        if uses > 1:
            raise OrcaidError(f"the key {name!r} occurs {uses} times in one object")
    return dict(pairs)
