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
from orcaid_jax.core.model import Model
from orcaid_jax.core.policy import Actor, act_on_rows
from orcaid_jax.core.pytree import stack, take
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs.rollout import Episodes, rollout, runs_on_device
from orcaid_jax.kernels.moments import divide, extent
from orcaid_jax.kernels.sampling import packed_rows, sample_rows

# By default a student is scored on the episodes in which the teacher takes about this many steps.
_SCORED_STEPS = 16_000
_SCORED_EPISODES = 16, 128
# Rules that name one action each vary far more in return, at equal fidelity. They play this many
# times as long, so that the choice among them is no lottery. Steps on the host cost far more.
_FREE_CHOICE_FACTOR, _HOST_FACTOR = 4, 2
# Bounds a match that is to fill its sample where episodes end almost at once.
_MAX_BATCHES = 256
_SAMPLED_STATES = 8192
# After a divergence, states count up to this share of a feature's range beyond the teacher's.
_REACH = 0.5


class Batching(NamedTuple):
    episodes: int  # in each batch
    most_scored: int  # batches in a set, which is what one round plays
    sets: int  # that the teacher plays, and a model in a replay
    steps: int  # that a set should have
    states: int  # the most that a match samples

    @classmethod
    def of(cls, env: Env, episodes: int | None, sets: int, states: int) -> "Batching":
        fewest, most = _SCORED_EPISODES
        batch = episodes or min(max(_SCORED_STEPS // (env.horizon * env.agents), fewest), most)
        factor = _FREE_CHOICE_FACTOR if env.spec.free_choice else 1
        most_scored = 1 if episodes else factor * most // batch
        steps = _SCORED_STEPS * (factor if env.lanes is None else min(factor, _HOST_FACTOR))
        return cls(batch, most_scored, sets, steps, states)


class Match(NamedTuple):
    """Episodes to play. The teacher takes each step with chance `teacher_share`."""

    slot: Int[ArrayLike, "*X"]  # the round whose model takes the other steps
    teacher_share: Float[ArrayLike, "*X"]
    batches: Int[ArrayLike, "*X"]
    fills: Bool[ArrayLike, "*X"]  # it goes on until its sample of states is full


class Visit(NamedTuple):
    """What happened in one match."""

    states: Dataset  # an even sample of the visited states, with the teacher's actions
    origins: Int[Array, "N"]  # the episode that each comes from, counted through all batches
    returns: Float[Array, "batches E"]
    wins: Bool[Array, "batches E"]
    batches: Int[Array, ""]  # that count
    steps: Int[Array, ""]
    ended_early: Bool[Array, ""]  # some episode did
    diverged: Bool[Array, ""]  # the model led some episode to a NaN or an infinity
    status: Int[Array, ""]  # of a fault that is not the model's

    @classmethod
    def empty(cls, batching: Batching, spec: Spec) -> "Visit":
        zero, states = jnp.int32(0), Dataset.empty(batching.states, spec)
        returns = jnp.zeros((batching.most_scored * batching.sets, batching.episodes), jnp.float32)
        origins = jnp.zeros(batching.states, jnp.int32)
        return cls(states, origins, returns, returns > 0, zero, zero, zero > 0, zero > 0, zero)

    def mean(self, values: Float[Array, "batches E"]) -> Float[Array, ""]:
        """The mean over the episodes that count."""
        counts = (jnp.arange(len(values)) < self.batches)[:, None]
        return divide(values.sum(where=counts, dtype=jnp.float32), self.batches * values.shape[1])

    def standard_error(self, values: Float[Array, "batches E"]) -> Float[Array, ""]:
        """Of that mean."""
        variance = self.mean((values - self.mean(values)) ** 2)
        return jnp.sqrt(divide(variance, self.batches * values.shape[1] - 1))


def collect(
    keys: PRNGKeyArray,
    matches: Match,
    env: Env,
    teacher: Actor,
    teacher_states: Dataset,
    models: Model,
    batching: Batching,
) -> Visit:
    """Play matches in turn, so that the simulator compiles once. Equal keys give equal starts."""

    def play(both: tuple[PRNGKeyArray, Match]) -> Visit:
        key, match = both
        visit = _play(key, match, env, teacher, _take(models, match.slot), batching)
        states, status = label(teacher, _before_divergence(visit, teacher_states), env.spec)
        return visit._replace(states=states, status=first_failure(visit.status, status))

    if runs_on_device(env, teacher):
        return jax.lax.map(play, (keys, matches))
    return _stack([play(_take((keys, matches), i)) for i in range(len(keys))])


def _play(
    key: PRNGKeyArray, match: Match, env: Env, teacher: Actor, model: Model, batching: Batching
) -> Visit:
    def wanted(carry: tuple[Array, Visit, Array]) -> Array:
        batch, visit, _ = carry
        short = (visit.steps < batching.states) & (batch < _MAX_BATCHES) & match.fills
        return (short | (batch < visit.batches)) & (visit.status == 0)

    def play(carry: tuple[Array, Visit, Array]) -> tuple[Array, Visit, Array]:
        batch, visit, priorities = carry
        keys = jax.random.split(jax.random.fold_in(key, batch), batching.episodes + 1)
        # The teacher's own round settles the size of a set, which grows by this batch if that
        # brings it nearer to the steps wanted.
        nearer = visit.steps * (2 * batch + 1) <= batching.steps * 2 * batch
        grows = (match.slot == 0) & nearer & (batch < batching.most_scored)
        visit = visit._replace(batches=jnp.where(grows, (batch + 1) * batching.sets, visit.batches))
        episodes = rollout(keys[1:], env, model, teacher, match.teacher_share)
        visit, priorities = _record(keys[0], visit, priorities, episodes, batch, match)
        return batch + 1, visit, priorities

    start = Visit.empty(batching, env.spec)._replace(batches=jnp.int32(match.batches))
    loop = jax.lax.while_loop if runs_on_device(env, teacher) else _while_on_host
    return loop(wanted, play, (jnp.int32(0), start, start.states.weight))[1]


@jax.jit
def _before_divergence(visit: Visit, teacher_states: Dataset) -> Dataset:
    """States near the teacher's show where a model went wrong. The later ones are garbage."""
    (low, high), states = extent(teacher_states.obs, teacher_states.weight), visit.states
    slack = _REACH * jnp.where(high > low, high - low, 1)
    kept = ((states.obs >= low - slack) & (states.obs <= high + slack)).all(axis=1)
    kept |= ~visit.diverged
    return replace(states, obs=jnp.where(kept[:, None], states.obs, 0), weight=states.weight * kept)


def label(teacher: Actor, rows: Dataset, spec: Spec) -> tuple[Dataset, Int[Array, ""]]:
    """Fill in the teacher's actions as the environment would take them, or its scores."""
    weight = rows.weight * spec.legal(rows.obs).any(axis=-1)  # a made-up state may allow none
    values = jnp.asarray(act_on_rows(teacher, rows.obs, weight > 0))
    finite = jnp.isfinite(values)
    target = spec.clip(jnp.where(finite, values, 0))
    return replace(rows, target=target, weight=weight), failure(~finite.all(), Status.TEACHER)


@jax.jit(static_argnames="spec")
def sample_states(key: PRNGKeyArray, episodes: Episodes, spec: Spec) -> Dataset:
    """An even sample of the visited states, without labels."""
    alive = episodes.alive.ravel()
    rows, counts = sample_rows(key, alive, min(_SAMPLED_STATES, len(alive)))
    obs = episodes.obs.reshape(len(alive), -1)[rows]
    return replace(Dataset.empty(len(rows), spec), obs=obs, weight=jnp.float32(counts > 0))


@jax.jit
def _record(
    key: PRNGKeyArray,
    visit: Visit,
    priorities: Float[Array, "N"],
    episodes: Episodes,
    batch: Array,
    match: Match,
) -> tuple[Visit, Float[Array, "N"]]:
    """Reservoir sampling: each state draws a priority, and the highest stay. Padding has 0."""
    alive, room = episodes.alive, len(priorities)
    drawn = alive * (1 - jax.random.uniform(key, alive.shape, jnp.float32))
    priorities = jnp.append(priorities, drawn)
    lowest = jax.lax.top_k(priorities, room)[0].min()
    rows, count = packed_rows((priorities > 0) & (priorities >= lowest))
    rows, real = rows[:room], jnp.arange(room) < count
    obs = jnp.vstack([visit.states.obs, episodes.obs.reshape(alive.size, -1)])
    origins = batch * len(alive) + jnp.arange(alive.size, dtype=jnp.int32) // alive.shape[1]
    # Even the teacher's NaN is the model's doing here, unless it recurs on the states that stay.
    blamed = (episodes.status != 0) & (episodes.status != Status.MASK) & (match.teacher_share != 1)
    visit = Visit(
        replace(visit.states, obs=obs[rows], weight=jnp.float32(real)),
        jnp.append(visit.origins, origins)[rows],
        visit.returns.at[batch].set(episodes.returns, mode="drop"),
        visit.wins.at[batch].set(episodes.wins, mode="drop"),
        visit.batches,
        visit.steps + alive.sum(dtype=jnp.int32),
        visit.ended_early | ~alive.all(),
        visit.diverged | blamed,
        episodes.status * ~blamed,
    )
    return visit, priorities[rows] * real


_take, _stack = jax.jit(take), jax.jit(stack)


def _while_on_host(condition: Callable[[Any], Any], body: Callable[[Any], Any], carry: Any) -> Any:
    while condition(carry):
        carry = body(carry)
    return carry
