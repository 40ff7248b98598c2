"""gymnax environments."""

import dataclasses
import functools
import inspect
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.classic_control import (
    Acrobot,
    CartPole,
    ContinuousMountainCar,
    MountainCar,
    Pendulum,
)
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from orcaid_jax.core.env import Env, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import is_traced, pytree, static
from orcaid_jax.envs.failures import batched, check_one_reward, reported
from orcaid_jax.envs.purity import refuse_impure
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
_make_once = functools.cache(gymnax.make)
_TRIAL_EPISODES = 8


@pytree
class GymnaxEnv(Env):
    simulator: Any = static()
    action_shape: tuple[int, ...] = static()
    params: Any

    @reported("reset")
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "F"]]:
        key, reset_key = jax.random.split(key)
        obs, state = self.simulator.reset(reset_key, self.params)
        return (key, state), self.flatten(jnp, obs)

    @reported("step")
    def step(self, state: Any, action: ArrayLike) -> Step:
        key, step_key = jax.random.split(state[0])
        action = jnp.asarray(action, int if self.spec.discrete else float).reshape(
            self.action_shape
        )
        # `step`, although it also resets: `step_env` would bypass the user's wrappers.
        obs, inner, reward, *ends, info = self.simulator.step(
            step_key, state[1], action, self.params
        )
        check_one_reward(reward)
        # The reset must not hide a NaN in an episode's last observation.
        obs, last = (self.flatten(jnp, x) for x in (obs, info.get("final_observation", obs)))
        obs = jnp.where(jnp.isfinite(last).all(), obs, jnp.nan)
        return Step((key, inner), obs, reward, jnp.array(ends).any())

    def check(self) -> None:
        refuse_impure(self, _layers)


def from_name(name: str, horizon: int | None, options: dict[str, Any]) -> Env:
    try:
        source = _make(name, options)
    except (ValueError, TypeError) as error:
        raise OrcaidError(f"cannot make gymnax:{name}: {error}") from error
    return from_object(source, horizon)


def from_object(source: Any, horizon: int | None) -> Env:
    simulator, params = source if isinstance(source, tuple) else (source, source.default_params)
    simulator = unwrapped(simulator)
    if type(simulator) is ContinuousMountainCar:
        simulator = _MOUNTAIN_CAR
    if any(type(layer).__name__ == "VecEnv" for layer in _layers(simulator)):  # as in PureJaxRL
        raise batched("by VecEnv", "the one inside that wrapper")
    env = _adapt(simulator, params)
    if horizon is None or horizon <= env.horizon:  # rollouts stop there, unknown to the task
        return dataclasses.replace(env, horizon=horizon or env.horizon)
    if _depends_on_limit(env, horizon):
        raise OrcaidError(
            f"horizon={horizon} is beyond this environment's own limit of {env.horizon} steps, on "
            "which its observations or rewards depend; to change the task, set its parameter "
            "max_steps_in_episode"
        )
    return _adapt(simulator, _changed(params, max_steps_in_episode=horizon))


def unwrapped(source: Any) -> Any:
    """The task inside one of gymnax's wrappers for another API. A subclass may change it."""
    match type(source).__name__:
        case "GymnaxToGymWrapper":
            return source._env, source.env_params
        case "GymnaxToDmEnvWrapper":
            return source._env
        case "GymnaxToBraxWrapper":
            return source.env
    return source


def _make(name: str, options: dict[str, Any]) -> tuple[Any, Any]:
    """Each option goes to the parameters, to the constructor, or to both if both have it."""
    try:
        simulator, params = _make_once(name)
    except TypeError:  # the constructor needs an argument
        return gymnax.make(name, **options)
    fields = [field.name for field in dataclasses.fields(params)]
    keywords = inspect.signature(type(simulator)).parameters
    arguments = {key: x for key, x in options.items() if key in keywords or key not in fields}
    try:
        simulator, params = gymnax.make(name, **arguments) if arguments else (simulator, params)
    except TypeError as error:
        raise TypeError(f"{error}; it takes {', '.join([*keywords, *fields])}") from error
    return simulator, _changed(params, **{key: options[key] for key in options.keys() & fields})


def _changed(params: Any, **values: Any) -> Any:
    """Each value takes the kind of the one that it replaces, since JSON's 1 may mean 1.0."""
    for key, value in values.items():
        usual = getattr(params, key)
        if isinstance(value, str) and not isinstance(usual, str | None):
            raise TypeError(f"{key} must be a number, not {value!r}")
        if isinstance(usual, float) and isinstance(value, int):
            values[key] = float(value)
        elif isinstance(usual, jax.Array):
            values[key] = jnp.asarray(value, jnp.result_type(usual, jnp.asarray(value)))
    return params.replace(**values)


def _layers(simulator: Any) -> list[Any]:
    inner = vars(simulator).get("_env")
    return [simulator] if inner is None else [simulator, *_layers(inner)]


def _adapt(simulator: Any, params: Any) -> GymnaxEnv:
    task = _TASKS.get(type(simulator))
    try:
        seen, taken = simulator.observation_space(params), simulator.action_space(params)
        spec, layout = describe_spaces(task, seen, taken)
        steps = int(params.max_steps_in_episode)
    except jax.errors.JAXTypeError as error:
        raise OrcaidError(
            "the time limit or bounds are traced; call ox.envs.make outside jit"
        ) from error
    return GymnaxEnv(spec, steps, task, layout, simulator, tuple(taken.shape), params)


def _depends_on_limit(env: GymnaxEnv, longer: int) -> bool:
    """Whether random episodes go otherwise, before the task's own limit, if that is raised."""
    params = env.simulator.default_params if is_traced(env.params) else env.params
    own, raised = (
        dataclasses.replace(env, params=_changed(params, max_steps_in_episode=limit))
        for limit in (env.horizon, longer)
    )
    pairs = zip(_random_episodes(own), _random_episodes(raised), strict=True)
    return not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


@jax.jit
def _random_episodes(env: GymnaxEnv) -> tuple[Float[Array, "E T F"], Float[Array, "E T"]]:
    """What each step saw and paid, with zeros after the end."""

    def step(carry: tuple[Any, Array, Bool[Array, ""]], key: PRNGKeyArray) -> Any:
        state, obs, going = carry
        values = jax.random.uniform(key, (len(env.spec.actions),), minval=-1)
        after = env.step(state, env.spec.action(jnp, values, obs))
        record = jnp.where(going, obs, 0), jnp.where(going, after.reward, 0)
        return (after.state, after.obs.astype(obs.dtype), going & ~after.done), record

    def episode(key: PRNGKeyArray) -> Any:
        start = *env.reset(key), jnp.bool(True)
        return jax.lax.scan(step, start, jax.random.split(key, env.horizon))[1]

    return jax.vmap(episode)(jax.random.split(jax.random.key(0), _TRIAL_EPISODES))
