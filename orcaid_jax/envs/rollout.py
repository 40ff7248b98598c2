"""Batches of whole episodes: vmapped on the device, or in lock step on the host."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError, Status
from orcaid_jax.core.policy import HostPolicy, Policy, act_on_rows


class Episodes(NamedTuple):
    """Each episode runs from its own start to its own end, so short ones count no more often."""

    obs: Float[Array, "E T F"]
    alive: Bool[Array, "E T"]  # whether the policy acted on this observation
    returns: Float[Array, "E"]
    status: Int[Array, ""]


def runs_on_device(env: Env, *policies: Policy) -> bool:
    return env.lanes is None and not any(isinstance(p, HostPolicy) for p in policies)


def rollout(keys: PRNGKeyArray, env: Env, policy: Policy) -> Episodes:
    """Play one episode for each key. A NaN ends them all, and the status says whose it was."""
    if runs_on_device(env, policy):
        return _on_device(keys, env, policy)
    lanes = env.lanes or len(keys)
    batches = []
    for start in range(0, len(keys), lanes):
        batches.append(_on_host(keys[start : start + lanes], env, policy))
    *arrays, statuses = zip(*batches, strict=True)
    obs, alive, returns = (jnp.asarray(np.concatenate(parts)) for parts in arrays)
    return Episodes(obs, alive, returns, jnp.int32(next(filter(None, statuses), 0)))


def _fault(xp: Any, acting: Any, *checks: tuple[ArrayLike, Status]) -> Any:
    """The status of the first check with a NaN or an infinity in an acting episode."""
    status = np.int32(0)
    for values, cause in reversed(checks):
        finite = xp.isfinite(values).reshape(len(acting), -1).all(axis=1)
        status = xp.where((acting & ~finite).any(), np.int32(cause), status)
    return status


def _check_width(obs: ArrayLike, env: Env) -> None:
    if np.shape(obs)[-1] != len(env.spec.features):
        raise OrcaidError(
            f"the environment returned an observation of shape {np.shape(obs)[-1:]}, "
            f"but its observation space has {len(env.spec.features)} features"
        )


@jax.jit
def _on_device(keys: PRNGKeyArray, env: Env, policy: Policy) -> Episodes:
    def step(carry: Any) -> Any:
        time, state, obs, alive, log = carry
        action = jax.vmap(policy)(obs)
        stepped, next_obs, reward, done = jax.vmap(env.step)(state, env.spec.clip(action))
        # In 64-bit mode, brax's `reset` and `step` disagree on some types.
        state = jax.tree.map(_like, stepped, state) if jax.config.jax_enable_x64 else stepped  # type: ignore[attr-defined]
        _check_width(next_obs, env)
        reward, done = jnp.reshape(reward, alive.shape), jnp.reshape(done, alive.shape)
        causes = (obs, Status.OBSERVATION), (action, Status.POLICY)
        status = _fault(
            jnp, alive, *causes, (next_obs, Status.OBSERVATION), (reward, Status.REWARD)
        )
        log = Episodes(
            log.obs.at[:, time].set(jnp.where(alive[:, None] & (status == 0), obs, 0)),
            log.alive.at[:, time].set(alive),
            log.returns + jnp.where(alive, reward, 0).astype(jnp.float32),
            status,
        )
        return time + 1, state, jnp.float32(next_obs), alive & ~done, log

    def unfinished(carry: Any) -> Bool[Array, ""]:
        time, _, _, alive, log = carry
        return (time < env.horizon) & alive.any() & (log.status == 0)

    state, obs = jax.vmap(env.reset)(keys)
    _check_width(obs, env)
    log = _blank(jnp, len(keys), env)
    start = 0, state, jnp.asarray(obs, jnp.float32), jnp.ones(len(keys), bool), log
    return jax.lax.while_loop(unfinished, step, start)[-1]


def _like(new: Array, old: Array) -> Array:
    return new if new.dtype == old.dtype else new.astype(old.dtype)


def _on_host(keys: PRNGKeyArray, env: Env, policy: Policy) -> Episodes:
    reset, step = (_reset, _step) if env.lanes is None else (type(env).reset, type(env).step)
    log = _blank(np, len(keys), env)
    obs = np.zeros_like(log.obs[:, 0])
    alive, reward = np.ones(len(keys), bool), np.zeros(len(keys))
    returns, states = np.zeros(len(keys)), []
    low, high = env.spec.action_bounds
    for lane, key in enumerate(keys):
        state, first = reset(env, key)
        _check_width(first, env)
        states.append(state)
        obs[lane] = first
    # Neither the policy nor the simulator is ever handed a NaN.
    status = _fault(np, alive, (obs, Status.OBSERVATION))
    for time in range(env.horizon):
        if status or not alive.any():
            break
        acting, action = alive.copy(), np.asarray(act_on_rows(policy, obs, alive))
        if status := _fault(np, acting, (action, Status.POLICY)):
            break
        log.obs[acting, time], log.alive[:, time] = obs[acting], acting
        action = action.clip(low, high)
        for lane in np.flatnonzero(acting).tolist():
            states[lane], seen, gain, done = step(env, states[lane], action[lane])
            _check_width(seen, env)
            obs[lane], reward[lane], alive[lane] = seen, np.asarray(gain).item(), not done
        returns[acting] += reward[acting]
        status = _fault(np, acting, (obs, Status.OBSERVATION), (reward, Status.REWARD))
    return log._replace(returns=returns.astype(np.float32), status=status)


def _blank(xp: Any, episodes: int, env: Env) -> Any:
    shape = episodes, env.horizon
    obs = xp.zeros((*shape, len(env.spec.features)), np.float32)
    return Episodes(obs, xp.zeros(shape, bool), xp.zeros(episodes, np.float32), xp.int32(0))


_reset = jax.jit(lambda env, key: env.reset(key))
_step = jax.jit(lambda env, state, action: env.step(state, action))
