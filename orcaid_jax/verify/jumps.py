"""How far actions jump where one rule gives way to another."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.heads import Continuous
from orcaid_jax.rules.simplify import RulesLike
from orcaid_jax.verify.geometry import TIMEOUT, Geometry, Side
from orcaid_jax.verify.ranges import covering, geometry_for
from orcaid_jax.verify.region import Region, closure, constant, substituted
from orcaid_jax.verify.scope import Scope

# Whether each of `_pieces` holds the upper formula, and the lower.
_ERRORS_IN_PIECES = np.array([[1, 1], [1, 0], [0, 1], [0, 0]])


class Jump(NamedTuple):
    """The largest jump of one action.

    Attributes:
        size: In the action's own units, with the most that rounding adds. 0 if it never jumps.
        rules: The two rules, numbered from 1: the one with the higher action, and the other.
        state: [F] Where on their boundary it is. None if the jump is 0 or has no bound.
    """

    size: float
    rules: tuple[int, int] | None = None
    state: Float[np.ndarray, "F"] | None = None


class _Side(NamedTuple):
    region: Region
    heads: Float[np.ndarray, "A F+1"]
    rule: int

    def at(self, flag: int, value: int) -> "_Side":
        """The states that would be in it if a flag had this value."""
        region = self.region._replace(rows=substituted(self.region.rows, flag, value))
        return _Side(region, substituted(self.heads, flag, value), self.rule)


def largest_jumps(
    rules: RulesLike,
    low: Side = None,
    high: Side = None,
    *,
    given: str | Sequence[str] = (),
    timeout: float = TIMEOUT,
) -> dict[str, Jump]:
    """For each action, its largest jump across a boundary within a box. See `action_range`.

    A state crosses a boundary by an ever so small move, or by the flip of one binary feature.

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> rules = ox.simplify(ox.fit(jax.random.key(0), x, np.abs(x), student))
        >>> ox.verify.largest_jumps(rules, -1, 1)["a0"].size < 0.1
        True
    """
    geometry = geometry_for(Continuous, rules, timeout)
    jumps = dict.fromkeys(geometry.spec.action_names, Jump(0.0))
    for view, cells in covering(Scope(geometry, low, high, given)):
        jumps = dict(zip(jumps, _larger(view, cells, jumps.values()), strict=True))
    return jumps


def _larger(
    geometry: Geometry, cells: list[tuple[Region, int]], known: Iterable[Jump]
) -> Iterator[Jump]:
    """For each action, the largest jump between these cells, or the one that is known."""
    solver, arithmetic = geometry.solver, geometry.arithmetic
    pairs, ends = list(_pairs(geometry, cells)), [arithmetic.box(part) for part, _ in cells]
    whole = np.array([np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1))])
    touch = functools.cache(lambda place: solver.meet(*(side.region for side in pairs[place])))
    options = [(place, pair[i], pair[1 - i]) for place, pair in enumerate(pairs) for i in (0, 1)]
    for action, jump in enumerate(known):
        bounds, heads = geometry.action_bounds[:, action], geometry.heads[:, action]
        errors = np.array([arithmetic.error(head, whole) for head in heads])
        ceilings = [
            _highest(_pieces(upper.heads[action], lower.heads[action], *bounds), whole)
            + _ERRORS_IN_PIECES @ errors[[upper.rule, lower.rule]]
            for _, upper, lower in options
        ]
        for option in np.argsort([-ceiling[0] for ceiling in ceilings]):
            place, upper, lower = options[option]
            if ceilings[option].min() <= jump.size * (1 + 1e-9) or not touch(place):
                continue
            box = arithmetic.box(closure(upper.region, lower.region))
            f, g = (
                side.heads[action]
                + sign * constant(arithmetic.error(heads[side.rule], box), heads[0])
                for side, sign in ((upper, 1), (lower, -1))
            )
            pieces = _pieces(f, g, *bounds)
            best = solver.maximum(pieces[np.isfinite(pieces[:, -1])], upper.region, lower.region)
            if best and best.bound > jump.size + best.noise:
                state = None if np.isinf(best.bound) else best.point.astype(np.float32)
                jump = Jump(float(best.bound), (upper.rule + 1, lower.rule + 1), state)
        yield jump


def _pairs(geometry: Geometry, cells: list[tuple[Region, int]]) -> Iterator[tuple[_Side, _Side]]:
    """Those of different rules, which may or may not touch."""
    sides, region = [_Side(part, geometry.heads[rule], rule) for part, rule in cells], cells[0][0]
    groups: list[Iterable[tuple[_Side, _Side]]] = [itertools.combinations(sides, 2)]
    tested = geometry.conditions[:, :-1].any(axis=0)
    flips = geometry.solver.binary & tested & (region.low < region.high)
    for flag in np.flatnonzero(flips).tolist():
        off, on = ([side.at(flag, value) for side in sides] for value in (0, 1))
        groups.append(itertools.product(off, on))
    return ((one, other) for one, other in itertools.chain(*groups) if one.rule != other.rule)


def _pieces(f: np.ndarray, g: np.ndarray, least: float, most: float) -> Float[np.ndarray, "4 F+1"]:
    """Where it is positive, the difference of two clipped formulas is the least of these."""
    top, bottom = constant(most, f), constant(least, f)
    return np.array([f - g, f - bottom, top - g, top - bottom])


def _highest(
    rows: Float[np.ndarray, "P F+1"], box: Float[np.ndarray, "2 F"]
) -> Float[np.ndarray, "P"]:
    corners = np.select([rows[:, :-1] > 0, rows[:, :-1] < 0], box[::-1])
    return np.sum(rows[:, :-1] * corners, axis=1) + rows[:, -1]
