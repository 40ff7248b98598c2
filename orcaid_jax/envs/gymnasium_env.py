"""Gymnasium environments, which run on the host."""

import inspect
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import gymnasium
import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.env import Env, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.envs import drift
from orcaid_jax.envs.failures import OLD_API, check_one_reward, reported
from orcaid_jax.envs.spaces import MASK, describe_spaces
from orcaid_jax.envs.tasks import known_task, within_limit

_COPIES = 16
_ASSUMED_HORIZON = 1000


@pytree
class GymnasiumEnv(Env):
    """Each episode takes the next simulator in turn, and that simulator is its state."""

    simulators: Iterator[gymnasium.Env] = static()
    copies: int = static()
    assumed_horizon: int | None = static()
    mask_apart: bool = static()  # the simulator has a mask, and not in its observation

    @property
    def lanes(self) -> int:
        return self.copies

    @reported("reset")
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[np.ndarray, "F"]]:
        simulator = next(self.simulators)
        obs, info = _reset(simulator, int(jax.random.bits(key, (), "uint32")))
        return (simulator, 0), self._row(simulator, obs, info, False)

    @reported("step")
    def step(self, state: Any, action: ArrayLike) -> Step:
        simulator, steps = state[0], state[1] + 1
        space = simulator.action_space
        obs, reward, terminated, truncated, info = simulator.step(
            np.asarray(action).item()
            if self.spec.discrete
            else np.array(action, space.dtype).reshape(space.shape)
        )
        check_one_reward(reward)
        done = terminated or truncated
        if not done and steps == self.horizon == self.assumed_horizon:
            raise OrcaidError(
                f"the environment states no time limit, and an episode passed {steps} steps; "
                "give one with --horizon, or ox.envs.make(env, horizon=...)"
            )
        row = self._row(simulator, obs, info, done)
        return Step((simulator, steps), row, np.asarray(reward, float).item(), bool(done))

    def check(self) -> None:
        drift.refuse_live_normalisers(layers_of(next(self.simulators)))

    def watch(self) -> Callable[[], bool]:
        return drift.watch(self.only(next(self.simulators))) if self.repeats else super().watch()

    def only(self, simulator: gymnasium.Env) -> Env:
        """On one of its copies, and for an episode that may be cut short."""
        return replace(self, simulators=itertools.repeat(simulator), copies=1, assumed_horizon=None)

    def _row(self, simulator: Any, obs: Any, info: Any, done: bool) -> Float[np.ndarray, "F"]:
        if not self.mask_apart:
            return self.flatten(np, obs)
        actions = len(self.spec.actions)
        mask = np.zeros(actions) if done else _mask(simulator, info)
        if np.shape(mask) != (actions,):
            raise OrcaidError(f"the environment's mask must be {actions} flags, not {mask!r}")
        return np.append(self.flatten(np, obs), mask)


@reported("reset")
def _reset(simulator: gymnasium.Env, seed: int) -> tuple[Any, Any]:
    _renew_world(simulator.unwrapped)
    match simulator.reset(seed=seed):
        case [obs, Mapping() | None as info]:
            return obs, info or {}
    raise OrcaidError(OLD_API)


def _renew_world(core: Any) -> None:
    """Box2D orders contacts by its past. LunarLander starts a new world, but this task does not."""
    if type(core).reset.__module__ == "gymnasium.envs.box2d.bipedal_walker":
        core._destroy()
        if not core.world.bodyCount:
            core.world = type(core.world)(gravity=tuple(core.world.gravity))


def _mask(simulator: gymnasium.Env, info: Any) -> Any:
    """As sb3-contrib's MaskablePPO or Gymnasium's Taxi has it, or None."""
    if simulator.has_wrapper_attr("action_masks"):
        return simulator.get_wrapper_attr("action_masks")()
    return info.get(MASK)


def from_name(name: str, horizon: int | None, options: dict[str, Any]) -> Env:
    options = {"max_episode_steps": horizon} | options
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*out of date")  # a teacher needs its own version
            simulators = [gymnasium.make(name, **options) for _ in range(_COPIES)]
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise OrcaidError(
            f"cannot make gymnasium:{name}; install orcaid_jax with its [gymnasium] extra, "
            f"and use a current version of the task ({error})"
        ) from error
    except (gymnasium.error.Error, TypeError, ValueError, AssertionError) as error:
        raise OrcaidError(f"cannot make gymnasium:{name}: {error}") from error
    return _adapt(simulators, horizon)


def from_factory(first: Any, another: Callable[[], Any], horizon: int | None) -> Env:
    simulators = [first, *(another() for _ in range(_COPIES - 1))]
    # A factory may hand out one simulator again and again, which can play one episode at a time.
    distinct = len({id(simulator.unwrapped) for simulator in simulators}) == _COPIES
    apart = distinct and isinstance(first, gymnasium.Env)
    return _adapt(simulators, horizon) if apart else from_object(first, horizon)


def from_object(simulator: Any, horizon: int | None) -> Env:
    if not isinstance(simulator, gymnasium.Env):
        raise OrcaidError(f"pass one Gymnasium environment, not a {type(simulator).__name__}")
    # No copies: copying a MuJoCo or Box2D task rebuilds it, and loses the user's changes.
    return _adapt([simulator], horizon)


def _adapt(simulators: list[gymnasium.Env], horizon: int | None) -> Env:
    first = simulators[0]
    layers = layers_of(first)
    drift.refuse_live_normalisers(layers)  # before any episode moves their statistics
    if not all(map(_takes_seed, layers)):
        raise OrcaidError(OLD_API)
    limits = [limit for limit in map(_limit, layers) if limit]
    horizon = within_limit(horizon, min(limits)) if limits else horizon
    task = _task(layers)
    spec, layout = describe_spaces(task, first.observation_space, first.action_space)
    mask_apart = spec.free_choice and _mask(first, _reset(first, 0)[1]) is not None
    env = GymnasiumEnv(
        spec.with_mask() if mask_apart else spec,
        horizon or _ASSUMED_HORIZON,
        task,
        layout,
        itertools.cycle(simulators),
        len(simulators),
        None if horizon else _ASSUMED_HORIZON,
        mask_apart,
    )
    return replace(env, repeats=drift.repeats(env.only(first), env.only(simulators[-1]), first))


def _takes_seed(layer: gymnasium.Env) -> bool:
    parameters = inspect.signature(layer.reset).parameters.values()
    return any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)


def _limit(layer: gymnasium.Env) -> int | None:
    if isinstance(layer, gymnasium.wrappers.TimeLimit):
        return layer._max_episode_steps
    params = vars(layer).get("env_params")  # of gymnax's GymnaxToGymWrapper
    return int(getattr(params, "max_steps_in_episode", 0))


def layers_of(simulator: gymnasium.Env) -> list[gymnasium.Env]:
    inner = layers_of(simulator.env) if isinstance(simulator, gymnasium.Wrapper) else []
    return [simulator, *inner]


def _task(layers: list[gymnasium.Env]) -> str | None:
    """The well-known task, unless a wrapper or subclass may have changed what features mean."""
    stock = all(
        type(layer).__module__.startswith("gymnasium.")
        and not isinstance(layer, gymnasium.ObservationWrapper)
        for layer in layers
    )
    registered = layers[-1].spec
    if not stock or registered is None:
        return None
    if isinstance(layers[-1].action_space, gymnasium.spaces.Discrete):
        return known_task(registered.name)
    return known_task(f"{registered.name}Continuous") or known_task(registered.name)
