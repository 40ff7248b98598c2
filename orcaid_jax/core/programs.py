"""Compiled programs: a bound on how many a process keeps, and compiling beside other work."""

import contextlib
import gc
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax

# A compiled fit holds some 3,000 memory maps and 100 MB. XLA crashes at Linux's 65,530 maps.
_MOST_MAPS = 30_000
_MAPS = Path("/proc/self/maps")

_not_ours = 0  # the maps that were left when all programs were last dropped
_programs = 0  # how many there were at the last look


def make_room() -> None:
    """Drop JAX's compiled programs if they crowd the process. They compile again when next used."""
    global _not_ours, _programs
    programs = len(jax.devices()[0].client.live_executables())
    if programs == _programs or not _MAPS.exists():  # reading the maps takes milliseconds
        return
    _programs = programs
    if _maps() > _MOST_MAPS + _not_ours / 2:
        jax.clear_caches()
        gc.collect()
        _not_ours = _maps()


@contextlib.contextmanager
def compiling(program: jax.stages.Lowered) -> Iterator[Future]:
    """Compile on another core during this block. The function's next call then finds it ready."""
    pool = ThreadPoolExecutor(1)
    compiled = pool.submit(program.compile)
    pool.shutdown(wait=False)
    yield compiled
    compiled.result()


def _maps() -> int:
    return _MAPS.read_bytes().count(b"\n")
