"""Rare behaviour: a few rows that a tree gets far wrong, and that a short condition predicts.

A tree's own search sees a sample and minimises a mean, so ten rows are next to nothing to it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import select
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.least_squares import Line
from orcaid_jax.kernels.moments import (
    divide,
    matmul,
    mean_and_std,
    weighted_mean,
)
from orcaid_jax.offline.cuts import Cuts, best_cuts, evidence, term_cost
from orcaid_jax.offline.sparse_head import sparse_head
from orcaid_jax.offline.strays import FEWEST_ROWS
from orcaid_jax.offline.usual import GROSS_ERRORS, gross_error, usual_actions

# Searches start from the gross errors of these ranks, so that a few glitches hide nothing.
_SEED_RANKS = (0, 2, 6, 20, 60, 200)
# Rows this many usual errors off are suspects. That is enough where a gap sets them apart.
_SUSPECT_ERRORS = 2
_RARE = 0.05  # of the rows, at most
# Any small tree misses many patches. A rule is more than a patch if a wide gap sets it apart, or if
# it mends a share of the errors of its kind, by this much of the action's deviation.
_WIDE_MARGIN, _SHARE_OF_KIND, _FAR = 0.75, 0.1, 0.6
# It stands out if it mends this share of all errors as large, or of its discrete action's rows.
_SHARE_OF_ALL = 0.2


class RareRule(NamedTuple):
    cuts: Cuts
    head: Line

    @classmethod
    def none(cls, spec: Spec) -> "RareRule":
        gains = jnp.zeros((len(spec.actions), len(spec.features)), jnp.float32)
        return cls(Cuts.none(len(spec.features)), Line(gains, gains[:, 0]))


class Candidate(NamedTuple):
    rule: RareRule
    merit: Float[Array, "*B"]  # 0 if the rows deserve no rule
    stands_out: Bool[Array, "*B"]  # it deserves one even at the cost of the common rules


def propose_rules(
    key: PRNGKeyArray,
    tree: Tree,
    data: Dataset,
    open_rows: Bool[Array, "N"],
    oblique: bool,
    most_terms: Float[Array, ""],
) -> Candidate:
    """A batch of rules for `open_rows`. `data` has the weights that the tree was fitted with."""
    spec, obs, target = tree.spec, data.obs, data.target
    usual = usual_actions(tree, data)
    unit, clear = gross_error(usual, data, jnp.float32([[_SUSPECT_ERRORS], [GROSS_ERRORS]]))

    def error(values: Float[Array, "N A"]) -> Float[Array, "N"]:
        """Over 1 if it is gross."""
        if spec.discrete:
            return 4 * spec.action_error(values, target, obs)
        misses = jnp.nan_to_num(divide(spec.clip(values) - target, unit))
        return jnp.minimum(jnp.abs(misses).max(axis=1), 1e15) ** 2

    now, of_tree = error(usual), jnp.minimum(error(tree.outputs(obs)), 4)
    gross, distance = open_rows & (now > 1), jnp.ones_like(now)
    beyond_noise = spec.discrete | jnp.any(jnp.abs(usual - target) > clear, axis=1)
    if not spec.discrete:
        deviation = mean_and_std(target, data.weight)[1]
        distance = jnp.minimum(jnp.abs(divide(usual - target, deviation)).max(axis=1), 10)

    def verdicts(values: Float[Array, "N A"]) -> tuple[Bool[Array, "N"], Bool[Array, "N"]]:
        """The rows that these actions would mend, and those that they would spoil."""
        then = error(values)
        return gross & (then < now / 4), open_rows & (then > jnp.maximum(1, 3 * now))

    def candidate(seed: Int[Array, ""], hit: Array, miss: Array) -> Candidate:
        cuts = best_cuts(key, obs, hit, miss, seed, oblique)
        inside = open_rows & cuts.hold(obs).all(axis=1)
        head = Line(0 * tree.gains[0], jnp.float32(np.arange(len(unit)) == target[seed].argmax()))
        if not spec.discrete:
            # The rows that an even action spoils would drag its formula toward the common one.
            head = sparse_head(obs, target, inside & ~miss, unit, oblique * most_terms)
        values = matmul(obs, head.gains.T) + head.offsets
        mends, spoils = verdicts(values)
        mended, spoilt = (jnp.sum(inside & rows, dtype=jnp.float32) for rows in (mends, spoils))
        rate = jnp.clip(divide(hit.sum(), jnp.float32(jnp.sum(hit | miss))), 1e-9, 1 - 1e-6)
        merit = evidence(mended, spoilt, rate) - term_cost(obs) * jnp.count_nonzero(cuts.weights)
        severity = weighted_mean(distance, jnp.float32(inside & mends))
        far = (severity > _FAR) & (mended >= _SHARE_OF_KIND * hit.sum())
        far &= jnp.sum(inside & mends & beyond_noise) >= mended / 2
        apart = jnp.min(cuts.margins, where=cuts.weights.any(axis=1), initial=1) > _WIDE_MARGIN
        sound = (
            (merit > 0)
            & (mended >= jnp.maximum(FEWEST_ROWS, jnp.maximum(3 * spoilt, inside.sum() / 4)))
            & (inside.sum() <= jnp.maximum(_RARE * open_rows.sum(), 4 * FEWEST_ROWS))
            # The tree may have a better leaf for these rows already.
            & (jnp.sum(jnp.minimum(error(values), 4) - of_tree, where=inside) <= mended / 10)
        )
        peers = jnp.sum(open_rows & (distance >= severity / 2))
        if spec.discrete:
            peers = jnp.minimum(gross.sum(), jnp.sum(open_rows & (error(values) == 0)))
        return Candidate(
            RareRule(cuts, head),
            jnp.float32(jnp.where(sound & (far | apart), merit * severity, 0)),
            (apart & (cuts.in_use == 1)) | (mended >= _SHARE_OF_ALL * peers),
        )

    def from_seed(plan: tuple[Array, Array]) -> Candidate:
        seed, any_action = plan
        unusual = spec.discrete | (jnp.abs(usual[seed] - target[seed]) > unit)
        hit, miss = verdicts(jnp.where(unusual, target[seed], usual))
        hit, miss = select(any_action, (gross, open_rows & ~gross), (hit, miss))
        return jax.lax.cond(
            hit[seed] & (hit.sum() >= FEWEST_ROWS),
            lambda: candidate(seed, hit, miss),
            lambda: Candidate(RareRule.none(spec), jnp.float32(0), jnp.bool(False)),
        )

    # Each search is for rows that act as its seed does. The last is for a formula of any kind.
    seeds = _seeds(spec, data, gross, now)
    seeds = jnp.append(seeds, seeds[0])
    return jax.lax.map(from_seed, (seeds, np.arange(len(seeds)) == len(seeds) - 1))


def _seeds(
    spec: Spec, data: Dataset, gross: Bool[Array, "N"], error: Float[Array, "N"]
) -> Int[Array, "B"]:
    """Gross errors that are the largest, or of the rarest action; and those farthest out."""
    mean, std = mean_and_std(data.obs, data.weight)
    far = jnp.abs(divide(data.obs - mean, std)).max(axis=1)
    if spec.discrete:
        chosen = data.target.argmax(axis=1)
        error = far / (1 + far) - jnp.bincount(chosen, length=len(spec.actions))[chosen]
    ranks = [rank for rank in _SEED_RANKS if rank < len(far)]
    ranked = jax.lax.top_k(jnp.where(gross, jnp.stack([error, far]), -jnp.inf), ranks[-1] + 1)[1]
    return ranked[:, ranks].ravel()
