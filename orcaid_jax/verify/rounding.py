"""Where float32 puts a state on the other side of a condition than exact arithmetic does."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from orcaid_jax.numerics.decimals import as_printed
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.verify.region import Region

_MOST_FLAGS = 12
_NEAR, _ROOM = 1e-5, 1e-9  # beside the size of a condition's terms
_PROBES = 256


def sides(
    rules: RuleSet, rows: Float[np.ndarray, "C F+1"], region: Region, binary: Bool[np.ndarray, "F"]
) -> Float[np.ndarray, "2 C F+1"]:
    """Rows for where each condition fails and where it holds, grown to take in stray corners.

    Features often rest at a bound, and flags always do. In float32, 0.6 + 0.1 is above 0.7, and a
    rule that is out of reach in exact arithmetic may then act all the time.
    """
    both, (low, high) = np.array([-rows, rows]), _tightest(region)
    for condition, row in enumerate(rows):
        flags = np.flatnonzero(binary & (row[:-1] != 0))[:_MOST_FLAGS]
        settings = np.array(list(itertools.product(*np.array([low, high]).T[flags])))
        for sign in -1, 1:
            ends = np.select([sign * row[:-1] > 0, row[:-1] != 0], [high, low])
            corners = np.tile(ends, (len(settings), 1))
            corners[:, flags] = settings
            corners = corners[np.isfinite(corners).all(axis=1)]
            margins = corners @ row[:-1] + row[-1]
            sizes = np.abs(corners) @ np.abs(row[:-1]) + abs(row[-1])
            for place in np.flatnonzero(np.abs(margins) <= _NEAR * sizes):
                holds = bool(rules.holds(jnp.float32(corners[place]))[condition])
                if holds != (margins[place] >= -1e-14 * sizes[place]):
                    side = both[int(holds), condition]
                    depth = side @ np.append(corners[place], 1)
                    side[-1] += max(_ROOM * sizes[place] - depth, 0)
    return both


def seam(
    rules: RuleSet, near: Float[np.ndarray, "N F"], units: Float[np.ndarray, "F"]
) -> Float[np.ndarray, "F"] | None:
    """A state in which no rule fires in float32, sampled on the planes that two conditions share.

    Written with other numbers, one plane rounds in other ways. Features of unit 0 do not move.
    """
    rng, weights = np.random.default_rng(0), as_printed(rules.weights)
    lengths = np.linalg.norm(weights * units, axis=1)
    directions = weights * units / np.where(lengths > 0, lengths, 1)[:, None]
    for c in np.flatnonzero(np.sum(np.abs(directions @ directions.T) > 1 - 1e-9, axis=1) > 1):
        points = rng.choice(near, _PROBES) + units * rng.normal(size=(_PROBES, len(units)))
        steps = (as_printed(rules.thresholds[c]) - points @ weights[c]) / lengths[c]
        states = (points + steps[:, None] * directions[c] * units).astype(np.float32)
        # A batch may round differently from the single call that a user will try.
        for state in states[~np.asarray(jax.vmap(rules.fires)(states)).any(axis=1)]:
            if not rules.fires(state).any():
                return state
    return None


def _tightest(region: Region) -> tuple[Float[np.ndarray, "F"], Float[np.ndarray, "F"]]:
    """The box, cut by the rows that name one feature."""
    low, high = region.low.copy(), region.high.copy()
    for row in region.rows[np.count_nonzero(region.rows[:, :-1], axis=1) == 1]:
        (feature,) = np.flatnonzero(row[:-1])
        end = as_printed(np.clip(-row[-1] / row[feature], -3e38, 3e38))
        if row[feature] > 0:
            low[feature] = max(low[feature], end)
        else:
            high[feature] = min(high[feature], end)
    return low, high
