"""A tree with rare rules put above its root."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from orcaid_jax.core.pytree import select, take
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree, level_nodes
from orcaid_jax.kernels.least_squares import Line
from orcaid_jax.offline.cuts import Cuts


class RareRule(NamedTuple):
    cuts: Cuts
    head: Line

    @classmethod
    def none(cls, spec: Spec) -> "RareRule":
        gains = jnp.zeros((len(spec.actions), len(spec.features)), jnp.float32)
        return cls(Cuts.none(len(spec.features)), Line(gains, gains[:, 0]))


class _Subtree(NamedTuple):
    planes: Float[Array, "S F+1"]
    heads: Line  # by leaf


def grafted(tree: Tree, rules: RareRule) -> Tree:
    """Of the batch of `rules`, the first that holds acts. Each cut takes one spare level."""
    planes = jnp.column_stack([tree.weights, tree.thresholds])
    whole = _Subtree(planes, take(Line(tree.gains, tree.offsets), tree.region))

    def graft(rest: _Subtree, rule: RareRule) -> tuple[_Subtree, None]:
        heads = jax.tree.map(lambda own: jnp.repeat(own[None], len(tree.region), 0), rule.head)
        inside = _Subtree(jnp.zeros_like(planes), heads)
        for cut in take(rule.cuts, 1), take(rule.cuts, 0):
            inside = select(cut.weights.any(), _joined(cut, inside, rest), inside)
        return select(rule.cuts.in_use > 0, inside, rest), None

    (planes, heads), _ = jax.lax.scan(graft, whole, rules, reverse=True)
    same = jnp.all(heads.gains == heads.gains[:, None], axis=(2, 3))
    same &= jnp.all(heads.offsets == heads.offsets[:, None], axis=2)
    return replace(
        tree,
        weights=planes[:, :-1],
        thresholds=planes[:, -1],
        region=jnp.argmax(same, axis=1).astype(jnp.int32),
        gains=heads.gains,
        offsets=heads.offsets,
    )


def _joined(cut: Cuts, inside: _Subtree, outside: _Subtree) -> _Subtree:
    """Each subtree loses its lowest level, which sends all states left."""
    left, right = select(cut.above, (outside, inside), (inside, outside))
    splits = len(left.planes)
    levels = [np.arange(splits)[level_nodes(level)] for level in range(splits.bit_length() - 1)]
    below = [side.planes[nodes] for nodes in levels for side in (left, right)]
    heads = jax.tree.map(lambda a, b: jnp.concatenate([a[::2], b[::2]]), left.heads, right.heads)
    return _Subtree(jnp.vstack([jnp.append(cut.weights, cut.thresholds), *below]), heads)
