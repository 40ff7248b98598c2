"""CART: a tree that tests one feature at a time, with constant leaves."""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.heads import Choice, Continuous, MaskedChoice
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.settings import as_scalar, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import MAX_DEPTH, Tree, level_nodes
from orcaid_jax.kernels.decimals import between
from orcaid_jax.kernels.moments import divide
from orcaid_jax.kernels.sampling import sample_of
from orcaid_jax.students.constant_heads import ConstantHead, Means, Rankings, pruned
from orcaid_jax.students.trees import Growth, TreeStudent, checked_size

_HEADS = {Continuous: Means, Choice: ConstantHead, MaskedChoice: Rankings}
_EDGE_ROWS, _MAX_BINS, _ZOOMS = 2048, 4096, 3
# Gains below this share of the targets' variance are rounding noise.
_NO_GAIN = 1e-7


@pytree
class AxisTree(TreeStudent):
    """Greedy splits by Gini impurity or squared error, and pruning by cost-complexity.

    Where a task has masks, a leaf ranks the actions by how often each was chosen where legal.

    Attributes:
        max_size: The size that the rules never exceed.
        max_depth: The most splits above a leaf, from 0 to 8.
        min_samples: The fewest rows on each side of a split.
        bins: Features are compared by cuts between this many groups of their values. The winner's
            cut is then refined. With as many as there are distinct values, the search is exact.

    Example:
        >>> x = np.linspace(-1, 1, 200)
        >>> stump = ox.fit(jax.random.key(0), x, x > 0, ox.AxisTree(max_depth=1), discrete=True)
        >>> stump([[-0.5], [0.5]]).tolist()
        [0, 1]
    """

    max_size: Float[ArrayLike, ""] | None = None
    max_depth: int = static(default=MAX_DEPTH)
    min_samples: Float[ArrayLike, ""] = 1.0
    bins: int = static(default=64)

    def checked(self, spec: Spec) -> Self:
        check_count("max_depth", self.max_depth, 0, MAX_DEPTH)
        check_count("bins", self.bins, 8, _MAX_BINS)
        min_samples = as_scalar("min_samples", self.min_samples, 1)
        return replace(self, max_size=checked_size(self.max_size, spec), min_samples=min_samples)

    def grow(self, key: PRNGKeyArray, data: Dataset, start: Tree, growth: Growth) -> Tree:
        data = replace(data, weight=divide(data.weight, data.weight.sum()))
        head = start.spec.head.pick(_HEADS)(data)
        blank = replace(self.init(start.spec), status=start.status)
        tree = self._grown(key, blank, head.centred, growth.depth)
        nodes, saliency = head.fit(tree), jnp.where(tree.weights != 0, jnp.inf, 0.0)
        penalty: ArrayLike = 0.0
        if growth.strictness is not None:
            penalty = growth.strictness * head.spurious_gain(tree, nodes) / data.count
        tree = pruned(tree, nodes, saliency, growth.size, penalty)
        return tree.with_shares(data.obs, data.weight)

    def _grown(self, key: PRNGKeyArray, tree: Tree, data: Dataset, depth: ArrayLike) -> Tree:
        edges = _edges(sample_of(key, data, max(_EDGE_ROWS, self.bins)), self.bins)
        bins = jax.lax.map(
            lambda both: jnp.sum(both[0] > both[1][:, None], axis=0, dtype=jnp.int32),
            (data.obs.T, edges),
        )
        node, rows = jnp.zeros(len(data.weight), jnp.int32), jnp.arange(len(data.weight))
        real = data.weight > 0
        columns = jnp.column_stack([real, data.weight, data.target * data.weight[:, None]])
        for level in range(tree.depth):
            search = _Search(columns, node, 2**level, self.bins, jnp.asarray(self.min_samples))
            gains, cuts = jax.lax.map(search.best_cuts, bins)
            feature = jnp.argmax(gains, axis=0)
            cut = jnp.take_along_axis(cuts, feature[None], axis=0)[0]
            values, beyond = data.obs[rows, feature[node]], bins[feature[node], rows] - cut[node]
            gain, right = search.zoomed(values, gains.max(axis=0), beyond)
            splits = (gain > _NO_GAIN) & (level < jnp.int32(depth))
            threshold = between(search.greatest(values, ~right), -search.greatest(-values, right))
            weights = jax.nn.one_hot(feature, len(bins), dtype=jnp.float32) * splits[:, None]
            nodes = level_nodes(level)
            tree = replace(
                tree,
                weights=tree.weights.at[nodes].set(weights),
                thresholds=tree.thresholds.at[nodes].set(jnp.where(splits, threshold, 0)),
            )
            node = 2 * node + (right & splits[node])
        return tree


class _Search(NamedTuple):
    """For the cuts of all nodes of one level."""

    columns: Float[Array, "N 2+A"]  # 1 for a real row, its weight, and its weighted targets
    node: Int[Array, "N"]
    nodes: int
    bins: int
    min_samples: Float[Array, ""]

    def best_cuts(self, bins: Int[Array, "N"]) -> tuple[Float[Array, "G"], Int[Array, "G"]]:
        """For each node, the greatest fall in squared error, and the last bin on its left."""

        def explained(side: Float[Array, "*N 2+A"]) -> Float[Array, "*N"]:
            return divide(jnp.sum(side[..., 2:] ** 2, axis=-1), side[..., 1])

        cell = bins * self.nodes + self.node
        cells = jax.ops.segment_sum(self.columns, cell, self.bins * self.nodes)
        cells = cells.reshape(self.bins, self.nodes, -1)
        # Each side has its own sum: as a difference, a light side would be all rounding.
        left, right = (_running_sum(cells, reverse) for reverse in (False, True))
        gain = explained(left[:-1]) + explained(right[1:]) - explained(right[0])
        enough = jnp.minimum(left[:-1, :, 0], right[1:, :, 0]) >= self.min_samples
        gain = jnp.where(enough, gain, 0)
        return gain.max(axis=0), gain.argmax(axis=0).astype(jnp.int32)

    def zoomed(
        self, values: Float[Array, "N"], gain: Float[Array, "G"], beyond: Int[Array, "N"]
    ) -> tuple[Float[Array, "G"], Bool[Array, "N"]]:
        """Search the two bins beside each cut more finely. Gives the gain, and who goes right.

        `beyond` counts each row's bin from the last one on the left.
        """

        def zoom(_: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            gain, beyond = best
            near = (beyond == 0) | (beyond == 1)
            low, high = (sign * self.greatest(sign * values, near)[self.node] for sign in (-1, 1))
            place = jnp.floor(1 + (self.bins - 3) * divide(values - low, high - low))
            bins = jnp.clip(place, 0, self.bins - 1).astype(jnp.int32)
            finer, cut = self.best_cuts(bins)
            better = finer >= gain * (1 - 1e-5)  # the same cut again, but for rounding, counts
            return jnp.maximum(finer, gain), jnp.where(
                better[self.node], bins - cut[self.node], beyond
            )

        gain, beyond = jax.lax.fori_loop(0, _ZOOMS, zoom, (gain, beyond))
        return gain, beyond > 0

    def greatest(self, values: Float[Array, "N"], among: Bool[Array, "N"]) -> Float[Array, "G"]:
        counted = jnp.where(among & (self.columns[:, 0] > 0), values, -jnp.inf)
        return jax.ops.segment_max(counted, self.node, self.nodes)


def _running_sum(cells: Float[Array, "bins *D"], reverse: bool) -> Float[Array, "bins *D"]:
    start = jnp.zeros_like(cells[0])
    return jax.lax.scan(lambda total, cell: (total + cell,) * 2, start, cells, reverse=reverse)[1]


def _edges(sample: Dataset, bins: int) -> Float[Array, "F bins-1"]:
    """Cuts at even steps through each feature's distinct values. Spare ones are infinite."""

    def of_feature(values: Float[Array, "N"]) -> Float[Array, "bins-1"]:
        real = jnp.where(sample.weight > 0, values, jnp.inf)
        distinct = jnp.unique(real, size=len(real) + 1, fill_value=jnp.inf)
        count, steps = jnp.isfinite(distinct).sum(), jnp.arange(1, bins)
        above = jnp.minimum(jnp.maximum(steps * count // bins, steps), count)
        return between(distinct[above - 1], distinct[above])

    return jax.lax.map(of_feature, sample.obs.T)
