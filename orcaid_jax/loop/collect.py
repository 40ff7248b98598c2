"""All of a round's contact with the environment."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.env import Adapter
from orcaid_jax.core.errors import Status
from orcaid_jax.core.heads import Choice, Continuous, MaskedChoice
from orcaid_jax.core.method import Method
from orcaid_jax.core.model import Model
from orcaid_jax.core.policy import Actor
from orcaid_jax.core.pytree import take
from orcaid_jax.core.rollouts import RolloutBatch, RolloutRequest
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs.rollout import Episodes, rollout
from orcaid_jax.kernels.moments import extent
from orcaid_jax.kernels.sampling import packed_rows
from orcaid_jax.loop.control import for_each, while_loop
from orcaid_jax.loop.labels import label
from orcaid_jax.loop.state import Keys

# By default a student is scored on the episodes in which the teacher takes about this many steps.
_SCORED_STEPS = 16_000
_SCORED_EPISODES = 16, 128
# Rules that name one action each vary far more in return, at equal fidelity. They play this many
# times as long, so that the choice among them is no lottery. Steps on the host cost far more.
_FACTORS, _HOST_FACTOR = {Continuous: 1, Choice: 4, MaskedChoice: 1}, 2
# Bounds a request that is to fill its sample where episodes end almost at once.
_MAX_BATCHES = 256
# After a divergence, states count up to this share of a feature's range beyond the teacher's.
_REACH = 0.5

Requests = tuple[PRNGKeyArray, RolloutRequest]  # with the key of their starts


class Batching(NamedTuple):
    episodes: int  # in each batch
    most_scored: int  # batches in a set, which is what one round plays
    sets: int  # that the teacher plays, and a model that is re-evaluated
    steps: int  # that a set should have
    states: int  # the most that a request samples

    @classmethod
    def of(cls, env: Adapter, method: Method) -> "Batching":
        fewest, most = _SCORED_EPISODES
        batch = min(max(_SCORED_STEPS // (env.horizon * env.agents), fewest), most)
        factor = env.spec.head.pick(_FACTORS)
        most_scored = 1 if method.episodes else factor * most // batch
        steps = _SCORED_STEPS * (min(factor, _HOST_FACTOR) if env.on_host else factor)
        return cls(method.episodes or batch, most_scored, method.sets, steps, method.steps)

    def empty(self, spec: Spec) -> RolloutBatch:
        zero, no, states = jnp.int32(0), jnp.bool(False), Dataset.empty(self.states, spec)
        returns = jnp.zeros((self.most_scored * self.sets, self.episodes), jnp.float32)
        origins = jnp.zeros(self.states, jnp.int32)
        return RolloutBatch(
            states, states.target, origins, returns, returns > 0, zero, zero, no, no, zero
        )


class _Reservoir(NamedTuple):
    """Each state draws a priority, and the highest stay. Padding has 0."""

    request: RolloutRequest
    played: Int[Array, ""]  # batches
    rollouts: RolloutBatch
    priorities: Float[Array, "N"]


def joined(keys: Keys, requests: list[RolloutRequest]) -> Requests:
    """Along one leading axis. The first is scored, and the others share new starts."""
    types = jnp.int32, jnp.int32, jnp.float32, bool, jnp.int32
    columns = zip(*(jnp.broadcast_arrays(*request) for request in requests), strict=True)
    fields = [jnp.hstack(x).astype(t) for x, t in zip(columns, types, strict=True)]
    starts = jnp.stack([keys.scored_starts, *[keys.fresh_starts] * (len(fields[0]) - 1)])
    return starts, RolloutRequest(*fields)


def collect(
    requests: Requests,
    env: Adapter,
    teacher: Actor,
    teacher_states: Dataset,
    models: Model,
    batching: Batching,
) -> RolloutBatch:
    """Play requests in turn, so that the simulator compiles once. Equal keys give equal starts."""

    def play(both: Requests) -> RolloutBatch:
        key, request = both
        model, start = _begin(models, request, batching)

        def play_batch(so_far: _Reservoir) -> _Reservoir:
            sample_key, episode_keys = _batch_keys(key, so_far.played, batching.episodes)
            episodes = rollout(episode_keys, env, model, teacher, request.teacher_share)
            return _record(sample_key, so_far, episodes, batching)

        rollouts = while_loop(_wanted, play_batch, start).rollouts
        states = _before_divergence(rollouts, teacher_states)
        states, outputs, status = label(teacher, states, env.spec, rollouts.status)
        return rollouts._replace(states=states, teacher_outputs=outputs, status=status)

    return for_each(play, requests)


@jax.jit(static_argnames="batching")
def _begin(models: Model, request: RolloutRequest, batching: Batching) -> tuple[Model, _Reservoir]:
    empty = batching.empty(models.spec)._replace(batches=jnp.int32(request.batches))
    start = _Reservoir(request, jnp.int32(0), empty, empty.states.weight)
    return take(models, request.round), start


@jax.jit
def _wanted(so_far: _Reservoir) -> Bool[Array, ""]:
    request, played, rollouts, priorities = so_far
    short = (rollouts.steps < len(priorities)) & (played < _MAX_BATCHES) & request.fills
    return (short | (played < rollouts.batches)) & (rollouts.status == 0)


@jax.jit(static_argnames="episodes")
def _batch_keys(
    key: PRNGKeyArray, batch: Array, episodes: int
) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    keys = jax.random.split(jax.random.fold_in(key, batch), episodes + 1)
    return keys[0], keys[1:]


@jax.jit(static_argnames="batching")
def _record(key: Array, so_far: _Reservoir, episodes: Episodes, batching: Batching) -> _Reservoir:
    (request, batch, old, priorities), alive, room = so_far, episodes.alive, batching.states
    drawn = alive * (1 - jax.random.uniform(key, alive.shape, jnp.float32))
    priorities = jnp.append(priorities, drawn)
    lowest = jax.lax.top_k(priorities, room)[0].min()
    rows, count = packed_rows((priorities > 0) & (priorities >= lowest))
    rows, real = rows[:room], jnp.arange(room) < count
    obs = jnp.vstack([old.states.obs, episodes.obs.reshape(alive.size, -1)])
    origins = batch * len(alive) + jnp.arange(alive.size, dtype=jnp.int32) // alive.shape[1]
    # A set grows by this batch if that brings it nearer to the steps wanted.
    nearer = old.steps * (2 * batch + 1) <= request.set_steps * 2 * batch
    grows = jnp.greater(request.set_steps, 0) & nearer & (batch < batching.most_scored)
    # Even the teacher's NaN is the model's doing here, unless it recurs on the states that stay.
    faulty = (episodes.status != 0) & (episodes.status != Status.MASK)
    blamed = faulty & (request.teacher_share != 1)
    new = old._replace(
        states=replace(old.states, obs=obs[rows], weight=jnp.float32(real)),
        origins=jnp.append(old.origins, origins)[rows],
        returns=old.returns.at[batch].set(episodes.returns, mode="drop"),
        wins=old.wins.at[batch].set(episodes.wins, mode="drop"),
        batches=jnp.where(grows, (batch + 1) * batching.sets, old.batches),
        steps=old.steps + alive.sum(dtype=jnp.int32),
        ended_early=old.ended_early | ~alive.all(),
        diverged=old.diverged | blamed,
        status=episodes.status * ~blamed,
    )
    return _Reservoir(request, batch + 1, new, priorities[rows] * real)


@jax.jit
def _before_divergence(rollouts: RolloutBatch, teacher_states: Dataset) -> Dataset:
    """States near the teacher's show where a model went wrong. The later ones are garbage."""
    (low, high), states = extent(teacher_states.obs, teacher_states.weight), rollouts.states
    slack = _REACH * jnp.where(high > low, high - low, 1)
    kept = ((states.obs >= low - slack) & (states.obs <= high + slack)).all(axis=1)
    kept |= ~rollouts.diverged
    return replace(states, obs=jnp.where(kept[:, None], states.obs, 0), weight=states.weight * kept)
