"""The distillation loop. A round is `collect` and a pure update, scanned or driven from Python.

The teacher plays first. Then each new model plays, until the method has finished. Last come the
replays: the model that leads plays more episodes, until one still leads after that.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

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
from orcaid_jax.imitation.scoring import Sample, score

Progress = Callable[[int, int], object]


class Problem(NamedTuple):
    key: PRNGKeyArray
    env: Env
    teacher: Policy
    student: Student
    method: Method


class _State(NamedTuple):
    policy: Tree  # plays the next round
    slot: Int[Array, ""]  # its place in the history
    history: Round
    data: Dataset
    memory: Any  # the method's own
    teacher: Sample
    replaying: Bool[Array, ""]
    finished: Bool[Array, ""]


def run_loop(problem: Problem, progress: Progress | None) -> Run:
    on_device = runs_on_device(problem.env, problem.teacher)
    if on_device and progress is None:
        return _run_compiled(problem)
    if is_traced((problem, jnp.zeros(()))):
        cause = "progress=" if on_device else "a Gymnasium task or a teacher that JAX cannot trace"
        raise OrcaidError(f"distill cannot run under jit or vmap with {cause}")

    _, env, _, student, method = problem
    play = _compiled_round if on_device else _round
    state, total = _start(env, student, method), _most_rounds(student, method)
    report = progress or (lambda done, total: None)
    for number in range(total):
        if not state.finished:
            report(number, total)
            state = play(problem, state, jnp.int32(number))
    report(total, total)
    return _conclude(student, method, state)


@jax.jit
def _run_compiled(problem: Problem) -> Run:
    _, env, _, student, method = problem
    numbers = jnp.arange(_most_rounds(student, method), dtype=jnp.int32)
    start = _start(env, student, method)
    state, _ = jax.lax.scan(lambda state, i: (_round(problem, state, i), None), start, numbers)
    return _conclude(student, method, state)


def _most_rounds(student: Student, method: Method) -> int:
    return 1 + method.most_fits(student) + method.replays


def _start(env: Env, student: Student, method: Method) -> _State:
    blank, zero, no = student.blank(env.spec), jnp.int32(0), jnp.bool(False)
    unseen = Sample.empty(Batching.of(env, method), method.steps, env.spec)
    history = jax.tree.map(
        lambda part: jnp.zeros((1 + method.most_fits(student), *part.shape), part.dtype),
        jax.eval_shape(score, blank, unseen, unseen, zero),
    )
    data = Dataset.empty(method.capacity(student), env.spec)
    return _State(blank, zero, history, data, method.start(blank), unseen, no, no)


def _round(problem: Problem, state: _State, number: Int[Array, ""]) -> _State:
    key, env, teacher, student, method = problem
    episode_key, round_key = jax.random.split(key)
    review_key, fit_key = jax.random.split(jax.random.fold_in(round_key, number))
    batching = Batching.of(env, method)
    batches = ~state.finished * state.teacher.played
    batches = jnp.where(state.replaying, batches, batches // batching.sets)
    visit = collect(
        episode_key, env, teacher, state.policy, number == 0, batches, batching, method.steps
    )
    state, lesson = _review(review_key, student, method, state, visit, number)
    answers, status = label(teacher, lesson.queries, env.spec)
    status = first_failure(state.policy.status, visit.status, status)
    return _update(fit_key, student, method, state, lesson, answers, status)


_compiled_round = jax.jit(_round)


@jax.jit
def _review(
    key: PRNGKeyArray,
    student: Student,
    method: Method,
    state: _State,
    visit: Visit,
    number: Int[Array, ""],
) -> tuple[_State, Lesson]:
    """Score the model that just played, and let the method plan the next."""
    sample_key, plan_key = jax.random.split(key)
    sample = Sample.of(sample_key, visit)
    teacher = select(number == 0, sample, state.teacher)
    earlier = take(state.history, state.slot)
    record = score(state.policy, sample, teacher, earlier.steps + visit.steps)
    record = record._replace(played=number > 0, replayed=state.replaying)
    history = jax.tree.map(
        lambda entries, new: entries.at[state.slot].set(new),
        state.history,
        select(state.finished, earlier, record),
    )

    evidence = Evidence(number, record, visit.states, state.data, visit.ended_early)
    memory, lesson = method.plan(plan_key, state.memory, evidence, student)
    over = state.replaying | state.finished
    wanted = lesson.queries.weight * ~(over | lesson.finished | (visit.status != 0))
    lesson = lesson._replace(
        queries=replace(lesson.queries, weight=wanted), finished=over | lesson.finished
    )
    memory = select(over, state.memory, memory)
    return state._replace(history=history, memory=memory, teacher=teacher), lesson


@jax.jit
def _update(
    key: PRNGKeyArray,
    student: Student,
    method: Method,
    state: _State,
    lesson: Lesson,
    answers: Dataset,
    status: Int[Array, ""],
) -> _State:
    """Fit the next model or, once the method has finished, call the leader back."""
    data = lesson.data.append(answers)
    leader = jnp.int32(method.choose(state.memory, state.history, student))
    stops = lesson.finished | (status != 0)
    policy = jax.lax.cond(
        stops,
        lambda: replace(take(state.history.policy, leader), status=status),
        lambda: student.fit(key, data.for_student(lesson.start.spec), lesson.start, lesson.stage),
    )
    settled = state.history.replayed[leader] | (method.replays == 0)
    return state._replace(
        policy=policy,
        slot=jnp.where(stops, leader, state.slot + 1),
        data=data,
        replaying=stops,
        finished=(stops & settled) | (policy.status != 0),
    )


@jax.jit
def _conclude(student: Student, method: Method, state: _State) -> Run:
    history = state.history
    # If the replays ran out, the leader is unconfirmed and may only have been lucky.
    confirmed = history._replace(played=history.replayed) if method.replays else history
    leader = method.choose(state.memory, history, student)
    stands = history.replayed[leader]
    if student.max_size is None:  # those before it failed for being smaller, so they are no safer
        stands |= history.keeps_return[leader] & history.keeps_fidelity[leader]
    chosen = jnp.where(stands, leader, method.choose(state.memory, confirmed, student))
    winner = take(history, chosen)
    return Run(
        policy=replace(winner.policy, status=state.policy.status),
        history=history,
        chosen=chosen,
        teacher_return=state.teacher.mean(state.teacher.returns),
        keeps_return=winner.keeps_return,
        keeps_fidelity=history.keeps_fidelity[chosen],
    )
