"""The pure parts of `result`: the leader plays more episodes, until one still leads after that."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from orcaid_jax.core.errors import Status, failure, first_failure
from orcaid_jax.core.method import Method
from orcaid_jax.core.pytree import take
from orcaid_jax.core.rollouts import RolloutBatch, RolloutRequest
from orcaid_jax.core.run import Run
from orcaid_jax.core.student import Student
from orcaid_jax.kernels.moments import extent
from orcaid_jax.loop.collect import joined
from orcaid_jax.loop.scoring import recorded
from orcaid_jax.loop.state import Keys, LoopState


@jax.jit
def unconfirmed(student: Student, method: Method, state: LoopState) -> Bool[Array, ""]:
    history = state.history
    leader = method.select(state.memory, history, student)
    allowed = (history.reevaluated.sum() < method.reevaluations) & (state.status == 0)
    return allowed & history.played[leader] & ~history.reevaluated[leader]


@jax.jit
def leader_request(
    student: Student, method: Method, state: LoopState
) -> tuple[PRNGKeyArray, RolloutRequest]:
    leader = method.select(state.memory, state.history, student)
    return _keys(state).starts(1), joined([RolloutRequest(leader, state.teacher.batches)])


@jax.jit
def reevaluated(state: LoopState, requests: RolloutRequest, batches: RolloutBatch) -> LoopState:
    history = recorded(_keys(state).sample, state.history, requests, batches, state.teacher)
    return state._replace(history=history, status=first_failure(state.status, *batches.status))


@jax.jit
def selected(student: Student, method: Method, state: LoopState) -> Run:
    history = state.history
    # If the re-evaluations ran out, the leader is unconfirmed and may only have been lucky.
    confirmed = history._replace(played=history.played & history.reevaluated)
    leader = method.select(state.memory, history, student)
    stands = history.reevaluated[leader] | ~confirmed.played.any()  # as after an interrupt
    if student.max_size is None:  # those before it failed for being smaller, so they are no safer
        stands |= history.keeps_return[leader] & history.keeps_fidelity[leader]
    chosen = jnp.where(stands, leader, method.select(state.memory, confirmed, student))
    winner = take(history, chosen)
    unplayed = jnp.where(state.round == 0, Status.UNFITTED, Status.DIVERGED)
    status = first_failure(state.status, failure(~winner.played, unplayed))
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


def _keys(state: LoopState) -> Keys:
    return Keys.of(state.key, state.round + 1 + state.history.reevaluated.sum(dtype=jnp.int32))
