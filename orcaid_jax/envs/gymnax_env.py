"""gymnax environments."""

import functools
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
from gymnax.environments.classic_control import (
    Acrobot,
    CartPole,
    ContinuousMountainCar,
    MountainCar,
    Pendulum,
)
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.env import Env, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.envs.spaces import describe_spaces


class _WalledMountainCar(ContinuousMountainCar):
    """Stops the car at the left wall, as Gymnasium does and gymnax does not."""

    def step_env(self, key: PRNGKeyArray, state: Any, action: Array, params: Any) -> Any:
        _, state, *outcome = super().step_env(key, state, action, params)
        hit_wall = (state.position <= params.min_position) & (state.velocity < 0)
        state = state.replace(velocity=jnp.where(hit_wall, 0.0, state.velocity))
        return self.get_obs(state), state, *outcome


_MOUNTAIN_CAR = _WalledMountainCar()
_TASKS = {task: task.__name__ for task in (Acrobot, CartPole, MountainCar, Pendulum)}
_TASKS[_WalledMountainCar] = "MountainCarContinuous"
# One object for each name, since a new object would recompile.
_make = functools.cache(gymnax.make)


@pytree
class GymnaxEnv(Env):
    simulator: Any = static()
    action_shape: tuple[int, ...] = static()
    params: Any

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "F"]]:
        key, reset_key = jax.random.split(key)
        obs, state = self.simulator.reset(reset_key, self.params)
        return (key, state), self.flatten(jnp, obs)

    def step(self, state: Any, action: ArrayLike) -> Step:
        key, step_key = jax.random.split(state[0])
        action = jnp.asarray(action, int if self.spec.discrete else float).reshape(
            self.action_shape
        )
        # `step`, although it also resets: `step_env` would bypass the user's wrappers.
        obs, inner, reward, *ends, info = self.simulator.step(
            step_key, state[1], action, self.params
        )
        # The reset must not hide a NaN in an episode's last observation.
        obs, last = (self.flatten(jnp, x) for x in (obs, info.get("final_observation", obs)))
        obs = jnp.where(jnp.isfinite(last).all(), obs, jnp.nan)
        return Step((key, inner), obs, reward, jnp.array(ends).any())


def from_name(name: str, horizon: int | None, options: dict[str, Any]) -> Env:
    try:
        simulator, params = _make(name)
        params = params.replace(**options)
    except (ValueError, TypeError) as error:
        raise OrcaidError(f"cannot make gymnax:{name}: {error}") from error
    return from_object((simulator, params), horizon)


def from_object(source: Any, horizon: int | None) -> Env:
    simulator, params = source if isinstance(source, tuple) else (source, source.default_params)
    if type(simulator) is ContinuousMountainCar:
        simulator = _MOUNTAIN_CAR
    if horizon is not None:
        params = params.replace(max_steps_in_episode=horizon)
    seen, taken = simulator.observation_space(params), simulator.action_space(params)
    task = _TASKS.get(type(simulator))
    try:
        spec, layout = describe_spaces(task, seen, taken)
        steps = int(params.max_steps_in_episode)
    except jax.errors.JAXTypeError as error:
        raise OrcaidError(
            "the time limit or bounds are traced; call ox.envs.make outside jit"
        ) from error
    return GymnaxEnv(spec, steps, task, layout, simulator, tuple(taken.shape), params)
