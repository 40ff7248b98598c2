"""The user's region, and how much of an open one a proof in float32 covers.

Rounding grows with the features. So toward an open side an answer holds in exact arithmetic all the
way, and in float32 as far as its `Coverage` says.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.rules.minimise import natural_units
from orcaid_jax.rules.simplify import RulesLike
from orcaid_jax.verify.coverage import Coverage, default_box
from orcaid_jax.verify.geometry import TIMEOUT, Geometry, Side
from orcaid_jax.verify.region import Region
from orcaid_jax.verify.rounding import LARGEST, overflow
from orcaid_jax.verify.solver import Unknown
from orcaid_jax.verify.statements import inequalities

# How many times its natural size a feature may be, in ever narrower tries at a proof.
_REACHES = 1e6, 1e4, 1e2


class Attempt(NamedTuple):
    geometry: Geometry
    region: Region  # grown by the rounding of what is given
    coverage: Coverage


class Scope:
    """A box, cut by what is given. Where the user gave no box, the rules' own stands in."""

    def __init__(
        self, geometry: Geometry, low: Side, high: Side, given: str | Sequence[str] = ()
    ) -> None:
        self.geometry, spec = geometry, geometry.spec
        least, most = default_box(geometry.rules)
        low = geometry.side(least if low is None else low, "low")
        high = geometry.side(most if high is None else high, "high")
        if len(crossed := np.flatnonzero((low > high) | (low == np.inf) | (high == -np.inf))):
            name, place = spec.feature_names[crossed[0]], crossed[0]
            raise OrcaidError(f"{name!r} cannot lie between {low[place]:g} and {high[place]:g}")
        flags = geometry.solver.binary
        low = np.where(flags, np.ceil(low).clip(min=0), np.where(low > -LARGEST, low, -np.inf))
        high = np.where(flags, np.floor(high).clip(max=1), np.where(high < LARGEST, high, np.inf))
        texts = (given,) if isinstance(given, str) else tuple(given or ())
        self.asked, self.region = Coverage(spec, low, high, texts), Region.box(low, high)
        for text in texts:
            for row, strict in inequalities(text, spec.feature_names):
                self.region = self.region.where(_in_float32(row, strict), strict)

    def attempts(self) -> list[Attempt]:
        """Widest first. A closed box has one."""
        geometry, box = self.geometry, self.geometry.arithmetic.box(self.region)
        if not (limit := overflow(geometry.formulas, box)):
            safe = overflow(geometry.formulas, np.full(box.shape, np.inf))
            raise Unknown(
                f"sums can overflow float32 in this region; keep features within {safe:g}"
            )
        closed = np.abs(np.where(np.isfinite(box), box, 0)).max(axis=0)
        geometry.solver = geometry.solver.reaching(closed)
        if (point := geometry.solver.witness(self.region)) is None:  # anything holds of it
            raise OrcaidError(
                f"the region holds no state ({self.asked}); check what is given, and the flags, "
                "or widen the box with --low and --high (low= and high= in Python)"
            )
        ends = np.abs([closed, point, _natural_sizes(geometry)])
        sizes = 10 ** np.ceil(np.log10(ends.max(axis=0)))
        if (sizes[np.isinf(box).any(axis=0)] > limit).any():
            raise Unknown(f"sums can overflow float32 where a feature passes {limit:g}")

        def within(reach: np.ndarray | float) -> Coverage:
            stated = [self.asked.low, self.asked.high]
            reach = as_printed(np.minimum(reach, limit)) * np.array([[-1], [1]])
            low, high = np.where(np.isinf(box), reach, stated)
            return replace(self.asked, low=low, high=high)

        boxes = [(self.asked, within(limit))]
        boxes += [(within(reach * sizes),) * 2 for reach in _REACHES if np.isinf(box).any()]
        views = [geometry.capped()] * (len(boxes) - 1) + [geometry]
        return [
            Attempt(view, self._grown(box), covered)
            for view, (box, covered) in zip(views, boxes, strict=True)
        ]

    def _grown(self, box: Coverage) -> Region:
        """A state may have met what is given before it was rounded, or only in float32."""
        rows, strict = self.region.rows, self.region.strict
        lone = np.count_nonzero(rows[:, :-1], axis=1) <= 1
        region = Region(box.low, box.high, rows[lone], strict[lone])
        for row, is_strict in zip(rows[~lone], strict[~lone], strict=True):
            region = self.geometry.arithmetic.where(region, row, 0 * row, is_strict)
        return region


def covered_region(
    rules: RulesLike, low: Side = None, high: Side = None, *, given: str | Sequence[str] = ()
) -> Coverage:
    """The region that `action_range`, `possible_actions` and `largest_jumps` cover in float32.

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> rules = ox.simplify(ox.fit(jax.random.key(0), x, np.abs(x), student))
        >>> print(ox.verify.covered_region(rules, -1, 1))
        -1 <= x0 <= 1
    """
    return Scope(Geometry(rules, TIMEOUT), low, high, given).attempts()[-1].coverage


def first_clear(
    attempts: Sequence[Attempt], suspects: Callable[[Geometry, Region], Iterator[object]]
) -> Coverage | None:
    """The widest in which nothing is suspect."""
    for geometry, region, covered in attempts:
        with contextlib.suppress(Unknown):  # the solver may fail far out, and not nearer by
            if not any(suspects(geometry, region)):
                return covered
    return None


def _in_float32(row: Float[np.ndarray, "F+1"], strict: bool) -> Float[np.ndarray, "F+1"]:
    """A bound on one feature is rounded as the feature is, so that no state is lost to that."""
    if np.count_nonzero(row[:-1]) != 1:
        return row
    row = row / np.abs(row[:-1]).sum()
    return row if strict else np.append(row[:-1], as_printed(row[-1].clip(-LARGEST, LARGEST)))


def _natural_sizes(geometry: Geometry) -> Float[np.ndarray, "F"]:
    """At which features cross the conditions, and take the actions to their bounds."""
    bounds, heads = np.abs(geometry.action_bounds).max(axis=0), geometry.heads.copy()
    heads[..., -1] = np.maximum(np.abs(heads[..., -1]), np.where(np.isfinite(bounds), bounds, 1))
    units = natural_units(np.vstack([geometry.conditions, *heads]))
    return np.maximum(units, geometry.arithmetic.units)
