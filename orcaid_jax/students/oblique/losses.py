"""What each kind of head is fitted to: a hard error, and its slopes under soft routing.

Discrete targets are the marks of `Dataset.marked`.
"""

from typing import ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import pytree
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import matmul

# The share of the gradient that passes the clip, so that a head stuck beyond a bound can return.
_LEAK = 0.02
# Keeps the slope finite on rows that every leaf gets wrong.
_LEAST_CHANCE = 1e-4

Outputs = Float[Array, "A L B"]
Slopes = tuple[Outputs, Float[Array, "L B"]]


class Loss(Protocol):
    head_rate: ClassVar[float]  # Adam's, in scaled units

    def errors(self, tree: Tree, data: Dataset) -> Float[Array, "*A"]:
        """The hard tree's mean error: on each continuous action, or on the choice."""

    def rise(
        self, own: Float[Array, "N A"], other: Float[Array, "N A"], target: Float[Array, "N A"]
    ) -> Float[Array, "N"]:
        """What it costs if a row gets another head's outputs in place of its own."""

    def slopes(
        self,
        outputs: Outputs,
        reach: Float[Array, "L B"],
        target: Float[Array, "A B"],
        share: Float[Array, "B"],
    ) -> Slopes:
        """In the heads' outputs, and in the log of each row's chance to reach each leaf."""


@pytree
class ClippedSquares:
    """For continuous actions."""

    bounds: Float[Array, "2 A"]
    head_rate: ClassVar[float] = 0.02

    def errors(self, tree: Tree, data: Dataset) -> Float[Array, "A"]:
        action = jnp.clip(tree.outputs(data.obs), *self.bounds)
        return matmul(data.weight, (action - data.target) ** 2)

    def rise(self, own: Array, other: Array, target: Array) -> Float[Array, "N"]:
        return jnp.sum((jnp.clip(other, *self.bounds) - jnp.clip(own, *self.bounds)) ** 2, axis=1)

    def slopes(self, outputs: Outputs, reach: Array, target: Array, share: Array) -> Slopes:
        """Of two errors together.

        The expected error makes each head stand alone. The error of the expected action lets a
        split move without being blamed for its blur.
        """
        actions, leaves, _ = outputs.shape
        clipped = jnp.clip(outputs, *self.bounds[..., None, None])
        misses = clipped - target[:, None]
        over_leaves = np.eye(actions, dtype=np.float32).repeat(leaves, axis=1)
        expected = matmul(over_leaves, (reach * misses).reshape(actions * leaves, -1))[:, None]
        mass, passes = reach * share, jnp.where(clipped == outputs, jnp.float32(1), _LEAK)
        by_output = 2 * mass * (misses + expected) * passes
        return by_output, mass * jnp.sum(misses * (misses + 2 * expected), axis=0)


@pytree
class WrongAction:
    """For heads that are one action. Only the splits move.

    With a chance p of the teacher's choice, the soft loss is 2 - 2 sqrt(p). The logarithm would
    let a few hopeless rows drag a split far from where most are right.
    """

    head_rate: ClassVar[float] = 0.0

    def errors(self, tree: Tree, data: Dataset) -> Float[Array, ""]:
        chosen = jnp.where(data.target >= 0, tree.outputs(data.obs), -jnp.inf).argmax(axis=1)
        return matmul(data.weight, 1 - data.target[jnp.arange(len(chosen)), chosen])

    def rise(self, own: Array, other: Array, target: Array) -> Float[Array, "N"]:
        return jnp.sum((own - other) * target, axis=1)

    def slopes(self, outputs: Outputs, reach: Array, target: Array, share: Array) -> Slopes:
        earned, pull = _earnings(outputs, reach, target, share)
        return jnp.zeros_like(outputs), -pull * earned


@pytree
class WrongScores(WrongAction):
    """The same for heads that score the actions, whose chances are a softmax of the legal ones."""

    head_rate: ClassVar[float] = 0.05

    def rise(self, own: Array, other: Array, target: Array) -> Float[Array, "N"]:
        before, after = (jnp.sum(chances(x, target, 1) * target, axis=1) for x in (own, other))
        return 4 * (jnp.sqrt(before) - jnp.sqrt(after))  # doubled, as a squared error is

    def slopes(self, outputs: Outputs, reach: Array, target: Array, share: Array) -> Slopes:
        odds = chances(outputs, target[:, None], 0)
        earned, pull = _earnings(odds, reach, target, share)
        return pull * odds * (earned - target[:, None]), -pull * earned


def chances(scores: Array, marks: Array, axis: int) -> Array:
    scores = jnp.where(marks >= 0, scores, -jnp.inf)
    lead = scores - scores.max(axis=axis, keepdims=True)
    # Tiny chances are held up, since denormal numbers make products ten times slower.
    odds = jnp.where(marks >= 0, jnp.exp(jnp.maximum(lead, -15)), 0)
    return odds / odds.sum(axis=axis, keepdims=True)


def _earnings(odds: Outputs, reach: Array, marks: Array, share: Array) -> tuple[Array, Array]:
    """Each leaf's chance of each row's right action, and minus the loss's slope in that."""
    earned = jnp.sum(odds * marks[:, None], axis=0)
    return earned, reach * share * jax.lax.rsqrt(jnp.sum(reach * earned, axis=0) + _LEAST_CHANCE)
