"""The distillation loop. A round is `collect` and a pure update, scanned or driven from Python."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError, first_failure
from orcaid_jax.core.policy import Policy
from orcaid_jax.core.pytree import is_traced, select, take
from orcaid_jax.core.run import Round, Run
from orcaid_jax.core.student import Student
from orcaid_jax.core.tree import Tree
from orcaid_jax.envs.rollout import runs_on_device
from orcaid_jax.imitation.collect import Batching, Visit, collect, label
from orcaid_jax.imitation.method import Evidence, Lesson, Method
from orcaid_jax.numerics.moments import divide, weighted_mean
from orcaid_jax.numerics.sampling import sample_rows

_REFERENCE_ROWS = 4096

Progress = Callable[[int, int], object]


class Problem(NamedTuple):
    key: PRNGKeyArray
    env: Env
    teacher: Policy
    student: Student
    method: Method


class _Reference(NamedTuple):
    """What round 0 showed of the teacher."""

    states: Dataset
    returns: Float[Array, "batches E"]
    scored: Int[Array, ""]


class _State(NamedTuple):
    policy: Tree  # plays the next round
    data: Dataset
    memory: Any  # the method's own
    reference: _Reference
    finished: Bool[Array, ""]


def run_loop(problem: Problem, progress: Progress | None) -> Run:
    on_device = runs_on_device(problem.env, problem.teacher)
    if on_device and progress is None:
        return _run_compiled(problem)
    if is_traced((problem, jnp.zeros(()))):
        cause = "progress=" if on_device else "a Gymnasium task or a teacher that JAX cannot trace"
        raise OrcaidError(f"distill cannot run under jit or vmap with {cause}")

    play = _compiled_round if on_device else _round
    total = problem.method.most_fits(problem.student) + 1
    state, rounds = _start(problem.env, problem.student, problem.method), list[Round]()
    report = progress or (lambda done, total: None)
    for number in range(total):
        report(number, total)
        if state.finished:
            rounds.append(rounds[-1]._replace(played=jnp.bool(False), steps=jnp.int32(0)))
        else:
            state, record = jax.block_until_ready(play(problem, state, jnp.int32(number)))
            rounds.append(record)
    report(total, total)
    history = jax.tree.map(lambda *entries: np.stack(entries), *rounds)
    return _conclude(problem.student, problem.method, state, history)


@jax.jit
def _run_compiled(problem: Problem) -> Run:
    _, env, _, student, method = problem
    numbers = jnp.arange(method.most_fits(student) + 1, dtype=jnp.int32)
    start = _start(env, student, method)
    state, history = jax.lax.scan(lambda state, i: _round(problem, state, i), start, numbers)
    return _conclude(student, method, state, history)


def _start(env: Env, student: Student, method: Method) -> _State:
    blank, batching = student.blank(env.spec), Batching.of(env, method.episodes)
    returns = jnp.zeros((batching.most_scored, batching.episodes), jnp.float32)
    reference = _Reference(Dataset.empty(_REFERENCE_ROWS, env.spec), returns, jnp.int32(0))
    data = Dataset.empty(method.capacity(student), env.spec)
    return _State(blank, data, method.start(blank), reference, jnp.bool(False))


def _round(problem: Problem, state: _State, number: Int[Array, ""]) -> tuple[_State, Round]:
    key, env, teacher, student, method = problem
    episode_key, round_key = jax.random.split(key)
    review_key, fit_key = jax.random.split(jax.random.fold_in(round_key, number))
    batches = jnp.where(state.finished, 0, state.reference.scored)
    batching = Batching.of(env, method.episodes)
    visit = collect(
        episode_key, env, teacher, state.policy, number == 0, batches, batching, method.steps
    )
    state, record, lesson = _review(review_key, student, method, state, visit, number)
    answers, status = label(teacher, lesson.queries, env.spec)
    status = first_failure(state.policy.status, visit.status, status)
    return _update(fit_key, student, state, lesson, answers, status), record


_compiled_round = jax.jit(_round)


@jax.jit
def _review(
    key: PRNGKeyArray,
    student: Student,
    method: Method,
    state: _State,
    visit: Visit,
    number: Int[Array, ""],
) -> tuple[_State, Round, Lesson]:
    """Score the model that just played, and let the method plan the next."""
    sample_key, plan_key = jax.random.split(key)
    rows, counts = sample_rows(sample_key, visit.states.weight > 0, _REFERENCE_ROWS)
    sample = replace(take(visit.states, rows), weight=counts.astype(jnp.float32))
    reference = select(
        number == 0, _Reference(sample, visit.returns, visit.scored), state.reference
    )

    def error(states: Dataset) -> Float[Array, ""]:
        actions = jax.vmap(state.policy)(states.obs)
        return weighted_mean(state.policy.spec.action_error(actions, states.target), states.weight)

    gaps = visit.returns - reference.returns
    variance = _scored_mean((gaps - _scored_mean(gaps, reference)) ** 2, reference)
    record = Round(
        policy=state.policy.tallied(visit.states.obs, visit.states.weight),
        played=(number > 0) & ~state.finished,
        size=state.policy.size,
        mean_return=_scored_mean(visit.returns, reference),
        standard_error=jnp.sqrt(divide(variance, reference.scored * gaps.shape[1] - 1)),
        error_on_teacher_states=error(reference.states),
        error_on_own_states=error(sample),
        steps=visit.steps,
    )
    evidence = Evidence(number, record, visit.states, state.data)
    memory, lesson = method.plan(plan_key, state.memory, evidence, student)
    wanted = lesson.queries.weight * ~(state.finished | lesson.finished | (visit.status != 0))
    lesson = lesson._replace(queries=replace(lesson.queries, weight=wanted))
    return state._replace(memory=memory, reference=reference), record, lesson


@jax.jit
def _update(
    key: PRNGKeyArray,
    student: Student,
    state: _State,
    lesson: Lesson,
    answers: Dataset,
    status: Int[Array, ""],
) -> _State:
    data = lesson.data.append(answers)
    finished = state.finished | lesson.finished | (status != 0)
    policy = jax.lax.cond(
        finished,
        lambda: replace(state.policy, status=status),
        lambda: student.fit(key, data, lesson.start, lesson.stage),
    )
    return state._replace(policy=policy, data=data, finished=finished | (policy.status != 0))


@jax.jit
def _conclude(student: Student, method: Method, state: _State, history: Round) -> Run:
    teacher_return = _scored_mean(state.reference.returns, state.reference)
    chosen = method.choose(state.memory, history, teacher_return, student)
    policy = replace(take(history.policy, chosen), status=state.policy.status)
    return Run(policy, history, chosen, teacher_return)


def _scored_mean(values: Float[Array, "batches E"], reference: _Reference) -> Float[Array, ""]:
    return values.mean(where=(jnp.arange(len(values)) < reference.scored)[:, None])
