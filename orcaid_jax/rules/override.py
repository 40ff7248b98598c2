"""A teacher that some rules override."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.model import Policy
from orcaid_jax.core.policy import Actor
from orcaid_jax.core.pytree import pytree
from orcaid_jax.rules.ruleset import RuleSet


@pytree
class Override(Policy):
    """A policy that follows `rules` where one fires, and `teacher` elsewhere."""

    rules: RuleSet
    teacher: Actor

    def outputs(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        otherwise = self.teacher.values(obs)
        return jnp.where(self.rules.fires(obs).any(), self.rules.outputs(obs), otherwise)

    @property
    def size(self) -> int:
        return self.rules.size

    def __str__(self) -> str:
        return str(self.rules)


def completed(policy: Any, teacher: Actor | None) -> Any:
    """Rules that defer to a teacher, together with it. Any other policy as it is."""
    if not (isinstance(policy, RuleSet) and policy.defers):
        return policy
    if teacher is None:
        raise OrcaidError("these rules override a teacher in some states only; give that teacher")
    return Override(policy, teacher, spec=policy.spec)
