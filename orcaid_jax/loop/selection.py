"""The pure parts of `result`: the leader plays more episodes, until one still leads after that."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from orcaid_jax.core.errors import Status, failure, first_failure
from orcaid_jax.core.method import Method
from orcaid_jax.core.pytree import take
from orcaid_jax.core.rollouts import RolloutRequest
from orcaid_jax.core.run import Run
from orcaid_jax.core.student import Student
from orcaid_jax.kernels.moments import extent
from orcaid_jax.loop.collect import Requests, joined
from orcaid_jax.loop.state import Keys, LoopState


@jax.jit
def leader_request(
    student: Student, method: Method, state: LoopState
) -> tuple[Bool[Array, ""], Requests]:
    """Whether the leader is to play again, and its episodes if so."""
    history = state.history
    leader = method.select(state.memory, history, student)
    wanted = history.played[leader] & ~history.reevaluated[leader]
    wanted &= (history.reevaluated.sum() < method.reevaluations) & (state.status == 0)
    request = RolloutRequest(leader, state.teacher.batches * wanted)
    return wanted, joined(Keys.to_play(state), [request])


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
