"""The two questions that all proofs come down to: is a region empty, and how high does this go?

HiGHS only proposes. Each bound is worked out again from its multipliers, by weak duality, so
neither its tolerances nor a wrong answer can prove what is false.
"""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import linprog

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.verify.region import Region, closure, constant

_SOLVED, _UNBOUNDED = 0, 3
_OPTIONS = {
    "presolve": False,
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
}
# A sum this small beside its terms is 0, but for float64's rounding.
_NOISE = 1e-12
# The most by which a bound may exceed the value that is reached, beside its terms.
_SLACK = 1e-7
# Where a feature's terms cancel to this share, they count as cancelling. That is as if coefficients
# had moved by a sixtieth of what float32 moves them, for which `rounding` leaves room.
_FLAT = 1e-9
_FARTHEST = 1e6  # in units


class Unknown(OrcaidError):
    """Neither a proof nor a counterexample was found. The message says why."""


class Optimum(NamedTuple):
    bound: float  # that no state exceeds
    point: Float[np.ndarray, "F"]  # that reaches the bound
    weights: Float[np.ndarray, "P"]  # of the pieces, in the proof of the bound
    noise: float


@dataclass(frozen=True)
class Solver:
    units: Float[np.ndarray, "F"]  # of each feature, since tolerances assume numbers near 1
    binary: Bool[np.ndarray, "F"]
    deadline: float

    def reaching(self, sizes: Float[np.ndarray, "F"]) -> "Solver":
        """With larger units, if features of these sizes are too large for HiGHS's tolerances."""
        growth = max(1, (sizes / self.units).max() / _FARTHEST)
        return replace(self, units=np.where(self.binary, 1, growth * self.units))

    def witness(self, region: Region) -> Float[np.ndarray, "F"] | None:
        """A state deep inside the region, or None if there is none."""
        point = self._deepest(region)
        if point is None or not len(fractional := self._fractional(point)):
            return point
        found = (self.witness(region.pinned(fractional[0], value)) for value in (0, 1))
        return next((point for point in found if point is not None), None)

    def meet(self, *regions: Region) -> bool:
        """Whether none is empty, and they touch."""
        tests = [closure(*regions), *regions] if len(regions) > 1 else regions
        return all(self.witness(region) is not None for region in tests)

    def maximum(self, pieces: Float[np.ndarray, "P F+1"], *regions: Region) -> Optimum | None:
        """The supremum of the least of some linear functions, where regions `meet`."""
        joint = closure(*regions)
        best = self._maximin(pieces, joint)
        free = np.flatnonzero(self.binary & (joint.low < joint.high) & joint.rows[:, :-1].any(0))
        if not len(fractional := self._fractional(best.point)):
            # A flag's value may leave only the boundary of a region, which is not in it.
            if not len(free) or self.meet(*(r.pinned(free, best.point[free]) for r in regions)):
                return best
            fractional = free
        branches = ([region.pinned(fractional[0], v) for region in regions] for v in (0, 1))
        found = [self.maximum(pieces, *branch) for branch in branches if self.meet(*branch)]
        return max(filter(None, found), key=lambda optimum: optimum.bound, default=None)

    def _fractional(self, point: Float[np.ndarray, "F"]) -> np.ndarray:
        return np.flatnonzero(self.binary & (point != 0) & (point != 1))

    def _deepest(self, region: Region) -> Float[np.ndarray, "F"] | None:
        """With flags free to lie between 0 and 1."""
        if region.is_void:
            return None
        rows = region.rows / self._lengths(region.rows)[:, None]
        # Deep enough for float32 to tell the state from the boundary.
        cap = constant(max(1, 1e-3 * np.abs(rows[:, -1]).max(initial=0)), np.append(region.low, 1))
        loose = np.ones(len(rows), bool)
        while True:
            best = self._maximin(np.vstack([rows[loose], cap]), region._replace(rows=rows[~loose]))
            if best.bound < -best.noise:
                return None
            if best.bound > best.noise:
                return best.point
            # The depth is 0, so the rows of the proof are 0 throughout what is left of the region.
            tight = np.flatnonzero(loose)[best.weights[:-1] > _SLACK]
            if region.strict[tight].any():
                return None
            if not len(tight):
                raise Unknown("the solver could not tell whether a region is empty")
            loose[tight] = False

    def _lengths(self, rows: Float[np.ndarray, "C F+1"]) -> Float[np.ndarray, "C"]:
        lengths = np.abs(rows[:, :-1] * self.units).max(axis=1)
        return np.where(lengths > 0, lengths, np.abs(rows[:, -1]) + (rows[:, -1] == 0))

    def _maximin(self, pieces: Float[np.ndarray, "P F+1"], region: Region) -> Optimum:
        if time.monotonic() > self.deadline:
            raise Unknown("the time ran out; allow more, or ask about a smaller region")
        count, height = len(pieces), np.abs(pieces[:, :-1] * self.units).max() or 1.0
        rows = np.vstack([pieces / height, region.rows / self._lengths(region.rows)[:, None]])
        rows[:, :-1] *= self.units
        box = np.array([region.low, region.high]) / self.units
        # The last variable lies below every piece, and is pushed up.
        result = linprog(
            -np.eye(rows.shape[1])[-1],
            np.column_stack([-rows[:, :-1], np.arange(len(rows)) < count]),
            rows[:, -1],
            bounds=[*box.T, (None, None)],
            method="highs-ds",
            options=_OPTIONS,
        )
        if result.status == _UNBOUNDED and not np.isfinite(box).all():
            return Optimum(np.inf, np.where(self.binary, region.low, np.nan), rows[:0, 0], 0)
        if result.status != _SOLVED:
            raise Unknown(f"the solver failed: {result.message}")
        point = result.x[:-1].clip(*box)
        bound, weights, noise = _certified(rows, count, box, point, result.ineqlin.marginals)
        point = np.where(self.binary & np.isclose(point, point.round()), point.round(), point)
        state = (point * self.units).clip(region.low, region.high)
        return Optimum(bound * height, state, weights, noise * height)


def _certified(
    rows: Float[np.ndarray, "C F+1"],
    pieces: int,
    box: Float[np.ndarray, "2 F"],
    point: Float[np.ndarray, "F"],
    multipliers: Float[np.ndarray, "C"],
) -> tuple[float, Float[np.ndarray, "P"], float]:
    """Any mean of the pieces, plus any mix of the other rows, lies above the least piece."""
    weights = np.maximum(-multipliers, 0)
    if not weights[:pieces].sum() > 0:
        raise Unknown("the solver gave no proof of its answer")
    weights /= weights[:pieces].sum()
    weights[weights < _NOISE / 10] = 0
    mix, sizes = weights @ rows, weights @ np.abs(rows)
    flat = np.abs(mix[:-1]) <= _FLAT * sizes[:-1]
    slopes = np.where(flat, 0, mix[:-1])
    corner = np.select([slopes > 0, slopes < 0], box[::-1], point)
    bound, terms = slopes @ corner + mix[-1], sizes @ np.append(np.abs(point), 1)

    values = rows @ np.append(point, 1)
    shortfall = max(bound - values[:pieces].min(), -values[pieces:].min(initial=0))
    if not shortfall <= _SLACK * (terms + 1):
        raise Unknown("the solver's answer is not accurate enough")
    return float(bound), weights[:pieces], float(_NOISE * terms)
