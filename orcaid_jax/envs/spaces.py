"""Gymnasium's and gymnax's spaces, which share their names and attributes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.layout import Layout, Part
from orcaid_jax.core.spec import MAX_WIDTH, UNBOUNDED, Spec, variables
from orcaid_jax.envs.tasks import describe

MASK = "action_mask"  # by convention, in an observation or an info dict


def describe_spaces(task: str | None, seen: Any, taken: Any) -> tuple[Spec, Layout | None]:
    """The layout is None if the observation is one array of numbers."""
    discrete = _is(taken, "Discrete") and not getattr(taken, "start", 0)
    if not discrete and not (_is(taken, "Box") and np.dtype(taken.dtype).kind == "f"):
        raise OrcaidError(
            f"the environment's actions are {type(taken).__name__}; only continuous actions in one "
            "array (a Box space) and one choice (a Discrete space that starts at 0) are supported"
        )
    actions = int(taken.n) if discrete else math.prod(taken.shape)
    bounds = UNBOUNDED if discrete else (taken.low, taken.high)
    if actions > MAX_WIDTH:
        raise OrcaidError(f"the task has {actions:,} actions, and the limit is {MAX_WIDTH:,}")
    if _is(seen, "Box"):
        widths = _checked(math.prod(seen.shape)), actions
        spec = describe(task, widths, (seen.low, seen.high), bounds)
        return replace(spec, discrete=discrete), None
    parts = list(_parts(seen, ()))
    masks = [part for part in parts if discrete and part.path == (MASK,)]
    others = Layout(tuple(part for part in parts if part not in masks))
    spec = Spec(others.features, variables("action", actions, bounds=bounds), discrete=discrete)
    if masks and len(masks[0].features) != actions:
        raise OrcaidError(
            f"the observation's {MASK} must hold one flag for each of {actions} actions"
        )
    return spec.with_mask() if masks else spec, Layout((*others.parts, *masks))


def _parts(space: Any, path: tuple[str | int, ...]) -> Iterator[Part]:
    if _is(space, "Dict", "Tuple"):
        inner = space.spaces
        for step, part in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
            yield from _parts(part, (*path, step))
    elif _is(space, "Box", "MultiBinary"):
        _checked(math.prod(space.shape))
        binary = _is(space, "MultiBinary")
        bounds = (0, 1) if binary else (space.low, space.high)
        yield Part.of_numbers(path, tuple(space.shape), bounds, binary)
    elif _is(space, "Discrete", "MultiDiscrete"):
        counts = space.n if _is(space, "Discrete") else space.nvec
        _checked(int(np.sum(counts)))
        yield Part.of_categories(path, counts, getattr(space, "start", 0))
    else:
        raise OrcaidError(
            f"the environment's observations hold a {type(space).__name__} space; only Box, "
            "Discrete, MultiDiscrete and MultiBinary, and a Dict or Tuple of them, are supported"
        )


def _is(space: Any, *kinds: str) -> bool:
    return any(ancestor.__name__ in kinds for ancestor in type(space).__mro__)


def _checked(width: int) -> int:
    if width > MAX_WIDTH:
        raise OrcaidError(
            f"the observation has {width:,} features or more, and the limit is {MAX_WIDTH:,}; "
            "use the task's state, not an image"
        )
    return width
