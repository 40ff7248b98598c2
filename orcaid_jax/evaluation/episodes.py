"""Scoring a policy on fresh episodes, beside its teacher."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError, Status, failure, first_failure, raise_on
from orcaid_jax.core.policy import Actor, PolicyFn, act_on_rows
from orcaid_jax.core.pytree import T, is_traced
from orcaid_jax.core.settings import as_key, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs import make
from orcaid_jax.envs.failures import reported_callbacks
from orcaid_jax.envs.rollout import Episodes, rollout, runs_on_device
from orcaid_jax.evaluation.report import Report
from orcaid_jax.rules.override import completed
from orcaid_jax.teachers.masks import task_for
from orcaid_jax.teachers.warnings import warn_if_far_below
from orcaid_jax.teachers.wrapping import loaded, wrap

_MAX_EPISODES = 100_000
_BATCH_STEPS = 128_000
UNPAIRED_TURNS = 16  # batches, where a task may be drifting
# Sets these start states apart from those of a distillation with the same key.
_EVALUATION_STREAM = 0xE7A1


class _Outcome(NamedTuple):
    returns: Float[Array, "E"]
    wins: Bool[Array, "E"]
    errors: Float[Array, "E"]  # summed over the episode
    steps: Int[Array, "E"]
    status: Int[Array, "E"]


def evaluate(
    key: PRNGKeyArray,
    env: Any,
    policy: PolicyFn,
    *,
    teacher: PolicyFn | None = None,
    episodes: int = 100,
) -> Report:
    """Play `episodes` fresh episodes. With a teacher, play it from the same seeds, and compare.

    Args:
        key: Picks the start states.
        env: An environment, or anything that `ox.envs.make` takes.
        policy: Rules, a fitted student, or any function from an observation to an action.
        teacher: The policy to compare returns and actions with.
        episodes: How many episodes each plays.
    """
    check_count("episodes", episodes, 1, _MAX_EPISODES)
    key, env = as_key(key), make(env)
    given, given_teacher = loaded(policy), loaded(teacher)
    check_fit(policy, task_for(env, given))
    env = task_for(env, given, given_teacher)
    other = None if teacher is None else wrap(given_teacher, env, "teacher")
    actor = wrap(completed(given, other), env, "policy")
    if is_traced((key, actor, other)) and not runs_on_device(env, actor, other):
        raise OrcaidError("evaluate needs a JAX environment and policies to run under jit or vmap")

    still_repeats = env.watch()
    report = _compared(key, env, actor, other, episodes)
    if env.repeats and not still_repeats():
        report = _compared(key, replace(env, repeats=False), actor, other, episodes)
    if not is_traced(report):
        raise_on(report.status)
        warn_if_far_below(given, report.mean_return, episodes)
        if report.teacher_return is not None:
            warn_if_far_below(given_teacher, report.teacher_return, episodes)
    return report


def in_turns(batches: Iterable[Any], players: list[Callable[[Any], T]]) -> list[list[T]]:
    """Each player's result on each batch. The order is ABBA, so that drift favours neither."""
    results: list[list[T]] = [[] for _ in players]
    turns = list(zip(players, results, strict=True))
    for batch in batches:
        for player, own in turns:
            own.append(player(batch))
        turns.reverse()
    return results


@reported_callbacks()
def _compared(
    key: PRNGKeyArray, env: Env, policy: Actor, teacher: Actor | None, episodes: int
) -> Report:
    # Equal batches share one compiled program.
    batches = -(-episodes // max(_BATCH_STEPS // (env.horizon * env.agents), 1))
    batches = max(batches, 1 if env.repeats else min(episodes, UNPAIRED_TURNS))
    size = -(-episodes // batches)
    numbers = np.arange(-(-episodes // size) * size, dtype=np.uint32).reshape(-1, size)
    players: list[Callable[[Any], _Outcome]] = [
        functools.partial(_play, env=env, policy=policy, teacher=teacher, teacher_share=share)
        for share in ([0.0] if teacher is None else [0.0, 1.0])
    ]
    outcomes = in_turns((_keys(key, batch) for batch in numbers), players)
    report = _summarise(outcomes, episodes, env.spec.discrete, env.has_wins)
    return replace(report, paired=env.repeats)


@jax.jit
def _keys(key: PRNGKeyArray, numbers: Int[Array, "E"]) -> PRNGKeyArray:
    return jax.vmap(jax.random.fold_in, (None, 0))(
        jax.random.fold_in(key, _EVALUATION_STREAM), numbers
    )


def _play(
    keys: PRNGKeyArray, env: Env, policy: Actor, teacher: Actor | None, teacher_share: float
) -> _Outcome:
    episodes = rollout(keys, env, policy, teacher, teacher_share)
    rows = episodes.obs.reshape(episodes.alive.size, -1), episodes.alive.ravel()
    values = None if teacher is None else [act_on_rows(each, *rows) for each in (teacher, policy)]
    return _compare(env.spec, episodes, values)


@functools.partial(jax.jit, static_argnames="spec")
def _compare(spec: Spec, episodes: Episodes, values: list[Float[Array, "N A"]] | None) -> _Outcome:
    obs, alive, returns, wins, status = episodes
    errors = jnp.zeros_like(returns)
    if values is not None:
        its, own = values
        errors = spec.action_error(spec.clip(own), spec.clip(its), obs.reshape(len(own), -1))
        errors = errors.reshape(alive.shape).sum(axis=1)
        status = first_failure(
            status,
            failure(~jnp.isfinite(its).all(), Status.TEACHER),
            failure(~jnp.isfinite(own).all(), Status.POLICY),
        )
    return _Outcome(returns, wins, errors, alive.sum(axis=1), jnp.full(len(returns), status))


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _summarise(
    outcomes: list[list[_Outcome]], episodes: int, discrete: bool, has_wins: bool
) -> Report:
    """Of the policy's batches, and then of the teacher's if there is one."""
    own, *others = (
        jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[:episodes], *batches)
        for batches in outcomes
    )
    if not others:
        return Report(
            own.returns, None, None, None, own.status.max(), own.wins if has_wins else None
        )
    (its,) = others
    return Report(
        returns=own.returns,
        teacher_returns=its.returns,
        error_on_teacher_states=its.errors.sum() / its.steps.sum(),
        error_on_own_states=own.errors.sum() / own.steps.sum(),
        status=first_failure(its.status.max(), own.status.max()),
        wins=own.wins if has_wins else None,
        teacher_wins=its.wins if has_wins else None,
        agreements=1 - own.errors / own.steps if discrete else None,
    )


def check_fit(policy: PolicyFn, env: Env) -> None:
    """Refuse rules or a student made for other shapes, or whose fit failed."""
    spec = getattr(policy, "spec", None)
    if not isinstance(spec, Spec):
        return
    has, needs = ((len(s.features), len(s.actions)) for s in (spec, env.spec))
    if spec.masked != env.spec.masked:
        has_masks, lacks = ("rules have", "task has") if spec.masked else ("task has", "rules have")
        raise OrcaidError(
            f"the {has_masks} a mask of legal actions, and the {lacks} none; "
            "use the environment that the rules were made for"
        )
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
    names, tasks = spec.action_names, env.spec.action_names
    if spec.discrete and names != tasks and set(names) == set(tasks):
        raise OrcaidError("the rules and the environment number the same actions differently")
    if np.ndim(status := getattr(policy, "status", 0)):
        raise OrcaidError("this is a batch of policies; evaluate one at a time, or under jax.vmap")
    if not is_traced(status):
        raise_on(status)
