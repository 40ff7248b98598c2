"""From whatever a user passes as a teacher to a policy of one flat observation."""

import functools
import inspect
import operator
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import ArrayLike, Int

from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.layout import Layout
from orcaid_jax.core.model import Policy
from orcaid_jax.core.policy import Actor, PolicyFn, as_policy
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.spec import Spec
from orcaid_jax.teachers.loading import loaded
from orcaid_jax.teachers.masks import held_to_mask, ignores_mask, legal_scores, warn_if_held_to_mask
from orcaid_jax.teachers.purity import Rows, check_repeats, eagerly, probe_rows, pure_policy
from orcaid_jax.teachers.teacher import Teacher
from orcaid_jax.teachers.warnings import warn_if_unscaled


def wrap(agent: Any, task: Env | Policy, role: str) -> Actor:
    """`task` is the environment or, where there is none, a model that was made for it."""
    agent, spec, layout = loaded(agent), task.spec, task.layout if isinstance(task, Env) else None
    _check_kind(agent, spec, role)
    warn_if_unscaled(agent, spec)
    if isinstance(agent, Teacher):
        spec = spec if ignores_mask(agent, spec) else held_to_mask(spec)
        warn_if_held_to_mask(agent, spec, role)
        agent = Partial(functools.partial(_outputs, spec), agent, _inputs(agent, spec, layout))
    elif callable(agent) and not isinstance(agent, Policy):
        held = held_to_mask(spec)
        rows = probe_rows(held, layout)
        agent = _of_one_row(agent, rows, held, layout, role)
        agent = functools.partial(legal_scores, agent, held) if spec.mask_ignored else agent
        return pure_policy(agent, rows, spec, role)
    return as_policy(agent, spec, role)


def _of_one_row(agent: Any, rows: Rows, spec: Spec, layout: Layout | None, role: str) -> PolicyFn:
    """A user's function, which may want a dict, a key, or the legal actions apart."""
    key_name = _second_argument(agent, "key|rng", required=True)
    mask_name = _second_argument(agent, "legal|mask|avail", required=False) if spec.masked else None
    flat = (np.arange(len(spec.features)) >= spec.observed).astype(np.float32)  # all are legal

    def act(view: Callable[[Any], Any], seed: int, row: Any) -> Any:
        if key_name:
            return _with_key(agent, key_name, seed, view(row))
        return agent(view(row), **({mask_name: spec.legal(row)} if mask_name else {}))

    # What it is handed: the dict, the features before any flags, or the whole row.
    views: list[Callable[[Any], Any]] = [layout.unflatten] if layout and layout.is_dict else []
    views += [operator.itemgetter(slice(end)) for end in sorted({spec.observed, len(flat)})]
    if len(views) == 1 and not key_name:
        return agent
    with eagerly():
        working = [view for view in views if _works(functools.partial(act, view, 0), flat)]
    view = (working or views)[0]
    if spec.masked and not mask_name and working == views[-2:]:
        _check_blind_to_flags([functools.partial(act, v, 0) for v in working], spec, role)
    if key_name and working:
        seeds = np.random.default_rng(0)
        check_repeats(lambda row: act(view, int(seeds.integers(2**31)), row), rows, role)
    return functools.partial(act, view, 0)


def _check_kind(agent: Any, spec: Spec, role: str) -> None:
    discrete = agent.spec.discrete if isinstance(agent, Policy) else None
    discrete = agent.discrete if isinstance(agent, Teacher) else discrete
    if discrete not in (None, spec.discrete):
        own, tasks = ("discrete", "continuous") if discrete else ("continuous", "discrete")
        raise OrcaidError(f"the {role} picks {own} actions, but this task's are {tasks}")


def _inputs(teacher: Teacher, spec: Spec, layout: Layout | None) -> Int[np.ndarray, "F"] | None:
    """The features that it takes, in its own order. None for the whole row."""
    if teacher.entries and layout and layout.is_dict:
        return np.array(layout.places(teacher.entries))
    skips_flags = spec.ends_with_flags and teacher.width != len(spec.features)
    return np.arange(len(spec.features) - len(spec.actions)) if skips_flags else None


def _outputs(spec: Spec, teacher: Teacher, inputs: Int[ArrayLike, "F"] | None, row: Any) -> Any:
    legal = spec.legal(row) if spec.masked else None
    return teacher.outputs(row if inputs is None else row[inputs], legal)


def _second_argument(agent: Any, pattern: str, required: bool) -> str | None:
    """Its name, for a function like brax's (obs, key) or like (obs, legal)."""
    try:
        parameters = inspect.signature(agent).parameters.values()
    except (TypeError, ValueError):
        return None
    names = [p.name for p in parameters if p.default is p.empty or not required]
    return names[1] if len(names) == 2 and re.search(pattern, names[1]) else None


def _with_key(agent: Any, key_name: str, seed: int, obs: Any) -> Any:
    result = agent(obs, **{key_name: jax.random.PRNGKey(seed)})
    return result[0] if isinstance(result, tuple) else result


def _works(act: Any, obs: Any) -> bool:
    try:
        act(obs)
    except Exception:  # a real fault recurs, and is then reported
        return False
    return True


def _check_blind_to_flags(acts: list[Callable[[Any], Any]], spec: Spec, role: str) -> None:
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
