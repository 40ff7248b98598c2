"""Scoring a policy on fresh episodes, beside its teacher."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError, Status, failure, first_failure, raise_on
from orcaid_jax.core.policy import Policy, act_on_rows, as_policy, either
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.settings import as_key, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs import make
from orcaid_jax.envs.rollout import rollout, runs_on_device
from orcaid_jax.imitation.collect import blame_teacher
from orcaid_jax.imitation.report import Report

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
    key, env = jax.random.fold_in(as_key(key), _EVALUATION_STREAM), make(env)
    _check_fit(policy, env)
    policy = as_policy(policy, env.spec, "policy")
    teacher = None if teacher is None else as_policy(teacher, env.spec, "teacher")
    if is_traced((key, policy, teacher)) and not runs_on_device(env, policy, teacher or policy):
        raise OrcaidError("evaluate needs a JAX environment and policies to run under jit or vmap")

    # Equal batches share one compiled program.
    batches = -(-episodes // max(_BATCH_STEPS // env.horizon, 1))
    numbers = jnp.arange(batches * -(-episodes // batches)).reshape(batches, -1)
    keys = jax.vmap(jax.vmap(lambda number: jax.random.fold_in(key, number)))(numbers)

    def play(teacher_acts: bool) -> _Outcome:
        parts = [_play(batch, env, policy, teacher, teacher_acts) for batch in keys]
        outcome = jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[:episodes], *parts)
        return outcome._replace(status=outcome.status.max())

    own = play(False)
    if teacher is None:
        report = Report(own.returns, None, None, None, own.status)
    else:
        its = play(True)
        errors = (outcome.errors.sum() / outcome.steps.sum() for outcome in (its, own))
        report = Report(
            own.returns,
            its.returns,
            next(errors),
            next(errors),
            first_failure(its.status, own.status),
        )
    if not is_traced(report):
        raise_on(report.status)
    return report


def _play(
    keys: PRNGKeyArray, env: Env, policy: Policy, teacher: Policy | None, teacher_acts: bool
) -> _Outcome:
    actor = policy if teacher is None else either(teacher_acts, teacher, policy)
    obs, alive, returns, status = rollout(keys, env, actor)
    status, errors = blame_teacher(status, teacher_acts), jnp.zeros_like(returns)
    if teacher is not None:
        rows = obs.reshape(alive.size, -1), alive.ravel()
        its, own = (jnp.asarray(act_on_rows(each, *rows)) for each in (teacher, policy))
        errors = env.spec.action_error(env.spec.clip(own), env.spec.clip(its))
        errors = errors.reshape(alive.shape).sum(axis=1)
        status = first_failure(
            status,
            failure(~jnp.isfinite(its).all(), Status.TEACHER),
            failure(~jnp.isfinite(own).all(), Status.POLICY),
        )
    return _Outcome(returns, errors, alive.sum(axis=1), jnp.full(len(keys), status))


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
    if not is_traced(status := getattr(policy, "status", 0)):
        raise_on(status)
