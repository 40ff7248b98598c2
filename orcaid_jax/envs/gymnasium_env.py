"""Gymnasium environments, which run on the host."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.env import Env, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static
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

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[np.ndarray, "F"]]:
        simulator = next(self.simulators)
        obs, info = simulator.reset(seed=int(jax.random.bits(key, (), "uint32")))
        return (simulator, 0), self._row(simulator, obs, info, False)

    def step(self, state: Any, action: ArrayLike) -> Step:
        simulator, steps = state[0], state[1] + 1
        space = simulator.action_space
        obs, reward, terminated, truncated, info = simulator.step(
            np.asarray(action).item()
            if self.spec.discrete
            else np.array(action, space.dtype).reshape(space.shape)
        )
        done = terminated or truncated
        if not done and steps == self.horizon == self.assumed_horizon:
            raise OrcaidError(
                f"the environment states no time limit, and an episode passed {steps} steps; "
                "give one with --horizon, or ox.envs.make(env, horizon=...)"
            )
        return Step((simulator, steps), self._row(simulator, obs, info, done), reward, done)

    def _row(self, simulator: Any, obs: Any, info: Any, done: bool) -> Float[np.ndarray, "F"]:
        if not self.mask_apart:
            return self.flatten(np, obs)
        actions = len(self.spec.actions)
        mask = np.zeros(actions) if done else _mask(simulator, info)
        if np.shape(mask) != (actions,):
            raise OrcaidError(f"the environment's mask must be {actions} flags, not {mask!r}")
        return np.append(self.flatten(np, obs), mask)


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
    limits = [w._max_episode_steps for w in layers if isinstance(w, gymnasium.wrappers.TimeLimit)]
    horizon = within_limit(horizon, min(limits)) if limits else horizon
    task = _task(layers)
    spec, layout = describe_spaces(task, first.observation_space, first.action_space)
    mask_apart = spec.free_choice and _mask(first, first.reset(seed=0)[1]) is not None
    return GymnasiumEnv(
        spec.with_mask() if mask_apart else spec,
        horizon or _ASSUMED_HORIZON,
        task,
        layout,
        itertools.cycle(simulators),
        len(simulators),
        None if horizon else _ASSUMED_HORIZON,
        mask_apart,
    )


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
