"""Scoring a policy on fresh episodes, beside its teacher."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.env import Adapter
from orcaid_jax.core.errors import OrcaidError, Status, failure, first_failure, raise_on
from orcaid_jax.core.policy import Actor, PolicyFn, act_on_rows
from orcaid_jax.core.pytree import T, is_traced, under_jit
from orcaid_jax.core.settings import as_key, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs import make
from orcaid_jax.envs.failures import reported_callbacks
from orcaid_jax.envs.rollout import Episodes, host_reason, rollout
from orcaid_jax.evaluation.report import Report
from orcaid_jax.rules.override import completed
from orcaid_jax.teachers.masks import task_for
from orcaid_jax.teachers.warnings import warn_if_far_below
from orcaid_jax.teachers.wrapping import wrap

MAX_EPISODES = 100_000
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
        key: PRNG key, for the start states.
        env: An environment, or anything that `ox.envs.make` takes.
        policy: Rules, a model, or any function from an observation [F] to an action [A].
        teacher: The policy to compare returns and actions with.
        episodes: How many episodes each plays.

    Example:
        >>> teacher = ox.teachers.load("pendulum")
        >>> damper = lambda obs: -obs[2:]
        >>> report = ox.evaluate(jax.random.key(0), "gymnax:Pendulum-v1", damper, teacher=teacher)
        >>> report.returns.shape, report.return_ratio < 0.2
        ((100,), True)
    """
    return evaluate_all(key, env, [policy], teacher, episodes)[0]


def evaluate_all(
    key: PRNGKeyArray, env: Any, policies: list[Any], teacher: PolicyFn | None, episodes: int
) -> list[Report]:
    """As `evaluate` for each policy, but the teacher plays only once."""
    check_count("episodes", episodes, 1, MAX_EPISODES)
    key, env = as_key(key), make(env)
    for policy in policies:
        _check_fit(policy, task_for(env, policy))
    env, other = wrap(env, teacher, players=[*policies, teacher])
    actors = [wrap(env, completed(policy, other), "policy")[1] for policy in policies]
    traced = under_jit() or is_traced((key, env, actors, other))
    if traced and (reason := host_reason(env, *actors, other)):
        raise OrcaidError(f"evaluate cannot run under jit or vmap: {reason}")

    reports = unpaired_on_drift(env, lambda env: compared(key, env, actors, other, episodes))
    if not is_traced(reports):
        for policy, report in zip(policies, reports, strict=True):
            warn_if_far_below(policy, report.mean_return, episodes)  # which raises on a failure
        if teacher is not None:
            warn_if_far_below(teacher, reports[0].teacher_return, episodes)
    return reports


def unpaired_on_drift(env: Adapter, play: Callable[[Adapter], T]) -> T:
    """Play again, with unpaired episodes, if the task stopped repeating from its seed meanwhile."""
    still_repeats, result = env.watch(), play(env)
    return play(replace(env, repeats=False)) if env.repeats and not still_repeats() else result


def in_turns(batches: Iterable[Any], players: Sequence[Callable[[Any], T]]) -> list[list[T]]:
    """Each player's result on each batch. The order is ABBA, so that drift favours neither."""
    results: list[list[T]] = [[] for _ in players]
    turns = list(zip(players, results, strict=True))
    for batch in batches:
        for player, own in turns:
            own.append(player(batch))
        turns.reverse()
    return results


@reported_callbacks()
def compared(
    key: PRNGKeyArray, env: Adapter, policies: list[Actor], teacher: Actor | None, episodes: int
) -> list[Report]:
    # Equal batches share one compiled program.
    batches = -(-episodes // max(_BATCH_STEPS // (env.horizon * env.agents), 1))
    batches = max(batches, 1 if env.repeats else min(episodes, UNPAIRED_TURNS))
    size = -(-episodes // batches)
    numbers = np.arange(-(-episodes // size) * size, dtype=np.uint32).reshape(-1, size)
    turns = [([policy], 0.0) for policy in policies] + [(policies, 1.0)] * (teacher is not None)
    players = [functools.partial(_play, env, teacher, *turn) for turn in turns]
    # By player, then by the policy that is compared there, then by batch.
    played = in_turns((_keys(key, batch) for batch in numbers), players)
    outcomes = [list(zip(*batches, strict=True)) for batches in played]
    its = [None] * len(policies) if teacher is None else outcomes.pop()
    return [
        _summarise(own, other, episodes, *_kind(env))
        for (own,), other in zip(outcomes, its, strict=True)
    ]


def failed_report(env: Adapter, episodes: int, status: Int[ArrayLike, ""]) -> Report:
    """In the shapes of a report with a teacher, for episodes that could not be played."""
    zeros = jnp.zeros(episodes, jnp.float32)
    none = [_Outcome(zeros, zeros > 0, zeros, jnp.int32(zeros), jnp.int32(zeros + status))]
    return _summarise(none, none, episodes, *_kind(env))


def _kind(env: Adapter) -> tuple[bool, bool, bool]:
    return env.spec.head.graded_error, env.has_wins, env.repeats


@jax.jit
def _keys(key: PRNGKeyArray, numbers: Int[Array, "E"]) -> PRNGKeyArray:
    return jax.vmap(jax.random.fold_in, (None, 0))(
        jax.random.fold_in(key, _EVALUATION_STREAM), numbers
    )


def _play(
    env: Adapter,
    teacher: Actor | None,
    policies: list[Actor],
    teacher_share: float,
    keys: PRNGKeyArray,
) -> list[_Outcome]:
    """The first policy plays, or else the teacher. Each policy is compared on those states."""
    episodes = rollout(keys, env, policies[0], teacher, teacher_share)
    if teacher is None:
        return [_compare(env.spec, episodes, None)]
    rows = episodes.obs.reshape(episodes.alive.size, -1), episodes.alive.ravel()
    its = act_on_rows(teacher, *rows)
    return [_compare(env.spec, episodes, (its, act_on_rows(each, *rows))) for each in policies]


@jax.jit(static_argnames="spec")
def _compare(spec: Spec, episodes: Episodes, values: tuple[Array, Array] | None) -> _Outcome:
    obs, alive, returns, wins, status = episodes
    errors = jnp.zeros_like(returns)
    if values is not None:
        its, own = values
        errors = spec.head.error(spec.clip(own), spec.clip(its), obs.reshape(len(own), -1))
        errors = errors.reshape(alive.shape).sum(axis=1)
        status = first_failure(
            status,
            failure(~jnp.isfinite(its).all(), Status.TEACHER),
            failure(~jnp.isfinite(own).all(), Status.POLICY),
        )
    return _Outcome(returns, wins, errors, alive.sum(axis=1), jnp.full(len(returns), status))


@jax.jit(static_argnums=(2, 3, 4, 5))
def _summarise(
    batches: Sequence[_Outcome],
    teachers: Sequence[_Outcome] | None,
    episodes: int,
    graded_error: bool,
    has_wins: bool,
    paired: bool,
) -> Report:
    def joined(batches: Sequence[_Outcome]) -> _Outcome:
        return jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[:episodes], *batches)

    own = joined(batches)
    wins = own.wins if has_wins else None
    if teachers is None:
        return Report(own.returns, None, None, None, own.status.max(), wins, paired=paired)
    its = joined(teachers)
    return Report(
        returns=own.returns,
        teacher_returns=its.returns,
        error_on_teacher_states=its.errors.sum() / its.steps.sum(),
        error_on_own_states=own.errors.sum() / own.steps.sum(),
        status=first_failure(its.status.max(), own.status.max()),
        wins=wins,
        teacher_wins=its.wins if has_wins else None,
        agreements=None if graded_error else 1 - own.errors / own.steps,
        paired=paired,
    )


def task_and_teacher(env: Any, rules: PolicyFn, teacher: PolicyFn | None) -> tuple[Adapter, Any]:
    """The task as these rules play it, if they fit it, and the teacher as an `Actor` or None."""
    env, actor = wrap(make(env), teacher, players=[rules])
    _check_fit(rules, env)
    return env, actor


def _check_fit(policy: PolicyFn, env: Adapter) -> None:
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
