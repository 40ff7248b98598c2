"""From whatever a user passes as a teacher to a policy of one flat observation."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError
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
    keyed = _takes_a_key(agent)
    act: Callable[..., Any] = _without_key if keyed else _called
    flat = np.zeros(len(env.spec.features), np.float32)
    view: Callable[[Any], Any] = _same
    if env.layout is not None and env.layout.is_dict and not _works(act, agent, flat):
        # If it takes neither, a file's teacher is better explained by the vector's width.
        wants_dict = not isinstance(agent, Teacher) or agent.entry is not None
        view = env.layout.unflatten if wants_dict and not hasattr(agent, "spec") else _same
    if keyed and _works(act, agent, view(flat)):
        _check_deterministic(agent, view(flat), role)
    if not keyed and view is _same:
        return as_policy(agent, env.spec, role)
    return as_policy(lambda obs: act(agent, view(obs)), env.spec, role)


def _takes_a_key(agent: Any) -> bool:
    """As brax's inference functions do: (obs, key) -> (action, extras)."""
    try:
        parameters = inspect.signature(agent).parameters.values()
    except (TypeError, ValueError):
        return False
    needed = [p.name for p in parameters if p.default is p.empty]
    return len(needed) == 2 and bool(re.search("key|rng", needed[1]))


def _without_key(agent: Any, obs: Any, seed: int = 0) -> Any:
    result = agent(obs, jax.random.PRNGKey(seed))
    return result[0] if isinstance(result, tuple) else result


def _called(agent: Any, obs: Any) -> Any:
    return agent(obs)


def _same(obs: Any) -> Any:
    return obs


def _works(act: Callable[..., Any], agent: Any, obs: Any) -> bool:
    try:
        act(agent, obs)
    except Exception:  # a real fault recurs, and is then reported
        return False
    return True


def _check_deterministic(agent: Any, obs: Any, role: str) -> None:
    with jax.ensure_compile_time_eval():
        first, second = (_without_key(agent, obs, seed) for seed in range(2))
    if not is_traced(first) and not np.array_equal(first, second, equal_nan=True):
        raise OrcaidError(f"the {role} samples its actions; make it with deterministic=True")
