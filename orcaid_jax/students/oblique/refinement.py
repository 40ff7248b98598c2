"""Joint refinement of all splits and heads by gradient descent. The paper has no such step."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import select, take
from orcaid_jax.core.tree import Tree
from orcaid_jax.numerics.moments import divide, matmul
from orcaid_jax.numerics.sampling import indices_below, packed_rows

_BATCH_ROWS = 256
_LEARNING_RATE = 0.01
# How far routing is blurred at the first and last step, as a share of a node's spread.
_SOFTNESS = (0.1, 0.01)


class _Parameters(NamedTuple):
    weights: Float[Array, "S F"]
    thresholds: Float[Array, "S"]
    gains: Float[Array, "L A F"]
    offsets: Float[Array, "L A"]


def action_errors(tree: Tree, data: Dataset, bounds: Float[Array, "2 A"]) -> Float[Array, "A"]:
    """The mean squared error of each clipped action."""
    action = jnp.clip(tree.head(tree.leaf(data.obs), data.obs), *bounds)
    return matmul(data.weight, (action - data.target) ** 2)


def refine(
    key: PRNGKeyArray, tree: Tree, data: Dataset, bounds: Float[Array, "2 A"], steps: int
) -> Tree:
    """Run Adam through soft routing and the clip, and keep the result if the hard tree gains.

    Zero coefficients stay zero, so the size does not grow.
    """
    splits = tree.splits
    spread = _margin_spreads(tree, data)
    start = _Parameters(
        divide(tree.weights, spread[:, None]),
        jnp.where(splits, divide(tree.thresholds, spread), tree.thresholds),
        tree.gains,
        tree.offsets,
    )
    free = _Parameters(tree.weights != 0, splits, tree.gains != 0, jnp.bool(True))
    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps))
    real_rows, count = packed_rows(data.weight > 0)
    batches = real_rows[indices_below(key, count, (steps, _BATCH_ROWS))]

    def step(carry: tuple[Any, Any], plan: tuple[Array, Array]) -> tuple[tuple[Any, Any], None]:
        parameters, state = carry
        batch, softness = take(data, plan[0]), plan[1]
        slope = jax.grad(_soft_error)(parameters, tree, batch, bounds, softness)
        updates, state = optimiser.update(jax.tree.map(jnp.multiply, slope, free), state)
        return (optax.apply_updates(parameters, updates), state), None

    plans = batches, jnp.geomspace(*_SOFTNESS, steps, dtype=jnp.float32)
    (end, _), _ = jax.lax.scan(step, (start, optimiser.init(start)), plans)
    refined = replace(tree, **end._asdict())
    gained = action_errors(refined, data, bounds).sum() < action_errors(tree, data, bounds).sum()
    return select(gained, refined, tree)


def _margin_spreads(tree: Tree, data: Dataset) -> Float[Array, "S"]:
    """The root mean square margin of each node's own rows."""
    leaf = tree.leaf(data.obs)

    def add_level(level: Array, totals: Array) -> Array:
        node = tree.ancestor(leaf, level)
        return totals.at[node].add(
            jnp.column_stack([data.weight * tree.margin(node, data.obs) ** 2, data.weight])
        )

    squares, mass = tree.over_levels(add_level, jnp.zeros((len(tree.thresholds), 2), jnp.float32)).T
    return jnp.where(squares > 0, jnp.sqrt(divide(squares, mass)), 1)


def _soft_error(
    parameters: _Parameters,
    tree: Tree,
    batch: Dataset,
    bounds: Float[Array, "2 A"],
    softness: Float[Array, ""],
) -> Float[Array, ""]:
    """The expected error when each split is a coin that the margin biases."""
    margins = matmul(parameters.weights, batch.obs.T) - parameters.thresholds[:, None]
    paths = jnp.float32(np.hstack([tree.leaf_sides.T == -1, tree.leaf_sides.T == 1]))
    both_ways, splits = jnp.vstack([-margins, margins]), jnp.tile(tree.splits, 2)[:, None]
    weight = divide(batch.weight, batch.weight.sum()) * tree.reachable[:, None]
    reach = weight * jnp.exp(matmul(paths, jax.nn.log_sigmoid(both_ways / softness) * splits))
    gains, offsets = parameters.gains[tree.region], parameters.offsets[tree.region]
    action = matmul(gains, batch.obs.T) + offsets[..., None]
    # The gradient passes straight through the clip, so a head stuck beyond a bound can return.
    action += jax.lax.stop_gradient(jnp.clip(action, *bounds[..., None]) - action)
    errors = jnp.sum((action - batch.target.T) ** 2, axis=1)
    return jnp.sum(reach * errors)
