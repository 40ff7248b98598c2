"""Environments with brax's methods. Only those made by name need brax itself."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.env import Adapter, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import optional_import
from orcaid_jax.core.pytree import pytree
from orcaid_jax.core.spec import variables
from orcaid_jax.envs import gymnax_env
from orcaid_jax.envs.carry import as_carry, types_of
from orcaid_jax.envs.failures import check_one_reward, reported
from orcaid_jax.envs.spaces import describe_observation
from orcaid_jax.envs.tasks import BRAX_REACHER, known_task, named, within_limit
from orcaid_jax.envs.traced_env import JaxAdapter
from orcaid_jax.envs.wrappers import copied, episode_limits, is_a, is_stock, layers


@pytree
class BraxEnv(JaxAdapter):
    @reported("reset")
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "F"]]:
        # brax's wrappers read a batch shape off raw keys, and fail on typed ones.
        state = self.simulator.reset(jax.random.bits(key, (2,), "uint32"))
        return state, self.flatten(jnp, state.obs)

    @reported("step")
    def step(self, state: Any, action: Float[ArrayLike, "A"]) -> Step:
        before = types_of(state)  # first, since brax changes its input's dicts
        state = as_carry(self.simulator.step(state, jnp.asarray(action, float)), before)
        return Step(state, self.flatten(jnp, state.obs), state.reward, state.done > 0)


def from_object(simulator: Any, horizon: int | None) -> Adapter:
    parts, limits = layers(simulator), episode_limits(simulator)
    with reported("reset"):
        start = jax.eval_shape(copied(simulator).reset, jax.random.PRNGKey(0))
    if not all(hasattr(start, name) for name in ("obs", "reward", "done")):
        raise OrcaidError(
            "as in brax, reset(key) must return a state with obs, reward and done; if it returns "
            "(state, obs), derive the class from ox.envs.Env"
        )
    check_one_reward(start.reward)
    # Anyone else's subclass or wrapper may have changed what the features mean.
    stock = is_stock(*parts)
    if bridge := next((part for part in parts if is_a(part, "GymnaxToBraxWrapper")), None):
        # It says nothing true of its actions, so those are gymnax's.
        inner = gymnax_env.from_object(bridge.env, None)
        task, spec, layout = inner.task if stock else None, inner.spec, inner.layout
        limits.append(inner.horizon)
        if not stock:
            spec, layout = describe_observation(start.obs, spec.actions, spec.discrete)
    else:
        task = known_task(type(parts[-1]).__name__) if stock else None
        actions = variables("action", simulator.action_size, bounds=(-1, 1))
        spec, layout = describe_observation(start.obs, actions)
        if layout is None:
            spec = named(spec, task, BRAX_REACHER if task == "Reacher" else None)
    return BraxEnv(spec, within_limit(horizon, *limits), task, layout, simulator)


def from_name(name: str, /, **options: Any) -> Any:
    envs = optional_import("brax.envs", "brax")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Brax System, .* not actively being maintained")
            return envs.get_environment(name, **options)
    except KeyError as error:
        raise OrcaidError(f"brax has no environment {name!r}; its names are like hopper") from error
