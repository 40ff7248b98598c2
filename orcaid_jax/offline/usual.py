"""What the rows usually do, for each kind of action, and how far each row is from that.

A fitted tree is no guide to this: it bends toward a few odd rows with a small leaf or a steep term.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.heads import Choice, Continuous
from orcaid_jax.core.pytree import take
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import Line, correlation, pivot_in, regress
from orcaid_jax.kernels.moments import divide, group_moments, matmul, mean_and_std, moments
from orcaid_jax.offline.residuals import GROSS_ERRORS, gross_error
from orcaid_jax.offline.sparse_head import sparse_head
from orcaid_jax.students.oblique.growth import without_starved_leaves
from orcaid_jax.students.oblique.scaling import Scaling

# A leaf is common with this share of the rows, or in a short log with the rows or share after it.
_COMMON_SHARE, _COMMON_ROWS, _SHORT_LOG_SHARE = 0.02, 60, 0.1
# Rows this many usual errors off are suspects. That is enough where a gap sets them apart.
_SUSPECT_ERRORS = 2
_FAR_OUT = 4  # deviations beyond the usual distance
_TRIMS = 3


class UsualChoices:
    """The choices of a tree's common leaves. No wrong choice is farther off than another."""

    def __init__(self, tree: Tree, data: Dataset) -> None:
        self.spec, self.data, self.values = tree.spec, data, tree.outputs(data.obs)
        self.distance, self.beyond_noise = jnp.ones_like(data.weight), jnp.bool(True)

    def error(self, values: Float[Array, "N A"]) -> Float[Array, "N"]:
        """Over 1 if it is gross."""
        return 4 * self.spec.head.error(values, self.data.target, self.data.obs)

    def priority(self, remoteness: Float[Array, "N"]) -> Float[Array, "N"]:
        """Searches start from rows where this is high: those of the rarest action."""
        chosen = self.data.target.argmax(axis=1)
        rows = jnp.bincount(chosen, jnp.int32(self.data.weight > 0), length=len(self.spec.actions))
        return remoteness / (1 + remoteness) - rows[chosen]

    def like(self, seed: Int[Array, ""]) -> Float[Array, "N A"]:
        """The usual values, but for those in which this row is unusual."""
        return jnp.broadcast_to(self.data.target[seed], self.values.shape)

    def rule_head(self, seed: Int[Array, ""], weight: Float[Array, "N"], terms: Array) -> Line:
        """What a rule for the rows of positive weight does."""
        gains = jnp.zeros((len(self.spec.actions), len(self.spec.features)), jnp.float32)
        return Line(gains, self.data.target[seed])

    def peers(self, values: Array, severity: Array, votes: Float[Array, "N"]) -> Array:
        """The rows that a rule must stand out from: all wrong ones, or those of its action."""
        wrong, alike = self.error(self.values) > 1, self.error(values) == 0
        return jnp.minimum(votes.sum(where=wrong), votes.sum(where=alike))


class UsualActions:
    """The formulas of a tree's common leaves, refitted without odd rows."""

    def __init__(self, tree: Tree, data: Dataset) -> None:
        self.spec, self.data, self.values = tree.spec, data, _trimmed_fit(tree, data)
        times, misses = jnp.float32([[_SUSPECT_ERRORS], [GROSS_ERRORS]]), self.values - data.target
        self.unit, clear = gross_error(self.values, data, times)
        deviation = mean_and_std(data.target, data.weight)[1]
        self.distance = jnp.minimum(jnp.abs(divide(misses, deviation)).max(axis=1), 10)
        self.beyond_noise = jnp.any(jnp.abs(misses) > clear, axis=1)

    def error(self, values: Float[Array, "N A"]) -> Float[Array, "N"]:
        misses = jnp.nan_to_num(divide(self.spec.clip(values) - self.data.target, self.unit))
        return jnp.minimum(jnp.abs(misses).max(axis=1), 1e15) ** 2

    def priority(self, remoteness: Float[Array, "N"]) -> Float[Array, "N"]:
        return self.error(self.values)

    def like(self, seed: Int[Array, ""]) -> Float[Array, "N A"]:
        own = self.data.target[seed]
        return jnp.where(jnp.abs(self.values[seed] - own) > self.unit, own, self.values)

    def rule_head(self, seed: Int[Array, ""], weight: Float[Array, "N"], terms: Array) -> Line:
        return sparse_head(self.data.obs, self.data.target, weight, self.unit, terms)

    def peers(self, values: Array, severity: Array, votes: Float[Array, "N"]) -> Array:
        return votes.sum(where=self.distance >= severity / 2)


def usual_behaviour(tree: Tree, data: Dataset) -> UsualActions | UsualChoices:
    rows = jnp.float32(data.count)
    fewest = jnp.maximum(_COMMON_SHARE * rows, jnp.minimum(_COMMON_ROWS, _SHORT_LOG_SHARE * rows))
    kind: type = tree.spec.head.pick({Continuous: UsualActions, Choice: UsualChoices})
    return kind(without_starved_leaves(tree, data, fewest), data)


def _trimmed_fit(tree: Tree, data: Dataset) -> Float[Array, "N A"]:
    scaling, leaf = Scaling.of(data), tree.leaf(data.obs)
    scaled = scaling.data(replace(data, weight=jnp.ones_like(data.weight)))
    near = data.weight * ~_far_out(scaled.obs, data.weight)
    both, every = jnp.hstack([scaled.obs, scaled.target]), jnp.ones_like(scaling.std, bool)

    def trim(_: Array, fit: tuple[Array, Array]) -> tuple[Array, Array]:
        values, gross = fit
        weight = near * jnp.all(jnp.abs(values - data.target) <= gross, axis=1)
        leaves = group_moments(both, weight, leaf, len(tree.region))
        gains, offsets = take(jax.vmap(regress, (0, None))(leaves, every), leaf)
        values = jnp.sum(gains * scaled.obs[:, None], axis=2) + offsets
        values = tree.spec.clip(scaling.middle + scaling.radius * values)
        return values, gross_error(values, data)

    return jax.lax.fori_loop(0, _TRIMS, trim, (data.target, jnp.ones_like(data.target[0])))[0]


def _far_out(x: Float[Array, "N F"], weight: Float[Array, "N"]) -> Bool[Array, "N"]:
    """By Mahalanobis distance, for standardised rows. A line would bend to meet such a row."""
    matrix, used = pivot_in(correlation(moments(x, weight).scatter)[0], jnp.ones_like(x[0], bool))
    distance = -jnp.sum(matmul(x * used, matrix) * x * used, axis=1)
    return ~(distance < (jnp.sqrt(jnp.float32(used.sum())) + _FAR_OUT) ** 2)
