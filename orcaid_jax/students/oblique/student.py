"""The oblique tree's settings."""

from dataclasses import fields, replace
from typing import ClassVar, Self

import jax.numpy as jnp
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.heads import Choice, Continuous, MaskedChoice
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.settings import check_count, check_switches
from orcaid_jax.core.spec import MAX_WIDTH, Spec
from orcaid_jax.core.student import FitRequest
from orcaid_jax.core.tree import MAX_DEPTH, Tree
from orcaid_jax.kernels.search import checked_search
from orcaid_jax.students.oblique.actions import Actions
from orcaid_jax.students.oblique.fitting import fit_tree
from orcaid_jax.students.oblique.formulas import Formulas
from orcaid_jax.students.oblique.head import Settings, TreeHead
from orcaid_jax.students.oblique.scores import Scores
from orcaid_jax.students.oblique.screening import affordable_features
from orcaid_jax.students.trees import Growth, TreeStudent, checked_size

_HEADS: dict[type, type[TreeHead]] = {Continuous: Formulas, Choice: Actions, MaskedChoice: Scores}
# Trees whose leaves are one action take this many depths in turn, down from the greatest.
_DEPTHS = 4


@pytree
class ObliqueTree(TreeStudent):
    """A tree of hyperplane splits with a linear formula in each leaf (ORCAID sections 4.2 to 4.4).

    For discrete actions a leaf is one action or, where a task has masks, a linear score for each.
    `ox.simplify` turns the fitted tree into a `RuleSet`, whose arrays are the ones to read.

    Attributes:
        max_size: The size that the rules never exceed, by the paper's Def. 7.
        max_depth: The most splits above a leaf, from 0 to 8.
        refine_steps: Adam steps on all splits and leaves in each fit. 0 is the paper's greedy tree.
        max_mse: A node with no more error than this is not split, and regions merge up to twice
            this error. In the actions' raw units, squared.
        min_samples: The fewest rows on each side of a new split.
        tolerance: Backward elimination drops a coefficient that adds at most this share of error.
        pca_dim: The most principal components in which a node searches for its split.
        proposals: Random planes scored at each node, and at least `population`.
        descent_steps: Gradient steps on the best few proposals. The paper takes none.
        population: How many of the best proposals differential evolution starts from.
        generations: Generations of differential evolution.
        node_rows: The most rows of a node that score its splits. Leaves are fitted on all rows.
        max_features: The most features that one fit sees, picked by how well they predict the
            actions. By default `fit` sees all, and `distill` 64 or more, as their cost allows.
        refine: False skips the Adam steps, but keeps the restarts and the passes of pruning that
            `refine_steps=0` drops too. This and the four below are for ablations.
        vary_depth: Restarts try shallower trees, which fill `max_size` with less pruning.
        merge: Adjacent regions with like formulas become one. For continuous actions.
        clip_aware: A formula may pass an action's bound where the teacher sits at that bound.
        linear_leaves: False makes each continuous formula a constant. Splits are still chosen for
            linear ones.

    Example:
        >>> x, greedy = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> tree = ox.fit(jax.random.key(0), x, np.abs(x), greedy)
        >>> print(f"{tree([-0.5])[0]:.2f}")
        0.50
    """

    max_size: Float[ArrayLike, ""] | None = None
    max_depth: int = static(default=5)
    refine_steps: int = static(default=800)
    max_mse: Float[ArrayLike, ""] = 0.0
    min_samples: Float[ArrayLike, ""] | None = None
    tolerance: Float[ArrayLike, ""] = 0.005
    pca_dim: int = static(default=32)
    proposals: int = static(default=24)
    descent_steps: int = static(default=8)
    population: int = static(default=8)
    generations: int = static(default=2)
    node_rows: int | None = static(default=None)
    max_features: int | None = static(default=None)
    refine: bool = static(default=True, kw_only=True)
    vary_depth: bool = static(default=True, kw_only=True)
    merge: bool = static(default=True, kw_only=True)
    clip_aware: bool = static(default=True, kw_only=True)
    linear_leaves: bool = static(default=True, kw_only=True)
    oblique: ClassVar[bool] = True

    def for_one_fit(self, spec: Spec) -> Self:
        return replace(self, max_features=len(spec.features)) if self.max_features is None else self

    def checked(self, spec: Spec) -> Self:
        check_count("max_depth", self.max_depth, 0, MAX_DEPTH)
        check_count("refine_steps", self.refine_steps, 0, 100_000)
        check_switches(self, "refine", "vary_depth", "merge", "clip_aware", "linear_leaves")
        features = self.max_features
        if features is None:
            features = min(affordable_features(self.max_depth, len(spec.actions)), MAX_WIDTH)
        check_count("max_features", features, 1, MAX_WIDTH)
        features = min(features, len(spec.features))
        linear = spec.head.pick(_HEADS).linear_sides
        search = checked_search(self, features, len(spec.actions), linear, not self.refine_steps)
        return replace(search, max_size=checked_size(self.max_size, spec), max_features=features)

    def grow(self, key: PRNGKeyArray, data: Dataset, start: Tree, growth: Growth) -> Tree:
        kind = start.spec.head.pick(_HEADS)
        given = vars(self) | {"linear_sides": kind.linear_sides}
        settings = Settings(**{field.name: given[field.name] for field in fields(Settings)})
        return fit_tree(key, data, start, growth, kind, settings)

    def _growth(self, request: FitRequest, spec: Spec) -> Growth:
        growth = super()._growth(request, spec)
        if request.stage is not None or spec.head.pick(_HEADS).leaf_formulas:
            return growth
        # Equally faithful trees differ widely in return here, so each round tries a new one.
        varies = self.vary_depth and self.max_size is not None
        fewer = jnp.int32(request.round) % _DEPTHS if varies else 0
        depth = jnp.minimum(jnp.maximum(growth.depth - fewer, 1), growth.depth)
        return Growth(0, depth, request.max_size)
