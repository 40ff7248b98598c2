"""JAX's persistent compilation cache, kept in repair."""

import contextlib
import glob
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs

import orcaid_jax as ox

_FAILURE = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


@contextlib.contextmanager
def compilation_cache() -> Iterator[None]:
    """A kill or a full disk cuts an entry short, and JAX never replaces one. So it goes here.

    JAX warns before it compiles and writes anew. It names the function, and not the entry.
    """
    folder = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    if folder is None:
        folder = platformdirs.user_cache_dir("orcaid_jax")
        jax.config.update("jax_compilation_cache_dir", folder)
    # A run is many small programs, and JAX keeps only those that took a second to compile.
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # On CPU, XLA logs pages of false alarms about machine features whenever the cache is hit.
    jax.config.update("jax_logging_level", os.environ.get("JAX_LOGGING_LEVEL", "CRITICAL"))
    show = warnings.showwarning

    def repair(message: Any, category: Any, *place: Any, **more: Any) -> None:
        if not (failure := re.match(_FAILURE, str(message))):
            return show(message, category, *place, **more)
        with contextlib.suppress(OSError):
            for entry in Path(folder).glob(f"{glob.escape(failure[2])}-*-cache"):
                entry.unlink(missing_ok=True)
        if failure[1] == "writing":
            line = f"Cannot write to the cache in {folder}, so the next run will compile again."
            show(ox.OrcaidWarning(line), ox.OrcaidWarning, *place, **more)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _FAILURE)
        warnings.showwarning = repair
        yield
