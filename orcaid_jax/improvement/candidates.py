"""Candidates that override the teacher, played from the same seeds as the teacher."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from orcaid_jax.core.env import Adapter
from orcaid_jax.core.errors import raise_on
from orcaid_jax.core.policy import Actor, HostPolicy
from orcaid_jax.core.progress import Progress
from orcaid_jax.core.pytree import stack, vmap_in_blocks
from orcaid_jax.envs.rollout import returns_of, rollout, runs_on_device
from orcaid_jax.evaluation.report import gain_interval
from orcaid_jax.rules.override import Override
from orcaid_jax.rules.ruleset import RuleSet

# On the host, a candidate stops once it is this many standard errors behind after a batch. One that
# is as good as the teacher almost never does, so the test loses next to nothing of its level.
_HOPELESS, _BATCH = 3.5, 8
_DEVICE_STEPS = 2**23  # in one vmapped rollout
_WANTED_ERROR = 0.01  # of the teacher's mean return, as a share of it; gains are a few percent
_MOST_EPISODES, _MOST_STEPS = 512, 10_000_000


def enough_episodes(
    key: PRNGKeyArray, env: Adapter, teacher: Actor, least: int, players: int
) -> int:
    """More than `least` if the teacher's returns vary so much that they would hide a gain."""
    # Starts of its own, so that the size of the test does not depend on the test's data.
    trial = rollout(jax.random.split(key, least), env, teacher, teacher, teacher_share=1.0)
    raise_on(trial.status)
    returns, lengths = np.asarray(trial.returns, float), np.asarray(trial.alive).sum(axis=1)
    # On the device, all episodes wait for the longest.
    length = lengths.max() if runs_on_device(env, teacher) else lengths.mean()
    most, episodes = min(_MOST_EPISODES, _MOST_STEPS / (players * length)), least
    while (
        2 * episodes <= most and returns.std() > _WANTED_ERROR * abs(returns.mean()) * episodes**0.5
    ):
        episodes *= 2
    return episodes


def confirmed(new: Float[np.ndarray, "E"], old: Float[Any, "*E"] = 0, paired: bool = True) -> bool:
    """Whether all of the 95% interval of the gain in return lies above 0."""
    ends = gain_interval(new, old, paired)
    return ends is not None and ends[0] > 0


def play(
    keys: PRNGKeyArray,
    env: Adapter,
    teacher: Actor,
    baseline: Float[np.ndarray, "E"],
    candidates: list[RuleSet],
    progress: Progress,
) -> Float[np.ndarray, "B E"]:
    """Each return less the teacher's. NaN where it did not play, or broke the simulator."""
    progress(0, len(candidates))
    if runs_on_device(env, teacher):
        gains = np.asarray(_on_device(keys, env, teacher, stack(candidates))) - baseline
    else:
        gains = np.empty((len(candidates), len(keys)))
        for place, rules in enumerate(candidates):
            gains[place] = _on_host(keys, env, teacher, baseline, rules)
            progress(place + 1, len(candidates))
    return np.where(np.isfinite(gains), gains, np.nan)


@jax.jit
def _on_device(
    keys: PRNGKeyArray, env: Adapter, teacher: Actor, candidates: RuleSet
) -> Float[Array, "B E"]:
    def returns(rules: RuleSet) -> Float[Array, "E"]:
        return returns_of(keys, env, Override(rules, teacher, spec=env.spec))

    steps = len(keys) * env.horizon * env.agents
    return vmap_in_blocks(returns, candidates, max(_DEVICE_STEPS // steps, 1))


def _on_host(
    keys: PRNGKeyArray,
    env: Adapter,
    teacher: Actor,
    baseline: Float[np.ndarray, "E"],
    rules: RuleSet,
) -> Float[np.ndarray, "E"]:
    policy: Actor = Override(rules, teacher, spec=env.spec)
    if isinstance(teacher, HostPolicy):
        policy = HostPolicy(policy.values, env.spec, "teacher")
    gains, played = np.full(len(keys), np.nan), 0
    while played < len(keys):
        batch = slice(played, played := played + max(played, _BATCH))
        gains[batch] = np.asarray(returns_of(keys[batch], env, policy)) - baseline[batch]
        so_far = gains[:played]
        if not np.isfinite(so_far).all():
            break
        if so_far.mean() < -_HOPELESS * so_far.std(ddof=1) / len(so_far) ** 0.5:
            break
    return gains
