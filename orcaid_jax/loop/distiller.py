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
from orcaid_jax.core.devices import from_first_device, spans_hosts
from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import Interrupted, OrcaidError, Status, failure, first_failure
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.policy import Actor
from orcaid_jax.core.pytree import is_traced, put, select, take, under_jit
from orcaid_jax.core.run import Round, Run
from orcaid_jax.core.student import Student
from orcaid_jax.envs.rollout import runs_on_device
from orcaid_jax.kernels.moments import extent
from orcaid_jax.loop.checkpoints import Checkpoints, run_name
from orcaid_jax.loop.collect import Batching, Match, Visit, collect, label
from orcaid_jax.loop.method import Evidence, Lesson, Method
from orcaid_jax.loop.scoring import score, thinned

Progress = Callable[[int, int], object]
# Sets the starts of a method's own matches apart from all else that a round draws.
_MATCH_STREAM = 0x3A7C


class Problem(NamedTuple):
    key: PRNGKeyArray
    env: Env
    teacher: Actor
    student: Student
    method: Method

    @property
    def batching(self) -> Batching:
        return Batching.of(self.env, self.method.episodes, self.method.sets, self.method.steps)


class _State(NamedTuple):
    slot: Int[Array, ""]  # where the model that plays next is in the history
    history: Round
    data: Dataset
    memory: Any  # the method's own
    teacher: Visit
    replaying: Bool[Array, ""]
    finished: Bool[Array, ""]
    status: Int[Array, ""]


def ignore_progress(done: int, total: int) -> None:
    pass


def run_loop(
    problem: Problem, progress: Progress | None = None, checkpoint: PathLike | None = None
) -> Run:
    on_device = runs_on_device(problem.env, problem.teacher)
    if on_device and progress is None and checkpoint is None:
        return scanned(problem)
    if is_traced(problem) or under_jit():
        host = "a Gymnasium task or a teacher that JAX cannot trace"
        cause = "progress= or checkpoint=" if on_device else host
        raise OrcaidError(f"distill cannot run under jit or vmap with {cause}")

    key, env, teacher, student, method = problem
    done, state, store = 0, _start(problem), None
    if checkpoint is not None:
        store = Checkpoints(
            checkpoint, run_name(env, [teacher], (key, student, method)), spans_hosts()
        )
        saved, state = store.load(0, (done, state)) or (done, state)
        done = int(saved)
    play, total = _compiled_round if on_device else _round, _most_rounds(student, method)
    report = progress or ignore_progress
    try:
        while done < total and not state.finished:
            report(done, total)
            state, done = jax.block_until_ready(play(problem, state, jnp.int32(done))), done + 1
            if store is not None:
                store.save(0, (done, state))
    except KeyboardInterrupt:
        if state.history.played.any():
            raise Interrupted(_conclude(student, method, state)) from None
        raise
    report(total, total)
    return _conclude(student, method, state)


@jax.jit
def scanned(problem: Problem) -> Run:
    *_, student, method = problem
    numbers = jnp.arange(_most_rounds(student, method), dtype=jnp.int32)
    start = _start(problem)
    state, _ = jax.lax.scan(lambda state, i: (_round(problem, state, i), None), start, numbers)
    return _conclude(student, method, state)


def run_shapes(problem: Problem) -> Run:
    return jax.eval_shape(lambda: _conclude(problem.student, problem.method, _start(problem)))


def _most_rounds(student: Student, method: Method) -> int:
    return 1 + method.most_fits(student) + method.replays


def _start(problem: Problem) -> _State:
    key, env, _, student, method = problem
    blank, zero, no = student.blank(env.spec), jnp.int32(0), jnp.bool(False)
    unseen = jax.eval_shape(thinned, key, Visit.empty(problem.batching, env.spec))
    history = jax.tree.map(
        lambda part: jnp.zeros((1 + method.most_fits(student), *part.shape), part.dtype),
        jax.eval_shape(score, blank, unseen, unseen),
    )
    unseen = jax.tree.map(jnp.zeros_like, unseen)
    history = history._replace(policy=put(history.policy, 0, blank))
    data = Dataset.empty(method.capacity(student), env.spec)
    return _State(zero, history, data, method.start(env.spec), unseen, no, no, zero)


def _round(problem: Problem, state: _State, number: Int[Array, ""]) -> _State:
    key, env, teacher, student, method = problem
    episode_key, round_key = jax.random.split(key)
    review_key, fit_key = jax.random.split(jax.random.fold_in(round_key, number))
    keys, matches = _matches(episode_key, review_key, method, state, number)
    visits = collect(
        keys, matches, env, teacher, state.teacher.states, state.history.policy, problem.batching
    )
    state, lesson = _review(review_key, student, method, state, matches, visits, number)
    answers, status = lesson.queries, jnp.int32(0)
    if method.invents_states:
        answers, status = label(teacher, answers, env.spec)
    return _update(fit_key, student, method, state, lesson, answers, status)


_compiled_round = jax.jit(_round)


@jax.jit
def _matches(
    episode_key: PRNGKeyArray, key: PRNGKeyArray, method: Method, state: _State, number: Array
) -> tuple[PRNGKeyArray, Match]:
    """The scored match, from the same starts in every round, and the method's, from new ones."""
    all_sets, first = state.teacher.batches, number == 0
    batches = ~state.finished * jnp.where(state.replaying, all_sets, all_sets // method.sets)
    matches = [Match(state.slot, jnp.float32(first), batches, first)]
    for wanted in method.matches(state.memory, number, all_sets):
        going = ~state.replaying
        matches.append(wanted._replace(batches=wanted.batches * going, fills=wanted.fills & going))
    joined = jax.tree.map(lambda *parts: jnp.hstack(parts), *matches)
    fresh = jax.random.fold_in(key, _MATCH_STREAM)
    return jnp.stack([episode_key, *[fresh] * (len(joined.slot) - 1)]), joined


@jax.jit
def _review(
    key: PRNGKeyArray,
    student: Student,
    method: Method,
    state: _State,
    matches: Match,
    visits: Visit,
    number: Int[Array, ""],
) -> tuple[_State, Lesson]:
    """Score the model that just played, and let the method plan the next."""
    sample_key, plan_key = jax.random.split(key)
    visit, earlier = take(visits, 0), take(state.history, state.slot)
    sample = thinned(sample_key, visit)
    teacher = select(number == 0, sample, state.teacher)
    record = score(earlier.policy, sample, teacher)._replace(
        played=number > 0,
        replayed=state.replaying,
        steps=earlier.steps + visits.steps.sum(dtype=jnp.int32),
        samples=earlier.samples,
        rows=earlier.rows,
    )
    history = put(state.history, state.slot, select(state.finished, earlier, record))
    # Only a model that played alone is surely to blame.
    diverged = visits.diverged & (matches.teacher_share == 0)
    history = history.forfeited(history.diverged.at[matches.slot].max(diverged))

    record, others = take(history, state.slot), take(visits, slice(1, None))
    evidence = Evidence(number, record, visit, others, state.data, history, teacher)
    memory, lesson = method.plan(plan_key, state.memory, evidence, student)
    status = first_failure(state.status, *visits.status)
    over = state.replaying | state.finished
    wanted = lesson.queries.weight * ~(over | lesson.finished | (status != 0))
    lesson = lesson._replace(
        queries=replace(lesson.queries, weight=wanted), finished=over | lesson.finished
    )
    memory = select(over, state.memory, memory)
    return state._replace(history=history, memory=memory, teacher=teacher, status=status), lesson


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
    history, data = state.history, lesson.data.append(answers)
    leader = jnp.int32(method.choose(state.memory, history, student))
    status = first_failure(state.status, status)
    stops = lesson.finished | (status != 0)
    slot = jnp.where(stops, leader, state.slot + 1)
    entry, start = take(history, slot), take(history.policy, lesson.start)
    entry = jax.lax.cond(
        stops,
        lambda: entry,
        lambda: entry._replace(
            policy=from_first_device(
                student.fit(key, data.for_student(start.spec), start, lesson.stage)
            ),
            samples=history.samples[state.slot] + answers.count,
            rows=data.count,
        ),
    )
    status = first_failure(status, entry.policy.status)
    settled = history.replayed[leader] | ~history.played[leader] | (method.replays == 0)
    finished = (stops & settled) | (status != 0)
    return state._replace(
        slot=slot,
        history=put(history, slot, entry),
        data=data,
        replaying=stops | finished,
        finished=finished,
        status=status,
    )


@jax.jit
def _conclude(student: Student, method: Method, state: _State) -> Run:
    history = state.history
    # If the replays ran out, the leader is unconfirmed and may only have been lucky.
    confirmed = history._replace(played=history.played & history.replayed)
    leader = method.choose(state.memory, history, student)
    stands = history.replayed[leader] | ~confirmed.played.any()  # as after an interrupt
    if student.max_size is None:  # those before it failed for being smaller, so they are no safer
        stands |= history.keeps_return[leader] & history.keeps_fidelity[leader]
    chosen = jnp.where(stands, leader, method.choose(state.memory, confirmed, student))
    winner = take(history, chosen)
    status = first_failure(state.status, failure(~winner.played, Status.DIVERGED))
    ends = jnp.array([extent(rows.obs, rows.weight) for rows in (state.teacher.states, state.data)])
    visited = jnp.stack([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])
    return Run(
        policy=replace(winner.policy, status=status, visited=visited),
        history=history,
        chosen=chosen,
        teacher_return=state.teacher.mean(state.teacher.returns),
        keeps_return=winner.keeps_return,
        keeps_fidelity=history.keeps_fidelity[chosen],
    )
