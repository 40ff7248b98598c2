"""A simulator with the wrappers around it, whichever library they come from."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orcaid_jax.envs.failures import batched

_STOCK = "brax.", "gymnax.", "jaxmarl.", "orcaid_jax.envs.mountain_car"
_ONE_COPY = (
    "one of its copies, such as envs[0], the one inside that wrapper, or the factory that makes "
    "them as module:factory. The statistics of a normalising wrapper go to the teacher, as its "
    "normalizer"
)
_UNWRAPPED = "create it without batch_size, and without training.wrap or a randomization_fn"
# Of Gymnasium, Stable-Baselines3, PureJaxRL and brax, each with its remedy.
_BATCHING = {
    "VectorEnv": _ONE_COPY,
    "VecEnv": _ONE_COPY,
    "NormalizeVecObservation": _ONE_COPY,
    "NormalizeVecReward": _ONE_COPY,
    "VmapWrapper": _UNWRAPPED,
    "DomainRandomizationVmapWrapper": _UNWRAPPED,
}


@dataclass(frozen=True)
class Snapshot:
    """Equal to an earlier one of the same simulator, unless the user has set an attribute since."""

    identities: tuple[int, ...]
    held: list[Any] = field(compare=False)  # so that no identity is used again

    @classmethod
    def of(cls, simulator: Any) -> "Snapshot":
        held = [simulator, *(x for layer in layers(simulator) for x in attributes(layer).values())]
        return cls(tuple(map(id, held)), held)

    @functools.lru_cache  # noqa: B019
    def copy(self) -> Any:
        """One for all equal snapshots, since `jit` knows a simulator by its identity."""
        return copied(self.held[0])


def attributes(layer: Any) -> dict[str, Any]:
    """Its own, and none that `__getattr__` forwards."""
    return vars(layer) if type(layer).__dictoffset__ else {}


def is_a(thing: Any, *names: str) -> bool:
    """By the names of its classes, so that their libraries need not be there."""
    return any(kind.__name__ in names for kind in type(thing).__mro__)


def layers(simulator: Any) -> list[Any]:
    """It, and then each environment that it holds, from the outside in."""
    found = [simulator]
    for layer in found:
        for value in attributes(layer).values():
            is_env = all(callable(getattr(value, name, None)) for name in ("reset", "step"))
            if is_env and not isinstance(value, type) and all(value is not x for x in found):
                found.append(value)
    return found


def is_stock(*parts: Any) -> bool:
    """Whether these are all their libraries' own, so that it is known what they do."""
    return all(type(part).__module__.startswith(_STOCK) for part in parts)


def copied(simulator: Any) -> Any:
    """Shallow copies that wrap each other. They catch stored tracers, and miss `jit`'s cache."""
    plain = list(filter(_is_plain, layers(simulator)))
    # `copy.copy` would recurse for ever in a wrapper's `__getattr__`.
    copies = {id(layer): object.__new__(type(layer)) for layer in plain}
    for layer in plain:
        for name, value in vars(layer).items():
            # JAX would take an array that it has once converted to float32 to be the same still.
            value = value.copy() if isinstance(value, np.ndarray) else value
            vars(copies[id(layer)])[name] = copies.get(id(value), value)
    return copies.get(id(simulator), simulator)


def _is_plain(layer: Any) -> bool:
    """Whether `vars` holds all that it has."""
    kind: Any = type(layer)
    has_slots = any(vars(ancestor).get("__slots__") for ancestor in kind.__mro__)
    return kind.__new__ is object.__new__ and kind.__dictoffset__ and not has_slots


def refuse_batched(*parts: Any) -> None:
    for part in parts:
        for name, remedy in _BATCHING.items():
            if is_a(part, name):
                raise batched(f"by {type(part).__name__}", remedy)


def episode_limits(simulator: Any) -> list[int]:
    """In steps, of each of brax's `EpisodeWrapper`s."""
    wrappers = (layer for layer in layers(simulator) if is_a(layer, "EpisodeWrapper"))
    return [-(-wrapper.episode_length // wrapper.action_repeat) for wrapper in wrappers]
