"""Environments with Gymnasium's methods, which run on the host."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import gymnasium
import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.env import Adapter, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.heads import Choice
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.envs import drift
from orcaid_jax.envs.failures import OLD_API, check_one_reward, reported
from orcaid_jax.envs.spaces import MASK, describe_spaces
from orcaid_jax.envs.tasks import DEFAULT_HORIZON, known_task, within_limit
from orcaid_jax.envs.wrappers import attributes

_COPIES = 16


@pytree
class GymnasiumEnv(Adapter):
    """Each episode takes the next simulator in turn, and that simulator is its state."""

    on_host = True
    simulators: Iterator[gymnasium.Env] = static()
    assumed_horizon: int | None = static()
    mask_apart: bool = static()  # the simulator has a mask, and not in its observation

    @property
    def host_reason(self) -> str:
        return "the simulator runs on the host, as Gymnasium's do"

    @reported("reset")
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[np.ndarray, "F"]]:
        simulator = next(self.simulators)
        obs, info = _reset(simulator, int(jax.random.bits(key, (), "uint32")))
        return (simulator, 0), self._row(simulator, obs, info, False)

    @reported("step")
    def step(self, state: Any, action: ArrayLike) -> Step:
        simulator, steps = state[0], state[1] + 1
        space, action = simulator.action_space, np.asarray(action)
        obs, reward, terminated, truncated, info = simulator.step(
            np.array(action, getattr(space, "dtype", None)).reshape(space.shape)
            if self.spec.head.action_shape
            else action.item()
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

    def current(self) -> Self:
        drift.refuse_live_normalisers(layers_of(next(self.simulators)))
        return self

    def watch(self) -> Callable[[], bool]:
        return drift.watch(self.only(next(self.simulators))) if self.repeats else super().watch()

    def only(self, simulator: gymnasium.Env) -> Adapter:
        """On one of its copies, and for an episode that may be cut short."""
        return replace(self, simulators=itertools.repeat(simulator), lanes=1, assumed_horizon=None)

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
    _renew_world(_core(simulator))
    match simulator.reset(seed=seed):
        case [obs, Mapping() | None as info]:
            return obs, info or {}
    raise OrcaidError(OLD_API)


def _renew_world(core: Any) -> None:
    """Box2D orders contacts by its past. LunarLander starts a new world, but this task does not."""
    if getattr(core.reset, "__module__", None) == "gymnasium.envs.box2d.bipedal_walker":
        core._destroy()
        if not core.world.bodyCount:
            core.world = type(core.world)(gravity=tuple(core.world.gravity))


def _mask(simulator: gymnasium.Env, info: Any) -> Any:
    """As sb3-contrib's MaskablePPO or Gymnasium's Taxi has it, or None."""
    owners = [layer for layer in layers_of(simulator) if hasattr(layer, "action_masks")]
    return owners[0].action_masks() if owners else info.get(MASK)


def from_name(name: str, /, **options: Any) -> gymnasium.Env:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*out of date")  # a teacher needs its own version
            return gymnasium.make(name, **options)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise OrcaidError(
            f"cannot make gymnasium:{name}; install orcaid_jax with its [gymnasium] extra, "
            f"and use a current version of the task ({error})"
        ) from error


def from_factory(first: Any, another: Callable[[], Any], horizon: int | None) -> Adapter:
    simulators = [first, *(another() for _ in range(_COPIES - 1))]
    # A factory may hand out one simulator again and again, which can play one episode at a time.
    distinct = len({id(_core(simulator)) for simulator in simulators}) == _COPIES
    return _adapt(simulators if distinct else [first], horizon)


def from_object(simulator: Any, horizon: int | None) -> Adapter:
    # No copies: copying a MuJoCo or Box2D task rebuilds it, and loses the user's changes.
    return _adapt([simulator], horizon)


def _adapt(simulators: list[gymnasium.Env], horizon: int | None) -> Adapter:
    first = simulators[0]
    layers = layers_of(first)
    drift.refuse_live_normalisers(layers)  # before any episode moves their statistics
    limits = [limit for limit in map(_limit, layers) if limit]
    task = _task(layers)
    spec, layout = describe_spaces(task, first.observation_space, first.action_space)
    mask_apart = type(spec.head) is Choice and _mask(first, _reset(first, 0)[1]) is not None
    env = GymnasiumEnv(
        spec.with_mask() if mask_apart else spec,
        within_limit(horizon, *limits),
        task,
        layout,
        itertools.cycle(simulators),
        None if horizon or limits else DEFAULT_HORIZON,
        mask_apart,
        lanes=len(simulators),
    )
    return replace(env, repeats=drift.repeats(env.only(first), env.only(simulators[-1]), first))


def _limit(layer: gymnasium.Env) -> int | None:
    if isinstance(layer, gymnasium.wrappers.TimeLimit):
        return layer._max_episode_steps
    params = attributes(layer).get("env_params")  # of gymnax's GymnaxToGymWrapper
    return int(getattr(params, "max_steps_in_episode", 0))


def layers_of(simulator: gymnasium.Env) -> list[gymnasium.Env]:
    """Through its wrappers, which may be of any class. A task that holds another is one layer."""
    inner = attributes(simulator).get("env")
    is_task = isinstance(simulator, gymnasium.Env) and not isinstance(simulator, gymnasium.Wrapper)
    wraps = isinstance(inner, gymnasium.Env) and not is_task
    return [simulator, *(layers_of(inner) if wraps else [])]  # type: ignore[arg-type]


def _core(simulator: gymnasium.Env) -> Any:
    return getattr(simulator, "unwrapped", layers_of(simulator)[-1])


def _task(layers: list[gymnasium.Env]) -> str | None:
    """The well-known task, unless a wrapper or subclass may have changed what features mean."""
    stock = all(
        type(layer).__module__.startswith("gymnasium.")
        and not isinstance(layer, gymnasium.ObservationWrapper)
        for layer in layers
    )
    if not stock or (registered := layers[-1].spec) is None:
        return None
    if isinstance(layers[-1].action_space, gymnasium.spaces.Discrete):
        return known_task(registered.name)
    return known_task(f"{registered.name}Continuous") or known_task(registered.name)
