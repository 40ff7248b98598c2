"""What to tell a user about a result."""

import contextlib
import dataclasses
from typing import Any

import orcaid_jax as ox

SHORTFALL = "The rules fall well short of the teacher."
CHECK_THE_TASK = (
    "If they were made for this task and teacher, distil again with a larger --max-size, "
    "or try `orcaid finetune`."
)
# Of the teacher's return.
_TOLERATED_LOSS = 0.1
# Rules whose error is this many times higher on their own states have left the teacher's.
_DRIFT = 2


def why_chosen(run: ox.Run) -> str:
    """For the default recipe with no size budget."""
    if run.keeps_return and run.keeps_fidelity:
        return "the smallest model that kept the teacher's return and most of the best fidelity"
    return "the best model found; none kept the teacher's return and most of the best fidelity"


def falls_short(report: ox.Report) -> bool:
    teacher = report.teacher_return
    return teacher is not None and teacher - report.mean_return > _TOLERATED_LOSS * abs(teacher)


def remedies(rules: Any, report: ox.Report, student: Any, method: ox.Method) -> str:
    """The shortfall, and what to try, most promising first."""
    steps = []
    if isinstance(method, ox.Paper):
        steps.append("--method orcaid, which learns from all the states that the rules visit")
    if not isinstance(student, ox.ObliqueTree):
        steps.append("--student oblique")
    if student.max_size is not None:
        steps.append(f"--max-size {2 * student.max_size}, or no --max-size")
    if isinstance(rules, ox.RuleSet) and len(rules) > 2**student.max_depth / 2:
        with contextlib.suppress(ox.OrcaidError):  # it is as deep as a tree may be
            dataclasses.replace(student, max_depth=student.max_depth + 1).checked(rules.spec)
            steps.append(f"--max-depth {student.max_depth + 1}, which allows twice the rules")
    figures = report.as_dict()
    drifts = figures["error_on_own_states"] > _DRIFT * figures["error_on_teacher_states"]
    steps.append(
        "another --seed" + ", since these rules drift to states that they fit badly" * drifts
    )
    if isinstance(rules, ox.RuleSet):
        steps.append("`orcaid finetune`, which trades fidelity for return")
    return "\n  ".join([f"{SHORTFALL} Try:", *steps])
