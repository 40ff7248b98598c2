"""How an observation of several parts, or of categories, becomes one vector of named features."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.spec import Variable, variables


@dataclass(frozen=True)
class Part:
    """One array of an observation."""

    path: tuple[str | int, ...]  # the keys and places that lead to it
    shape: tuple[int, ...]
    features: tuple[Variable, ...]
    choices: tuple[range, ...] = ()  # for each entry, if they are categories

    @classmethod
    def of_numbers(
        cls, path: tuple[str | int, ...], shape: tuple[int, ...], bounds: Any, binary: bool = False
    ) -> "Part":
        names = _entry_names(path, shape)
        flags = names if binary else ()
        return cls(path, shape, variables("feature", len(names), names, bounds, flags))

    @classmethod
    def of_categories(cls, path: tuple[str | int, ...], counts: Any, starts: Any) -> "Part":
        counts, starts = np.broadcast_arrays(counts, starts)
        choices = tuple(map(range, starts.ravel(), (starts + counts).ravel()))
        entries = zip(_entry_names(path, counts.shape), choices, strict=True)
        flags = (Variable(f"{name}={v}", 0, 1, True) for name, values in entries for v in values)
        return cls(path, counts.shape, tuple(flags), choices)

    def flatten(self, xp: Any, obs: Any) -> Float[ArrayLike, "F"]:
        try:
            for step in self.path:
                named = isinstance(step, str) and not isinstance(obs, Mapping)
                obs = getattr(obs, str(step)) if named else obs[step]
            values = xp.asarray(obs, np.float32).reshape(math.prod(self.shape))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise OrcaidError(
                f"the environment's observation has no {_name(self.path)} of shape {self.shape}, "
                "as its space or its first observation has"
            ) from error
        if not self.choices:
            return values
        hot = [values[i] == np.array(choice) for i, choice in enumerate(self.choices)]
        return xp.concatenate(hot).astype(np.float32)

    def unflatten(self, features: Any) -> Any:
        if self.choices:
            owner = np.repeat(np.arange(len(self.choices)), list(map(len, self.choices)))
            values = np.concatenate(self.choices)[:, None] * np.eye(len(self.choices))[owner]
            features = (features @ np.float32(values)).round().astype(np.int32)
        return features.reshape(self.shape)


@dataclass(frozen=True)
class Layout:
    """Parts follow each other in the order of their space, and categories become one-hot."""

    parts: tuple[Part, ...]
    record: type | None = None  # the named tuple or dataclass that holds them, in place of a dict

    @property
    def features(self) -> tuple[Variable, ...]:
        return tuple(feature for part in self.parts for feature in part.features)

    @property
    def is_dict(self) -> bool:
        return all(part.path and isinstance(part.path[0], str) for part in self.parts)

    def flatten(self, xp: Any, obs: Any) -> Float[ArrayLike, "F"]:
        return xp.concatenate([part.flatten(xp, obs) for part in self.parts])

    def unflatten(self, features: Float[Any, "F"]) -> Any:
        """Of a dict or a record. A tuple inside it comes back as a dict by place."""
        whole: dict[Any, Any] = {}
        for part in self.parts:
            own, features = features[: len(part.features)], features[len(part.features) :]
            inner = whole
            for step in part.path[:-1]:
                inner = inner.setdefault(step, {})
            inner[part.path[-1]] = part.unflatten(own)
        return whole if self.record is None else self.record(**whole)

    def places(self, entries: tuple[str, ...]) -> list[int]:
        """Where the features of these entries of a dict lie, in that order."""
        owners = [part.path[0] for part in self.parts for _ in part.features]
        if not set(owners) >= set(entries):
            raise OrcaidError(
                f"the teacher takes the entries {list(entries)}, but the observation has "
                f"{list(dict.fromkeys(owners))}; use the task that it was trained on"
            )
        return [i for entry in entries for i, owner in enumerate(owners) if owner == entry]


def _name(path: tuple[str | int, ...]) -> str:
    name = "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in path)
    return name[1:] if name.startswith(".") else f"x{name}"


def _entry_names(path: tuple[str | int, ...], shape: tuple[int, ...]) -> list[str]:
    size = math.prod(shape)
    return [_name(path if size == 1 else (*path, i)) for i in range(size)]
