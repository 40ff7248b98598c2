"""Episodes for the explorer to scrub through."""

from typing import Any, TypedDict

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from orcaid_jax.core.errors import OrcaidError, Status, raise_on
from orcaid_jax.core.policy import PolicyFn, act_on_rows
from orcaid_jax.core.settings import as_key, check_count
from orcaid_jax.envs.rollout import rollout
from orcaid_jax.evaluation.episodes import task_and_teacher
from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.rules.override import completed
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.teachers.wrapping import wrap

_MAX_NUMBERS = 5_000_000  # about 50 MB of page


class Recording(TypedDict):
    """One episode, as the page reads it. Of a team, it follows the first agent."""

    title: str
    states: list[list[float]]
    teacher: list | None  # what it does, or would do, in those states


def record(
    key: PRNGKeyArray | None, env: Any, rules: RuleSet, teacher: PolicyFn | None, episodes: int
) -> list[Recording]:
    """Those of the rules, and then those of the teacher from the same seeds."""
    if env is None:
        if teacher is not None:
            raise OrcaidError("a teacher needs an environment to play in; give that too")
        return []
    env, other = task_and_teacher(env, rules, teacher)
    check_count("episodes", episodes, 1, 100)
    width = len(env.spec.features) + len(env.spec.actions)
    if 2 * episodes * env.horizon * width > _MAX_NUMBERS:
        raise OrcaidError(
            f"the episodes could pass a page's limit of {_MAX_NUMBERS:,} numbers; "
            "record fewer, or shorten the horizon"
        )
    keys = jax.random.split(jax.random.key(0) if key is None else as_key(key), episodes)
    _, own = wrap(env, completed(rules, other), "policy")
    recordings = []
    for share, player in enumerate(["Rules", "Teacher"][: 1 + (other is not None)]):
        played = jax.device_get(rollout(keys, env, own, other, float(share)))
        raise_on(played.status)
        first_agent = played.obs[:, :: env.agents], played.alive[:, :: env.agents]
        for number, (obs, alive) in enumerate(zip(*first_agent, strict=True)):
            its = None
            if other is not None:
                values = np.asarray(act_on_rows(other, obs, alive))
                raise_on(Status.TEACHER * (not np.isfinite(values).all()))
                its = as_lists(env.spec.head.action(np, values, obs)[alive])
            title = f"{player}, start {number + 1}: return {played.returns[number]:.5g}"
            recordings.append(Recording(title=title, states=as_lists(obs[alive]), teacher=its))
    return recordings


def as_lists(values: Any) -> Any:
    return as_printed(values).tolist()
