"""Merging of adjacent regions (ORCAID section 4.4)."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import put, take
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import Line, regress, squared_error
from orcaid_jax.kernels.moments import Moments, combine, divide

_RELATIVE_RISE = 0.05  # the paper's epsilon


class _Merging(NamedTuple):
    region: Int[Array, "L"]
    moments: Moments  # by region, as is all below
    errors: Float[Array, "L"]
    adjacent: Bool[Array, "L L"]
    costs: Float[Array, "L L"]  # infinite where the pair may not merge


def touching_leaves(tree: Tree, sample: Dataset) -> Bool[Array, "L L"]:
    """Which leaves share a face.

    Def. 6 also counts leaves that touch one plane far apart. Here each row is projected onto
    the planes above it, and the leaves on either side of that one point are adjacent.
    """
    leaves = len(tree.region)
    leaf = tree.leaf(sample.obs)

    def mark(level: Array, adjacent: Array) -> Array:
        node = tree.ancestor(leaf, level)
        normal = tree.weights[node]
        distance = divide(tree.margin(node, sample.obs), jnp.sum(normal**2, axis=1))
        point = sample.obs - distance[:, None] * normal
        on_face = tree.descend(jnp.zeros_like(node), point, level) == node
        children = jnp.stack([2 * node + 1, 2 * node + 2])
        left, right = tree.descend(children, point, tree.depth - level - 1) - (leaves - 1)
        return adjacent.at[left, right].max(on_face & tree.splits[node] & (sample.weight > 0))

    adjacent = tree.over_levels(mark, jnp.zeros((leaves, leaves), bool))
    return adjacent | adjacent.T


def merge(
    tree: Tree, leaves: Moments, adjacent: Bool[Array, "L L"], max_mse: Float[Array, ""]
) -> tuple[Tree, Moments]:
    """Merge the pair that adds least error, until no pair meets one of the three criteria."""
    every_feature = jnp.ones(tree.weights.shape[1], bool)
    names = jnp.arange(len(tree.region), dtype=jnp.int32)

    def mse(rows: Moments, line: Line) -> Float[Array, ""]:
        return divide(squared_error(rows, line).mean(), rows.weight)

    def own_mse(rows: Moments) -> Float[Array, ""]:
        return mse(rows, regress(rows, every_feature))

    def cost(a: Moments, b: Moments, before: Float[Array, "2"]) -> Float[Array, ""]:
        line = regress(combine(a, b), every_feature)
        after, weights = jnp.array([mse(a, line), mse(b, line)]), jnp.array([a.weight, b.weight])
        bounded = jnp.sum(weights * after) < 2 * max_mse * weights.sum()
        each_bounded = jnp.all(after < 2 * max_mse)
        little_worse = jnp.all(after < (1 + _RELATIVE_RISE) * before)
        rise = jnp.sum(weights * (after - before))
        return jnp.where(bounded | each_bounded | little_worse, rise, jnp.inf)

    def costs_with(name: Array, moments: Moments, errors: Array, adjacent: Array) -> Array:
        def pair(other: Array) -> Array:
            both = jnp.array([name, other])
            return cost(take(moments, name), take(moments, other), errors[both])

        def if_adjacent(other: Array) -> Array:
            touch = adjacent[name, other] & (other != name)
            return jax.lax.cond(touch, pair, lambda _: jnp.float32(jnp.inf), other)

        return jax.lax.map(if_adjacent, names)

    def merge_best(state: _Merging) -> _Merging:
        kept, gone = jnp.divmod(jnp.argmin(state.costs).astype(jnp.int32), len(names))
        both = combine(take(state.moments, kept), take(state.moments, gone))
        moments = put(state.moments, kept, both)
        errors = state.errors.at[kept].set(own_mse(both))
        touch = state.adjacent[kept] | state.adjacent[gone]
        adjacent = _set_cross(_set_cross(state.adjacent, kept, touch), gone, False)
        costs = _set_cross(state.costs, kept, costs_with(kept, moments, errors, adjacent))
        region = jnp.where(state.region == gone, kept, state.region)
        return _Merging(region, moments, errors, adjacent, _set_cross(costs, gone, jnp.inf))

    errors = jax.vmap(own_mse)(leaves)
    costs = jax.lax.map(lambda name: costs_with(name, leaves, errors, jnp.triu(adjacent)), names)
    start = _Merging(names, leaves, errors, adjacent, costs)
    end = jax.lax.while_loop(lambda state: state.costs.min() < jnp.inf, merge_best, start)
    return replace(tree, region=end.region), end.moments


def _set_cross(matrix: Array, index: Array, values: Array | float) -> Array:
    return matrix.at[index].set(values).at[:, index].set(values)
