"""Agents that were trained without a task's mask, and may take an action that it forbids."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from orcaid_jax.core.env import Adapter
from orcaid_jax.core.model import Policy
from orcaid_jax.core.policy import PolicyFn
from orcaid_jax.core.spec import Spec
from orcaid_jax.teachers.loading import as_teacher
from orcaid_jax.teachers.teacher import Teacher


def task_for(env: Adapter, *agents: Any) -> Adapter:
    """The task, with its flags as plain features if one of the agents does not obey them."""
    if env.spec.masked and any(ignores_mask(as_teacher(agent), env.spec) for agent in agents):
        return replace(env, spec=replace(env.spec, masked=False, mask_ignored=True))
    return env


def held_to_mask(spec: Spec) -> Spec:
    """For an agent that obeys the flags, even beside one that does not."""
    return replace(spec, masked=True, mask_ignored=False) if spec.mask_ignored else spec


def legal_scores(function: PolicyFn, spec: Spec, row: Any) -> Any:
    """Its index as it is, or its scores with the illegal ones ruled out."""
    action, xp = function(row), jnp if isinstance(row, jax.Array) else np
    gives_scores = not isinstance(action, tuple) and np.shape(action)[-1:] == (len(spec.actions),)
    return xp.where(spec.head.legal(row), xp.asarray(action), -np.inf) if gives_scores else action


def ignores_mask(agent: Any, spec: Spec) -> bool:
    if isinstance(agent, Policy):
        return agent.spec.ends_with_flags and not agent.spec.masked
    if not isinstance(agent, Teacher):
        return False
    if agent.masked is None:  # no player can mask an index that was chosen blind
        return bool(agent.discrete) and agent.width != len(spec.features)
    return not agent.masked
