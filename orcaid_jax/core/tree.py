"""A tree of hyperplanes with linear heads, in arrays of fixed shape."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import Spec


@pytree
class Tree:
    """A complete binary tree. Node n has children 2n + 1 and 2n + 2, and leaves come last.

    A state goes left if `weights @ state <= threshold`. A node that does not split has zero
    weights, and its threshold sends everything one way. Merged leaves name the same region,
    and each region has one head.
    """

    weights: Float[Array, "S F"]
    thresholds: Float[Array, "S"]
    region: Int[Array, "L"]
    gains: Float[Array, "L A F"]  # by region, as are the offsets and shares
    offsets: Float[Array, "L A"]
    shares: Float[Array, "L"]
    status: Int[Array, ""]
    spec: Spec = static()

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
            status=jnp.int32(0),
            spec=spec,
        )

    def __call__(self, obs: Float[ArrayLike, "F"]) -> Float[Array, "A"]:
        """The action. It is NaN if the fit failed or the observation is not finite."""
        obs = self.spec.as_observation(obs)
        action = self.spec.clip(self.head(self.leaf(obs), obs))
        return jnp.where((self.status == 0) & jnp.isfinite(obs).all(), action, jnp.nan)

    @property
    def depth(self) -> int:
        return self.region.shape[-1].bit_length() - 1

    def margin(self, node: Int[Array, "*N"], obs: Float[Array, "*N F"]) -> Float[Array, "*N"]:
        """Positive for states that go right."""
        return jnp.sum(self.weights[node] * obs, axis=-1) - self.thresholds[node]

    def descend(
        self, node: Int[Array, "*N"], obs: Float[Array, "*N F"], levels: int
    ) -> Int[Array, "*N"]:
        for _ in range(levels):
            node = 2 * node + 1 + (self.margin(node, obs) > 0)
        return node

    def leaf(self, obs: Float[Array, "*N F"]) -> Int[Array, "*N"]:
        root = jnp.zeros(obs.shape[:-1], jnp.int32)
        return self.descend(root, obs, self.depth) - len(self.thresholds)

    def ancestor(self, leaf: Int[Array, "*N"], level: Int[ArrayLike, ""]) -> Int[Array, "*N"]:
        """The node above a leaf at a level, where the root's level is 0."""
        return ((leaf + len(self.region)) >> (self.depth - jnp.int32(level))) - 1

    def head(self, leaf: Int[Array, "*N"], obs: Float[Array, "*N F"]) -> Float[Array, "*N A"]:
        """The leaf's action before the clip."""
        region = self.region[leaf]
        return jnp.sum(self.gains[region] * obs[..., None, :], axis=-1) + self.offsets[region]

    def tallied(self, obs: Float[Array, "N F"], weight: Float[Array, "N"]) -> Self:
        """The same tree, with each region's share of these states."""
        mass = jax.ops.segment_sum(weight, self.region[self.leaf(obs)], len(self.region))
        return replace(self, shares=mass / jnp.maximum(mass.sum(), 1e-30))

    @property
    def reachable(self) -> Bool[Array, "L"]:
        """Which leaves no non-splitting node cuts off."""
        splits = self.weights.any(axis=1)
        reached = jnp.ones(1, bool)
        for nodes in map(level_nodes, range(self.depth)):
            left = self.thresholds[nodes] >= 0
            sides = jnp.stack([left, ~left], axis=1) | splits[nodes, None]
            reached = (reached[:, None] & sides).ravel()
        return reached

    @property
    def live_regions(self) -> Bool[Array, "L"]:
        return jnp.zeros(len(self.region), bool).at[self.region].max(self.reachable)

    @property
    def condition_size(self) -> Int[Array, ""]:
        """Coefficients and uses of the splits that tell regions apart."""
        reachable = self.reachable
        least = jnp.where(reachable, self.region, len(reachable))
        most = jnp.where(reachable, self.region, -1)
        clauses, size = reachable.astype(jnp.int32), jnp.int32(0)
        for nodes in map(level_nodes, reversed(range(self.depth))):
            least, most = least.reshape(-1, 2).min(axis=1), most.reshape(-1, 2).max(axis=1)
            clauses = jnp.where(least == most, 1, clauses.reshape(-1, 2).sum(axis=1))
            terms = jnp.count_nonzero(self.weights[nodes], axis=1)
            size += jnp.sum((terms + clauses) * ((terms > 0) & (least < most)), dtype=jnp.int32)
        return size

    @property
    def size(self) -> Int[Array, ""]:
        """ORCAID's Def. 7 before Boolean minimisation, which can only lower it."""
        heads = jnp.count_nonzero(self.gains, axis=(1, 2)) + jnp.count_nonzero(self.offsets, axis=1)
        return self.condition_size + jnp.sum(heads * self.live_regions, dtype=jnp.int32)


def level_nodes(level: int) -> slice:
    return slice(2**level - 1, 2 ** (level + 1) - 1)
