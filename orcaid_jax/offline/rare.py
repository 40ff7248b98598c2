"""Rare behaviour: a few rows that a tree gets far wrong, and that a short condition predicts.

A tree's own search sees a sample and minimises a mean, so ten rows are next to nothing to it.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.pytree import select
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import divide, matmul, mean_and_std, weighted_mean
from orcaid_jax.offline.cuts import Chance, best_cuts
from orcaid_jax.offline.grafting import RareRule
from orcaid_jax.offline.outliers import FEWEST_ROWS
from orcaid_jax.offline.usual import usual_behaviour

# Searches start from the gross errors of these ranks, so that a few glitches hide nothing.
_SEED_RANKS = (0, 2, 6, 20, 60, 200)
_RARE = 0.05  # of the rows, at most
# Any small tree misses many patches. A rule is more than a patch if a wide gap sets it apart, or if
# it mends a share of the errors of its kind, by this much of the action's deviation.
_WIDE_MARGIN, _SHARE_OF_KIND, _FAR = 0.75, 0.1, 0.6
# It stands out if it mends this share of all errors as large, or of its discrete action's rows.
_SHARE_OF_ALL = 0.2


class Candidate(NamedTuple):
    rule: RareRule
    score: Float[Array, "*B"]  # 0 if the rows deserve no rule
    stands_out: Bool[Array, "*B"]  # it deserves one even at the cost of the common rules


def propose_rules(
    key: PRNGKeyArray,
    tree: Tree,
    data: Dataset,
    fitted: Bool[Array, "N"],
    oblique: bool,
    most_terms: Float[Array, ""],
) -> Candidate:
    """A batch of rules for the rows of `data`, of which the tree saw those marked `fitted`."""
    obs, real = data.obs, data.weight > 0
    # A row votes by its weight, but at most once: a few heavy rows must not set what is usual.
    weight = data.weight / weighted_mean(jnp.minimum(data.weight, 1), jnp.float32(real))
    votes = jnp.minimum(weight, 1)
    usual = usual_behaviour(tree, replace(data, weight=votes * fitted))
    now, of_tree = usual.error(usual.values), jnp.minimum(usual.error(tree.outputs(obs)), 4)
    gross = real & (now > 1)

    def effects(values: Float[Array, "N A"]) -> tuple[Bool[Array, "N"], Bool[Array, "N"]]:
        """The rows that these actions would mend, and those that they would spoil."""
        then = usual.error(values)
        return gross & (then < now / 4), real & (then > jnp.maximum(1, 3 * now))

    def candidate(seed: Int[Array, ""], hit: Array, miss: Array) -> Candidate:
        hits, contested = votes.sum(where=hit), votes * (hit | miss)
        rate = jnp.clip(divide(hits, contested.sum()), 1e-9, 1 - 1e-6)
        chance = Chance(rate, jnp.log(votes.sum() * obs.shape[1]))
        cuts = best_cuts(key, obs, hit, contested, seed, chance, oblique)
        inside = cuts.hold(obs).all(axis=1)
        # The rows that an even action spoils would drag its formula toward the common one.
        head = usual.rule_head(seed, votes * (inside & ~miss), oblique * most_terms)
        values = matmul(obs, head.gains.T) + head.offsets
        mends, spoils = (inside & rows for rows in effects(values))
        mended, covered = votes.sum(where=mends), votes.sum(where=inside)
        spoilt = weight.sum(where=spoils)
        score = chance.log_ratio(mended, spoilt) - chance.term * jnp.count_nonzero(cuts.weights)
        severity = weighted_mean(usual.distance, votes * mends)
        far = (severity > _FAR) & (mended >= _SHARE_OF_KIND * hits)
        far &= votes.sum(where=mends & usual.beyond_noise) >= mended / 2
        apart = jnp.min(cuts.margins, where=cuts.weights.any(axis=1), initial=1) > _WIDE_MARGIN
        # The tree may have a better leaf for these rows already.
        rise = jnp.sum(votes * (jnp.minimum(usual.error(values), 4) - of_tree), where=inside & real)
        sound = (
            (score > 0)
            & (mended >= jnp.maximum(FEWEST_ROWS, jnp.maximum(3 * spoilt, covered / 4)))
            & (covered <= jnp.maximum(_RARE * votes.sum(), 4 * FEWEST_ROWS))
            & (rise <= mended / 10)
        )
        return Candidate(
            RareRule(cuts, head),
            jnp.float32(jnp.where(sound & (far | apart), score * severity, 0)),
            (apart & (cuts.in_use == 1))
            | (mended >= _SHARE_OF_ALL * usual.peers(values, severity, votes)),
        )

    def from_seed(plan: tuple[Array, Array]) -> Candidate:
        seed, any_action = plan
        hit, miss = select(any_action, (gross, real & ~gross), effects(usual.like(seed)))
        return jax.lax.cond(
            hit[seed] & (votes.sum(where=hit) >= FEWEST_ROWS),
            lambda: candidate(seed, hit, miss),
            lambda: Candidate(RareRule.none(tree.spec), jnp.float32(0), jnp.bool(False)),
        )

    # Each search is for rows that act as its seed does. The last is for a formula of any kind.
    mean, std = mean_and_std(obs, votes * fitted)
    remoteness = jnp.abs(divide(obs - mean, std)).max(axis=1)
    # Rows that weigh next to nothing must not take all the seeds.
    eligible = gross & (votes >= jnp.max(votes * gross) / 10)
    orders = jnp.where(eligible, jnp.stack([usual.priority(remoteness), remoteness]), -jnp.inf)
    ranks = [rank for rank in _SEED_RANKS if rank < len(obs)]
    seeds = jax.lax.top_k(orders, ranks[-1] + 1)[1][:, ranks].ravel()
    seeds = jnp.append(seeds, seeds[0])
    return jax.lax.map(from_seed, (seeds, np.arange(len(seeds)) == len(seeds) - 1))
