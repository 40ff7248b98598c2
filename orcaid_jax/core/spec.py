"""The names and bounds of a task's features and actions."""

import math
from collections import Counter
from collections.abc import Sequence, Sized
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError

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
    """What a policy sees and does. Hashable, so it is static under `jit`."""

    features: tuple[Variable, ...]
    actions: tuple[Variable, ...]
    excluded: frozenset[str] = frozenset()  # features that the teacher sees, and no student

    def __post_init__(self) -> None:
        _check("feature", self.features)
        _check("action", self.actions)
        if unknown := self.excluded - set(self.feature_names):
            raise OrcaidError(
                f"there is no feature {min(unknown)!r} to exclude; {choices(self.feature_names)}"
            )
        if len(self.excluded) == len(self.features):
            raise OrcaidError("every feature is excluded; leave at least one for the rules")

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(action.name for action in self.actions)

    @property
    def feature_bounds(self) -> Float[np.ndarray, "2 F"]:
        return np.array([(v.low, v.high) for v in self.features], np.float32).T

    @property
    def action_bounds(self) -> Float[np.ndarray, "2 A"]:
        return np.array([(v.low, v.high) for v in self.actions], np.float32).T

    def clip(self, action: Float[Array, "*N A"]) -> Float[Array, "*N A"]:
        low, high = self.action_bounds
        return jnp.clip(action, low, high)

    def action_error(
        self, action: Float[Array, "*N A"], target: Float[Array, "*N A"]
    ) -> Float[Array, "*N"]:
        """Mean squared difference, with actions scaled to [-1, 1]. Unbounded ones stay raw."""
        low, high = self.action_bounds
        radius = (high - low) / 2
        unit = np.where(np.isfinite(radius) & (radius > 0), radius, 1)
        return jnp.mean(((action - target) / unit) ** 2, axis=-1)

    def as_observation(self, obs: ArrayLike) -> Float[Array, "F"]:
        """Cast one observation, or say why it does not fit."""
        obs = jnp.asarray(obs, jnp.float32)
        if obs.shape != (len(self.features),):
            raise OrcaidError(
                f"the policy takes one observation of {len(self.features)} features, "
                f"not an array of shape {obs.shape}"
            )
        return obs


def choices(names: Sequence[str]) -> str:
    return f"the names are {', '.join(map(repr, names[:_LISTED]))}" + ", ..." * (
        len(names) > _LISTED
    )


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
