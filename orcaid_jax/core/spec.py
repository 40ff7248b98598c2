"""The names and bounds of a task's features and actions."""

import functools
import math
from collections import Counter
from collections.abc import Collection, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.heads import Choice, Continuous, Head, MaskedChoice
from orcaid_jax.core.settings import check_count

MAX_WIDTH = 1024
# Simulators write "no bound" as the largest float32 as often as infinity.
_NO_BOUND = 1e30
_LISTED = 30  # names, in a message

Bounds = tuple[ArrayLike | Sequence[float], ArrayLike | Sequence[float]]
UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Variable:
    """One feature or action."""

    name: str
    low: float = -math.inf
    high: float = math.inf
    binary: bool = False


@dataclass(frozen=True)
class Spec:
    """The names and bounds of what a policy sees and does. Hashable, so static under `jit`.

    Attributes:
        features: Each has a `name`, bounds `low` and `high`, and may be `binary`.
        actions: The same for each entry of a continuous action, or for each discrete one.
        excluded: The names of features that the teacher sees, and no student.
        discrete: One of the actions is chosen, by its index.
        masked: The last features are flags, one for each action, that it is legal.
        mask_ignored: The task has such flags, but its teacher was trained without a mask.

    Example:
        >>> spec = ox.Spec.of(["gap", "speed"], ["brake", "coast"], discrete=True, masked=True)
        >>> spec.feature_names
        ('gap', 'speed', 'can_brake', 'can_coast')
    """

    features: tuple[Variable, ...]
    actions: tuple[Variable, ...]
    excluded: frozenset[str] = frozenset()
    discrete: bool = False
    masked: bool = False
    mask_ignored: bool = field(default=False, compare=False, repr=False)

    @classmethod
    def of(
        cls,
        features: int | Sequence[str],
        actions: int | Sequence[str],
        action_bounds: Bounds = UNBOUNDED,
        *,
        discrete: bool = False,
        masked: bool = False,
    ) -> "Spec":
        """From counts or lists of names. With `masked`, the flags are added to the features."""

        def group(kind: str, given: Any, bounds: Bounds) -> tuple[Variable, ...]:
            if isinstance(given, Collection) and not isinstance(given, str):
                return variables(kind, len(given), list(given), bounds)
            check_count(f"{kind}s, if not a list of names,", given, 1, MAX_WIDTH)
            return variables(kind, given, None, bounds)

        seen, done = group("feature", features, UNBOUNDED), group("action", actions, action_bounds)
        spec = cls(seen, done, discrete=discrete)
        return spec.with_mask() if masked else spec

    def __post_init__(self) -> None:
        _check("feature", self.features)
        _check("action", self.actions)
        if unknown := self.excluded - set(self.feature_names):
            raise OrcaidError(
                f"there is no feature {min(unknown)!r} to exclude; {choices(self.feature_names)}"
            )
        if self.discrete and np.isfinite(self.action_bounds).any():
            raise OrcaidError("discrete actions have no bounds")
        if self.masked and not (self.discrete and self.observed > 0):
            raise OrcaidError("a mask needs discrete actions, and other features before its flags")
        if self.masked and not self.ends_with_flags:
            raise OrcaidError(f"with a mask, the features must end with {list(self._flag_names)}")
        if flags := self.excluded & set(self.feature_names[self.observed :]):
            raise OrcaidError(
                f"{min(flags)!r} says if an action is legal, so it cannot be excluded"
            )
        if len(self.excluded) == self.observed:
            raise OrcaidError("every feature is excluded; leave at least one for the rules")

    @functools.cached_property  # a host simulator asks at every step
    def head(self) -> Head:
        """The kind of action."""
        kind = MaskedChoice if self.masked else Choice if self.discrete else Continuous
        return kind(self.action_bounds)

    def with_mask(self) -> "Spec":
        flags = (Variable(name, 0, 1, True) for name in self._flag_names)
        return replace(self, features=(*self.features, *flags), masked=True)

    def without_mask(self) -> "Spec":
        return replace(self, features=self.features[: self.observed], masked=False)

    @property
    def _flag_names(self) -> tuple[str, ...]:
        return tuple(f"can_{name}" for name in self.action_names)

    @property
    def ends_with_flags(self) -> bool:
        """Whether the last features say which actions are legal, obeyed or not."""
        before, last = self.features[: -len(self.actions)], self.feature_names[-len(self.actions) :]
        return self.discrete and bool(before) and last == self._flag_names

    @property
    def observed(self) -> int:
        """How many features come before the flags."""
        return len(self.features) - self.masked * len(self.actions)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """In the order of an observation's entries."""
        return tuple(feature.name for feature in self.features)

    @property
    def action_names(self) -> tuple[str, ...]:
        """In the order of an action's entries, or of the discrete actions' indices."""
        return tuple(action.name for action in self.actions)

    @property
    def feature_bounds(self) -> Float[np.ndarray, "2 F"]:
        """[2, F] Low and high, infinite where there is none."""
        return np.array([(v.low, v.high) for v in self.features], np.float32).T

    @property
    def action_bounds(self) -> Float[np.ndarray, "2 A"]:
        """[2, A] Low and high, infinite where there is none."""
        return np.array([(v.low, v.high) for v in self.actions], np.float32).T

    def hide_excluded(self, obs: Float[Array, "*N F"]) -> Float[Array, "*N F"]:
        """Observations [..., F] as a student sees them: an excluded feature is 0 if finite."""
        shown = np.array([name not in self.excluded for name in self.feature_names], np.float32)
        return obs * shown if self.excluded else obs

    def clip(self, action: Float[Array, "*N A"]) -> Float[Array, "*N A"]:
        """Actions [..., A], within their bounds."""
        return jnp.clip(action, *self.head.bounds)


def choices(names: Sequence[str]) -> str:
    more = ", ..." if len(names) > _LISTED else ""
    return f"the names are {', '.join(map(repr, names[:_LISTED]))}{more}"


def shortest_decimal(number: float) -> float:
    """The decimal with the fewest digits that reads back as the same float32."""
    return float(str(np.float32(number))) + 0.0


def variables(
    kind: str,
    width: int,
    names: Sequence[str] | None = None,
    bounds: Bounds = UNBOUNDED,
    binary: Sequence[str] = (),
) -> tuple[Variable, ...]:
    """Describe `width` features or actions. Unnamed ones are x0, x1, ... or a0, a1, ..."""
    if names is None:
        names = [f"{'x' if kind == 'feature' else 'a'}{i}" for i in range(width)]
    if isinstance(names, str) or len(names) != width:
        raise OrcaidError(f"expected a list of {width} {kind} names, not {names!r}")
    names = [str(name) if isinstance(name, str) else name for name in names]  # not np.str_
    if unknown := [name for name in binary if name not in names]:
        raise OrcaidError(f"binary names {unknown[0]!r}, which is not a {kind}")
    if (
        not isinstance(bounds, Sized)
        or len(bounds) != 2
        or any(np.size(side) not in (1, width) for side in bounds)
    ):
        raise OrcaidError(f"{kind} bounds must be (low, high), each one number or {width}")
    low, high = (np.broadcast_to(np.asarray(side, float).ravel(), width) for side in bounds)
    return tuple(
        Variable(name, _bound(lo), _bound(hi), name in binary)
        for name, lo, hi in zip(names, low, high, strict=True)
    )


def _bound(value: float) -> float:
    return math.copysign(math.inf, value) if abs(value) >= _NO_BOUND else shortest_decimal(value)


def _check(kind: str, group: tuple[Variable, ...]) -> None:
    if not 1 <= len(group) <= MAX_WIDTH:
        raise OrcaidError(f"there must be 1 to {MAX_WIDTH} {kind}s, not {len(group)}")
    for v in group:
        if not (isinstance(v.name, str) and v.name.strip() and v.name.isprintable()):
            raise OrcaidError(f"a {kind} name must be one line of printable text, not {v.name!r}")
        if not v.low <= v.high:
            raise OrcaidError(f"{kind} {v.name!r} has low bound {v.low} and high bound {v.high}")
    name, uses = Counter(v.name for v in group).most_common(1)[0]
    if uses > 1:
        raise OrcaidError(f"{uses} {kind}s are named {name!r}; give each its own name")
