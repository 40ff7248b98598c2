"""One or two linear conditions that set a few marked rows apart from the rest."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlog1py, xlogy
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.pytree import put, select, take
from orcaid_jax.kernels.decimals import between, round_within
from orcaid_jax.kernels.least_squares import forward_selection, regress
from orcaid_jax.kernels.moments import divide, matmul, mean_and_std, moments
from orcaid_jax.kernels.sampling import sample_rows

# The search sees this many rows: marked ones, those most like them, and any.
_MARKED, _ALIKE, _ANY = 1024, 2048, 1024
_MOST_TERMS, _NEWTON_STEPS = 4, 16
_ROUNDING = 0.005  # of a condition's spread


class Cuts(NamedTuple):
    """A conjunction. A cut with zero weights always holds."""

    weights: Float[Array, "*C F"]
    thresholds: Float[Array, "*C"]
    above: Bool[Array, "*C"]  # it holds where `weights @ obs > threshold`, and else where not
    margins: Float[Array, "*C"]  # the gap at the threshold, over itself plus a deviation

    @classmethod
    def none(cls, features: int) -> "Cuts":
        zeros = jnp.zeros(2, jnp.float32)
        return cls(jnp.zeros((2, features), jnp.float32), zeros, zeros > 0, zeros)

    def hold(self, obs: Float[Array, "N F"]) -> Bool[Array, "N C"]:
        return (matmul(obs, self.weights.T) > self.thresholds) == self.above

    @property
    def in_use(self) -> Int[Array, ""]:
        return self.weights.any(axis=-1).sum(dtype=jnp.int32)


class Chance(NamedTuple):
    rate: Float[Array, ""]  # of hits, among hits and misses
    term: Float[Array, ""]  # the log ratio that a search finds by chance, for each coefficient

    def log_ratio(self, hits: Array, misses: Array) -> Array:
        """The log likelihood ratio that a region has its own, higher, rate of hits."""
        own = divide(hits, hits + misses)
        ratio = xlogy(hits, own / self.rate) + xlog1py(misses, -own) - xlog1py(misses, -self.rate)
        return jnp.where(own > self.rate, ratio, 0)


def best_cuts(
    key: PRNGKeyArray,
    obs: Float[Array, "N F"],
    hit: Bool[Array, "N"],
    weight: Float[Array, "N"],
    seed: Int[Array, ""],
    chance: Chance,
    oblique: bool,
) -> Cuts:
    """The cuts that take in most hits and fewest misses, which are the other rows with weight.

    `seed` is one hit. If the hits lie in several places, oblique cuts aim at those near it.
    """
    cost, miss = chance.term, (weight > 0) & ~hit
    mean, std = mean_and_std(obs, weight)
    x = divide(obs - mean, std) * (weight > 0)[:, None]

    def likeness(rows: Bool[Array, "N"]) -> Float[Array, "N"]:
        """Fisher's discriminant, which also sees a gap between two correlated features."""
        line = regress(moments(jnp.column_stack([x, rows]), weight), jnp.ones(len(std), bool))
        return matmul(x, line.gains[0])

    def narrow(_: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        score = likeness(found[0])
        return hit & (score > 0), score

    near, score = jax.lax.fori_loop(0, 2, narrow, (jnp.arange(len(x)) == seed, 0 * weight))
    rows, real = _working_rows(key, hit, jnp.where(miss, score, -jnp.inf))
    obs, counts = obs[rows], jnp.stack([hit, miss])[:, rows] * weight[rows] * real
    directions = jnp.diag(jnp.float32(std > 0))
    if oblique and len(std) > 1:
        planes = _separating(x[rows], near[rows], counts[0] * near[rows] + counts[1])
        directions = jnp.vstack([directions, jax.vmap(_in_raw_units, (0, None))(planes, std)])
    values = matmul(directions, obs.T)
    order = jnp.argsort(jnp.where(real, values, jnp.inf), axis=1)
    costs = cost * jnp.count_nonzero(directions, axis=1)

    def revise(cuts: Cuts, plan: Any) -> tuple[Cuts, tuple[Cuts, Array]]:
        place, last = plan

        def merit(hits: Array, misses: Array) -> Array:
            """A cut that another will narrow may take in many misses."""
            strict = (misses - hits) * jnp.log(chance.rate)
            return jnp.where(last, strict, chance.log_ratio(hits, misses))

        within = real & cuts.hold(obs)[:, 1 - place]
        merits, *cut = jax.vmap(lambda v, o: _scan(v, o, within, counts, merit))(values, order)
        best = jnp.argmax(jnp.where(last | (costs <= cost), merits - costs, -jnp.inf))
        cuts = put(cuts, place, Cuts(directions[best], *take(cut, best)))
        return cuts, (cuts, merits[best] - cost * jnp.count_nonzero(cuts.weights))

    # The best single cut. Then a loose one on one feature, a second within it, and each again.
    plans = jnp.int32([0, 0, 1, 0, 1]), jnp.array([True, False, True, True, True])
    tried, merits = jax.lax.scan(revise, Cuts.none(len(std)), plans)[1]
    return select(merits[-1] > merits[0], take(tried, -1), take(tried, 0))


def _working_rows(
    key: PRNGKeyArray, hit: Bool[Array, "N"], likeness: Float[Array, "N"]
) -> tuple[Int[Array, "M"], Bool[Array, "M"]]:
    """A bounded set of the rows that decide where a cut goes, and which of its slots are real."""
    most = _MARKED + _ALIKE + _ANY
    if len(hit) <= most:
        return jnp.arange(len(hit)), jnp.ones_like(hit)
    marked, counts = sample_rows(key, hit, _MARKED)
    chosen = jnp.zeros_like(hit).at[marked].max(counts > 0)
    chosen = chosen.at[jax.lax.top_k(likeness, _ALIKE)[1]].set(True)
    chosen = chosen.at[np.linspace(0, len(hit) - 1, _ANY).astype(int)].set(True)
    rows, counts = sample_rows(key, chosen, most)
    return rows, counts > 0


def _scan(
    values: Float[Array, "M"],
    order: Int[Array, "M"],
    within: Bool[Array, "M"],
    counts: Float[Array, "2 M"],  # each row's weight as a hit, and as a miss
    merit: Callable[[Array, Array], Array],
) -> tuple[Array, Array, Array, Array]:
    """The merit, threshold, side and margin of the best cut along one direction."""
    values, within = values[order], within[order]
    counts = counts[:, order] * within
    below = jnp.cumsum(counts, axis=1)
    following = jax.lax.cummin(jnp.where(within, values, jnp.inf), reverse=True)
    following = jnp.append(following[1:], jnp.inf)
    splits = within & (following > values) & jnp.isfinite(following)
    gap = jnp.where(splits, following - values, 0)
    margin = divide(gap, mean_and_std(values[:, None], counts[1])[1] + gap)
    sides = jnp.stack([below, below[:, -1:] - below], axis=1)
    # Of cuts that part the same rows, the one in the widest gap wins.
    merits = jnp.where(splits, merit(*sides) + margin, -jnp.inf)
    above, place = jnp.unravel_index(jnp.argmax(merits), merits.shape)
    return merits.max(), between(values[place], following[place]), above == 1, margin[place]


def _separating(
    x: Float[Array, "M F"], hit: Bool[Array, "M"], weight: Float[Array, "M"]
) -> Float[Array, "K F"]:
    """Logistic regressions on the two, three and four features that best tell hits from misses."""
    every, terms = moments(jnp.column_stack([x, hit]), weight), min(_MOST_TERMS, x.shape[1])
    columns = forward_selection(every, jnp.zeros(x.shape[1], bool), terms)
    few = x[:, columns]

    def logistic(allowed: Bool[Array, "T"]) -> Float[Array, "F"]:
        def newton(_: Array, fit: tuple[Array, Array]) -> tuple[Array, Array]:
            p = jax.nn.sigmoid(fit[0])
            curvature = jnp.maximum(p * (1 - p), 1e-5)
            wanted = fit[0] + jnp.clip((hit - p) / curvature, -100, 100)
            line = regress(moments(jnp.column_stack([few, wanted]), weight * curvature), allowed)
            return matmul(few, line.gains[0]) + line.offsets[0], line.gains[0]

        gains = jax.lax.fori_loop(0, _NEWTON_STEPS, newton, (0 * weight, 0 * few[0]))[1]
        return jnp.zeros_like(x[0]).at[columns].set(jnp.nan_to_num(gains))

    return jax.vmap(logistic)(jnp.tri(terms, dtype=bool)[1:])


def _in_raw_units(plane: Float[Array, "F"], std: Float[Array, "F"]) -> Float[Array, "F"]:
    """In short decimals, and with 1 for the weightiest feature."""
    lead = jnp.argmax(jnp.abs(plane))
    plane = divide(plane * jnp.sign(plane[lead]), jnp.abs(plane[lead])) * std[lead]
    return round_within(divide(plane, std), divide(_ROUNDING * std[lead], std))
