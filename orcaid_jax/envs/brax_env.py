"""brax environments."""

import functools
import warnings
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from brax import envs
from brax.envs.wrappers import training
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.env import Env, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.layout import Layout, Part
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import UNBOUNDED, Spec, variables
from orcaid_jax.envs.tasks import BRAX_REACHER, describe, known_task, within_limit

_DEFAULT_HORIZON = 1000  # as in brax.envs.create


@dataclass(frozen=True)
class _Attributes:
    """Makes `jit` notice when the user sets an attribute, such as `sys`, on the same simulator."""

    identities: tuple[int, ...]
    values: list[Any] = field(compare=False)  # held, so that no identity is used again


@pytree
class BraxEnv(Env):
    simulator: Any = static()
    attributes: _Attributes = static()

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "F"]]:
        # brax's wrappers read a batch shape off raw keys, and fail on typed ones.
        state = self.simulator.reset(jax.random.bits(key, (2,), "uint32"))
        return state, self.flatten(jnp, state.obs)

    def step(self, state: Any, action: Float[ArrayLike, "A"]) -> Step:
        state = self.simulator.step(state, action)
        return Step(state, self.flatten(jnp, state.obs), state.reward, state.done > 0)


def from_name(name: str, horizon: int | None, options: dict[str, Any]) -> Env:
    # One object for each name, since a new object would recompile.
    make = _make if options else _make_once
    return from_object(make(name, **options), horizon)


def from_object(simulator: Any, horizon: int | None) -> Env:
    wrappers = _wrappers(simulator)
    if any(isinstance(wrapper, training.VmapWrapper) for wrapper in wrappers):
        raise OrcaidError("this brax environment is batched; create it without batch_size")
    obs = jax.eval_shape(simulator.reset, jax.random.PRNGKey(0)).obs
    limits = [
        -(-wrapper.episode_length // wrapper.action_repeat)
        for wrapper in wrappers
        if isinstance(wrapper, training.EpisodeWrapper)
    ]
    # Anyone else's subclass or wrapper may have changed what the features mean.
    stock = all(type(p).__module__.startswith("brax.") for p in [*wrappers, simulator.unwrapped])
    task = known_task(type(simulator.unwrapped).__name__) if stock else None
    spec, layout = _describe(task, obs, simulator.action_size)
    horizon = within_limit(horizon, min(limits)) if limits else horizon or _DEFAULT_HORIZON
    values = [value for part in [*wrappers, simulator.unwrapped] for value in vars(part).values()]
    attributes = _Attributes(tuple(map(id, values)), values)
    return BraxEnv(spec, horizon, task, layout, simulator, attributes)


def _describe(task: str | None, obs: Any, actions: int) -> tuple[Spec, Layout | None]:
    if isinstance(obs, jax.ShapeDtypeStruct):
        names = BRAX_REACHER if task == "Reacher" else None
        return describe(task, (obs.size, actions), UNBOUNDED, (-1, 1), names), None
    parts = (
        Part.of_numbers(tuple(step.key for step in path), array.shape, UNBOUNDED)
        for path, array in jax.tree.leaves_with_path(obs)
    )
    layout = Layout(tuple(parts))
    return Spec(layout.features, variables("action", actions, bounds=(-1, 1))), layout


def _make(name: str, **options: Any) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Brax System, .* not actively being maintained")
            return envs.get_environment(name, **options)
    except KeyError as error:
        raise OrcaidError(f"brax has no environment {name!r}; its names are like hopper") from error
    except (ValueError, TypeError) as error:
        raise OrcaidError(f"cannot make brax:{name}: {error}") from error


_make_once = functools.cache(_make)


def _wrappers(simulator: Any) -> list[Any]:
    return [simulator, *_wrappers(simulator.env)] if isinstance(simulator, envs.Wrapper) else []
