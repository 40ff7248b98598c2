"""A model's figures in one round, beside the teacher's."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from orcaid_jax.core.errors import first_failure
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import put, take
from orcaid_jax.core.rollouts import RolloutBatch, RolloutRequest
from orcaid_jax.core.run import Round
from orcaid_jax.kernels.sampling import sample_of
from orcaid_jax.loop.state import Keys, LoopState

_ROWS = 4096


def thinned(key: PRNGKeyArray, rollouts: RolloutBatch) -> RolloutBatch:
    """With as many states as scoring needs, and without what else is known of each."""
    return rollouts._replace(
        states=sample_of(key, rollouts.states, _ROWS),
        teacher_outputs=rollouts.teacher_outputs[:0],
        origins=rollouts.origins[:0],
    )


@jax.jit
def recorded(state: LoopState, requests: RolloutRequest, batches: RolloutBatch) -> LoopState:
    """With the first request's figures, and without the models that diverged."""
    round: Int[Array, ""] = jnp.asarray(requests.round)[0]
    earlier, key = take(state.history, round), Keys.to_play(state).sample
    record = score(earlier.policy, thinned(key, take(batches, 0)), state.teacher)._replace(
        reevaluated=earlier.played,
        steps=earlier.steps + batches.steps.sum(dtype=jnp.int32),
        samples=earlier.samples,
        rows=earlier.rows,
    )
    history = put(state.history, round, record)
    # Only a model that played alone is surely to blame.
    diverged = batches.diverged & (requests.teacher_share == 0)
    diverged = history.diverged.at[requests.round].max(diverged)
    history = history._replace(
        played=history.played & ~diverged,
        mean_return=jnp.where(diverged, -jnp.inf, history.mean_return),
        standard_error=jnp.where(diverged, 0, history.standard_error),
    )
    return state._replace(history=history, status=first_failure(state.status, *batches.status))


def score(policy: Model, own: RolloutBatch, teacher: RolloutBatch) -> Round:
    """All but what the model cost."""
    teacher_error, states = policy.error(teacher.states), teacher.states
    baseline = policy.spec.head.baseline_error(states.target, states.obs, states.weight)
    excess_noise = own.standard_error(own.returns) - own.standard_error(teacher.returns)
    return Round(
        policy=policy.with_shares(own.states.obs, own.states.weight),
        played=jnp.greater(own.batches, 0),  # none, if its fit failed
        reevaluated=jnp.bool(False),
        size=jnp.int32(policy.size),
        mean_return=own.mean(own.returns),
        teacher_return=own.mean(teacher.returns),
        standard_error=own.standard_error(own.returns - teacher.returns),
        error_on_teacher_states=teacher_error,
        error_on_own_states=policy.error(own.states),
        fidelity=1 - teacher_error / baseline,
        steps=jnp.int32(0),
        win_rate=own.mean(own.wins),
        samples=jnp.int32(0),
        rows=jnp.int32(0),
        excess_noise=jnp.fmax(excess_noise, 0),
    )
