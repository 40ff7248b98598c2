"""Running a grid in parts that fit the devices. All parts share one compiled program."""

import functools
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Int

from orcaid_jax.core.devices import on_host
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import stack, take
from orcaid_jax.core.run import Run
from orcaid_jax.imitation.loop import run_loop, scanned
from orcaid_jax.sweeps.grid import Grid

AXIS = "orcaid_cases"
_WIDEST, _MOST_THREADS = 256, 16


def parts(grid: Grid, mesh: Mesh, batch: int | None, done: int) -> Iterator[Run]:
    """The runs from case `done` on, in order, on the host."""
    if not grid.on_device:
        for case in range(done, len(grid)):
            yield on_host(stack([run_loop(grid.problem(case))]))
        return
    width, threads = lanes(len(grid), mesh, batch)
    while done < len(grid):
        try:
            for part in _in_order(grid, mesh, width, threads, done):
                done += len(part.chosen)
                yield part
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            if width * threads == 1 or mesh.is_multi_process:  # hosts could not agree to try again
                raise OrcaidError(
                    f"a device has too little memory for batch={width * threads}; lower that, or "
                    "the method's steps and episodes"
                ) from error
            width, threads = -(-width // 2), -(-threads // 2)


def all_at_once(grid: Grid, mesh: Mesh, batch: int | None) -> Run:
    """Under `jit`, where Python cannot loop over the parts."""
    size = mesh.size * lanes(len(grid), mesh, batch)[0]
    starts = jnp.arange(0, len(grid), size, dtype=jnp.int32)
    runs = jax.lax.map(lambda start: _part(grid, start, mesh, size // mesh.size), starts)
    return jax.tree.map(lambda x: x.reshape(len(starts) * size, *x.shape[2:])[: len(grid)], runs)


def lanes(cases: int, mesh: Mesh, batch: int | None) -> tuple[int, int]:
    """How many runs a device vmaps, and how many such parts are under way at a time."""
    each = -(-cases // mesh.size)
    if mesh.devices[0].platform != "cpu":
        return -(-each // -(-each // (batch or _WIDEST))), 1
    # Under vmap, loops wait for their slowest run and both sides of a branch run. That is all cost
    # on a CPU, where one run keeps little more than one core busy.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # These releases hang if every core is waiting in a batched LAPACK call.
    spare = (0, 10) <= jax.__version_info__ < (0, 12)
    threads = min((cores or 1) - spare, batch or _MOST_THREADS, each)
    return 1, max(threads, 1) if mesh.size == 1 else 1


def _in_order(grid: Grid, mesh: Mesh, width: int, threads: int, done: int) -> Iterator[Run]:
    grid, size = on_host(grid), mesh.size * width
    program = _part.lower(grid, np.int32(0), mesh, width).compile()

    def run(start: int) -> Run:
        runs = on_host(jax.block_until_ready(program(grid, np.int32(start))))
        return take(runs, slice(len(grid) - start))

    if threads == 1:
        yield from map(run, range(done, len(grid), size))
        return
    pool, waiting = ThreadPoolExecutor(threads), deque[Future[Run]]()
    try:
        waiting.extend(pool.submit(run, start) for start in range(done, len(grid), size))
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _part(grid: Grid, start: Int[Array, ""], mesh: Mesh, width: int) -> Run:
    """`shard_map` goes around `vmap`, so that no device's loops wait for another's."""

    def on_one_device(grid: Grid, cases: Int[Array, "width"]) -> Run:
        if width == 1:
            return stack([scanned(grid.problem(cases[0]))])
        return jax.vmap(lambda case: scanned(grid.problem(case)))(cases)

    cases = jnp.minimum(start + jnp.arange(mesh.size * width, dtype=jnp.int32), len(grid) - 1)
    shared, own = PartitionSpec(), PartitionSpec(AXIS)
    return jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(shared, own), out_specs=own, check_vma=False
    )(grid, cases)
