"""The pure parts of `init` and `step`. Between them come the simulator and the teacher."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.devices import from_first_device
from orcaid_jax.core.errors import first_failure
from orcaid_jax.core.method import Method, Plan, RoundInfo
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import StructureError, check_like, put, take
from orcaid_jax.core.rollouts import RolloutBatch, RolloutRequest
from orcaid_jax.core.student import FitRequest, Student, checked_fit
from orcaid_jax.loop.collect import Batching, Requests, joined
from orcaid_jax.loop.labels import Labelled
from orcaid_jax.loop.scoring import score, thinned
from orcaid_jax.loop.state import Keys, LoopState


@jax.jit(static_argnames="batching")
def blank_state(
    key: PRNGKeyArray, blank: Model, student: Student, method: Method, batching: Batching
) -> tuple[LoopState, Requests]:
    """The state before anything has played, and the teacher's episodes to play."""
    rounds, zero = method.most_fits(student), jnp.int32(0)
    unseen = jax.tree.map(jnp.zeros_like, jax.eval_shape(thinned, key, batching.empty(blank.spec)))
    record = jax.tree.map(jnp.zeros_like, jax.eval_shape(score, blank, unseen, unseen))
    history = jax.tree.map(
        lambda part: jnp.full((rounds, *part.shape), part, part.dtype),
        record._replace(policy=blank),
    )
    data, no = Dataset.empty(method.capacity(student), blank.spec), jnp.bool(False)
    state = LoopState(key, zero, history, unseen, data, zero, zero, FitRequest(), None, no, zero)
    requests = [RolloutRequest(0, 1, teacher_share=1, fills=True, set_steps=batching.steps)]
    requests += [RolloutRequest(0, 0, teacher_share=1, fills=True)] * method.fresh_starts
    return state, joined(Keys.of(key, 0), requests)


@jax.jit
def first_plan(
    student: Student, method: Method, state: LoopState, batches: RolloutBatch
) -> tuple[LoopState, Dataset | None]:
    keys = Keys.of(state.key, 0)
    steps = state.history.steps.at[0].set(batches.steps.sum(dtype=jnp.int32))
    state = state._replace(
        history=state.history._replace(steps=steps),
        teacher=thinned(keys.sample, take(batches, 0)),
        status=first_failure(*batches.status),
    )
    answer = method.init(keys.plan, _info(method, state, batches), student)
    return _planned(student, method, state, answer)


def fitted(student: Student, state: LoopState) -> LoopState:
    key, start = Keys.of(state.key, state.round).fit, take(state.history.policy, state.start)
    model = checked_fit(student, key, state.data.for_student(start.spec), start, state.request)
    entry = take(state.history, state.round)._replace(
        policy=from_first_device(model), samples=state.samples, rows=state.data.count
    )
    status = first_failure(state.status, model.status)
    return state._replace(history=put(state.history, state.round, entry), status=status)


compiled_fit = jax.jit(fitted)


@jax.jit
def model_requests(student: Student, method: Method, state: LoopState) -> Requests:
    """The scored episodes, those to learn from, and the method's own. None after a failure."""
    round, all_sets = state.round, state.teacher.batches
    requests = [RolloutRequest(round, all_sets // method.sets)]
    if method.fresh_starts:
        more = round + 1 < method.most_fits(student)
        requests.append(RolloutRequest(round, 0, method.teacher_share(round + 1), fills=more))
    requests += method.extra_rollouts(state.memory, round, all_sets)
    (starts, wanted), fine = joined(Keys.to_play(state), requests), state.status == 0
    return starts, wanted._replace(batches=wanted.batches * fine, fills=wanted.fills & fine)


@jax.jit
def next_plan(
    student: Student, method: Method, state: LoopState, batches: RolloutBatch
) -> tuple[LoopState, Dataset | None]:
    key, state = Keys.to_play(state).plan, state._replace(round=state.round + 1)
    answer = method.update(key, state.memory, _info(method, state, batches), student)
    after, queries = _planned(student, method, state, answer)
    rule = "the method's update must keep the structure that its init gave"
    check_like(state.memory, after.memory, "memory", rule)
    check_like(state.request, after.request, "plan.request", rule)
    return after, queries


def memory_and_plan(answer: object, data: Dataset) -> tuple[object, Plan]:
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Plan)):
        raise StructureError("the method's init and update must return (memory, ox.Plan(...))")
    rule = "a plan's data must have the shapes of info.data, and new rows go in labelled or queries"
    check_like(data, answer[1].data, "plan.data", rule)
    return answer


@jax.jit
def with_rows(state: LoopState, answers: Labelled) -> LoopState:
    finished = state.finished | (answers.status != 0)
    return _added(state, answers.data)._replace(status=answers.status, finished=finished)


@jax.jit
def metrics_of(before: LoopState, after: LoopState) -> dict[str, Array]:
    round: Int[Array, ""] = jnp.maximum(after.round - 1, 0)
    figures = {name: x[round] for name, x in after.history._asdict().items() if name != "policy"}
    return {"round": round, "active": ~before.finished, "status": after.status, **figures}


def _info(method: Method, state: LoopState, batches: RolloutBatch) -> RoundInfo:
    place = int(method.fresh_starts)
    own, extra = take(batches, place), take(batches, slice(place + 1, None))
    return RoundInfo(state.round, own, state.data, state.history, state.teacher, extra)


def _planned(
    student: Student, method: Method, state: LoopState, answer: object
) -> tuple[LoopState, Dataset | None]:
    """The state for the next fit, and the queries whose answers it still lacks."""
    memory, plan = memory_and_plan(answer, state.data)
    finished = (state.round >= method.most_fits(student)) | plan.finished | (state.status != 0)
    sizes = [jnp.float32(x) for x in (plan.request.max_size, student.max_size) if x is not None]
    request = FitRequest(
        state.round,
        jnp.min(jnp.stack(sizes)) if sizes else None,
        jnp.int32(plan.request.restarts) * (state.round > 0),  # the first fit is a fresh one
        jnp.bool(plan.request.simplest),
        None if plan.request.stage is None else jnp.int32(plan.request.stage),
    )
    start = jnp.int32(jnp.maximum(state.round - 1, 0) if plan.start is None else plan.start)
    state = state._replace(
        data=plan.data, start=start, request=request, memory=memory, finished=finished
    )
    labelled, queries = (
        rows and rows.first(len(rows.weight) * ~finished) for rows in (plan.labelled, plan.queries)
    )
    return state if labelled is None else _added(state, labelled), queries


def _added(state: LoopState, rows: Dataset) -> LoopState:
    return state._replace(data=state.data.append(rows), samples=state.samples + rows.count)
