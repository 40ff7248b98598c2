"""The head for a masked choice: a sparse linear score for each action. The papers have none."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import pytree, select
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import Elimination, eliminate, regress
from orcaid_jax.kernels.moments import Moments, combine, group_moments
from orcaid_jax.students.oblique.actions import ChoiceHead
from orcaid_jax.students.oblique.head import Batch, Builder, Gradients, Outputs, Settings
from orcaid_jax.students.oblique.leaves import affordable
from orcaid_jax.students.oblique.saliency import Saliency, prune_splits
from orcaid_jax.students.pruning import for_every_node
from orcaid_jax.students.trees import Growth

# A unit of size must have this Wald statistic, whatever the budget.
_LEAST_WALD = 0.6
# Bounds a Newton step where the probabilities are near 0 or 1.
_LEAST_CURVATURE = 0.01
# The precision of a prior on each scaled coefficient. Without it, repeated features blow a step up.
_RIDGE = 1.0


@pytree
class Scores(ChoiceHead):
    """A leaf's probabilities are a softmax of the legal actions' scores."""

    learning_rate = 0.05

    def builder(self, key: PRNGKeyArray, data: Dataset, spec: Spec, settings: Settings) -> Builder:
        least_penalty = _LEAST_WALD / data.count

        def build(key: PRNGKeyArray, tree: Tree, growth: Growth, warm: ArrayLike) -> Tree:
            scores = select(warm, tree.outputs(data.obs), jnp.zeros_like(data.target))
            newton = functools.partial(_newton_moments, scores, data)
            tree = self.grown(key, tree, data, growth, settings)
            if tree.depth:
                leaves = newton(tree)
                dense = _regressed(tree, leaves, jnp.ones_like(tree.gains, bool))
                nodes = _eliminated(for_every_node(leaves, jax.vmap(combine)))
                saliency = Saliency.of(dense, data, self)
                tree = prune_splits(tree, saliency, nodes, growth.size, warm * least_penalty)
            tree, leaves = tree.unmerged(), newton(tree)
            terms = _eliminated(leaves).saliency
            kept = affordable(tree, terms * (terms > least_penalty), growth.size)
            return _regressed(tree, leaves, kept)

        return build

    def rise(self, own: Array, other: Array, data: Dataset) -> Float[Array, "N"]:
        before, after = (
            jnp.sum(_softmax(scores, data.allowed, 1) * data.target, axis=1)
            for scores in (own, other)
        )
        return 4 * (jnp.sqrt(before) - jnp.sqrt(after))  # doubled, as a squared error is

    def gradients(self, outputs: Outputs, reach: Array, batch: Batch) -> Gradients:
        assert batch.legal is not None, "a task with masks needs Dataset.legal"
        probabilities = _softmax(outputs, batch.legal[:, None], 0)
        likelihood, pull = self.likelihoods(probabilities, reach, batch)
        return pull * probabilities * (likelihood - batch.target[:, None]), -pull * likelihood


def _softmax(scores: Array, legal: Array, axis: int) -> Array:
    scores = jnp.where(legal, scores, -jnp.inf)
    lead = scores - scores.max(axis=axis, keepdims=True)
    # Tiny probabilities are held up, since denormal numbers make products ten times slower.
    odds = jnp.where(legal, jnp.exp(jnp.maximum(lead, -15)), 0)
    return odds / odds.sum(axis=axis, keepdims=True)


def _newton_moments(scores: Float[Array, "N A"], data: Dataset, tree: Tree) -> Moments:
    """For each leaf and action, the least-squares problem of one Newton step from these scores."""
    probabilities = _softmax(scores, data.allowed, 1)
    likelihood = jnp.sum(probabilities * data.target, axis=1, keepdims=True)
    curvature = probabilities * (1 - probabilities) + _LEAST_CURVATURE
    # Half a step, since all actions move at once.
    wanted = scores + (data.target - probabilities) / (2 * curvature)
    weights = data.weight[:, None] * jnp.sqrt(likelihood) * curvature * data.allowed
    leaf = tree.leaf(data.obs)
    ridge = jnp.diag(jnp.append(jnp.full_like(data.obs[0], _RIDGE / data.count), 0))

    def of_action(both: tuple[Array, Array]) -> Moments:
        rows = group_moments(jnp.column_stack([data.obs, both[0]]), both[1], leaf, len(tree.region))
        return rows._replace(scatter=rows.scatter + ridge)

    return jax.tree.map(lambda x: x.swapaxes(0, 1), jax.lax.map(of_action, (wanted.T, weights.T)))


def _eliminated(moments: Moments) -> Elimination:
    each = jax.vmap(functools.partial(eliminate, width=moments.mean.shape[-1] - 1))
    return jax.tree.map(lambda x: x[:, :, 0], jax.lax.map(each, moments))


def _regressed(tree: Tree, leaves: Moments, allowed: Bool[Array, "L A F"]) -> Tree:
    gains, offsets = jax.lax.map(lambda both: jax.vmap(regress)(*both), (leaves, allowed))
    offsets = jnp.where(leaves.weight > 0, offsets[..., 0], 0)
    return replace(tree.unmerged(), gains=gains[:, :, 0], offsets=offsets)
