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
from orcaid_jax.imitation.method import Method
from orcaid_jax.numerics.sampling import sample_rows

# By default a student is scored on the episodes in which the teacher takes about this many steps.
_SCORED_STEPS = 16_000
_SCORED_EPISODES = 16, 128
# A replay has this many times the episodes of a round.
_REPLAY_SETS = 3
# Bounds the teacher's round where episodes end almost at once.
_MAX_BATCHES = 256


class Batching(NamedTuple):
    episodes: int  # in each batch
    most_scored: int  # batches in a set, which is what one round plays
    sets: int  # that the teacher plays, and a model in a replay

    @classmethod
    def of(cls, env: Env, method: Method) -> "Batching":
        fewest, most = _SCORED_EPISODES
        batch = method.episodes or min(max(_SCORED_STEPS // env.horizon, fewest), most)
        sets = _REPLAY_SETS if method.replays else 1
        return cls(batch, 1 if method.episodes else most // batch, sets)

    def no_returns(self) -> Float[Array, "batches E"]:
        return jnp.zeros((self.most_scored * self.sets, self.episodes), jnp.float32)


class Visit(NamedTuple):
    """What an actor did in one round."""

    states: Dataset  # a sample of the visited states, with the teacher's actions
    returns: Float[Array, "batches E"]
    played: Int[Array, ""]  # how many batches of `returns` count
    steps: Int[Array, ""]
    ended_early: Bool[Array, ""]  # some episode did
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
    """Play whole episodes: `batches` of them by the student, or all its sets by the teacher.

    The teacher decides how many batches make a set, and goes on until it has `capacity` states.
    One key gives every actor the same start states, so that their returns can be compared.
    """
    actor = either(teacher_acts, teacher, student)

    def wanted(carry: tuple[Array, Visit]) -> Array:
        batch, visit = carry
        short = (visit.steps < capacity) & (batch < _MAX_BATCHES) & teacher_acts
        return (short | (batch < visit.played)) & (visit.status == 0)

    def play(carry: tuple[Array, Visit]) -> tuple[Array, Visit]:
        batch, visit = carry
        keys = jax.random.split(jax.random.fold_in(key, batch), batching.episodes + 1)
        # A set grows by this batch if that brings it nearer to the steps wanted.
        nearer = visit.steps * (2 * batch + 1) <= _SCORED_STEPS * 2 * batch
        grows = teacher_acts & nearer & (batch < batching.most_scored)
        visit = visit._replace(played=jnp.where(grows, (batch + 1) * batching.sets, visit.played))
        return batch + 1, _record(
            keys[0], visit, rollout(keys[1:], env, actor), batch, teacher_acts
        )

    zero, states = jnp.int32(0), Dataset.empty(capacity, env.spec)
    start = zero, Visit(states, batching.no_returns(), jnp.int32(batches), zero, zero > 0, zero)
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
    return Visit(
        visit.states.append(seen),
        visit.returns.at[batch].set(episodes.returns, mode="drop"),
        visit.played,
        visit.steps + alive.sum(dtype=jnp.int32),
        visit.ended_early | ~alive.all(),
        blame_teacher(episodes.status, teacher_acts),
    )


def _while_on_host(condition: Callable[[Any], Any], body: Callable[[Any], Any], carry: Any) -> Any:
    while condition(carry):
        carry = body(carry)
    return carry
