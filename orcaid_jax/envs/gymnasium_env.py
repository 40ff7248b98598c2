"""Gymnasium environments, which run on the host."""

import itertools
import math
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.env import Env, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.envs.tasks import describe, known_task, unsupported, within_limit

_COPIES = 16
_ASSUMED_HORIZON = 1000


@pytree
class GymnasiumEnv(Env):
    """Each episode takes the next simulator in turn, and that simulator is its state."""

    simulators: Iterator[gymnasium.Env] = static()
    copies: int = static()
    assumed_horizon: int | None = static()

    @property
    def lanes(self) -> int:
        return self.copies

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[np.ndarray, "F"]]:
        simulator = next(self.simulators)
        obs, _ = simulator.reset(seed=int(jax.random.bits(key, (), "uint32")))
        return (simulator, 0), np.ravel(obs)

    def step(self, state: Any, action: Float[ArrayLike, "A"]) -> Step:
        simulator, steps = state[0], state[1] + 1
        space = simulator.action_space
        obs, reward, terminated, truncated, _ = simulator.step(
            np.array(action, space.dtype).reshape(space.shape)
        )
        done = terminated or truncated
        if not done and steps == self.horizon == self.assumed_horizon:
            raise OrcaidError(
                f"the environment states no time limit, and an episode passed {steps} steps; "
                "give one with ox.envs.make(env, horizon=...)"
            )
        return Step((simulator, steps), np.ravel(obs), reward, done)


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


def from_object(simulator: Any, horizon: int | None) -> Env:
    if not isinstance(simulator, gymnasium.Env):
        raise OrcaidError(f"pass one Gymnasium environment, not a {type(simulator).__name__}")
    # No copies: copying a MuJoCo or Box2D task rebuilds it, and loses the user's changes.
    return _adapt([simulator], horizon)


def _adapt(simulators: list[gymnasium.Env], horizon: int | None) -> Env:
    first = simulators[0]
    seen, taken = first.observation_space, first.action_space
    if not isinstance(taken, gymnasium.spaces.Box) or taken.dtype.kind != "f":  # type: ignore[union-attr]
        raise unsupported("actions", taken)
    if not isinstance(seen, gymnasium.spaces.Box):
        raise unsupported("observations", seen)
    layers = _layers(first)
    limits = [w._max_episode_steps for w in layers if isinstance(w, gymnasium.wrappers.TimeLimit)]
    horizon = within_limit(horizon, min(limits)) if limits else horizon
    task = _task(layers)
    widths = math.prod(seen.shape), math.prod(taken.shape)
    return GymnasiumEnv(
        describe(task, widths, (seen.low, seen.high), (taken.low, taken.high)),
        horizon or _ASSUMED_HORIZON,
        task,
        itertools.cycle(simulators),
        len(simulators),
        None if horizon else _ASSUMED_HORIZON,
    )


def _layers(simulator: gymnasium.Env) -> list[gymnasium.Env]:
    inner = _layers(simulator.env) if isinstance(simulator, gymnasium.Wrapper) else []
    return [simulator, *inner]


def _task(layers: list[gymnasium.Env]) -> str | None:
    """The paper's task, unless a wrapper or a subclass may have changed what the features mean."""
    stock = all(
        type(layer).__module__.startswith("gymnasium.")
        and not isinstance(layer, gymnasium.ObservationWrapper)
        for layer in layers
    )
    registered = layers[-1].spec
    if not stock or registered is None:
        return None
    return known_task(registered.name) or known_task(f"{registered.name}Continuous")
