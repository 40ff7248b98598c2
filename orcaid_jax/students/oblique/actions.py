"""The head for a choice without masks: each leaf is one action. The papers have no such tree."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import pytree
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import matmul
from orcaid_jax.students.constant_heads import commonest_actions, pruned
from orcaid_jax.students.oblique.growth import grow, without_starved_leaves
from orcaid_jax.students.oblique.head import Batch, Builder, Gradients, Outputs, Settings, TreeHead
from orcaid_jax.students.oblique.saliency import Saliency
from orcaid_jax.students.oblique.scaling import Scaling
from orcaid_jax.students.trees import Growth

# Keeps the gradient finite on rows that every leaf gets wrong.
_LEAST_PROBABILITY = 1e-4
_SCORE_SLACK = 0.1  # in log odds


@pytree
class ChoiceHead(TreeHead):
    """What the heads for discrete actions share. Splits are scored by Gini impurity.

    With a probability p of the teacher's choice, the soft loss is 2 - 2 sqrt(p). The logarithm
    would let a few hopeless rows drag a split far from where most are right.
    """

    linear_sides = False
    scaling = staticmethod(Scaling.of_features)

    def errors(self, tree: Tree, data: Dataset) -> Float[Array, ""]:
        scores = tree.outputs(data.obs)
        chosen = jnp.where(data.allowed, scores, -jnp.inf).argmax(axis=1)
        return matmul(data.weight, 1 - data.target[jnp.arange(len(chosen)), chosen])

    def rounding_slack(self, errors: Array, scaling: Scaling) -> Float[Array, ""]:
        return jnp.float32(_SCORE_SLACK)

    @staticmethod
    def grown(key: Array, tree: Tree, data: Dataset, growth: Growth, settings: Settings) -> Tree:
        if not tree.depth:
            return tree
        tree = grow(key, tree, data, growth.keep, growth.depth, settings)
        return without_starved_leaves(tree, data, settings.min_samples / 2)

    @staticmethod
    def likelihoods(probabilities: Outputs, reach: Array, batch: Batch) -> tuple[Array, Array]:
        """Each leaf's probability of each row's label, and minus the loss's gradient in that."""
        likelihood = jnp.sum(probabilities * batch.target[:, None], axis=0)
        expected = jnp.sum(reach * likelihood, axis=0)
        return likelihood, reach * batch.share * jax.lax.rsqrt(expected + _LEAST_PROBABILITY)


@pytree
class Actions(ChoiceHead):
    """Each leaf is its commonest action, so refinement moves only the splits."""

    learning_rate, leaf_formulas = 0.0, False

    def builder(self, key: PRNGKeyArray, data: Dataset, spec: Spec, settings: Settings) -> Builder:
        def build(key: PRNGKeyArray, tree: Tree, growth: Growth, warm: ArrayLike) -> Tree:
            tree = self.grown(key, tree, data, growth, settings)
            nodes = commonest_actions(tree, data)
            tree = replace(tree.unmerged(), offsets=nodes.offsets[len(tree.thresholds) :])
            saliency = Saliency.of(tree, data, self)
            sparser = functools.partial(saliency.sparser, tree)
            # A unit of size must mend a row, whatever the budget.
            rows = 1.0 if growth.strictness is None else growth.strictness
            return pruned(tree, nodes, saliency.scores, growth.size, rows / data.count, sparser)

        return build

    def rise(self, own: Array, other: Array, data: Dataset) -> Float[Array, "N"]:
        return jnp.sum((own - other) * data.target, axis=1)

    def gradients(self, outputs: Outputs, reach: Array, batch: Batch) -> Gradients:
        likelihood, pull = self.likelihoods(outputs, reach, batch)
        return jnp.zeros_like(outputs), -pull * likelihood
