"""Environments with gymnax's methods. Only those made by name need gymnax itself."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from orcaid_jax.core.env import Adapter, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import is_traced, pytree, static
from orcaid_jax.core.traces import Program, trace
from orcaid_jax.envs.carry import as_carry, types_of
from orcaid_jax.envs.failures import as_tuple, check_one_reward, reported
from orcaid_jax.envs.spaces import describe_observation, describe_spaces
from orcaid_jax.envs.tasks import within_limit
from orcaid_jax.envs.traced_env import JaxAdapter
from orcaid_jax.envs.wrappers import episode_limits, is_stock, layers

_LIMIT = "max_steps_in_episode"
_TRIAL_EPISODES = 8


@pytree
class GymnaxEnv(JaxAdapter):
    action_shape: tuple[int, ...] = static(kw_only=True)

    @reported("reset")
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "F"]]:
        key, reset_key = jax.random.split(key)
        obs, state = _reset(self.simulator, reset_key, self.params)
        return (key, state), self.flatten(jnp, obs)

    @reported("step")
    def step(self, state: Any, action: ArrayLike) -> Step:
        (key, step_key), before = jax.random.split(state[0]), types_of(state[1])
        action = jnp.asarray(action, self.spec.head.action_dtype).reshape(self.action_shape)
        # `step`, although it also resets: `step_env` would bypass the user's wrappers.
        outcome = self.simulator.step(step_key, state[1], action, self.params)
        obs, inner, reward, *ends, info = as_tuple(
            outcome, "step", "obs, state, reward, done, info", also=6
        )
        check_one_reward(reward)
        # The reset must not hide a NaN in an episode's last observation.
        last = jax.tree.leaves((info or {}).get("final_observation"))
        sound = jnp.array([jnp.isfinite(part).all() for part in last]).all()
        obs = jnp.where(sound, self.flatten(jnp, obs), jnp.nan)
        return Step((key, as_carry(inner, before)), obs, reward, jnp.array(ends).any())


def from_object(source: Any, horizon: int | None) -> Adapter:
    simulator, params = source if type(source) is tuple else (source, None)
    simulator = unwrapped(simulator)
    params = getattr(simulator, "default_params", None) if params is None else params
    classic = type(simulator).__module__.startswith("gymnax.environments.classic_control")
    task = type(simulator).__name__ if classic else None
    if task == "ContinuousMountainCar":
        from orcaid_jax.envs.mountain_car import MOUNTAIN_CAR

        simulator, task = MOUNTAIN_CAR, "MountainCarContinuous"
    if not (hasattr(params, _LIMIT) and hasattr(params, "replace")):
        return _adapt(simulator, params, task, horizon)
    env = _adapt(simulator, params, task, None)
    if horizon is None or horizon <= env.horizon:  # rollouts stop there, unknown to the task
        return dataclasses.replace(env, horizon=horizon or env.horizon)
    if _depends_on_limit(env, horizon):
        raise OrcaidError(
            f"horizon={horizon} is beyond this environment's own limit of {env.horizon} steps, on "
            f"which its observations or rewards depend; to change the task, set its parameter "
            f"{_LIMIT}"
        )
    return _adapt(simulator, _changed(params, max_steps_in_episode=horizon), task, horizon)


def unwrapped(source: Any) -> Any:
    """The task inside one of gymnax's wrappers for another API. A subclass may change it."""
    match type(source).__name__ if is_stock(source) else None:
        case "GymnaxToGymWrapper":
            return source._env, source.env_params
        case "GymnaxToDmEnvWrapper":
            return source._env
        case "GymnaxToBraxWrapper":
            return source.env
    return source


def from_name(name: str, /, **options: Any) -> tuple[Any, Any]:
    """Each option goes to the parameters, to the constructor, or to both if both have it."""
    try:
        simulator, params = _new_once(name)
    except TypeError:  # the constructor needs an argument
        return _new(name, **options)
    fields = [field.name for field in dataclasses.fields(params)]
    keywords = inspect.signature(type(simulator)).parameters
    arguments = {key: x for key, x in options.items() if key in keywords or key not in fields}
    try:
        simulator, params = _new(name, **arguments) if arguments else (simulator, params)
    except TypeError as error:
        raise TypeError(f"{error}; it takes {', '.join([*keywords, *fields])}") from error
    return simulator, _changed(params, **{key: options[key] for key in options.keys() & fields})


def _new(name: str, /, **arguments: Any) -> tuple[Any, Any]:
    import gymnax  # slow to import

    return gymnax.make(name, **arguments)


# One object for each name, since a new object would recompile.
_new_once = functools.cache(_new)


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


def _adapt(simulator: Any, params: Any, task: str | None, horizon: int | None) -> GymnaxEnv:
    limit = params.get(_LIMIT) if isinstance(params, Mapping) else getattr(params, _LIMIT, None)
    try:
        spaces = simulator.observation_space, simulator.action_space
        seen, taken = (space(params) if callable(space) else space for space in spaces)
        spec, layout = describe_spaces(task, seen, taken)
        limits = episode_limits(simulator) + ([] if limit is None else [int(limit)])
    except jax.errors.JAXTypeError as error:
        raise OrcaidError(
            "the time limit or bounds are traced; call ox.envs.make outside jit"
        ) from error
    shape = tuple(getattr(taken, "shape", ()))
    horizon = within_limit(horizon, *limits)
    env = GymnaxEnv(spec, horizon, task, layout, simulator, params, action_shape=shape)
    return _as_wrapped(env) if _forwarding(simulator) else env


def _reset(simulator: Any, key: PRNGKeyArray, params: Any) -> tuple[Any, ...]:
    return as_tuple(simulator.reset(key, params), "reset", "obs, state")


def _as_wrapped(env: GymnaxEnv) -> GymnaxEnv:
    """A wrapper may change the observation, and still forward the space that it had before."""
    key = jax.random.key(0)
    program, (obs, _), _ = trace(Partial(_first_observation, env.for_tracing()), key)
    unbounded = env.layout is None and np.isinf(env.spec.feature_bounds).all()
    if not (unbounded or is_traced(program) or _run(program, key)[1]):
        return env
    spec, layout = describe_observation(obs, env.spec.actions, env.spec.discrete)
    return dataclasses.replace(env, spec=spec, layout=layout)


def _forwarding(simulator: Any) -> list[Any]:
    """The wrappers that have a `reset` of their own, and no observation space."""
    return [
        layer
        for layer in layers(simulator)[:-1]
        if hasattr(type(layer), "reset") and not hasattr(type(layer), "observation_space")
        if hasattr(layers(layer)[1], "observation_space") and not is_stock(layer)
    ]


@reported("reset")
def _first_observation(env: GymnaxEnv, key: PRNGKeyArray) -> tuple[Any, Bool[Array, ""]]:
    """With whether a wrapper that forwards its space has changed it."""

    def flat(layer: Any) -> Float[Array, "F"]:
        return ravel_pytree(_reset(layer, key, env.params)[0])[0]

    same = [jnp.array_equal(flat(x), flat(layers(x)[1])) for x in _forwarding(env.simulator)]
    return _reset(env.simulator, key, env.params)[0], ~jnp.array(same).all()


_run = jax.jit(Program.__call__)


def _depends_on_limit(env: GymnaxEnv, longer: int) -> bool:
    """Whether random episodes go otherwise, before the task's own limit, if that is raised."""
    params = env.simulator.default_params if is_traced(env.params) else env.params
    own, raised = (
        dataclasses.replace(env, params=_changed(params, max_steps_in_episode=limit)).current()
        for limit in (env.horizon, longer)
    )
    pairs = zip(_random_episodes(own), _random_episodes(raised), strict=True)
    return not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


@jax.jit
def _random_episodes(env: Any) -> tuple[Float[Array, "E T F"], Float[Array, "E T"]]:
    """What each step saw and paid, with zeros after the end."""

    def step(carry: tuple[Any, Array, Bool[Array, ""]], key: PRNGKeyArray) -> Any:
        state, obs, going = carry
        values = jax.random.uniform(key, (len(env.spec.actions),), minval=-1)
        after = env.step(state, env.spec.head.action(jnp, values, obs))
        record = jnp.where(going, obs, 0), jnp.where(going, after.reward, 0)
        return (after.state, after.obs.astype(obs.dtype), going & ~after.done), record

    def episode(key: PRNGKeyArray) -> Any:
        start = *env.reset(key), jnp.bool(True)
        return jax.lax.scan(step, start, jax.random.split(key, env.horizon))[1]

    return jax.vmap(episode)(jax.random.split(jax.random.key(0), _TRIAL_EPISODES))
