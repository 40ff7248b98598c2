"""Running a grid in parts that fit the devices. All parts share one compiled program."""

import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Int

from orcaid_jax.core.devices import as_numpy
from orcaid_jax.core.errors import OrcaidError, OrcaidWarning, Status
from orcaid_jax.core.pytree import stack, take
from orcaid_jax.sweeps.grid import Case, SharedInputs

AXIS = "orcaid_cases"
_WIDEST, _MOST_THREADS = 256, 16
Result = Any  # a `Run`, or an `Evaluation`'s `Report`


def parts(
    common: SharedInputs, cases: Case, mesh: Mesh, batch: int | None, done: int
) -> Iterator[Result]:
    """The runs from case `done` on, in order, on the host."""
    count = len(cases.seed)
    if not common.on_device:
        for case in range(done, count):
            yield as_numpy(stack([_on_its_own(common, take(cases, case), case)]))
        return
    width, threads = concurrency(count, mesh, batch)
    common, cases = as_numpy((common, cases))
    while done < count:
        try:
            for part in _in_order(common, take(cases, slice(done, None)), mesh, width, threads):
                done += len(part.status)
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


def _on_its_own(common: SharedInputs, case: Case, place: int) -> Result:
    """Code on the host can raise, where a compiled program only sets a status."""
    try:
        return common.run(case)
    except Exception as error:
        warnings.warn(f"Run {place} failed: {error!r}", OrcaidWarning, stacklevel=4)
        return common.failed(case, jnp.int32(Status.RAISED))


def all_at_once(common: SharedInputs, cases: Case, mesh: Mesh, batch: int | None) -> Result:
    """Under `jit`, where Python cannot loop over the parts."""
    count = len(cases.seed)
    places = _places(count, mesh.size * concurrency(count, mesh, batch)[0])
    runs = jax.lax.map(lambda part: _part(common, part, mesh), take(cases, places))
    return jax.tree.map(lambda x: x.reshape(places.size, *x.shape[2:])[:count], runs)


def concurrency(cases: int, mesh: Mesh, batch: int | None) -> tuple[int, int]:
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


def _places(count: int, size: int) -> Int[np.ndarray, "parts size"]:
    """The last case repeats to fill the last part."""
    return np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)


def _in_order(
    common: SharedInputs, cases: Case, mesh: Mesh, width: int, threads: int
) -> Iterator[Result]:
    places = _places(len(cases.seed), mesh.size * width)
    program = _part.lower(common, take(cases, places[0]), mesh).compile()

    def run(part: Int[np.ndarray, "size"]) -> Result:
        runs = as_numpy(jax.block_until_ready(program(common, take(cases, part))))
        return take(runs, slice(part[-1] - part[0] + 1))

    if threads == 1:
        yield from map(run, places)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(run, places)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@jax.jit(static_argnames="mesh")
def _part(common: SharedInputs, cases: Case, mesh: Mesh) -> Result:
    """`shard_map` goes around `vmap`, so that no device's loops wait for another's."""

    def on_one_device(common: SharedInputs, cases: Case) -> Result:
        if len(cases.seed) == 1:
            return stack([common.run(take(cases, 0))])
        return jax.vmap(common.run)(cases)

    shared, own = PartitionSpec(), PartitionSpec(AXIS)
    return jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(shared, own), out_specs=own, check_vma=False
    )(common, cases)
