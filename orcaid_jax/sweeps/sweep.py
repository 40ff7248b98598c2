"""Seeds, settings and teachers in one compiled program, on all devices."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from orcaid_jax.core.devices import Devices, mesh_of
from orcaid_jax.core.errors import Interrupted, OrcaidError, Status
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.method import Method
from orcaid_jax.core.progress import Progress, ignore_progress
from orcaid_jax.core.pytree import is_traced, pytree, take, under_jit
from orcaid_jax.core.run import Run
from orcaid_jax.core.settings import check_count
from orcaid_jax.core.student import Student
from orcaid_jax.envs import make
from orcaid_jax.loop.checkpoints import Checkpoints, run_name
from orcaid_jax.loop.running import run_shapes
from orcaid_jax.recipes import recipe
from orcaid_jax.sweeps.grid import MAX_CASES, Case, grid, teachers_of
from orcaid_jax.sweeps.parts import AXIS, all_at_once, parts
from orcaid_jax.teachers.masks import task_for


@pytree
class Sweep(Run):
    """What `sweep` returns: a `Run` whose fields have a leading axis. `runs[i]` is one of them.

    Attributes:
        cases: For each run, the places of its `teacher` and its `seed`, and each swept setting.
    """

    cases: dict[str, Array]

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, place: int) -> Run:
        if isinstance(place, slice):
            raise OrcaidError("take one run at a time, or loop over them")
        return take(Run(**_fields(self)), range(len(self))[place])

    @np.errstate(invalid="ignore")  # a failed teacher's return is infinite
    def table(self) -> dict[str, np.ndarray]:
        """Columns for `pandas.DataFrame`, with a row for each run. A failed run's figures are NaN.

        They are from the episodes that chose each model, and so flatter it.
        """
        runs, rows = jax.device_get(self), np.arange(len(self))
        chosen, fine = take(runs.history, (rows, runs.chosen)), runs.status == 0
        figures = {
            "size": chosen.size,
            "mean_return": runs.teacher_return + chosen.gap,
            "teacher_return": runs.teacher_return,
            "standard_error": chosen.standard_error,
            "fidelity": chosen.fidelity,
        }
        figures |= {"win_rate": chosen.win_rate} if runs.history.win_rate.any() else {}
        names = sorted(runs.cases, key=lambda name: (name != "teacher", name == "seed"))
        return (
            {name: np.asarray(runs.cases[name]) for name in names}
            | {"status": np.array([Status(code).name for code in runs.status.tolist()])}
            | {name: np.where(fine, column, np.nan) for name, column in figures.items()}
        )

    def __str__(self) -> str:
        columns = [
            [name, *(cell if isinstance(cell, str) else f"{cell:.5g}" for cell in cells)]
            for name, cells in self.table().items()
        ]
        padded = ([cell.rjust(max(map(len, column))) for cell in column] for column in columns)
        return "\n".join("  ".join(row) for row in zip(*padded, strict=True))


def sweep(
    keys: PRNGKeyArray,
    env: Any,
    teacher: Any,
    student: Student | None = None,
    method: Method | None = None,
    *,
    stacked: bool = False,
    devices: Devices | None = None,
    batch: int | None = None,
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
) -> Sweep:
    """Distil every combination of teachers, settings and keys, in that order of nesting.

    A failed run has its own `status`, and spoils no other. With a Gymnasium task or a teacher
    that JAX cannot trace, the runs take turns on the host.

    Args:
        keys: One for each seed. Each run is that which `distill` gives for its key.
        env: An environment, or anything that `ox.envs.make` takes.
        teacher: One teacher, or a list of several that differ only in their arrays.
        student: As for `distill`, but any traced setting may be a list of values.
        method: Likewise.
        stacked: The teacher is a pytree whose arrays have a leading axis of teachers.
        devices: Where to run. By default all, on every host of `jax.distributed`.
        batch: The most runs at a time on each device. By default 256, and fewer on a CPU.
        checkpoint: A folder that keeps finished runs. The same call then goes on from them.
        progress: Called with (runs done, runs in all).

    Raises:
        Interrupted: On Ctrl-C. Its `run` has the runs that were finished.
    """
    env = task_for(make(env), *(teacher if isinstance(teacher, list | tuple) else [teacher]))
    teachers = teachers_of(teacher, env, stacked)
    common, cases = grid(keys, env, teachers, *recipe(env, student, method))
    mesh = mesh_of(jax.devices() if devices is None else devices, AXIS)
    if batch is not None:
        check_count("batch", batch, 1, MAX_CASES)
    if is_traced((common, cases)) or under_jit():
        if checkpoint is not None or progress is not None or not common.on_device:
            raise OrcaidError(
                "under jit, sweep needs a JAX task and teacher, and takes no checkpoint or progress"
            )
        return _labelled(all_at_once(common, cases, mesh, batch), cases)

    store, finished = None, []
    if checkpoint is not None:
        name = run_name(env, teachers, (cases, common.student, common.method))
        store = Checkpoints(checkpoint, name, mesh.is_multi_process)
        finished = list(_restored(store, run_shapes(*common.problem(take(cases, 0)))))
    done, report = (
        sum(len(part.chosen) for part in finished),
        progress or ignore_progress,
    )
    try:
        report(done, len(cases.seed))
        for part in parts(common, cases, mesh, batch, done):
            finished.append(part)
            if store is not None:
                store.save(done, part)
            done += len(part.chosen)
            report(done, len(cases.seed))
    except KeyboardInterrupt:
        if finished:
            raise Interrupted(_joined(finished, cases)) from None
        raise KeyboardInterrupt from None  # not a single run's, which has no table
    return _joined(finished, cases)


def _restored(store: Checkpoints, like: Run) -> Iterator[Run]:
    """A part's number is the count of runs before it, so sweeps with other batches may mix."""
    done = 0
    while (part := store.load(done, like)) is not None:
        yield part
        done += len(part.chosen)


def _joined(finished: list[Run], cases: Case) -> Sweep:
    runs = jax.tree.map(lambda *arrays: np.concatenate(arrays), *finished)
    return _labelled(jax.device_put(runs), cases)


def _labelled(runs: Run, cases: Case) -> Sweep:
    return Sweep(**_fields(runs), cases=take(cases.labels, slice(len(runs.chosen))))


def _fields(run: Run) -> dict[str, Any]:
    return {field.name: getattr(run, field.name) for field in dataclasses.fields(Run)}
