"""The result of a distillation."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Int

from orcaid_jax.core.pytree import pytree
from orcaid_jax.core.tree import Tree


class Round(NamedTuple):
    """One model and how it did. These episodes chose the winner, so they flatter it."""

    policy: Tree
    played: Bool[Array, ""]  # False for the teacher's round, and after an early finish
    size: Int[Array, ""]
    mean_return: Float[Array, ""]
    standard_error: Float[Array, ""]  # of the gap to the teacher, on the same start states
    error_on_teacher_states: Float[Array, ""]
    error_on_own_states: Float[Array, ""]
    steps: Int[Array, ""]  # environment steps taken


@pytree
class Run:
    """What `distill` returns. Under `vmap`, every field gains a leading axis.

    Attributes:
        policy: The student that the method chose.
        history: A `Round` whose fields have one entry for each round.
        chosen: The round that `policy` comes from.
        teacher_return: The teacher's mean return on the start states of those rounds.
    """

    policy: Tree
    history: Round
    chosen: Int[Array, ""]
    teacher_return: Float[Array, ""]

    @property
    def status(self) -> Int[Array, ""]:
        """0, or the `Status` of a failure. `simplify` raises on a failure, and names it."""
        return self.policy.status
