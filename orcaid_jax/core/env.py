"""What a simulator implements, and the form in which the rest of the library plays it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, PRNGKeyArray

from orcaid_jax.core.layout import Layout
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import Bounds, Spec


class Step(NamedTuple):
    """What `Env.step` returns. A plain tuple of these four serves as well.

    Attributes:
        state: The next state, with the structure and shapes of the last.
        obs: [F] Its observation.
        reward: [] The reward for this step.
        done: [] Whether the episode has ended. The horizon ends it in any case.

    Example:
        >>> ox.envs.Step(state=0.5, obs=[0.5], reward=-0.25, done=False).reward
        -0.25
    """

    state: Any
    obs: Float[ArrayLike, "*M F"]
    reward: Float[ArrayLike, ""]
    done: Bool[ArrayLike, ""]


class Env(ABC):
    """An environment. To write one, subclass this with `reset` and `step` as pure JAX functions.

    Set `horizon`, and `action_bounds` or `choices`: on the class, in your own `__init__`, or as
    keywords of this one. Other attributes are yours, and are read afresh by each call that plays
    episodes. `ox.envs.make` checks the environment, and returns one that has a `spec`.

    Attributes:
        horizon: The most steps in an episode.
        action_bounds: (low, high) of continuous actions, each one number or [A].
        choices: How many discrete actions there are. `step` then gets an index.
        feature_names: One name for each entry of the observation. Optional.
        action_names: One name for each entry of the action, or for each choice. Optional.
        spec: All names and bounds. Another environment's may stand in for the four above.
        on_host: Set it if `reset` and `step` are not written in JAX. Python then drives them.
        agents: How many agents share the reward. Each has a row in the observation and action.

    Example:
        >>> class Tank(ox.envs.Env):
        ...     horizon, action_bounds, feature_names = 50, (0, 1), ["level"]
        ...
        ...     def __init__(self, leak):
        ...         self.leak = leak
        ...
        ...     def reset(self, key):
        ...         level = jax.random.uniform(key)
        ...         return level, level
        ...
        ...     def step(self, level, inflow):
        ...         level = (1 - self.leak) * level + 0.2 * inflow[0]
        ...         return ox.envs.Step(level, level, -abs(level - 1), False)
        >>> ox.envs.make(Tank(leak=0.1)).spec.feature_names
        ('level',)
    """

    horizon: int
    spec: Spec
    action_bounds: Bounds | None = None
    choices: int | None = None
    feature_names: Sequence[str] | None = None
    action_names: Sequence[str] | None = None
    on_host: bool = False
    agents: int = 1

    def __init__(self, spec: Spec | None = None, horizon: int | None = None, **more: Any) -> None:
        given = {"spec": spec, "horizon": horizon, **more}
        vars(self).update({name: value for name, value in given.items() if value is not None})

    @abstractmethod
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[ArrayLike, "*M F"]]:
        """The first state, which is any pytree, and its observation [F]. Takes a PRNG key."""

    @abstractmethod
    def step(self, state: Any, action: ArrayLike) -> Step:
        """Take one action [A], or a discrete one's index. For noise, keep a key in the state."""

    def alive(self, state: Any) -> Bool[ArrayLike, "*M"]:
        """Which of several agents still act. By default, all."""
        return True if self.agents == 1 else np.ones(self.agents, bool)

    def won(self, state: Any) -> Bool[ArrayLike, ""]:
        """Whether the episode is won. Override it, and reports give a win rate."""
        return False

    @property
    def has_wins(self) -> bool:
        return type(self).won is not Env.won

    @property
    def host_reason(self) -> str | None:
        """Why Python must drive this environment's episodes, or None if they are compiled."""
        return "the environment has on_host=True" if self.on_host else None


@pytree
class Adapter(Env):
    """What `make` returns: a checked environment with flat observations, which `jit` can take.

    Nothing is read from an episode after it is done.
    """

    spec: Spec = static()
    horizon: int = static()
    task: str | None = static()  # which well-known task this is, if any
    layout: Layout | None = static()  # None if the observation is one array of numbers
    repeats: bool = static(default=True, kw_only=True)  # the same key gives the same episode
    # How many episodes can be under way at once. None for any number.
    lanes: int | None = static(default=None, kw_only=True)

    def flatten(self, xp: Any, obs: Any) -> Any:
        """The simulator's own observation as features. `xp` is NumPy or jax.numpy."""
        return xp.asarray(obs).ravel() if self.layout is None else self.layout.flatten(xp, obs)

    def current(self) -> "Adapter":
        """With the user's code and attributes as they are now. Refuses one that play changes."""
        return self

    def watch(self) -> Callable[[], bool]:
        """A check for later: whether the task still repeats its episodes. It warns if not."""
        return lambda: self.repeats
