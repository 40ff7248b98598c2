"""Seeds, settings and teachers in one compiled program, on all devices."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from orcaid_jax.core.devices import Devices, mesh_of
from orcaid_jax.core.env import Adapter
from orcaid_jax.core.errors import Interrupted, OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.method import Method
from orcaid_jax.core.progress import Progress, ignore_progress
from orcaid_jax.core.pytree import T, is_traced, take, under_jit
from orcaid_jax.core.run import Run
from orcaid_jax.core.settings import check_count
from orcaid_jax.core.student import Student
from orcaid_jax.envs import make
from orcaid_jax.evaluation.episodes import MAX_EPISODES, unpaired_on_drift
from orcaid_jax.evaluation.report import Report
from orcaid_jax.loop.checkpoints import Checkpoints, run_name
from orcaid_jax.loop.distiller import users_code
from orcaid_jax.loop.running import run_shapes
from orcaid_jax.recipes import recipe
from orcaid_jax.sweeps.grid import MAX_CASES, Case, Evaluation, grid, teachers_of
from orcaid_jax.sweeps.parts import AXIS, all_at_once, parts
from orcaid_jax.sweeps.result import Sweep
from orcaid_jax.teachers.masks import task_for


def sweep(
    keys: PRNGKeyArray,
    env: Any,
    teacher: Any,
    student: Student | None = None,
    method: Method | None = None,
    *,
    episodes: int | None = None,
    stacked: bool = False,
    devices: Devices | None = None,
    batch: int | None = None,
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
) -> Sweep:
    """Distil every combination of teachers, settings and keys, in that order of nesting.

    A failed run has its own `status`, and spoils no other. If the simulator, the teacher or the
    student runs on the host, the runs take turns.

    Args:
        keys: [S] A PRNG key for each seed. Each run is that which `distill` gives for its key.
        env: An environment, or anything that `ox.envs.make` takes.
        teacher: One teacher, or a list of several that differ only in their arrays.
        student: As for `distill`, but any traced setting may be a list of values.
        method: Likewise.
        episodes: Then evaluate each run beside its teacher on this many fresh episodes, as
            `evaluate` does with the run's key. The result's `report` and `table` have the figures.
        stacked: The teacher is a pytree whose arrays have a leading axis of teachers.
        devices: Where to run. By default all, on every host of `jax.distributed`.
        batch: The most runs at a time on each device. By default 256, and fewer on a CPU.
        checkpoint: A folder that keeps finished runs. The same call then goes on from them.
        progress: Called with (runs done, runs in all).

    Raises:
        Interrupted: On Ctrl-C. Its `run` has the runs that were finished.

    Example:
        >>> keys, teacher = jax.random.split(jax.random.key(0), 2), ox.teachers.load("pendulum")
        >>> recipe = ox.Svm(cost=[0.01, 1.0], steps=5), ox.Dagger(rounds=2, samples=300, episodes=4)
        >>> runs = ox.sweep(keys, "gymnax:Pendulum-v1", teacher, *recipe, episodes=8)
        >>> runs.table()["seed"].tolist(), runs.report.return_ratio.shape
        ([0, 1, 0, 1], (4,))
    """
    env = task_for(make(env), *(teacher if isinstance(teacher, list | tuple) else [teacher]))
    teachers = teachers_of(teacher, env, stacked)
    common, cases = grid(keys, env, teachers, *recipe(env, student, method))
    mesh = mesh_of(jax.devices() if devices is None else devices, AXIS)
    if batch is not None:
        check_count("batch", batch, 1, MAX_CASES)
    if episodes is not None:
        check_count("episodes", episodes, 1, MAX_EPISODES)
    traced = is_traced((common, cases)) or under_jit()

    def evaluated(runs: Sweep) -> Sweep:
        if episodes is None:
            return runs

        def reports(env: Adapter) -> Report:
            test = Evaluation(**vars(replace(common, env=env)), episodes=episodes)
            job = test, cases._replace(model=runs.policy), mesh, batch
            return all_at_once(*job) if traced else _joined(parts(*job, 0))

        return replace(runs, report=unpaired_on_drift(env, reports))

    if traced:
        if checkpoint is not None or progress is not None or not common.on_device:
            raise OrcaidError(
                "under jit, sweep needs a JAX task and teacher, and takes no checkpoint or progress"
            )
        return evaluated(_labelled(all_at_once(common, cases, mesh, batch), cases))

    store, finished, done, progress = None, [], 0, progress or ignore_progress
    if checkpoint is not None:
        first = common.problem(take(cases, 0))
        name = run_name(env, teachers, (cases, common.student, common.method, users_code(*first)))
        store = Checkpoints(checkpoint, name, mesh.is_multi_process)
        like = run_shapes(*first)
        # A part's number is the count of runs before it, so sweeps with other batches may mix.
        while (part := store.load(done, like)) is not None:
            finished.append(part)
            done += len(part.chosen)
    try:
        progress(done, len(cases.seed))
        for part in parts(common, cases, mesh, batch, done):
            finished.append(part)
            if store is not None:
                store.save(done, part)
            done += len(part.chosen)
            progress(done, len(cases.seed))
        return evaluated(_labelled(_joined(finished), cases))
    except KeyboardInterrupt:
        if finished:
            raise Interrupted(_labelled(_joined(finished), cases)) from None
        raise KeyboardInterrupt from None  # not a single run's, which has no table


def _joined(results: Iterable[T]) -> T:
    return jax.device_put(jax.tree.map(lambda *arrays: np.concatenate(arrays), *results))


def _labelled(runs: Run, cases: Case) -> Sweep:
    return Sweep(**vars(runs), cases=take(cases.labels, slice(len(runs.chosen))))
