"""Sharing one computation's rows and episodes among devices. With one device, nothing changes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec

from orcaid_jax.core.errors import Interrupted, OrcaidError
from orcaid_jax.core.pytree import T, is_traced, take, under_jit

Devices = Sequence[Any]

_ROWS = "orcaid_rows"


def mesh_of(devices: Devices, axis: str) -> Mesh:
    listed = list(devices) if isinstance(devices, Sequence | np.ndarray) else []
    if not listed or not all(isinstance(device, jax.Device) for device in listed):
        raise OrcaidError(f"devices must be a list such as jax.devices(), not {devices!r}")
    if len(set(listed)) < len(listed):
        raise OrcaidError("a device is listed twice in devices")
    return Mesh(np.array(listed), (axis,))


def shared_by(devices: Devices | None, compute: Callable[[], T]) -> T:
    """All that `compute` compiles spreads its rows over these devices.

    The result comes back to the default device, so that any later call can take it.
    """
    if devices is None:
        return compute()
    if under_jit():
        raise OrcaidError("devices= cannot be given under jit; call it outside")
    try:
        with jax.set_mesh(mesh_of(devices, _ROWS)):
            result = compute()
    except Interrupted as stop:
        raise Interrupted(jax.device_put(as_numpy(stop.run))) from None
    return result if is_traced(result) else jax.device_put(as_numpy(result))


def is_placed(tree: Any) -> bool:
    """Whether a mesh or these arrays fix the devices. Shapes alone then do not name a program."""
    committed = (getattr(leaf, "committed", False) for leaf in jax.tree.leaves(tree))
    return not jax.sharding.get_abstract_mesh().empty or any(committed)


def spans_hosts() -> bool:
    """Whether other processes share the rows."""
    return _shards() > 1 and jax.sharding.get_mesh().is_multi_process


def sharded(rows: T) -> T:
    """From here on, the compiler works on each device's rows apart and adds up what they give.

    What came before is worked out whole. Fits scale their rows first, since a search would turn
    the last bit of a mean into another split.
    """
    if _shards() == 1:
        return rows
    whole = jax.lax.with_sharding_constraint(rows, PartitionSpec())
    return jax.lax.with_sharding_constraint(whole, PartitionSpec(_ROWS))


def by_shard(function: Callable[..., T], rows: Any, *whole: Any) -> T:
    """Apply a function to each device's rows, and give all its results, joined, to each.

    Rows repeat at the end to make equal parts. After the rows, the function gets flags for the real
    ones, and then all of `whole`. It must close over no array.
    """
    count, shards = len(jax.tree.leaves(rows)[0]), _shards()
    if shards == 1:
        return function(rows, jnp.ones(count, bool), *whole)
    spare, spec = np.arange(-count % shards) % count, PartitionSpec(_ROWS)
    padded = jax.tree.map(lambda leaf: jnp.concatenate([leaf, leaf[spare]]), rows)
    specs = spec, spec, *[PartitionSpec()] * len(whole)
    each = jax.shard_map(function, in_specs=specs, out_specs=spec, check_vma=False)
    results = each(padded, jnp.arange(count + len(spare)) < count, *whole)
    return jax.lax.with_sharding_constraint(results, PartitionSpec())


def from_first_device(tree: T) -> T:
    """The first device's copy. GPUs add in no fixed order, and all must take the same branches."""
    if _shards() == 1:
        return tree

    def first(own: T) -> T:
        return take(jax.lax.all_gather(own, _ROWS), 0)

    everywhere = PartitionSpec()
    return jax.shard_map(first, in_specs=everywhere, out_specs=everywhere, check_vma=False)(tree)


def as_numpy(tree: T) -> T:
    """As NumPy arrays, whichever devices and hosts hold the parts."""

    def whole(leaf: Any) -> np.ndarray:
        if isinstance(leaf, jax.Array) and not (
            leaf.is_fully_addressable or leaf.is_fully_replicated
        ):
            return multihost_utils.process_allgather(leaf, tiled=True)
        return np.asarray(leaf)

    return jax.tree.map(whole, tree)


def _shards() -> int:
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[_ROWS] if _ROWS in mesh.auto_axes else 1
