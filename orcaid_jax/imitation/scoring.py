"""A model's figures in one round, beside what round 0 showed of the teacher."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.run import Round
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree
from orcaid_jax.imitation.collect import Batching, Visit
from orcaid_jax.numerics.moments import divide, weighted_mean
from orcaid_jax.numerics.sampling import sample_of

_ROWS = 4096
# An action that varies less than this is constant, and a model that misses by less explains it.
_LEAST_VARIANCE = 1e-6


class Sample(NamedTuple):
    """As much of a visit as scoring needs."""

    states: Dataset
    returns: Float[Array, "batches E"]
    played: Int[Array, ""]  # how many batches of `returns` count

    @classmethod
    def empty(cls, batching: Batching, capacity: int, spec: Spec) -> "Sample":
        return cls(Dataset.empty(min(_ROWS, capacity), spec), batching.no_returns(), jnp.int32(0))

    @classmethod
    def of(cls, key: PRNGKeyArray, visit: Visit) -> "Sample":
        return cls(sample_of(key, visit.states, _ROWS), visit.returns, visit.played)

    def mean(self, values: Float[Array, "batches E"]) -> Float[Array, ""]:
        """The mean over the episodes that count."""
        counts = (jnp.arange(len(values)) < self.played)[:, None]
        return divide(values.sum(where=counts), self.played * values.shape[1])


def score(policy: Tree, own: Sample, teacher: Sample, steps: Int[Array, ""]) -> Round:
    def error(actions: Float[Array, "*N A"], states: Dataset) -> Float[Array, ""]:
        return weighted_mean(policy.spec.action_error(actions, states.target), states.weight)

    own_error, teacher_error = (
        error(jax.vmap(policy)(states.obs), states) for states in (own.states, teacher.states)
    )
    variance = error(weighted_mean(teacher.states.target, teacher.states.weight), teacher.states)
    gaps = own.returns - teacher.returns
    spread = own.mean((gaps - own.mean(gaps)) ** 2)
    return Round(
        policy=policy.tallied(own.states.obs, own.states.weight),
        played=jnp.bool(True),
        replayed=jnp.bool(False),
        size=policy.size,
        mean_return=own.mean(own.returns),
        teacher_return=own.mean(teacher.returns),
        standard_error=jnp.sqrt(divide(spread, own.played * gaps.shape[1] - 1)),
        error_on_teacher_states=teacher_error,
        error_on_own_states=own_error,
        fidelity=1 - teacher_error / jnp.maximum(variance, _LEAST_VARIANCE),
        steps=steps,
    )
