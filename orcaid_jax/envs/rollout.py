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
    def values_of(actor: Actor, rows: Float[Array, "N F"], acts: Bool[Array, ""]) -> Array:
        nothing = jnp.zeros((len(rows), len(env.spec.actions)), jnp.float32)
        return jax.lax.cond(acts, lambda: jax.vmap(actor.values)(rows), lambda: nothing)

    def step(carry: Any) -> Any:
        time, state, obs, acting, log = carry
        rows, taught = obs.reshape(acting.size, -1), turns[time].repeat(env.agents)
        if teacher is None:
            values = jax.vmap(policy.values)(rows)
        else:
            its, own = values_of(teacher, rows, share > 0), values_of(policy, rows, share < 1)
            values = jnp.where(taught[:, None], its, own)
        actions, checks = _decide(jnp, env, rows, values, acting.ravel(), taught)
        state, next_obs, reward, done, living, won = jax.vmap(_advance, (None, 0, 0))(
            env, state, actions
        )
        next_obs = jnp.float32(next_obs).reshape(obs.shape)
        going = acting.any(axis=1)
        reward, done = jnp.reshape(reward, going.shape), jnp.reshape(done, going.shape)
        log = Episodes(
            log.obs.at[:, time].set(jnp.where(acting[..., None], obs, 0)),
            log.alive.at[:, time].set(acting),
            log.returns + jnp.where(going, reward, 0).astype(jnp.float32),
            log.wins | (going & won),
            log.status,
        )
        log, living = _checked(
            jnp,
            log,
            (going & ~done)[:, None] & _by_agent(living),
            *checks,
            (acting & _broken(jnp, next_obs), Status.OBSERVATION),
            (going & ~jnp.isfinite(log.returns), Status.REWARD),
        )
        return time + 1, state, next_obs, living, log

    def unfinished(carry: Any) -> Bool[Array, ""]:
        time, _, _, acting, _ = carry
        return (time < env.horizon) & acting.any()

    state, obs, living = jax.vmap(_begin, (None, 0))(env, keys)
    log = _blank(jnp, len(keys), env)
    obs, living = jnp.float32(obs).reshape(log.obs[:, 0].shape), _by_agent(living)
    log, living = _checked(jnp, log, living, (living & _broken(jnp, obs), Status.OBSERVATION))
    return _flattened(jax.lax.while_loop(unfinished, step, (0, state, obs, living, log))[-1])


@np.errstate(over="ignore")  # what is too large for float32 is a fault, with its own status
def _on_host(
    keys: PRNGKeyArray, env: Adapter, policy: Actor, teacher: Actor | None, share: ArrayLike
) -> Episodes:
    begin, advance = (_begin, _advance) if env.on_host else (_compiled_begin, _compiled_advance)
    log = _blank(np, len(keys), env)._replace(returns=np.zeros(len(keys)))
    turns = np.asarray(_teacher_turns(keys, env.horizon, jnp.float32(share))).repeat(env.agents, 1)
    obs, living = np.zeros_like(log.obs[:, 0]), np.zeros_like(log.alive[:, 0])
    states = [None] * len(keys)
    for lane, key in enumerate(keys):
        states[lane], obs[lane], living[lane] = begin(env, key)
    # Neither the policy nor the simulator is ever handed a NaN.
    log, living = _checked(np, log, living, (living & _broken(np, obs), Status.OBSERVATION))
    for time, taught in enumerate(turns):
        if not living.any():
            break
        acting, rows = living.copy(), obs.reshape(living.size, -1)
        shares = (policy, acting.ravel() & ~taught), (teacher, acting.ravel() & taught)
        values = np.zeros((len(rows), len(env.spec.actions)), np.float32)
        for actor, own in shares:
            if actor is not None and own.any():
                values += np.asarray(act_on_rows(actor, rows, own))
        actions, checks = _decide(np, env, rows, values, acting.ravel(), taught)
        log.obs[:, time][acting], log.alive[:, time] = obs[acting], acting
        log, living = _checked(np, log, living, *checks)
        going = living.any(axis=1)
        for lane in np.flatnonzero(going).tolist():
            states[lane], obs[lane], gain, done, alive, won = advance(
                env, states[lane], actions[lane]
            )
            living[lane] = False if done else alive
            log.returns[lane] += np.asarray(gain).item()
            log.wins[lane] |= bool(won)
        log, living = _checked(
            np,
            log,
            living,
            (acting & _broken(np, obs), Status.OBSERVATION),
            (going & ~np.isfinite(np.float32(log.returns)), Status.REWARD),
        )
    return _flattened(log._replace(returns=log.returns.astype(np.float32)))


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


def _by_agent(living: Bool[Any, "E *M"]) -> Bool[Array, "E M"]:
    return living.reshape(len(living), -1)


def _blank(xp: Any, episodes: int, env: Adapter) -> Any:
    shape = episodes, env.horizon, env.agents
    obs = xp.zeros((*shape, len(env.spec.features)), np.float32)
    returns, wins = xp.zeros(episodes, np.float32), xp.zeros(episodes, bool)
    return Episodes(obs, xp.zeros(shape, bool), returns, wins, xp.int32(0))


def _flattened(log: Episodes) -> Episodes:
    alive = log.alive.reshape(len(log.alive), -1)
    return log._replace(obs=log.obs.reshape(*alive.shape, -1), alive=alive)
