"""How far actions jump where one rule gives way to another."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.model import Model
from orcaid_jax.core.run import Run
from orcaid_jax.verify.geometry import TIMEOUT, Geometry, Side
from orcaid_jax.verify.ranges import continuous, covering
from orcaid_jax.verify.region import Region, constant, substituted


class Jump(NamedTuple):
    """The largest jump of one action.

    Attributes:
        size: In the action's own units. 0 if it never jumps.
        rules: The two rules, numbered from 1: the one with the higher action, and the other.
        state: Where on their boundary it is. None if the jump is 0 or has no bound.
    """

    size: float
    rules: tuple[int, int] | None = None
    state: Float[np.ndarray, "F"] | None = None


class _Side(NamedTuple):
    region: Region
    heads: Float[np.ndarray, "A F+1"]
    number: int

    def at(self, flag: int, value: int) -> "_Side":
        return _Side(
            self.region.substituted(flag, value), substituted(self.heads, flag, value), self.number
        )


def largest_jumps(
    rules: Run | Model,
    low: Side = None,
    high: Side = None,
    *,
    given: str | Sequence[str] = (),
    timeout: float = TIMEOUT,
) -> dict[str, Jump]:
    """For each action, its largest jump across a boundary within a box. See `action_range`.

    A state crosses a boundary by an ever so small move, or by the flip of one binary feature.
    """
    geometry = continuous(rules, timeout)
    solver, region = geometry.solver, geometry.region(low, high, given)
    pairs, jumps = list(_pairs(geometry, region)), {}
    touch = functools.cache(lambda place: solver.meet(*(side.region for side in pairs[place])))
    for action, name in enumerate(geometry.spec.action_names):
        options = [
            (
                place,
                upper,
                lower,
                _pieces(
                    upper.heads[action], lower.heads[action], *geometry.action_bounds[:, action]
                ),
            )
            for place, pair in enumerate(pairs)
            for upper, lower in (pair, pair[::-1])
        ]
        ceilings = [_highest(pieces, region) for *_, pieces in options]
        jump = Jump(0.0)
        for option in np.argsort([-ceiling[0] for ceiling in ceilings]):
            place, upper, lower, pieces = options[option]
            if ceilings[option].min() <= jump.size * (1 + 1e-9) or not touch(place):
                continue
            best = solver.maximum(pieces, upper.region, lower.region)
            if best and best.bound > jump.size + best.noise:
                state = None if np.isinf(best.bound) else best.point.astype(np.float32)
                jump = Jump(float(best.bound), (upper.number, lower.number), state)
        jumps[name] = jump
    return jumps


def _pairs(geometry: Geometry, region: Region) -> Iterator[tuple[_Side, _Side]]:
    """Those of different rules, which may or may not touch."""
    sides = [
        _Side(part, geometry.heads[rule], rule + 1) for part, rule in covering(geometry, region)
    ]
    groups: list[Iterable[tuple[_Side, _Side]]] = [itertools.combinations(sides, 2)]
    tested = geometry.conditions[:, :-1].any(axis=0)
    for flag in np.flatnonzero(
        geometry.solver.binary & tested & (region.low < region.high)
    ).tolist():
        off, on = ([side.at(flag, value) for side in sides] for value in (0, 1))
        groups.append(itertools.product(off, on))
    return ((one, other) for one, other in itertools.chain(*groups) if one.number != other.number)


def _pieces(f: np.ndarray, g: np.ndarray, least: float, most: float) -> Float[np.ndarray, "P F+1"]:
    """Where it is positive, the difference of two clipped formulas is the least of these."""
    top, bottom = constant(most, f), constant(least, f)
    pieces = np.array([f - g, f - bottom, top - g, top - bottom])
    return pieces[np.isfinite(pieces[:, -1])]


def _highest(rows: Float[np.ndarray, "P F+1"], box: Region) -> Float[np.ndarray, "P"]:
    corners = np.select([rows[:, :-1] > 0, rows[:, :-1] < 0], [box.high, box.low])
    return np.sum(rows[:, :-1] * corners, axis=1) + rows[:, -1]
