"""Features and actions, from Gymnasium's or gymnax's spaces, or from an observation itself."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.layout import Layout, Part
from orcaid_jax.core.spec import MAX_WIDTH, UNBOUNDED, Spec, Variable, variables
from orcaid_jax.envs.tasks import named
from orcaid_jax.envs.wrappers import is_a

MASK = "action_mask"  # by convention, in an observation or an info dict
_KINDS = "Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple"


def describe_spaces(task: str | None, seen: Any, taken: Any) -> tuple[Spec, Layout | None]:
    """The layout is None if the observation is one array of numbers."""
    discrete = _kind(taken) == "Discrete" and not getattr(taken, "start", 0)
    floats = np.dtype(getattr(taken, "dtype", float)).kind == "f"
    if not discrete and not (_kind(taken) == "Box" and floats):
        raise OrcaidError(
            f"the environment's actions are {type(taken).__name__}; only continuous actions in one "
            "array (a Box space) and one choice (a Discrete space that starts at 0) are supported"
        )
    width = int(taken.n) if discrete else math.prod(taken.shape)
    if width > MAX_WIDTH:
        raise OrcaidError(f"the task has {width:,} actions, and the limit is {MAX_WIDTH:,}")
    actions = variables("action", width, bounds=UNBOUNDED if discrete else (taken.low, taken.high))
    if _kind(seen) != "Box":
        return _of_parts(list(_parts(seen, ())), actions, discrete)
    features = variables("feature", _checked(math.prod(seen.shape)), bounds=(seen.low, seen.high))
    return named(Spec(features, actions, discrete=discrete), task), None


def describe_observation(
    obs: Any,
    actions: tuple[Variable, ...],
    discrete: bool = False,
    names: Sequence[str] | None = None,
) -> tuple[Spec, Layout | None]:
    """Where there is no space. If `names` are those of its own entries, they set the order."""
    parts = list(_entries(obs, ()))
    if not parts:
        raise OrcaidError(f"the observation is {obs!r}; make reset and observe return their result")
    if all(isinstance(step, int) for part in parts for step in part.path):
        features = variables("feature", sum(len(part.features) for part in parts))
        layout = Layout(tuple(parts)) if parts[0].path else None
        return Spec(features, actions, discrete=discrete), layout
    if sorted(map(str, names or ())) == sorted(v.name for part in parts for v in part.features):
        parts.sort(key=lambda part: list(names or ()).index(part.features[0].name))
    spec, layout = _of_parts(parts, actions, discrete)
    return spec, layout if isinstance(obs, Mapping) else replace(layout, record=type(obs))


def _of_parts(
    parts: list[Part], actions: tuple[Variable, ...], discrete: bool
) -> tuple[Spec, Layout]:
    masks = [part for part in parts if discrete and part.path == (MASK,)]
    others = Layout(tuple(part for part in parts if part not in masks))
    spec = Spec(others.features, actions, discrete=discrete)
    if masks and len(masks[0].features) != len(actions):
        raise OrcaidError(
            f"the observation's {MASK} must hold one flag for each of {len(actions)} actions"
        )
    return spec.with_mask() if masks else spec, Layout((*others.parts, *masks))


def _entries(obs: Any, path: tuple[str | int, ...]) -> Iterator[Part]:
    if isinstance(obs, Mapping):  # in its own order, where JAX would sort it
        for step, entry in obs.items():
            yield from _entries(entry, (*path, step))
    elif not jax.tree_util.all_leaves([obs]):
        for (key,), entry in jax.tree.leaves_with_path(obs, is_leaf=lambda x: x is not obs):
            yield from _entries(entry, (*path, *(getattr(key, k) for k in key.__match_args__)))
    else:
        dtype = np.dtype(type(obs)) if isinstance(obs, int | float) else getattr(obs, "dtype", None)
        if getattr(dtype, "kind", "O") not in "biuf":
            raise OrcaidError(
                f"the observation holds a {dtype or type(obs).__name__}; build it from numbers and "
                "arrays, or give observe= to pick them from the state"
            )
        shape, binary = getattr(obs, "shape", ()), str(dtype) == "bool"
        _checked(math.prod(shape))
        yield Part.of_numbers(path, shape, (0, 1) if binary else UNBOUNDED, binary)


def _parts(space: Any, path: tuple[str | int, ...]) -> Iterator[Part]:
    kind = _kind(space)
    if kind in ("Dict", "Tuple"):
        inner = space.spaces
        for step, part in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
            yield from _parts(part, (*path, step))
    elif kind in ("Box", "MultiBinary"):
        _checked(math.prod(space.shape))
        binary = kind == "MultiBinary"
        bounds = (0, 1) if binary else (space.low, space.high)
        yield Part.of_numbers(path, tuple(space.shape), bounds, binary)
    elif kind in ("Discrete", "MultiDiscrete"):
        counts = space.n if kind == "Discrete" else space.nvec
        _checked(int(np.sum(counts)))
        yield Part.of_categories(path, counts, getattr(space, "start", 0))
    else:
        raise OrcaidError(
            f"the environment's observations hold a {type(space).__name__} space; only Box, "
            "Discrete, MultiDiscrete and MultiBinary, and a Dict or Tuple of them, are supported"
        )


def _kind(space: Any) -> str | None:
    """By its class, or else by the attributes that both libraries give that class."""
    if known := [kind for kind in _KINDS if is_a(space, kind)]:
        return known[0]
    return "Box" if hasattr(space, "low") else "Discrete" if hasattr(space, "n") else None


def _checked(width: int) -> int:
    if width > MAX_WIDTH:
        raise OrcaidError(
            f"the observation has {width:,} features or more, and the limit is {MAX_WIDTH:,}; "
            "use the task's state, not an image"
        )
    return width
