"""Which of a log's columns are features, and which are actions."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.dataset import MAX_ROWS
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import GIB
from orcaid_jax.core.spec import MAX_WIDTH, choices

Columns = dict[str, Float[np.ndarray, "N"]]
MAX_BYTES, _MAX_VALUES = 4 * GIB, 500_000_000


class Request(NamedTuple):
    """The names that a user gave, which tell a reader what to look for."""

    actions: list[str]
    exclude: list[str]
    discrete: bool
    weights: list[str]  # one name, or none


def roles(
    names: Sequence[str], actions: Sequence[str], exclude: Sequence[str]
) -> tuple[list[int], list[int]]:
    """The places of the features, and of the actions in the order asked for."""
    if not actions:
        raise OrcaidError("say which of its columns are the actions, as in --actions torque")
    chosen = list(dict.fromkeys(place(names, name) for name in actions))
    dropped = {names[place(names, name)] for name in exclude}
    features = [i for i, name in enumerate(names) if name not in dropped and i not in chosen]
    name, uses = Counter(names[i] for i in features + chosen).most_common(1)[0]
    if uses > 1:
        raise OrcaidError(f"{uses} columns are named {name!r}; give each its own name")
    if not 1 <= len(features) <= MAX_WIDTH:
        raise OrcaidError(f"there must be 1 to {MAX_WIDTH} features, not {len(features)}")
    return features, chosen


def check_shape(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > _MAX_VALUES:
        raise OrcaidError(
            f"it has more than the limit of {MAX_ROWS:,} rows or {_MAX_VALUES:,} values; "
            "fit a sample of its rows"
        )


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def place(names: Sequence[str], wanted: str) -> int:
    """Letter case matters only where two names differ in nothing else."""
    if wanted in names:
        return names.index(wanted)
    near = [i for i, name in enumerate(names) if folded(name) == folded(wanted)]
    if len(near) > 1:
        raise OrcaidError(
            f"{wanted!r} could be {names[near[0]]!r} or {names[near[1]]!r}; give its exact name"
        )
    if not near:
        raise OrcaidError(f"it has no column {wanted!r}; {choices(names)}")
    return near[0]
