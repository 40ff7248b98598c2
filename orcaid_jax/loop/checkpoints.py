"""States of a long run, kept under a name that only the same run has."""

import hashlib
import io
import os
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from orcaid_jax.core.atomic import check_writable, write_bytes
from orcaid_jax.core.devices import as_numpy
from orcaid_jax.core.env import Adapter
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.policy import Actor, TracedPolicy
from orcaid_jax.core.pytree import T
from orcaid_jax.core.traces import fingerprint, leaf_bytes
from orcaid_jax.envs.rollout import rollout, runs_on_device

# Another run that finishes can remove a draft, the run's folder and the two above, each in turn.
_TRIES = 5


def run_name(env: Adapter, teachers: list[Actor], settings: Any) -> str:
    """It changes with the release, the task, the teachers and the settings, keys included."""
    spec = replace(env.spec, excluded=frozenset()), sorted(env.spec.excluded), env.horizon
    digest = hashlib.sha256(
        repr((version("orcaid_jax"), spec, jax.tree.structure(settings))).encode()
    )
    keys, arrays = jax.random.split(jax.random.key(0), 1), [settings, env]
    for place, teacher in enumerate(teachers):
        if not runs_on_device(env, teacher):  # such code can be known only by what it does
            arrays.append(rollout(keys, env, teacher))
        elif place == 0:  # for the task's code
            traced = jax.make_jaxpr(rollout)(keys, env, teacher)
            digest.update(fingerprint(traced.jaxpr))
            arrays.append(traced.consts)
        digest.update(getattr(teacher, "fingerprint", b""))
        if isinstance(teacher, TracedPolicy):
            arrays.append(teacher)
    for leaf in jax.tree.leaves(arrays):
        digest.update(leaf_bytes(leaf))
    return f"run-{digest.hexdigest()[:16]}"


class Checkpoints:
    """Each is one .npz file of a pytree's arrays, which is replaced whole or not at all.

    Where several processes share a run, all read, and the first one writes.
    """

    def __init__(self, folder: PathLike, name: str, shared: bool) -> None:
        if "://" in os.fspath(folder):
            raise OrcaidError(f"checkpoints go in a folder, not at {folder}; mount it as one")
        self.folder, self.shared = Path(folder).resolve() / name, shared
        self._in_folder(lambda: check_writable(self._path(0)))

    def save(self, number: int, state: Any) -> None:
        content = io.BytesIO()
        leaves = [jax.random.key_data(x) if _is_key(x) else x for x in jax.tree.leaves(state)]
        np.savez(content, *as_numpy(leaves))
        self._in_folder(lambda: write_bytes(self._path(number), content.getvalue()))

    def load(self, number: int, like: T) -> T | None:
        """None if there is none. `like` gives the structure."""
        try:
            with self._path(number).open("rb") as file, np.load(file) as arrays:
                state = jax.tree.unflatten(jax.tree.structure(like), list(arrays.values()))
            state = jax.tree.map(_restored, like, state)
        except FileNotFoundError:
            state = None
        except Exception as error:  # zipfile and NumPy fail in many ways
            cause = f"the checkpoint is damaged ({type(error).__name__})"
            raise OrcaidError(f"{cause}; delete {self.folder} to start again") from error
        if self._on_any_host(state is None) and self._on_any_host(state is not None):
            raise OrcaidError(
                f"the checkpoint folder {self.folder.parent} must be one that all hosts share"
            )
        return state

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.npz"

    def _in_folder(self, write: Callable[[], object]) -> None:
        """If the first host fails, all do: the others would wait for it for ever."""
        cause = None
        for _ in range(0 if self.shared and jax.process_index() else _TRIES):
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                write()
            except (OSError, OrcaidError) as error:
                cause = getattr(error.__cause__ or error, "strerror", error)
            else:
                cause = None
                break
        if self._on_any_host(cause is not None):
            raise OrcaidError(
                f"cannot keep a checkpoint in {self.folder.parent}: "
                f"{cause or 'the first host failed'}. Any earlier one is whole, so fix that and "
                "run again to go on, or name another checkpoint folder"
            )

    def _on_any_host(self, flag: bool) -> bool:
        return bool(multihost_utils.process_allgather(flag).any()) if self.shared else flag


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)


def _restored(like: Any, array: np.ndarray) -> Any:
    if not _is_key(like):
        return array
    impl = jax.random.key_impl(jnp.zeros_like(like))
    return jax.random.wrap_key_data(jnp.asarray(array), impl=impl)
