"""From whatever a user passes as a teacher to a policy of one flat observation."""

import functools
import inspect
import operator
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.layout import Layout
from orcaid_jax.core.policy import Policy, as_policy
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.teachers.doubts import warn_if_unscaled
from orcaid_jax.teachers.loading import is_sb3_model, load
from orcaid_jax.teachers.teacher import Teacher


def loaded(agent: Any) -> Any:
    return load(agent) if is_sb3_model(agent) else agent


def adopt(agent: Any, env: Env, role: str) -> Policy:
    agent = loaded(agent)
    if isinstance(agent, Teacher) and agent.discrete:
        raise OrcaidError(f"the {role} picks discrete actions, but this task's are continuous")
    warn_if_unscaled(agent, env.spec)
    key_name = _key_argument(agent)
    act = functools.partial(_with_key, agent, key_name, 0) if key_name else agent
    flat = np.zeros(len(env.spec.features), np.float32)
    view = _dict_view(act, env.layout, flat) if env.layout and env.layout.is_dict else None
    if key_name and _works(act, probe := view(flat) if view else flat):
        _check_deterministic(agent, key_name, probe, role)
    return as_policy(act if view is None else lambda obs: act(view(obs)), env.spec, role)


def _dict_view(act: Any, layout: Layout, flat: np.ndarray) -> Callable[[Any], Any] | None:
    """What to hand the teacher in place of the vector: its own entries, or the dict itself."""
    if isinstance(act, Teacher):
        return operator.itemgetter(np.array(layout.places(act.entries))) if act.entries else None
    takes_dict = _works(act, layout.unflatten(flat)) or not _works(act, flat)
    return layout.unflatten if callable(act) and takes_dict else None


def _key_argument(agent: Any) -> str | None:
    """Its name, for a function like brax's: (obs, key) -> (action, extras)."""
    try:
        parameters = inspect.signature(agent).parameters.values()
    except (TypeError, ValueError):
        return None
    needed = [p.name for p in parameters if p.default is p.empty]
    return needed[1] if len(needed) == 2 and re.search("key|rng", needed[1]) else None


def _with_key(agent: Any, key_name: str, seed: int, obs: Any) -> Any:
    result = agent(obs, **{key_name: jax.random.PRNGKey(seed)})
    return result[0] if isinstance(result, tuple) else result


def _works(act: Any, obs: Any) -> bool:
    try:
        act(obs)
    except Exception:  # a real fault recurs, and is then reported
        return False
    return True


def _check_deterministic(agent: Any, key_name: str, obs: Any, role: str) -> None:
    with jax.ensure_compile_time_eval():
        first, second = (_with_key(agent, key_name, seed, obs) for seed in range(2))
    if not is_traced(first) and not np.array_equal(first, second, equal_nan=True):
        raise OrcaidError(f"the {role} samples its actions; make it with deterministic=True")
