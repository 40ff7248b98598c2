"""Scoring a policy on fresh episodes, beside its teacher."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError, Status, failure, first_failure, raise_on
from orcaid_jax.core.policy import Policy, act_on_rows, either
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.settings import as_key, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs import make
from orcaid_jax.envs.rollout import Episodes, rollout, runs_on_device
from orcaid_jax.imitation.collect import blame_teacher
from orcaid_jax.imitation.report import Report
from orcaid_jax.teachers.adoption import adopt, loaded
from orcaid_jax.teachers.doubts import warn_if_far_below

_MAX_EPISODES = 100_000
_BATCH_STEPS = 128_000
# Sets these start states apart from those of a distillation with the same key.
_EVALUATION_STREAM = 0xE7A1


class _Outcome(NamedTuple):
    returns: Float[Array, "E"]
    errors: Float[Array, "E"]  # summed over the episode
    steps: Int[Array, "E"]
    status: Int[Array, "E"]


def evaluate(
    key: PRNGKeyArray,
    env: Any,
    policy: Policy,
    *,
    teacher: Policy | None = None,
    episodes: int = 100,
) -> Report:
    """Play `episodes` fresh episodes. With a teacher, play it from the same starts, and compare.

    Args:
        key: Picks the start states.
        env: An environment, or anything that `ox.envs.make` takes.
        policy: Rules, a fitted student, or any function from an observation to an action.
        teacher: The policy to compare returns and actions with.
        episodes: How many episodes each plays.
    """
    check_count("episodes", episodes, 1, _MAX_EPISODES)
    key, env = as_key(key), make(env)
    _check_fit(policy, env)
    given, given_teacher = loaded(policy), loaded(teacher)
    policy = adopt(given, env, "policy")
    teacher = None if teacher is None else adopt(given_teacher, env, "teacher")
    if is_traced((key, policy, teacher)) and not runs_on_device(env, policy, teacher or policy):
        raise OrcaidError("evaluate needs a JAX environment and policies to run under jit or vmap")

    # Equal batches share one compiled program.
    batches = -(-episodes // max(_BATCH_STEPS // env.horizon, 1))
    numbers = np.arange(batches * -(-episodes // batches), dtype=np.uint32).reshape(batches, -1)
    own = [_play(_keys(key, batch), env, policy, teacher, False) for batch in numbers]
    its = (
        None
        if teacher is None
        else [_play(_keys(key, batch), env, policy, teacher, True) for batch in numbers]
    )
    report = _summarise(own, its, episodes)
    if not is_traced(report):
        raise_on(report.status)
        warn_if_far_below(given, report.mean_return, episodes)
        if report.teacher_return is not None:
            warn_if_far_below(given_teacher, report.teacher_return, episodes)
    return report


@jax.jit
def _keys(key: PRNGKeyArray, numbers: Int[Array, "E"]) -> PRNGKeyArray:
    return jax.vmap(jax.random.fold_in, (None, 0))(
        jax.random.fold_in(key, _EVALUATION_STREAM), numbers
    )


def _play(
    keys: PRNGKeyArray, env: Env, policy: Policy, teacher: Policy | None, teacher_acts: bool
) -> _Outcome:
    actor = policy if teacher is None else either(teacher_acts, teacher, policy)
    episodes = rollout(keys, env, actor)
    rows = episodes.obs.reshape(episodes.alive.size, -1), episodes.alive.ravel()
    actions = None if teacher is None else [act_on_rows(each, *rows) for each in (teacher, policy)]
    return _compare(env.spec, episodes, actions, teacher_acts)


@functools.partial(jax.jit, static_argnames="spec")
def _compare(
    spec: Spec, episodes: Episodes, actions: list[Float[Array, "N A"]] | None, teacher_acts: Array
) -> _Outcome:
    _, alive, returns, status = episodes
    status, errors = blame_teacher(status, teacher_acts), jnp.zeros_like(returns)
    if actions is not None:
        its, own = actions
        errors = spec.action_error(spec.clip(own), spec.clip(its)).reshape(alive.shape).sum(axis=1)
        status = first_failure(
            status,
            failure(~jnp.isfinite(its).all(), Status.TEACHER),
            failure(~jnp.isfinite(own).all(), Status.POLICY),
        )
    return _Outcome(returns, errors, alive.sum(axis=1), jnp.full(len(returns), status))


@functools.partial(jax.jit, static_argnames="episodes")
def _summarise(own: list[_Outcome], its: list[_Outcome] | None, episodes: int) -> Report:
    def joined(parts: list[_Outcome]) -> tuple[Float[Array, "E"], Float[Array, ""], Int[Array, ""]]:
        whole = jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[:episodes], *parts)
        return whole.returns, whole.errors.sum() / whole.steps.sum(), whole.status.max()

    returns, own_error, status = joined(own)
    if its is None:
        return Report(returns, None, None, None, status)
    teacher_returns, teacher_error, teacher_status = joined(its)
    return Report(
        returns, teacher_returns, teacher_error, own_error, first_failure(teacher_status, status)
    )


def _check_fit(policy: Policy, env: Env) -> None:
    """Refuse rules or a student made for other shapes, or whose fit failed."""
    spec = getattr(policy, "spec", None)
    if not isinstance(spec, Spec):
        return
    has, needs = ((len(s.features), len(s.actions)) for s in (spec, env.spec))
    if has != needs:
        raise OrcaidError(
            f"the rules take {has[0]} features and give {has[1]} actions, but the environment has "
            f"{needs[0]} and {needs[1]}; use the environment that they were made for"
        )
    for place, name in enumerate(spec.feature_names):
        if name in env.spec.feature_names and env.spec.feature_names[place] != name:
            raise OrcaidError(
                f"the rules take {name!r} as feature {place}, but the environment has "
                f"{env.spec.feature_names[place]!r} there; the order of features must match"
            )
    if not is_traced(status := getattr(policy, "status", 0)):
        raise_on(status)
