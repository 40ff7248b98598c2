"""Batches of whole episodes: vmapped on the device, or in lock step on the host."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.devices import by_shard
from orcaid_jax.core.env import Adapter, Step
from orcaid_jax.core.errors import Status, first_failure
from orcaid_jax.core.policy import Actor, HostPolicy, act_on_rows
from orcaid_jax.envs.failures import check_width, reported

# Sets the coins that give the teacher its turns apart from the episode that shares their key.
_TURN_STREAM = 0xC014


class Episodes(NamedTuple):
    """Each episode runs from its own start to its own end, so short ones count no more often."""

    obs: Float[Array, "E T*M F"]
    alive: Bool[Array, "E T*M"]  # whether an agent acted on this observation
    returns: Float[Array, "E"]  # -inf where a fault ended the episode
    wins: Bool[Array, "E"]
    status: Int[Array, ""]


def host_reason(env: Adapter, *actors: Actor | None) -> str | None:
    """Why these episodes cannot be compiled. None if they can."""
    on_host = (actor.reason for actor in actors if isinstance(actor, HostPolicy))
    return env.host_reason or next(on_host, None)


def runs_on_device(env: Adapter, *actors: Actor | None) -> bool:
    return host_reason(env, *actors) is None


def rollout(
    keys: PRNGKeyArray,
    env: Adapter,
    policy: Actor,
    teacher: Actor | None = None,
    teacher_share: Float[ArrayLike, ""] = 0.0,
) -> Episodes:
    """Play one episode for each key. The teacher takes each step with probability `teacher_share`.

    A NaN ends its episode, and the status says whose the first one was.
    """
    # One that never acts must not keep the other off the device.
    if isinstance(teacher, HostPolicy) and teacher_share == 0:
        teacher = None
    if isinstance(policy, HostPolicy) and teacher is not None and teacher_share == 1:
        policy = teacher
    if runs_on_device(env, policy, teacher):
        return _on_device(keys, env, policy, teacher, jnp.float32(teacher_share))
    lanes = env.lanes or len(keys)
    batches = [
        _on_host(keys[start : start + lanes], env, policy, teacher, teacher_share)
        for start in range(0, len(keys), lanes)
    ]
    *arrays, statuses = zip(*batches, strict=True)
    obs, alive, returns, wins = (jnp.asarray(np.concatenate(parts)) for parts in arrays)
    return Episodes(obs, alive, returns, wins, jnp.int32(next(filter(None, statuses), 0)))


def returns_of(keys: PRNGKeyArray, env: Adapter, policy: Actor) -> Float[Array, "E"]:
    """For a search, in which a candidate that breaks the simulator just comes last."""
    episodes = rollout(keys, env, policy)
    return jnp.where(episodes.status == 0, episodes.returns, -jnp.inf)


@jax.jit
def _on_device(
    keys: PRNGKeyArray, env: Adapter, policy: Actor, teacher: Actor | None, share: Float[Array, ""]
) -> Episodes:
    def play(own: tuple[PRNGKeyArray, Array], _: Array, *whole: Any) -> Episodes:
        episodes = _in_step(own[0], own[1].T, *whole)
        return episodes._replace(status=episodes.status[None])

    turns = _teacher_turns(keys, env.horizon, share)
    *arrays, statuses = by_shard(play, (keys, turns.T), env, policy, teacher, share)
    obs, alive, returns, wins = (array[: len(keys)] for array in arrays)
    return Episodes(obs, alive, returns, wins, first_failure(*statuses))


def _in_step(
    keys: PRNGKeyArray,
    turns: Bool[Array, "T E"],
    env: Adapter,
    policy: Actor,
    teacher: Actor | None,
    share: Float[Array, ""],
) -> Episodes:
    def own_values(actor: Actor, rows: Float[Array, "N F"], acts: Bool[Array, ""]) -> Array:
        nothing = jnp.zeros((len(rows), len(env.spec.actions)), jnp.float32)
        return jax.lax.cond(acts, lambda: jax.vmap(actor.values)(rows), lambda: nothing)

    def values_of(rows: Float[Array, "N F"], _: Array, taught: Bool[Array, "N"]) -> Array:
        if teacher is None:
            return jax.vmap(policy.values)(rows)
        its, own = own_values(teacher, rows, share > 0), own_values(policy, rows, share < 1)
        return jnp.where(taught[:, None], its, own)

    def advance(states: Any, actions: Array, _: Array) -> tuple[Any, ...]:
        return jax.vmap(_advance, (None, 0, 0))(env, states, actions)

    return _play(jnp, env, turns, jax.vmap(_begin, (None, 0))(env, keys), values_of, advance)


@np.errstate(over="ignore")  # what is too large for float32 is a fault, with its own status
def _on_host(
    keys: PRNGKeyArray, env: Adapter, policy: Actor, teacher: Actor | None, share: ArrayLike
) -> Episodes:
    begin, step = (_begin, _advance) if env.on_host else (_compiled_begin, _compiled_advance)
    obs = np.zeros((len(keys), env.agents, len(env.spec.features)), np.float32)
    states, alive = [None] * len(keys), np.zeros(obs.shape[:2], bool)
    reward, (done, won) = np.zeros((len(keys), 1)), np.zeros((2, len(keys), 1), bool)
    for i, key in enumerate(keys):
        states[i], obs[i], alive[i] = begin(env, key)

    def values_of(rows: np.ndarray, acting: np.ndarray, taught: np.ndarray) -> np.ndarray:
        values = np.zeros((len(rows), len(env.spec.actions)), np.float32)
        for actor, own in (policy, acting & ~taught), (teacher, acting & taught):
            if actor is not None and own.any():
                values += np.asarray(act_on_rows(actor, rows, own))
        return values

    def advance(states: list[Any], actions: np.ndarray, going: np.ndarray) -> tuple[Any, ...]:
        for i in np.flatnonzero(going).tolist():
            outcome = step(env, states[i], actions[i])
            states[i], obs[i], reward[i], done[i], alive[i], won[i] = outcome
        return states, obs, reward, done, alive, won

    turns = np.asarray(_teacher_turns(keys, env.horizon, jnp.float32(share)))
    return _play(np, env, turns, (states, obs, alive), values_of, advance)


def _play(
    xp: Any, env: Adapter, turns: Bool[Any, "T E"], start: Any, values_of: Any, advance: Any
) -> Episodes:
    """On the host, no policy or simulator is handed a NaN, and returns are summed in float64."""
    episodes, total_type = turns.shape[1], float if xp is np else np.float32
    shape = episodes, env.agents, len(env.spec.features)

    def step(carry: Any) -> Any:
        time, states, obs, acting, log = carry
        rows, taught = obs.reshape(acting.size, -1), turns[time].repeat(env.agents)
        values = values_of(rows, acting.ravel(), taught)
        actions, checks = _decide(xp, env, rows, values, acting.ravel(), taught)
        seen = _put(log.obs, time, xp.where(acting[..., None], obs, 0))
        log = log._replace(obs=seen, alive=_put(log.alive, time, acting))
        log, living = _checked(xp, log, acting, *checks)
        going = living.any(axis=1)
        states, obs, reward, done, living, won = advance(states, actions, going)
        obs = xp.asarray(obs, np.float32).reshape(shape)
        returns = log.returns + xp.where(going, reward.ravel(), 0).astype(total_type)
        log, living = _checked(
            xp,
            log._replace(returns=returns, wins=log.wins | (going & won.ravel())),
            (going & ~done.ravel())[:, None] & living.reshape(acting.shape),
            (acting & _broken(xp, obs), Status.OBSERVATION),
            (going & ~xp.isfinite(returns.astype(np.float32)), Status.REWARD),
        )
        return time + 1, states, obs, living, log

    def unfinished(carry: Any) -> Any:
        time, _, _, acting, _ = carry
        return (time < env.horizon) & acting.any()

    states, obs, living = start
    obs, living = xp.asarray(obs, np.float32).reshape(shape), xp.asarray(living).reshape(shape[:2])
    alive = xp.zeros((episodes, env.horizon, env.agents), bool)
    seen, returns = xp.zeros((*alive.shape, shape[2]), np.float32), xp.zeros(episodes, total_type)
    log = Episodes(seen, alive, returns, xp.zeros(episodes, bool), xp.int32(0))
    log, living = _checked(xp, log, living, (living & _broken(xp, obs), Status.OBSERVATION))
    carry = 0, states, obs, living, log
    while xp is np and unfinished(carry):
        carry = step(carry)
    log = (carry if xp is np else jax.lax.while_loop(unfinished, step, carry))[-1]
    obs, alive = log.obs.reshape(episodes, -1, shape[2]), log.alive.reshape(episodes, -1)
    return log._replace(obs=obs, alive=alive, returns=log.returns.astype(np.float32))


def _put(log: Any, time: Any, values: Any) -> Any:
    if isinstance(log, jax.Array):
        return log.at[:, time].set(values)
    log[:, time] = values
    return log


@jax.jit(static_argnames="horizon")
def _teacher_turns(keys: PRNGKeyArray, horizon: int, share: Float[Array, ""]) -> Bool[Array, "T E"]:
    key = jax.random.fold_in(keys[0], _TURN_STREAM)
    return jax.random.uniform(key, (horizon, len(keys)), jnp.float32) < share


def _decide(
    xp: Any, env: Adapter, rows: Any, values: Any, acting: Any, taught: Any
) -> tuple[Any, list[tuple[Any, Status]]]:
    """Each episode's actions, and the checks on them. A dead agent takes its first legal one."""
    lost = acting & _broken(xp, values)
    checks = [(lost & taught, Status.TEACHER), (lost, Status.POLICY)]
    if (mask := env.spec.head.mask(rows)) is not None:
        checks.insert(0, (acting & ~mask.any(axis=1), Status.MASK))
    actions = env.spec.head.action(xp, xp.where(acting[:, None], values, 0), rows)
    by_team = actions.reshape(-1, env.agents, *actions.shape[1:])
    return by_team if env.agents > 1 else actions, checks


def _broken(xp: Any, values: Float[ArrayLike, "*N D"]) -> Any:
    return ~xp.isfinite(values).all(axis=-1)


def _checked(
    xp: Any, log: Any, living: Bool[Any, "E M"], *checks: tuple[Any, Status]
) -> tuple[Any, Bool[Any, "E M"]]:
    """End and forfeit each episode that fails a check. The first failure sets the status."""
    status, failed = log.status, xp.zeros(len(living), bool)
    for fails, cause in checks:
        failed |= fails.reshape(len(living), -1).any(axis=1)
        status = xp.where((status == 0) & fails.any(), np.int32(cause), status)
    returns, wins = xp.where(failed, -np.inf, log.returns), log.wins & ~failed
    return log._replace(returns=returns, wins=wins, status=status), living & ~failed[:, None]


@reported("reset")
def _begin(env: Adapter, key: PRNGKeyArray) -> tuple[Any, ArrayLike, ArrayLike]:
    state, obs = env.reset(key)
    check_width(obs, env.spec)
    return state, obs, env.alive(state)


@reported("step")
def _advance(env: Adapter, state: Any, action: ArrayLike) -> tuple[Any, ...]:
    step: Step = env.step(state, action)
    check_width(step.obs, env.spec)
    return *step, env.alive(step.state), env.won(step.state)


_compiled_begin, _compiled_advance = jax.jit(_begin), jax.jit(_advance)
