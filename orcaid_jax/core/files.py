"""Reading users' files: limits on their size, and failures that name the file."""

import contextlib
import importlib
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import IO

import numpy as np

from orcaid_jax.core.errors import OrcaidError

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
    try:
        with zipfile.ZipFile(file) as opened:
            check_size(sum(member.file_size for member in opened.infolist()), limit)
            yield opened
    except _DAMAGE as error:
        raise OrcaidError(
            f"it is not a whole {kind} file ({error}); download or save it again"
        ) from error


@contextlib.contextmanager
def npz_arrays(path: Path, limit: int) -> Iterator[Mapping[str, np.ndarray]]:
    with archive(path, ".npz", limit) as opened:
        yield _Arrays(opened)


@dataclass(eq=False)
class _Arrays(Mapping[str, np.ndarray]):
    """Each is read when it is asked for, so one that nothing needs does no harm."""

    opened: zipfile.ZipFile

    def __iter__(self) -> Iterator[str]:
        return (name[:-4] for name in self.opened.namelist() if name.endswith(".npy"))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        return f"{name}.npy" in self.opened.namelist()

    def __getitem__(self, name: str) -> np.ndarray:
        try:
            with self.opened.open(f"{name}.npy") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, MemoryError) as error:
            raise OrcaidError(
                f"{name} holds Python objects, or is damaged; save it with .astype(float) or "
                ".astype(str)"
            ) from error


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
