"""The one interface that every simulator stands behind."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from jaxtyping import ArrayLike, Bool, Float, PRNGKeyArray

from orcaid_jax.core.layout import Layout
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import Spec


class Step(NamedTuple):
    state: Any
    obs: Float[ArrayLike, "*M F"]
    reward: Float[ArrayLike, ""]
    done: Bool[ArrayLike, ""]  # terminated or truncated


@pytree
class Env(ABC):
    """One episode of a task. Nothing is read from an episode after it is done.

    Several agents have a row each, in the observation and the action, and share the reward.
    """

    has_wins: ClassVar[bool] = False
    spec: Spec = static()
    horizon: int = static()  # episodes are truncated after this many steps
    task: str | None = static()  # which well-known task this is, if any
    layout: Layout | None = static()  # None if the observation is one array of numbers
    repeats: bool = static(default=True, kw_only=True)  # the same key gives the same episode

    def flatten(self, xp: Any, obs: Any) -> Any:
        """The simulator's own observation as features. `xp` is NumPy or jax.numpy."""
        return xp.asarray(obs).ravel() if self.layout is None else self.layout.flatten(xp, obs)

    @property
    def lanes(self) -> int | None:
        """How many episodes a host simulator can have under way. None if it is pure JAX."""
        return None

    @property
    def agents(self) -> int:
        return 1

    def alive(self, state: Any) -> Bool[ArrayLike, "*M"]:
        return True

    def won(self, state: Any) -> Bool[ArrayLike, ""]:
        return False

    def check(self) -> None:
        """Refuse a simulator that is known to change as it is played."""
        return

    def watch(self) -> Callable[[], bool]:
        """A check for later: whether the task still repeats its episodes. It warns if not."""
        return lambda: self.repeats

    @abstractmethod
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[ArrayLike, "*M F"]]:
        """The first state and observation."""

    @abstractmethod
    def step(self, state: Any, action: ArrayLike) -> Step:
        """Take one action, or a discrete one's index. The state carries any randomness."""
