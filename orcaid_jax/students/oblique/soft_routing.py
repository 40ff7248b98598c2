"""The gradient of a tree's error under soft routing: each split is a sigmoid of its margin.

It is written by hand, since autodiff multiplies by transposes and sums over middle axes, and XLA
is slow at both on a CPU.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import matmul
from orcaid_jax.students.oblique.head import Batch, TreeHead


class Coefficients(NamedTuple):
    """Each ends with the coefficient of a constant input of 1."""

    planes: Float[Array, "S F+1"]
    formulas: Float[Array, "A L F+1"]  # by leaf

    @classmethod
    def of(cls, tree: Tree) -> "Coefficients":
        terms = jnp.concatenate([tree.gains, tree.offsets[..., None]], axis=2)[tree.region]
        return cls(jnp.column_stack([tree.weights, -tree.thresholds]), terms.swapaxes(0, 1))


class Paths(NamedTuple):
    """1 where a leaf lies left of a split, and then 1 where it lies right of it."""

    by_leaf: Float[Array, "L 2*S"]
    by_turn: Float[Array, "2*S L"]
    reachable: Bool[Array, "L"]

    @classmethod
    def of(cls, tree: Tree) -> "Paths":
        turns = np.float32(np.vstack([tree.leaf_sides == -1, tree.leaf_sides == 1]))
        by_turn = turns * jnp.tile(tree.splits, 2)[:, None]
        return cls(jax.lax.optimization_barrier(by_turn.T), by_turn, tree.reachable)


def soft_gradient(
    model: Coefficients, paths: Paths, batch: Batch, softness: Float[Array, ""], head: TreeHead
) -> Coefficients:
    actions, leaves, inputs = model.formulas.shape
    columns = jax.lax.optimization_barrier(batch.rows.T)
    odds = matmul(model.planes / softness, columns)  # the log odds of turning right
    tail = jnp.exp(-jnp.abs(odds))
    log_right = jnp.minimum(odds, 0) - jnp.log(1 + tail)
    log_reach = matmul(paths.by_leaf, jnp.vstack([log_right - odds, log_right]))
    # Tiny probabilities are cut off, since denormal numbers make products ten times slower.
    reach = jnp.where(paths.reachable[:, None] & (log_reach > -20), jnp.exp(log_reach), 0)

    action = matmul(model.formulas, columns)
    by_action, by_log_reach = head.gradients(action, reach, batch)

    by_left, by_right = jnp.split(matmul(paths.by_turn, by_log_reach), 2)
    right = jnp.where(odds > 0, 1, tail) / (1 + tail)
    by_odds = by_right - right * (by_left + by_right)
    by_formulas = matmul(by_action.reshape(actions * leaves, -1), batch.rows)
    return Coefficients(
        matmul(by_odds, batch.rows) / softness, by_formulas.reshape(actions, leaves, inputs)
    )
