"""A model's figures in one round, beside what round 0 showed of the teacher."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.model import Model
from orcaid_jax.core.policy import act_on_rows
from orcaid_jax.core.run import Round
from orcaid_jax.kernels.moments import weighted_mean
from orcaid_jax.kernels.sampling import sample_of
from orcaid_jax.loop.collect import Visit

_ROWS = 4096
# An action that varies less than this is constant, and a model that misses by less explains it.
_LEAST_VARIANCE = 1e-6


def thinned(key: PRNGKeyArray, visit: Visit) -> Visit:
    """With as many states as scoring needs, and without their origins."""
    return visit._replace(states=sample_of(key, visit.states, _ROWS), origins=visit.origins[:0])


def action_error(policy: Model, states: Dataset) -> Float[Array, ""]:
    values = jnp.asarray(act_on_rows(policy, states.obs, states.weight > 0))
    return weighted_mean(policy.spec.action_error(values, states.target, states.obs), states.weight)


def score(policy: Model, own: Visit, teacher: Visit) -> Round:
    """The loop fills in the rest: whether it played, and what it cost."""
    teacher_error, states = action_error(policy, teacher.states), teacher.states
    variance = jnp.float32(1)
    if not policy.spec.discrete:
        misses = policy.spec.action_error(
            weighted_mean(states.target, states.weight), states.target, states.obs
        )
        variance = jnp.maximum(weighted_mean(misses, states.weight), _LEAST_VARIANCE)
    excess_noise = own.standard_error(own.returns) - own.standard_error(teacher.returns)
    return Round(
        policy=policy.tallied(own.states.obs, own.states.weight),
        played=jnp.bool(False),
        replayed=jnp.bool(False),
        size=policy.size,
        mean_return=own.mean(own.returns),
        teacher_return=own.mean(teacher.returns),
        standard_error=own.standard_error(own.returns - teacher.returns),
        error_on_teacher_states=teacher_error,
        error_on_own_states=action_error(policy, own.states),
        fidelity=1 - teacher_error / variance,
        steps=jnp.int32(0),
        win_rate=own.mean(own.wins),
        samples=jnp.int32(0),
        rows=jnp.int32(0),
        excess_noise=jnp.fmax(excess_noise, 0),
    )
