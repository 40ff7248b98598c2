"""A user's subclass of `Env`: what it says of itself, and checks on what it returns."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.env import Adapter, Env, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import is_traced, pytree, static
from orcaid_jax.core.settings import check_count
from orcaid_jax.core.spec import MAX_WIDTH, Spec, Variable, variables
from orcaid_jax.envs import drift
from orcaid_jax.envs.carry import is_numeric
from orcaid_jax.envs.failures import (
    SimulatorFailed,
    as_tuple,
    check_signature,
    check_width,
    users_code,
)
from orcaid_jax.envs.naming import renamed
from orcaid_jax.envs.spaces import describe_observation
from orcaid_jax.envs.tasks import MAX_HORIZON, within_limit
from orcaid_jax.envs.traced_env import JaxAdapter
from orcaid_jax.envs.wrappers import copied


@pytree
class OwnEnv(JaxAdapter):
    """Checks what the user's methods return. It is played as it is only on the host."""

    simulator: Env  # not static, so that the numbers of a pytree are traced
    action_shape: tuple[int, ...] = static(kw_only=True)
    agents: int = static(kw_only=True)
    on_host: bool = static(kw_only=True)

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[ArrayLike, "*M F"]]:
        state, obs = _reset(self.simulator, key)
        return state, self._features(obs)

    def step(self, state: Any, action: ArrayLike) -> Step:
        remedy = f"check it for an action of shape {self.action_shape}{_or_host(self.simulator)}"
        with users_code("the environment's step failed", remedy):
            action = self._xp.asarray(action, self.spec.head.action_dtype)
            outcome = self.simulator.step(state, action.reshape(self.action_shape)[()])
            state, obs, reward, done = as_tuple(outcome, "step", "state, obs, reward, done")
            reward, done = self._scalar("reward", reward), self._scalar("done", done)
            if reward.dtype == bool and done.dtype.kind == "f":
                raise OrcaidError("step must return the reward before done, not after it")
            return Step(state, self._features(obs), reward.astype(float), done.astype(bool))

    def alive(self, state: Any) -> Any:
        return self._xp.asarray(self.simulator.alive(state), bool)

    def won(self, state: Any) -> Any:
        return self._xp.asarray(self.simulator.won(state), bool)

    @property
    def has_wins(self) -> bool:
        return self.simulator.has_wins

    def current(self) -> Adapter:
        if self.on_host:
            return self
        # Otherwise JAX reads `action[1]` of a single action as `action[0]`.
        name = "jax_check_static_indices"
        before = getattr(jax.config, name)
        jax.config.update(name, True)
        try:
            return super().current()
        finally:
            jax.config.update(name, before)

    def as_array(self, number: Any) -> Any:
        """Never weak, so that 1.0, `np.float64(1)` and `jnp.float32(1)` share one program."""
        xp = jnp if isinstance(number, jax.Array) else np
        return xp.array(number, jnp.result_type(number))

    def watch(self) -> Callable[[], bool]:
        return drift.watch(self) if self.repeats else super().watch()

    @property
    def _xp(self) -> Any:
        return np if self.on_host else jnp

    def _features(self, obs: Any) -> Float[ArrayLike, "*M F"]:
        features = self.flatten(self._xp, obs).astype(np.float32)
        features = features if self.agents == 1 else features.reshape(self.agents, -1)
        check_width(features, self.spec)
        return features

    def _scalar(self, name: str, value: Any) -> Any:
        if not is_numeric(value) or np.size(value) != 1:
            found = f"shape {np.shape(value)}" if is_numeric(value) else repr(value)
            raise OrcaidError(f"step must return one number as its {name}, not {found}")
        return self._xp.asarray(value).reshape(())


def from_object(source: Env, horizon: int | None) -> Adapter:
    check_signature(source.reset, "reset", ["key"])
    check_signature(source.step, "step", ["state", "action"])
    limit = getattr(source, "horizon", None) or horizon
    if limit is None:
        raise OrcaidError(f"give {type(source).__name__} a horizon, the most steps in an episode")
    check_count("horizon", limit, 1, MAX_HORIZON)
    spec, layout = _describe(source)
    shape = (source.agents,) * (source.agents > 1) + spec.head.action_shape
    horizon = within_limit(horizon, limit)
    more: Any = {"agents": source.agents, "on_host": source.on_host}
    failures = []
    # One continuous action is an array for some authors, and a number for others.
    for action_shape in [shape, ()] if shape == (1,) else [shape]:
        env = OwnEnv(spec, horizon, None, layout, source, action_shape=action_shape, **more)
        try:
            return _on_host(env) if env.on_host else env.current()
        except OrcaidError as error:
            failures.append(error)
    raise max(failures, key=_progress)


def _on_host(env: OwnEnv) -> Adapter:
    """One episode at a time, since the object may keep its state in itself."""
    state, obs = env.reset(jax.random.key(0))
    env.step(state, drift.random_action(np.random.default_rng(0), env.spec, np.asarray(obs)))
    return replace(env, lanes=1, repeats=drift.repeats(env, env, env.simulator))


def _progress(error: OrcaidError) -> tuple[bool, list[int]]:
    """How far the user's code got. The attempt that got furthest met the real fault."""
    frames = traceback.walk_tb(getattr(error.__cause__, "__traceback__", None))
    return not isinstance(error, SimulatorFailed), [line for _, line in frames]


def _reset(source: Env, key: PRNGKeyArray) -> tuple[Any, ...]:
    with users_code("the environment's reset failed", f"check it for a JAX key{_or_host(source)}"):
        return as_tuple(source.reset(key), "reset", "state, obs")


def _or_host(source: Env) -> str:
    return "" if source.on_host else "; if it is NumPy code, set on_host=True"


def _describe(source: Env) -> tuple[Spec, Any]:
    given = getattr(source, "spec", None)
    found: list[Any] = []
    if not isinstance(given, Spec | None):
        raise OrcaidError(f"an Env's spec must be an ox.Spec, not {type(given).__name__}")
    actions = _actions(source) if given is None else given.actions
    discrete = source.choices is not None if given is None else given.discrete

    def look(instance: Env, key: PRNGKeyArray) -> None:  # in the trace, a dict keeps its order
        obs = _reset(instance, key)[1]
        obs = obs if source.agents == 1 else obs[0]
        found.extend(describe_observation(obs, actions, discrete, source.feature_names))

    if source.on_host:
        look(source, jax.random.key(0))
    else:
        jax.eval_shape(lambda seed: look(copied(source), jax.random.key(seed)), 0)
    return renamed(given or found[0], source.feature_names, source.action_names), found[1]


def _actions(source: Env) -> tuple[Variable, ...]:
    bounds, choices = source.action_bounds, source.choices
    if (bounds is None) == (choices is None):
        raise OrcaidError(
            "give either action_bounds=(low, high) for continuous actions, or choices=N for "
            "discrete ones"
        )
    if choices is not None:
        check_count("choices", choices, 2, MAX_WIDTH)
        return variables("action", int(choices))
    if is_traced(bounds):
        raise OrcaidError("action_bounds are traced; give them as Python or NumPy numbers")
    sides = bounds if np.iterable(bounds) else ()
    width = max(map(np.size, sides), default=1)
    if width == 1 and isinstance(source.action_names, list | tuple):
        width = len(source.action_names)
    return variables("action", width, bounds=bounds)  # type: ignore[arg-type]
