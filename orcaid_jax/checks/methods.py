"""The contract of a method."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from orcaid_jax.checks.clauses import Faults, clause, enforce
from orcaid_jax.checks.tasks import HORIZON, Guessing, labelled, teacher
from orcaid_jax.core.dataset import MAX_ROWS
from orcaid_jax.core.method import Method, Plan
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.settings import as_settings, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import Student
from orcaid_jax.loop.distiller import Distiller
from orcaid_jax.loop.state import LoopState
from orcaid_jax.loop.training import memory_and_plan
from orcaid_jax.recipes import distiller
from orcaid_jax.students import AxisTree

_REMEDIES = {
    "traces": "Write its functions in jax.numpy, with jnp.where for `if`, and declare settings "
    "that set shapes with ox.static(). The default init calls update with a memory of None.",
    "structure": "A scan carries them from round to round.",
    "capacity": "Return more from capacity, or keep fewer rows with info.data.first(count).",
    "order": "Keep real rows first, as ox.Dataset.empty(capacity, spec).append(rows) does.",
    "rows": "Give each fit some rows, all finite, with no negative weight.",
    "labels": "Put new or moved states in queries, so that the teacher labels them.",
    "start": "Name a round below info.round, or leave it as None.",
    "teacher_share": "Return a probability.",
    "extra_rollouts": "Ask for 0 batches of a model that is not fitted yet.",
    "select": "Return one integer, a round in which history.played is true.",
}


def check_method(
    method: Method, student: Student | None = None, *, kinds: Sequence[str] | None = None
) -> None:
    """Run a method on small made-up tasks, and raise if it breaks its contract with the loop.

    Args:
        method: A method. All its rounds are run, so small settings are quicker.
        student: What it fits. By default a small `AxisTree`.
        kinds: Which of "continuous", "discrete" and "masked" actions to try. By default all that
            its `checked` accepts.

    Raises:
        OrcaidError: It names each broken clause, and how to mend it.

    Example:
        >>> ox.check_method(ox.Dagger(rounds=2, samples=200), kinds=["continuous"])
    """
    student = AxisTree(max_depth=2, bins=8) if student is None else student
    enforce(as_settings(method, Method, "Orcaid"), kinds, partial(_faults, student), _REMEDIES)


@pytree
class _Watched:
    """Stands in for a method, and hands each of its plans to `note`."""

    method: Method
    note: Callable[[Plan], None] = static()

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.method, name)
        return partial(self._noted, member) if name in ("init", "update") else member

    def _noted(self, plan: Callable[..., Any], *arguments: Any) -> Any:
        answer, info = plan(*arguments), arguments[-2]
        jax.debug.callback(self.note, memory_and_plan(answer, info.data)[1])
        return answer


def _faults(student: Student, method: Method, spec: Spec) -> Faults:
    plans: list[Plan] = []
    loop = distiller(Guessing(spec, HORIZON, None, None), partial(teacher, spec), student, method)
    loop = replace(loop, method=_Watched(method, lambda plan: plans.append(plan)))  # type: ignore[arg-type]
    with clause("traces"):
        check_count("capacity", method.capacity(loop.student), 1, MAX_ROWS)
        state, samples = loop.init(jax.random.key(0)), 0
        while not state.finished:
            jax.effects_barrier()
            yield from _plan_faults(plans.pop(), state, int(state.samples) - samples)
            yield from _rollout_faults(method, state)
            samples, (state, _) = int(state.samples), loop.step(state)
            yield from _selection_faults(loop, state)
        if not state.round:
            yield "rows", "it finished before the first fit"


def _plan_faults(plan: Plan, state: LoopState, added: int) -> Faults:
    data, spec = jax.device_get(state.data), state.history.policy.spec
    real, kept, round = data.weight > 0, np.asarray(plan.data.weight) > 0, int(state.round)
    if kept[kept.sum() :].any():
        yield "order", f"round {round}'s plan.data has padding before real rows, which get lost"
    if (wanted := kept.sum() + added) > len(real):
        yield "capacity", f"round {round} plans {wanted} rows, and all beyond {len(real)} get lost"
    weights = [rows.weight for rows in (plan.data, plan.labelled, plan.queries) if rows is not None]
    if not real.any():
        yield "rows", f"round {round} is fitted to none"
    elif not all(np.isfinite(x).all() for x in jax.tree.leaves(data)):
        yield "rows", f"round {round}'s data holds a NaN or an infinity"
    elif not (np.concatenate(weights) >= 0).all():
        yield "rows", f"round {round}'s plan holds a weight that is negative or NaN"
    # One that differs may be a tie between two scores, which rounding has turned.
    elif np.mean(np.abs(labelled(spec, data.obs).target - data.target)[real] > 1e-2) > 1e-3:
        yield "labels", f"in round {round}, some targets are not the teacher's actions"
    if not 0 <= state.start < max(round, 1):
        yield "start", f"round {round} starts from round {state.start}"


def _rollout_faults(method: Method, state: LoopState) -> Faults:
    share = method.teacher_share(state.round + 1)
    if np.ndim(share) or not 0 <= share <= 1:  # type: ignore[operator]
        yield "teacher_share", f"it is {share} in round {state.round + 1}"
    for request in method.extra_rollouts(state.memory, state.round, state.teacher.batches):
        round, plays = jnp.asarray(request.round), jnp.logical_or(request.batches, request.fills)
        if (plays & ((round < 0) | (round > state.round))).any():
            yield "extra_rollouts", f"round {state.round} asks for the model of round {round}"


def _selection_faults(loop: Distiller, state: LoopState) -> Faults:
    """After each round, since a run can be stopped there."""
    winner = np.asarray(_select(loop.method, loop.student, state))
    played = np.flatnonzero(state.history.played)
    if played.size and (winner.ndim or winner.dtype.kind not in "iu" or winner not in played):
        yield "select", f"it gave {winner} when rounds {played.tolist()} had played"


@jax.jit
def _select(method: Method, student: Student, state: LoopState) -> Any:
    return method.select(state.memory, state.history, student)
