"""A sweep's runs, and their table."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array

from orcaid_jax.core.errors import OrcaidError, Status
from orcaid_jax.core.pytree import is_traced, pytree, take
from orcaid_jax.core.run import Run
from orcaid_jax.core.tree import Tree
from orcaid_jax.evaluation.report import Report
from orcaid_jax.rules.simplify import rule_count

# A table's columns from fresh episodes, and the figures of a report that they hold.
_EVALUATED = {
    "test_return": "mean_return",
    "test_teacher_return": "teacher_return",
    "return_ratio": "return_ratio",
    "error_on_teacher_states": "error_on_teacher_states",
    "error_on_own_states": "error_on_own_states",
    "test_win_rate": "win_rate",
}


@pytree
class Sweep(Run):
    """What `sweep` returns: a `Run` whose fields have a leading axis. `runs[i]` is one of them.

    Attributes:
        cases: A dict of arrays with an entry for each run: the indices of its `teacher` and its
            `seed`, and the value of each swept setting.
        report: With `episodes=`, a `Report` on fresh episodes, with the same leading axis.
    """

    cases: dict[str, Array]
    report: Report | None = None

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, place: int) -> Run:
        if isinstance(place, slice):
            raise OrcaidError("take one run at a time, or loop over them")
        runs = Run(*(getattr(self, field.name) for field in dataclasses.fields(Run)))
        return take(runs, range(len(self))[place])

    @np.errstate(invalid="ignore")  # a failed teacher's return is infinite
    def table(self) -> dict[str, np.ndarray]:
        """Columns for `pandas.DataFrame`, with a row for each run. A failed run's figures are NaN.

        `rules` counts a tree's rules. `mean_return` and `fidelity` are from the episodes that chose
        each model, and so flatter it. `test_return` and all after it are from the `report`.
        """
        if is_traced(self):
            raise OrcaidError("a sweep's table is made on the host: call it outside jit")
        runs, rows = jax.device_get(self), np.arange(len(self))
        chosen, fine = take(runs.history, (rows, runs.chosen)), runs.status == 0
        counts = np.full(len(runs), np.nan)
        if isinstance(runs.policy, Tree):
            counts[fine] = [rule_count(take(runs.policy, row)) for row in rows[fine]]
        figures = {
            "size": chosen.size,
            "rules": counts,
            "mean_return": runs.teacher_return + chosen.gap,
            "teacher_return": runs.teacher_return,
            "standard_error": chosen.standard_error,
            "fidelity": chosen.fidelity,
        }
        figures |= {"win_rate": chosen.win_rate} if runs.history.win_rate.any() else {}
        status = runs.status
        if (report := runs.report) is not None:
            status = report.status  # the run's own, or else that of its evaluation
            tested = {name: getattr(report, figure) for name, figure in _EVALUATED.items()}
            figures |= {n: np.where(status, np.nan, x) for n, x in tested.items() if x is not None}
        names = sorted(runs.cases, key=lambda name: (name != "teacher", name == "seed"))
        return (
            {name: np.asarray(runs.cases[name]) for name in names}
            | {"status": np.array([Status(code).name for code in status.tolist()])}
            | {name: np.where(fine, column, np.nan) for name, column in figures.items()}
        )

    def __str__(self) -> str:
        columns = [
            [name, *(cell if isinstance(cell, str) else f"{cell:.5g}" for cell in cells)]
            for name, cells in self.table().items()
        ]
        padded = ([cell.rjust(max(map(len, column))) for cell in column] for column in columns)
        return "\n".join("  ".join(row) for row in zip(*padded, strict=True))
