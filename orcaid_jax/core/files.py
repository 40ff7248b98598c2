"""Reading users' files: limits on their size, and failures that name the file."""

import contextlib
import importlib
import os
import sys
import zipfile
import zlib
from collections import UserDict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import IO

import numpy as np

from orcaid_jax.core.errors import OrcaidError, refusing

PathLike = str | os.PathLike[str]
GIB = 2**30
# What a cut or corrupt archive raises, wherever the damage lies.
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError


@contextlib.contextmanager
def reading(what: str, path: PathLike) -> Iterator[None]:
    """Put the file's name in front of whatever goes wrong with it."""
    try:
        yield
    except (OrcaidError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise OrcaidError(f"cannot load the {what} {path}: {cause}") from error


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise OrcaidError(f"it holds more than the limit of {limit // GIB} GiB")


@contextlib.contextmanager
def archive(file: Path | IO[bytes], kind: str, limit: int) -> Iterator[zipfile.ZipFile]:
    damaged = f"it is not a whole {kind} file ({{cause}}); download or save it again"
    with refusing(damaged, *_DAMAGE), zipfile.ZipFile(file) as opened:
        check_size(sum(member.file_size for member in opened.infolist()), limit)
        yield opened


@contextlib.contextmanager
def npz_arrays(path: Path, limit: int) -> Iterator[Mapping[str, np.ndarray]]:
    with archive(path, ".npz", limit) as opened:
        names = (name for name in opened.namelist() if name.endswith(".npy"))
        yield _Arrays({name.removesuffix(".npy"): partial(opened.open, name) for name in names})


class _Arrays(UserDict):
    """Each is read when it is asked for, so one that nothing needs does no harm."""

    def __getitem__(self, name: str) -> np.ndarray:
        fault = "holds Python objects, or is damaged; save it with .astype(float) or .astype(str)"
        with refusing(f"{name} {fault}", ValueError, MemoryError), self.data[name]() as file:
            return np.lib.format.read_array(file, allow_pickle=False)


def optional_import(module: str, extra: str) -> ModuleType:
    # Some libraries print when imported, and standard output is for results. JaxMARL also resets
    # both streams to the original ones.
    original, sys.__stdout__ = sys.__stdout__, sys.__stderr__  # type: ignore[misc]
    try:
        with contextlib.redirect_stdout(sys.stderr), contextlib.redirect_stderr(sys.stderr):
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise OrcaidError(
            f"{error.name} is not installed; install orcaid_jax with its [{extra}] extra"
        ) from error
    finally:
        sys.__stdout__ = original  # type: ignore[misc]
