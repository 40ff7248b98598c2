"""brax environments."""

import functools
import warnings
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from brax import envs
from brax.envs.wrappers import training
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.env import Env, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.layout import Layout, Part
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import UNBOUNDED, Spec, variables
from orcaid_jax.envs.failures import batched, check_one_reward, reported
from orcaid_jax.envs.purity import copied, is_stock, refuse_impure
from orcaid_jax.envs.tasks import BRAX_REACHER, describe, known_task, within_limit

_DEFAULT_HORIZON = 1000  # as in brax.envs.create
_VMAPPED = training.VmapWrapper, training.DomainRandomizationVmapWrapper
_UNBATCH = "create it without batch_size, and without training.wrap or a randomization_fn"


@dataclass(frozen=True)
class _Attributes:
    """Makes `jit` notice when the user sets an attribute, such as `sys`, on the same simulator."""

    identities: tuple[int, ...]
    values: list[Any] = field(compare=False)  # held, so that no identity is used again


@pytree
class BraxEnv(Env):
    simulator: Any = static()
    attributes: _Attributes = static()

    @reported("reset")
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "F"]]:
        # brax's wrappers read a batch shape off raw keys, and fail on typed ones.
        state = self.simulator.reset(jax.random.bits(key, (2,), "uint32"))
        return state, self.flatten(jnp, state.obs)

    @reported("step")
    def step(self, state: Any, action: Float[ArrayLike, "A"]) -> Step:
        before = _types(state)  # first, since brax changes its input's dicts
        state = _as_carry(self.simulator.step(state, action), before)
        return Step(state, self.flatten(jnp, state.obs), state.reward, state.done > 0)

    def check(self) -> None:
        refuse_impure(self, _layers)


def from_name(name: str, horizon: int | None, options: dict[str, Any]) -> Env:
    # One object for each name, since a new object would recompile.
    make = _make if options else _make_once
    return from_object(make(name, **options), horizon)


def from_object(simulator: Any, horizon: int | None) -> Env:
    *wrappers, core = layers = _layers(simulator)
    if vmapped := [type(w).__name__ for w in wrappers if isinstance(w, _VMAPPED)]:
        raise batched(f"by {vmapped[0]}", _UNBATCH)
    with reported("reset"):
        start = jax.eval_shape(copied(layers)[0].reset, jax.random.PRNGKey(0))
    check_one_reward(start.reward)
    limits = [
        -(-wrapper.episode_length // wrapper.action_repeat)
        for wrapper in wrappers
        if isinstance(wrapper, training.EpisodeWrapper)
    ]
    # Anyone else's subclass or wrapper may have changed what the features mean.
    stock = is_stock(layers)
    if any(kind.__name__ == "GymnaxToBraxWrapper" for kind in type(core).__mro__):
        inner = _gymnax_task(core)
        task, spec, layout = inner.task if stock else None, inner.spec, inner.layout
        limits.append(inner.horizon)
        if not stock:  # the wrapper says nothing true of its actions, so those are still gymnax's
            seen, layout = _describe(None, start.obs, len(spec.actions))
            spec = Spec(seen.features, spec.actions, discrete=spec.discrete)
    else:
        task = known_task(type(core).__name__) if stock else None
        spec, layout = _describe(task, start.obs, simulator.action_size)
    horizon = within_limit(horizon, min(limits)) if limits else horizon or _DEFAULT_HORIZON
    values = [value for layer in layers for value in vars(layer).values()]
    attributes = _Attributes(tuple(map(id, values)), values)
    return BraxEnv(spec, horizon, task, layout, simulator, attributes)


def _gymnax_task(wrapper: Any) -> Env:
    from orcaid_jax.envs import gymnax_env  # slow to import

    return gymnax_env.from_object(wrapper.env, None)


def _types(state: Any) -> dict[Any, Any]:
    return {path: jax.typeof(leaf) for path, leaf in jax.tree.leaves_with_path(state)}


def _as_carry(state: Any, before: dict[Any, Any]) -> Any:
    """The state with the types that it had before the step, as a compiled loop needs."""

    def mismatch(path: Any) -> OrcaidError:
        old, new = (types.get(path, "missing") for types in (before, _types(state)))
        return OrcaidError(
            f"the environment's state{jax.tree_util.keystr(path)} is {old} after reset and {new} "
            "after step; make both return the same entries and types"
        )

    def cast(path: Any, leaf: Any) -> Any:
        old, new = before[path], jax.typeof(leaf)
        if old.shape == new.shape and (old.dtype == new.dtype or old.weak_type):
            return leaf
        if old.shape != new.shape or not np.can_cast(new.dtype, old.dtype, "same_kind"):
            raise mismatch(path)
        return jnp.asarray(leaf, old.dtype)

    if unmatched := before.keys() ^ _types(state).keys():
        raise mismatch(min(unmatched, key=str))
    return jax.tree.map_with_path(cast, state)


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


def _layers(simulator: Any) -> list[Any]:
    if isinstance(simulator, envs.Wrapper):
        return [simulator, *_layers(simulator.env)]
    return [simulator] if simulator.unwrapped is simulator else [simulator, simulator.unwrapped]
