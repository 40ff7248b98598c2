"""An environment from a `reset` and a `step` function."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jaxtyping import ArrayLike, PRNGKeyArray

from orcaid_jax.core.env import Adapter, Env, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import Bounds
from orcaid_jax.envs.factory import make
from orcaid_jax.envs.failures import as_tuple, check_signature


def from_functions(
    reset: Callable[..., Any],
    step: Callable[..., tuple[Any, ArrayLike, ArrayLike]],
    *,
    observe: Callable[..., Any] | None = None,
    action_bounds: Bounds | None = None,
    choices: int | None = None,
    horizon: int | None = None,
    feature_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    params: Any = None,
    on_host: bool = False,
) -> Adapter:
    """Make an environment from pure JAX functions. It works under `jit` and `vmap`.

    Args:
        reset: `reset(key) -> state`. The state is any pytree.
        step: `step(key, state, action) -> (state, reward, done)`. The action is [A], or an index
            []. A single continuous action may be used as a number, or as `action[0]`.
        observe: `observe(state) -> obs`, by default the state. A number, an array [F], or a dict
            or named tuple of them, whose entries become features in the order written.
        action_bounds: (low, high) of continuous actions, each one number or [A].
        choices: How many discrete actions there are, in place of `action_bounds`.
        horizon: The most steps in an episode. It must be given.
        feature_names: One name for each entry of the observation.
        action_names: One name for each entry of the action, or for each choice.
        params: A pytree that each function takes as its last argument. Its numbers are traced,
            so new values compile nothing, and none can set a shape or a Python loop's length.
        on_host: Set it if the functions are not written in JAX. Python then drives them.

    Example:
        >>> def step(key, level, inflow):
        ...     level = 0.9 * level + 0.2 * inflow
        ...     return level, -abs(level - 1), False
        >>> env = ox.envs.from_functions(lambda key: 1, step, action_bounds=(0, 1), horizon=50)
        >>> float(ox.evaluate(jax.random.key(0), env, lambda obs: 0.5).mean_return) > -1e-3
        True
    """
    last = [] if params is None else ["params"]
    check_signature(reset, "reset", ["key", *last])
    check_signature(step, "step", ["key", "state", "action", *last])
    if observe is not None:
        check_signature(observe, "observe", ["state", *last])
    if horizon is None:
        raise OrcaidError("from_functions needs horizon=, the most steps in an episode")
    own = jax.tree.map(lambda leaf: leaf, () if params is None else (params,))  # new containers
    description = horizon, action_bounds, choices, feature_names, action_names, on_host
    return make(_Functions(own, reset, step, observe, *description))


class _State(NamedTuple):
    key: PRNGKeyArray
    users_state: Any


@pytree
class _Functions(Env):
    params: tuple[Any, ...]  # one pytree, or none
    reset_function: Callable[..., Any] = static()
    step_function: Callable[..., Any] = static()
    observe: Callable[..., Any] | None = static()
    horizon: int = static()
    action_bounds: Bounds | None = static()
    choices: int | None = static()
    feature_names: Sequence[str] | None = static()
    action_names: Sequence[str] | None = static()
    on_host: bool = static()

    def reset(self, key: PRNGKeyArray) -> tuple[_State, Any]:
        key, reset_key = jax.random.split(key)
        state = self.reset_function(reset_key, *self.params)
        return _State(key, state), self._observed(state)

    def step(self, state: _State, action: ArrayLike) -> Step:
        key, step_key = jax.random.split(state.key)
        outcome = self.step_function(step_key, state.users_state, action, *self.params)
        after, reward, done = as_tuple(outcome, "step", "state, reward, done")
        return Step(_State(key, after), self._observed(after), reward, done)

    def _observed(self, state: Any) -> Any:
        return state if self.observe is None else self.observe(state, *self.params)
