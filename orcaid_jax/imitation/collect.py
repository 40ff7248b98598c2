"""All of a round's contact with the environment and the teacher."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import Status, failure, first_failure
from orcaid_jax.core.policy import Policy, act_on_rows, either
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs.rollout import Episodes, rollout, runs_on_device
from orcaid_jax.numerics.sampling import sample_rows

# By default a student is scored on the episodes in which the teacher takes about this many steps.
_SCORED_STEPS = 16_000
_SCORED_EPISODES = 16, 128
# Bounds the teacher's round where episodes end almost at once.
_MAX_BATCHES = 256


class Batching(NamedTuple):
    episodes: int  # in each batch
    most_scored: int  # batches

    @classmethod
    def of(cls, env: Env, episodes: int | None) -> "Batching":
        fewest, most = _SCORED_EPISODES
        batch = episodes or min(max(_SCORED_STEPS // env.horizon, fewest), most)
        return cls(batch, 1 if episodes else most // batch)


class Visit(NamedTuple):
    """What an actor did in one round."""

    states: Dataset  # a sample of the visited states, with the teacher's actions
    returns: Float[Array, "batches E"]
    scored: Int[Array, ""]  # how many batches of `returns` count
    steps: Int[Array, ""]
    status: Int[Array, ""]


def collect(
    key: PRNGKeyArray,
    env: Env,
    teacher: Policy,
    student: Policy,
    teacher_acts: Bool[ArrayLike, ""],
    batches: Int[ArrayLike, ""],
    batching: Batching,
    capacity: int,
) -> Visit:
    """Play whole episodes: `batches` of them by the student, or `capacity` steps by the teacher.

    One key gives every actor the same start states, so that their returns can be compared.
    """
    actor = either(teacher_acts, teacher, student)

    def wanted(carry: tuple[Array, Visit]) -> Array:
        batch, visit = carry
        short = (visit.steps < capacity) & (batch < _MAX_BATCHES)
        return jnp.where(teacher_acts, short, batch < batches) & (visit.status == 0)

    def play(carry: tuple[Array, Visit]) -> tuple[Array, Visit]:
        batch, visit = carry
        keys = jax.random.split(jax.random.fold_in(key, batch), batching.episodes + 1)
        episodes = rollout(keys[1:], env, actor)
        return batch + 1, _record(keys[0], visit, episodes, batch, teacher_acts)

    returns = jnp.zeros((batching.most_scored, batching.episodes), jnp.float32)
    zero = jnp.int32(0)
    start = zero, Visit(Dataset.empty(capacity, env.spec), returns, zero, zero, zero)
    loop = jax.lax.while_loop if runs_on_device(env, actor) else _while_on_host
    _, visit = loop(wanted, play, start)
    states, status = label(teacher, visit.states, env.spec)
    return visit._replace(states=states, status=first_failure(visit.status, status))


def label(teacher: Policy, rows: Dataset, spec: Spec) -> tuple[Dataset, Int[Array, ""]]:
    """Fill in the teacher's actions, as the environment would take them."""
    actions = jnp.asarray(act_on_rows(teacher, rows.obs, rows.weight > 0))
    finite = jnp.isfinite(actions)
    target = spec.clip(jnp.where(finite, actions, 0))
    return replace(rows, target=target), failure(~finite.all(), Status.TEACHER)


def blame_teacher(status: Int[Array, ""], teacher_acts: Bool[ArrayLike, ""]) -> Int[Array, ""]:
    return jnp.where((status == Status.POLICY) & teacher_acts, jnp.int32(Status.TEACHER), status)


@jax.jit
def _record(
    key: PRNGKeyArray, visit: Visit, episodes: Episodes, batch: Array, teacher_acts: Array
) -> Visit:
    alive = episodes.alive.ravel()
    rows, counts = sample_rows(key, alive, min(len(visit.states.weight), len(alive)))
    obs = episodes.obs.reshape(len(alive), -1)[rows]
    seen = Dataset(obs, visit.states.target[: len(rows)], (counts > 0).astype(jnp.float32))
    counted = (batch < len(visit.returns)) & ((visit.steps < _SCORED_STEPS) | ~teacher_acts)
    return Visit(
        visit.states.append(seen),
        visit.returns.at[batch].set(episodes.returns, mode="drop"),
        visit.scored + counted,
        visit.steps + alive.sum(dtype=jnp.int32),
        blame_teacher(episodes.status, teacher_acts),
    )


def _while_on_host(condition: Callable[[Any], Any], body: Callable[[Any], Any], carry: Any) -> Any:
    while condition(carry):
        carry = body(carry)
    return carry
