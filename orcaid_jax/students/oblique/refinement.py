"""Joint refinement of all splits and leaves by gradient descent. The paper has no such step."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.model import Perturbation
from orcaid_jax.core.pytree import select, stack, take
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import divide, matmul
from orcaid_jax.kernels.sampling import indices_below, packed_rows, sample_of
from orcaid_jax.students.oblique.head import Batch, TreeHead
from orcaid_jax.students.oblique.soft_routing import Coefficients, Paths, soft_gradient

_BATCH_ROWS, _MOST_BATCHES, _FRAME_ROWS = 256, 400, 4096
_SPLIT_RATE = 0.03
_WARM_UP = 20  # steps
# How far routing is blurred at the first and last step, as a share of a node's spread.
_SOFTNESS = (0.4, 0.02)
_LEAST_VARIANCE = 0.01


def refine(
    key: PRNGKeyArray, tree: Tree, data: Dataset, head: TreeHead, steps: int
) -> tuple[Tree, Float[Array, ""]]:
    """Run Adam through soft routing, and keep the result if the hard tree gains.

    Returns the tree and its error. Zero coefficients stay zero, so the size does not grow.
    """
    moved = _mover(tree, sample_of(key, data, _FRAME_ROWS), head.learning_rate)
    rates = optax.warmup_cosine_decay_schedule(0, 1, _WARM_UP, _WARM_UP + steps)
    optimiser = optax.adam(rates)
    # Gathered once and used in turn, since random rows miss the cache at every step.
    real_rows, count = packed_rows(data.weight > 0)
    distinct = min(steps, _MOST_BATCHES)
    rows = real_rows[indices_below(key, count, (distinct, _BATCH_ROWS))]
    batches, paths = jax.vmap(Batch.of)(take(data, rows)), Paths.of(tree)

    def step(carry: tuple[Any, Any], plan: tuple[Array, Array]) -> tuple[tuple[Any, Any], None]:
        move, state = carry
        batch, softness = take(batches, plan[0]), plan[1]
        model, pull_back = jax.vjp(lambda move: Coefficients.of(moved(move)), move)
        (gradient,) = pull_back(soft_gradient(model, paths, batch, softness, head))
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(move, updates), state), None

    still = Perturbation(*(jnp.zeros_like(getattr(tree, name)) for name in Perturbation._fields))
    plans = jnp.arange(steps) % distinct, jnp.float32(np.geomspace(*_SOFTNESS, steps))
    (move, _), _ = jax.lax.scan(step, (still, optimiser.init(still)), plans)
    both = stack([tree, moved(move)])
    before, after = jax.lax.map(lambda one: head.errors(one, data).sum(), both)
    return select(after < before, (take(both, 1), after), (tree, before))


def _mover(tree: Tree, sample: Dataset, leaf_rate: float) -> Callable[[Perturbation], Tree]:
    """The function that applies a move. One learning rate then suits wide and narrow nodes."""
    in_leaf = jax.nn.one_hot(tree.leaf(sample.obs), len(tree.region), dtype=jnp.float32).T
    of_split = np.float32(tree.leaf_sides != 0)
    of_region = jax.nn.one_hot(tree.region, len(tree.region), dtype=jnp.float32).T
    inside = matmul(jnp.vstack([of_split, of_region]), in_leaf) * sample.weight
    inside = divide(inside, inside.sum(axis=1, keepdims=True))
    centre = matmul(inside, sample.obs)
    variance = jnp.maximum(matmul(inside, sample.obs**2) - centre**2, 0)
    unit, splits = jax.lax.rsqrt(variance + _LEAST_VARIANCE), len(tree.thresholds)

    margins = matmul(tree.weights, sample.obs.T) - tree.thresholds[:, None]
    spread = jnp.sqrt(jnp.sum(inside[:splits] * margins**2, axis=1))
    spread = jnp.where(tree.splits & (spread > 0), spread, 1)
    weights, thresholds = tree.weights / spread[:, None], tree.thresholds / spread
    weight_unit = _SPLIT_RATE * unit[:splits] * (tree.weights != 0)
    gain_unit = leaf_rate * unit[splits:, None] * (tree.gains != 0)

    def moved(move: Perturbation) -> Tree:
        weight, gain = move.weights * weight_unit, move.gains * gain_unit
        shift = _SPLIT_RATE * move.thresholds * tree.splits + jnp.sum(weight * centre[:splits], 1)
        lift = leaf_rate * move.offsets - jnp.sum(gain * centre[splits:, None], axis=2)
        return replace(
            tree,
            weights=weights + weight,
            thresholds=thresholds + shift,
            gains=tree.gains + gain,
            offsets=tree.offsets + lift,
        )

    return moved
