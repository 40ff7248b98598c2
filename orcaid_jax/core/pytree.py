"""Frozen dataclasses that are JAX pytrees."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, Bool

from orcaid_jax.core.errors import OrcaidError

T = TypeVar("T")


class StructureError(OrcaidError):
    """A pytree that the loop carries has changed its structure, a shape or a type."""


def static(**options: Any) -> Any:
    """A field that sets a shape or selects code. Changing it recompiles.

    Example:
        >>> @ox.pytree
        ... class Ridge:
        ...     penalty: float = 0.1
        ...     degree: int = ox.static(default=2)
        >>> jax.tree.leaves(Ridge())
        [0.1]
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make a frozen dataclass whose fields are traced, but for those marked `static`.

    Example:
        >>> @ox.pytree
        ... class Gains:
        ...     kp: float
        >>> jax.grad(lambda gains: gains.kp**2)(Gains(3.0)).kp.item()
        6.0
    """
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def select(condition: Bool[ArrayLike, ""], if_true: T, if_false: T) -> T:
    """`jnp.where` over two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def take(batch: T, index: Any) -> T:
    """Index the leading axis of every array in a pytree."""
    return jax.tree.map(lambda leaf: leaf[index], batch)


def stack(entries: list[T]) -> T:
    """Join pytrees of one structure along a new leading axis."""
    return jax.tree.map(lambda *parts: jnp.stack(parts), *entries)


def put(batch: T, index: Any, entry: T) -> T:
    """Set one place on the leading axis of every array in a pytree."""
    return jax.tree.map(lambda leaf, new: leaf.at[index].set(new), batch, entry)


def vmap_in_blocks(function: Callable[[Any], T], batch: Any, most: int) -> T:
    """`vmap` over at most `most` at a time. Blocks are equal, since a rest would compile again."""
    count = len(jax.tree.leaves(batch)[0])
    blocks = max(-(-count // most), 1)
    size = -(-count // blocks)
    padded = jax.tree.map(lambda x: jnp.concatenate([x, x[: -count % blocks]]), batch)
    split = jax.tree.map(lambda x: x.reshape(blocks, size, *x.shape[1:]), padded)
    results = jax.lax.map(jax.vmap(function), split)
    return jax.tree.map(lambda x: x.reshape(blocks * size, *x.shape[2:])[:count], results)


def check_like(wanted: Any, given: Any, name: str, rule: str) -> None:
    """Raise on the first place where `given`, which is called `name`, differs in shape or type."""
    old, new = (
        {
            jax.tree_util.keystr(path): f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}"
            for path, leaf in jax.tree.leaves_with_path(tree)
        }
        for tree in (wanted, given)
    )
    for path in old | new:
        if (was := old.get(path)) != (now := new.get(path)):
            raise StructureError(f"{rule}, but {name}{path} was {was} and is now {now}")
    if jax.tree.structure(wanted) != jax.tree.structure(given):  # type: ignore[operator]
        raise StructureError(f"{rule}, but {name} has another class or other static fields")


def is_traced(tree: Any) -> bool:
    """Whether any leaf is abstract, as under `jit` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def under_jit() -> bool:
    """Whether a program is being traced, in which even a constant is abstract."""
    return is_traced(jnp.zeros(()))
