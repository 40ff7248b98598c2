"""A tree of hyperplanes with linear leaves, in arrays of fixed shape."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import T, pytree
from orcaid_jax.core.spec import Spec

MAX_DEPTH = 8


@pytree
class Tree(Model):
    """A complete binary tree. Node n has children 2n + 1 and 2n + 2, and leaves come last.

    A state goes left if `weights @ state <= threshold`. A node that does not split has zero
    weights, and its threshold sends everything one way. Merged leaves name the same region,
    which has one formula for each output. A region that is one discrete action scores it 1, and
    the others 0.
    """

    weights: Float[Array, "S F"]
    thresholds: Float[Array, "S"]
    region: Int[Array, "L"]
    gains: Float[Array, "L A F"]  # by region, as are the offsets and shares
    offsets: Float[Array, "L A"]
    shares: Float[Array, "L"]

    @classmethod
    def blank(cls, spec: Spec, depth: int) -> Self:
        features, actions, leaves = len(spec.features), len(spec.actions), 2**depth
        return cls(
            weights=jnp.zeros((leaves - 1, features), jnp.float32),
            thresholds=jnp.zeros(leaves - 1, jnp.float32),
            region=jnp.zeros(leaves, jnp.int32),
            gains=jnp.zeros((leaves, actions, features), jnp.float32),
            offsets=jnp.zeros((leaves, actions), jnp.float32),
            shares=jnp.zeros(leaves, jnp.float32),
            spec=spec,
        )

    def outputs(self, obs: Float[Array, "*N F"]) -> Float[Array, "*N A"]:
        return self.leaf_outputs(self.leaf(obs), obs)

    @property
    def depth(self) -> int:
        return self.region.shape[-1].bit_length() - 1

    def margin(self, node: Int[Array, "*N"], obs: Float[Array, "*N F"]) -> Float[Array, "*N"]:
        """Positive for states that go right."""
        return jnp.sum(self.weights[node] * obs, axis=-1) - self.thresholds[node]

    def descend(
        self, node: Int[Array, "*N"], obs: Float[Array, "*N F"], levels: Int[ArrayLike, ""]
    ) -> Int[Array, "*N"]:
        def step(_: Array, node: Array) -> Array:
            return 2 * node + 1 + (self.margin(node, obs) > 0)

        return jax.lax.fori_loop(0, levels, step, node) if self.depth else node

    def over_levels(self, step: Callable[[Array, T], T], start: T) -> T:
        """Fold over the levels of splits, from the root down."""
        return jax.lax.fori_loop(jnp.int32(0), self.depth, step, start) if self.depth else start

    def leaf(self, obs: Float[Array, "*N F"]) -> Int[Array, "*N"]:
        root = jnp.zeros(obs.shape[:-1], jnp.int32)
        return self.descend(root, obs, self.depth) - len(self.thresholds)

    def ancestor(self, leaf: Int[Array, "*N"], level: Int[ArrayLike, ""]) -> Int[Array, "*N"]:
        """The node above a leaf at a level, where the root's level is 0."""
        return ((leaf + len(self.region)) >> (self.depth - jnp.int32(level))) - 1

    def leaf_outputs(
        self, leaf: Int[Array, "*N"], obs: Float[Array, "*N F"]
    ) -> Float[Array, "*N A"]:
        """The leaf's action before the clip."""
        region = self.region[leaf]
        return jnp.sum(self.gains[region] * obs[..., None, :], axis=-1) + self.offsets[region]

    def unmerged(self) -> Self:
        """The same splits, with each leaf a region of its own. Refit the leaves afterwards."""
        return replace(self, region=jnp.arange(len(self.region), dtype=jnp.int32))

    def with_shares(self, obs: Float[Array, "N F"], weight: Float[Array, "N"]) -> Self:
        """The same tree, with each region's share of these states."""
        mass = jax.ops.segment_sum(weight, self.region[self.leaf(obs)], len(self.region))
        return replace(self, shares=mass / jnp.maximum(mass.sum(), 1e-30))

    @property
    def sides(self) -> Int[np.ndarray, "S S+L"]:
        """-1 where a node lies in a split's left subtree, 1 in its right one, and 0 elsewhere."""
        splits = 2**self.depth - 1
        sides = np.zeros((splits, 2 * splits + 1), np.int32)
        for child in range(1, 2 * splits + 1):
            parent = (child - 1) // 2
            sides[:, child] = sides[:, parent]
            sides[parent, child] = -1 if child % 2 else 1
        return sides

    @property
    def leaf_sides(self) -> Int[np.ndarray, "S L"]:
        return self.sides[:, 2**self.depth - 1 :]

    @property
    def splits(self) -> Bool[Array, "S"]:
        return self.weights.any(axis=1)

    @property
    def reachable(self) -> Bool[Array, "L"]:
        """Which leaves no non-splitting node cuts off."""
        closed_side = jnp.where(self.thresholds >= 0, 1, -1)
        return ~jnp.any((self.leaf_sides == closed_side[:, None]) & ~self.splits[:, None], axis=0)

    @property
    def live_regions(self) -> Bool[Array, "L"]:
        return jnp.zeros(len(self.region), bool).at[self.region].max(self.reachable)

    @property
    def condition_size(self) -> Int[Array, ""]:
        """Coefficients and uses of the splits that tell regions apart."""
        below = (self.leaf_sides != 0) & self.reachable
        regions = jnp.broadcast_to(self.region, below.shape)
        least = regions.min(axis=1, where=below, initial=len(self.region))
        needed = self.splits & (least < regions.max(axis=1, where=below, initial=0))
        # A split occurs in two clauses, and in one more for each needed split beneath it.
        uses = 2 + jnp.sum((self.sides[:, : len(needed)] != 0) & needed, axis=1)
        return jnp.sum(needed * (jnp.count_nonzero(self.weights, axis=1) + uses), dtype=jnp.int32)

    @property
    def size(self) -> Int[Array, ""]:
        """ORCAID's Def. 7 before Boolean minimisation, which can only lower it."""
        terms = jnp.count_nonzero(self.gains, axis=(1, 2)) + jnp.count_nonzero(self.offsets, axis=1)
        return self.condition_size + jnp.sum(terms * self.live_regions, dtype=jnp.int32)


def level_nodes(level: int) -> slice:
    return slice(2**level - 1, 2 ** (level + 1) - 1)
