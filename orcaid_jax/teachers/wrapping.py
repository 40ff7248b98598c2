"""The one way in for a teacher or a policy: from what a user passes to what rollouts play."""

import functools
import itertools
import logging
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float

from orcaid_jax.core.env import Adapter
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.heads import Head
from orcaid_jax.core.layout import Layout
from orcaid_jax.core.model import Policy
from orcaid_jax.core.policy import Actor, HostPolicy, PolicyFn, as_policy
from orcaid_jax.core.pytree import is_traced, under_jit
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs.rollout import rollout, runs_on_device
from orcaid_jax.teachers.functions import Function
from orcaid_jax.teachers.loading import as_teacher
from orcaid_jax.teachers.masks import held_to_mask, ignores_mask, legal_scores, task_for
from orcaid_jax.teachers.purity import Rows, check_repeats, eagerly, probe_rows, pure_policy
from orcaid_jax.teachers.teacher import Teacher
from orcaid_jax.teachers.warnings import warn_if_held_to_mask, warn_if_unscaled

Task = TypeVar("Task", bound=Adapter | Policy)
View = Callable[[Any], Any]  # from a flat row to what a teacher is handed

_LOG = logging.getLogger("orcaid_jax.teachers")


def wrap(
    task: Task, agent: Any, role: str = "teacher", players: Sequence[Any] | None = None
) -> tuple[Task, Any]:
    """Check an agent against a task, and decide whether it runs on the device or on the host.

    Args:
        task: The environment or, where there is none, a model that was made for it.
        agent: A function, a `Teacher`, a live Stable-Baselines3 model, a `Policy`, or None.
        role: What messages call it.
        players: The task loses its mask if one of these was trained without. By default, the agent.

    Returns:
        The task as it is played, and the agent as an `Actor`, or None for None.
    """
    agent = as_teacher(agent)
    env = task_for(task, *(players or [agent])) if isinstance(task, Adapter) else None
    played: Any = env or task
    if agent is None and role == "teacher":
        return played, None
    spec, layout = played.spec, env.layout if env else None
    _check_kind(agent, spec, role)
    rows = probe_rows(held_to_mask(spec), layout)
    if isinstance(agent, Teacher):
        actor = _teacher_actor(agent, rows, spec, layout, role)
    else:
        actor = as_policy(agent, spec, role)
    if isinstance(actor, HostPolicy):
        _check_runs(actor, rows, env)
        if env and runs_on_device(env):
            _LOG.warning("Episodes run in Python, which is far slower, because %s", actor.reason)
    return played, actor


def _teacher_actor(
    teacher: Teacher, rows: Rows, spec: Spec, layout: Layout | None, role: str
) -> Actor:
    held, obeys = held_to_mask(spec), not ignores_mask(teacher, spec)
    warn_if_unscaled(teacher, spec)
    warn_if_held_to_mask(teacher, held if obeys else spec, role)
    if isinstance(teacher.network, Function):
        function = _on_rows(teacher, _function_view(teacher, rows, held, layout, role), held)
        if spec.mask_ignored and obeys:
            function = functools.partial(legal_scores, function, held)
        actor = pure_policy(function, rows, spec, role)
    else:
        spec = held if obeys else spec
        actor = as_policy(_on_rows(teacher, _file_view(teacher, spec, layout), spec), spec, role)
    if not isinstance(actor, HostPolicy):
        return actor
    runtime = getattr(teacher.network, "runtime", None)
    reason = f"the {role} runs in {runtime}" if runtime else actor.reason
    return replace(actor, reason=reason, fingerprint=teacher.source_digest)


def _on_rows(teacher: Teacher, view: View, spec: Spec) -> PolicyFn:
    """A pytree, so that the teacher's weights are arguments of the program that it is traced to."""
    return Partial(functools.partial(_outputs, view, spec.head), teacher)


def _outputs(view: View, head: Head, teacher: Teacher, row: Any) -> Any:
    return teacher.outputs(view(row), head.mask(row))


def _file_view(teacher: Teacher, spec: Spec, layout: Layout | None) -> View:
    """The features that it was trained on, in its own order."""
    if teacher.entries and layout and layout.is_dict:
        return operator.itemgetter(np.array(layout.places(teacher.entries)))
    skips_flags = spec.ends_with_flags and teacher.width != len(spec.features)
    return operator.itemgetter(slice(-len(spec.actions) if skips_flags else None))


def _function_view(
    teacher: Teacher, rows: Rows, spec: Spec, layout: Layout | None, role: str
) -> View:
    """The first that it can take: the dict, the features before any flags, or the whole row."""
    function: Any = teacher.network
    takes_dict = layout and layout.is_dict and teacher.normaliser is None
    views: list[View] = [layout.unflatten] if layout and takes_dict else []
    views += [operator.itemgetter(slice(n)) for n in sorted({spec.observed, len(spec.features)})]
    if len(views) == 1 and not function.key_name:
        return views[0]
    flat = (np.arange(len(spec.features)) >= spec.observed).astype(np.float32)  # all are legal
    with eagerly():
        working = [view for view in views if _works(_on_rows(teacher, view, spec), flat)]
    if spec.masked and not function.mask_name and working == views[-2:]:
        _check_blind_to_flags([_on_rows(teacher, view, spec) for view in working], spec, role)
    if function.key_name and working:
        seeds = np.random.default_rng(0)

        def with_new_key(row: Any) -> Any:
            network = replace(function, seed=int(seeds.integers(2**31)))
            return _outputs(working[0], spec.head, replace(teacher, network=network), row)

        check_repeats(with_new_key, rows, role)
    return (working or views)[0]


def _works(function: PolicyFn, row: Float[np.ndarray, "F"]) -> bool:
    try:
        function(row.copy())
    except Exception:  # if it takes no view, the first one's fault is reported
        return False
    return True


def _check_kind(agent: Any, spec: Spec, role: str) -> None:
    discrete = getattr(agent.spec if isinstance(agent, Policy) else agent, "discrete", None)
    if discrete not in (None, spec.discrete):
        own, tasks = ("discrete", "continuous") if discrete else ("continuous", "discrete")
        raise OrcaidError(f"the {role} picks {own} actions, but this task's are {tasks}")


def _check_blind_to_flags(acts: list[PolicyFn], spec: Spec, role: str) -> None:
    """It works with the flags and without. Either may be meant, so both must come to the same."""
    rows = np.random.default_rng(0).uniform(-1, 1, (16, len(spec.features))).astype(np.float32)
    rows[:, spec.observed :] = rows[:, spec.observed :] > -0.5
    with eagerly():
        first, second = ([act(row) for row in rows] for act in acts)
    if not is_traced(first) and not all(map(np.array_equal, first, second)):
        check_repeats(acts[0], rows, role)  # the likelier cause
        raise OrcaidError(
            f"the {role} acts differently with and without the flags of legal actions at the end "
            "of its observation; give it two arguments, as in lambda obs, legal: ..."
        )


def _check_runs(actor: HostPolicy, rows: Rows, env: Adapter | None) -> None:
    """What fails on a tracer and on every array too has a bug, and does not go to the host."""
    # Code that is not JAX may refuse all made-up rows, as a table of the task's states does.
    real = _start_states(env) if env and "tracer" in actor.reason.lower() else ()
    for row in itertools.chain(rows, real):
        try:
            with eagerly():
                actor.values(row)
            return
        except OrcaidError as error:
            if error.__cause__ is None:  # it ran, and its action does not suit the task
                raise
            failure = error
    same_cause = actor.reason.partition(": ")[2] in str(failure)
    message = str(failure) if same_cause else f"{failure}; and {actor.reason}"
    raise OrcaidError(message) from failure.__cause__


def _start_states(env: Adapter) -> Iterator[Float[np.ndarray, "F"]]:
    if not (under_jit() or is_traced(env)):
        idle = HostPolicy(lambda _: np.zeros(len(env.spec.actions)), env.spec, "policy")
        start = rollout(jax.random.split(jax.random.key(0), 1), replace(env, horizon=1), idle)
        yield from np.asarray(start.obs[start.alive])
