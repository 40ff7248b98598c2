"""Numbered states of a long run, kept by Orbax under a name that only the same run has."""

import hashlib
import re
import shutil
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from orcaid_jax.core.devices import as_numpy
from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.policy import Actor, TracedPolicy, fingerprint, leaf_bytes
from orcaid_jax.core.pytree import T
from orcaid_jax.envs.rollout import rollout, runs_on_device

_NAME = re.compile(r"run-[0-9a-f]{16}")


def run_name(env: Env, teachers: list[Actor], settings: Any) -> str:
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
        if isinstance(teacher, TracedPolicy):
            digest.update(teacher.program.fingerprint)
            arrays.append(teacher)
    for leaf in jax.tree.leaves(arrays):
        digest.update(leaf_bytes(leaf))
    return f"run-{digest.hexdigest()[:16]}"


class Checkpoints:
    """Where several processes share a run, all read, and the first one writes."""

    def __init__(self, folder: PathLike, name: str, shared: bool) -> None:
        import orbax.checkpoint as ocp  # slow to import

        if "://" in str(folder):
            raise OrcaidError(f"checkpoints go in a folder, not at {folder}; mount it as one")
        self.folder = Path(folder).resolve() / name
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.folder.touch()
        except OSError as error:
            raise OrcaidError(f"cannot keep checkpoints in {folder}: {error.strerror}") from error
        process = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
        self.orbax = ocp.Checkpointer(handler, multiprocessing_options=alone)
        self.shared, self.writes = shared, not shared or process == 0
        # One that was cut short has a suffix.
        self.steps = sorted(
            int(path.name) for path in self.folder.iterdir() if path.name.isdecimal()
        )
        if shared:
            seen = multihost_utils.process_allgather(np.int32(max(self.steps, default=0)))
            if seen.min() != seen.max():
                raise OrcaidError(
                    f"the checkpoint folder {folder} must be one that all hosts share"
                )

    def save(self, step: int, state: Any, *, drop_earlier: bool = False) -> None:
        """Earlier ones go only once this one is whole."""
        # As one array: Orbax is slow for each, and refuses empty ones.
        packed = b"".join(map(leaf_bytes, jax.tree.leaves(as_numpy(state))))
        if self.writes:
            self.orbax.save(
                self.folder / str(step), {"state": np.frombuffer(packed, np.uint8)}, force=True
            )
            for old in self.steps if drop_earlier else ():
                shutil.rmtree(self.folder / str(old))
        self.steps = [step] if drop_earlier else [*self.steps, step]

    def restore(self, step: int, like: T) -> T:
        """`like` gives the shapes."""
        leaves, structure = jax.tree.flatten(like)
        *cuts, size = np.cumsum([leaf.size * leaf.dtype.itemsize for leaf in leaves])
        try:
            packed = self.orbax.restore(
                self.folder / str(step), {"state": np.zeros(size, np.uint8)}
            )
        except Exception as error:  # Orbax and TensorStore fail in many ways
            cause = f"the checkpoint is damaged ({type(error).__name__})"
            raise OrcaidError(f"{cause}; delete {self.folder} to start again") from error
        pieces = zip(np.split(packed["state"], cuts), leaves, strict=True)
        return jax.tree.unflatten(
            structure, [x.copy().view(leaf.dtype).reshape(leaf.shape) for x, leaf in pieces]
        )


def discard_latest(folder: PathLike) -> None:
    """Remove the checkpoint that was last in use, and the folder unless it holds anything else."""
    folder = Path(folder)
    runs = (path for path in folder.iterdir() if _NAME.fullmatch(path.name))
    shutil.rmtree(max(runs, key=lambda path: path.stat().st_mtime_ns))
    if not any(folder.iterdir()):
        folder.rmdir()
