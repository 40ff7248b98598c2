"""The head for continuous actions: a clipped linear formula for each, by least squares."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import pytree, select
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import eliminate, regress
from orcaid_jax.kernels.moments import combine, divide, matmul
from orcaid_jax.kernels.sampling import sample_of
from orcaid_jax.students.oblique.growth import grow, without_starved_leaves
from orcaid_jax.students.oblique.head import Batch, Builder, Gradients, Outputs, Settings, TreeHead
from orcaid_jax.students.oblique.leaves import (
    fit_lines,
    leaf_moments,
    through_the_clip,
    unclip_linear_actions,
)
from orcaid_jax.students.oblique.merging import merge, touching_leaves
from orcaid_jax.students.oblique.saliency import Saliency, prune_splits
from orcaid_jax.students.oblique.scaling import Scaling
from orcaid_jax.students.pruning import for_every_node
from orcaid_jax.students.trees import Growth, ebic_penalty

_ADJACENCY_ROWS = 4096
# The share of the gradient that passes the clip, so that a formula stuck beyond a bound can return.
_LEAK = 0.02
# Rounding may move a formula by this share of the model's error, within these shares of the radius.
_SLACK_SHARE, _SLACK_LIMITS = 0.03, (1e-4, 5e-3)


@pytree
class Formulas(TreeHead):
    """Grows, prunes, merges and fits by the squared error."""

    learning_rate, linear_sides = 0.02, True
    scaling = staticmethod(Scaling.of)

    def builder(self, key: PRNGKeyArray, data: Dataset, spec: Spec, settings: Settings) -> Builder:
        clipped = settings.clip_aware and np.isfinite(spec.action_bounds).any()
        unclipped = unclip_linear_actions(data, self.bounds) if clipped else data
        sample = sample_of(key, data, _ADJACENCY_ROWS)

        def build(key: PRNGKeyArray, tree: Tree, growth: Growth, warm: ArrayLike) -> Tree:
            latent = unclipped
            if clipped and settings.refine_steps:
                # Least squares cannot see the clip, so it is given targets that allow for it.
                latent = select(warm, through_the_clip(tree, data, self.bounds), unclipped)
            spurious = None  # the share of the mean squared error that a term may remove by chance
            if growth.strictness is not None:
                penalty = ebic_penalty(data.count, data.obs.shape[1])
                spurious = growth.strictness * penalty / data.count
            if tree.depth:
                tree = grow(key, tree, latent, growth.keep, growth.depth, settings)
                if growth.size is not None or spurious is not None:
                    tree = self._pruned(tree, latent, growth.size, spurious)
                tree = without_starved_leaves(tree, data, settings.min_samples / 2)
            tree, regions = tree.unmerged(), leaf_moments(tree, latent)
            if settings.merge:
                adjacent = touching_leaves(tree, sample)
                tree, regions = merge(tree, regions, adjacent, settings.max_mse)
            tolerance = settings.tolerance
            if spurious is not None:
                tolerance = jnp.maximum(tolerance, divide(spurious, regions.weight)[:, None])
            return fit_lines(tree, regions, tolerance, growth.size if settings.linear_leaves else 0)

        return build

    def _pruned(
        self, tree: Tree, data: Dataset, size: ArrayLike | None, spurious: Array | None
    ) -> Tree:
        width, leaves = tree.weights.shape[1], leaf_moments(tree, data)
        gains, offsets = jax.vmap(regress, (0, None))(leaves, jnp.ones(width, bool))
        saliency = Saliency.of(replace(tree.unmerged(), gains=gains, offsets=offsets), data, self)
        nodes = jax.vmap(eliminate, (0, None))(for_every_node(leaves, combine), width)
        noise = nodes.error[len(tree.thresholds) :].sum(axis=0).mean()
        least_penalty = 0.0 if spurious is None else spurious * noise
        return prune_splits(tree, saliency, nodes, size, least_penalty)

    def errors(self, tree: Tree, data: Dataset) -> Float[Array, "A"]:
        action = jnp.clip(tree.outputs(data.obs), *self.bounds)
        return matmul(data.weight, (action - data.target) ** 2)

    def rise(self, own: Array, other: Array, data: Dataset) -> Float[Array, "N"]:
        return jnp.sum((jnp.clip(other, *self.bounds) - jnp.clip(own, *self.bounds)) ** 2, axis=1)

    def gradients(self, outputs: Outputs, reach: Array, batch: Batch) -> Gradients:
        """Of two errors together.

        The expected error makes each leaf stand alone. The error of the expected action lets a
        split move without being blamed for its blur.
        """
        actions, leaves, _ = outputs.shape
        clipped = jnp.clip(outputs, *self.bounds[..., None, None])
        misses = clipped - batch.target[:, None]
        over_leaves = np.eye(actions, dtype=np.float32).repeat(leaves, axis=1)
        expected = matmul(over_leaves, (reach * misses).reshape(actions * leaves, -1))[:, None]
        mass, passes = reach * batch.share, jnp.where(clipped == outputs, jnp.float32(1), _LEAK)
        by_output = 2 * mass * (misses + expected) * passes
        return by_output, mass * jnp.sum(misses * (misses + 2 * expected), axis=0)

    def rounding_slack(self, errors: Array, scaling: Scaling) -> Float[Array, "A"]:
        return jnp.clip(_SLACK_SHARE * jnp.sqrt(errors), *_SLACK_LIMITS) * scaling.radius
