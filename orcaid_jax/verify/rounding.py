"""How far float32 can take a linear formula from its exact value. All proofs take that from here.

A program rounds the state to float32, multiplies by float32 coefficients, and adds the terms up in
any order, fused or not, in float32 or wider, with or without subnormal numbers. A float32 is taken
as the shortest decimal that prints it, which keeps the order of numbers, so that comparing and
clipping are exact. A formula is a row, as in `region`, and must not `overflow`.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.verify.region import Region, closure, constant

LARGEST = 3.4e38
_BITS = 24
_TINY = 2.0**-126  # what underflow can take from a number
# Beside one for each term: the decimals of the state, the coefficients and the result, and a spare
# for the proof's own float64.
_ROUNDINGS = 4
# The solver could take a thinner band for none.
_THINNEST = 1e-9

Row = Float[np.ndarray, "F+1"]


class Float32(NamedTuple):
    """The arithmetic of the programs that ship."""

    binary: Bool[np.ndarray, "F"]
    units: Float[np.ndarray, "F"]

    def where(self, region: Region, above: Row, below: Row, strict: bool) -> Region:
        """Holds every state of the region in which one formula can come out at or above another."""
        if region.is_void or not (self.spread(above).any() or self.spread(below).any()):
            return region.where(above - below, strict)
        (least, most), (floor, ceiling) = self.span(above, region), self.span(below, region)
        passes = np.greater if strict else np.greater_equal
        if not passes(most, floor):
            return region.void()
        band = np.inf if passes(least, ceiling) else self.band(above, below, self.box(region))
        if np.isinf(band):
            return region
        return region.where(above - below + constant(band, above), strict=False)

    def spread(self, row: Row) -> Row:
        """The error is at most this row's value at the sizes of the features."""
        used, sizes = row[:-1] != 0, np.abs(row)
        terms, subnormal = np.count_nonzero(row), sizes < _TINY
        copies = terms == 1 and (sizes[:-1].sum() == 1 or sizes[-1] >= _TINY)
        counts = self.binary[used].all() and sizes.sum() < 1e5 and not (4 * row % 1).any()
        if copies or counts:
            return np.zeros_like(row)
        share = (terms + _ROUNDINGS) / (2**_BITS - terms - _ROUNDINGS)
        underflow = constant(_TINY * (2 * terms + sizes[:-1].sum()), row)
        return np.where(subnormal, sizes, share * sizes) + underflow

    def error(self, row: Row, box: Float[np.ndarray, "2 F"]) -> float:
        """The largest anywhere in a box."""
        return float(_terms(self.spread(row), _sizes(box)).sum())

    def band(self, one: Row, other: Row, box: Float[np.ndarray, "2 F"]) -> float:
        """The largest error in the difference of two formulas, where that could change its sign."""
        slopes, spread = np.abs(one - other), self.spread(one) + self.spread(other)
        if not spread.any():
            return 0.0
        sizes = _sizes(box)
        # There the terms nearly cancel, so the largest is no larger than the rest together.
        terms = _terms(slopes + spread, sizes)
        if slopes[largest := terms[:-1].argmax()] > spread[largest]:
            rest = np.delete(terms, largest).sum()
            sizes[largest] = min(sizes[largest], rest / (slopes - spread)[largest])
        thinnest = _THINNEST * slopes[:-1] @ np.minimum(self.units, _sizes(box)[:-1])
        return float(_terms(spread, sizes).sum() + thinnest)

    def span(self, row: Row, region: Region) -> tuple[float, float]:
        """Bounds on the result. Rounding keeps order, so they are at corners of the box."""
        if not row[:-1].any():
            return row[-1], row[-1]
        # A strict bound's own number may sum exactly, where the next float32 does not.
        boxes = [self.box(region), self.box(closure(region))]
        least, most = (min(self._highest(sign * row, box) for box in boxes) for sign in (-1, 1))
        return -least, most

    def box(self, region: Region) -> Float[np.ndarray, "2 F"]:
        """The float32 ends of each feature, by the region's box and its rows on one feature."""
        lone = np.count_nonzero(region.rows[:, :-1], axis=1) == 1
        rows, strict = region.rows[lone], region.strict[lone]
        places, features = np.nonzero(rows[:, :-1])
        slopes = rows[places, features]
        limits = np.clip(-rows[:, -1] / slopes, -LARGEST, LARGEST)
        ends = limits.astype(np.float32)
        if strict.any():
            inward = np.nextafter(ends, np.copysign(np.inf, slopes), dtype=np.float32)
            ends = np.where(strict & (as_printed(ends) == limits), inward, ends)
        with np.errstate(over="ignore"):
            low, high = np.array([region.low, region.high], np.float32).astype(float)
        np.maximum.at(low, features[slopes > 0], ends[slopes > 0])
        np.minimum.at(high, features[slopes < 0], ends[slopes < 0])
        return np.where(self.binary, [np.ceil(low), np.floor(high)], [low, high])

    def _highest(self, row: Row, box: Float[np.ndarray, "2 F"]) -> float:
        corner = np.append(np.select([row[:-1] > 0, row[:-1] < 0], box[::-1]), 1)
        terms, value = row.astype(np.float32) * corner, row @ corner
        if not np.abs(terms).sum() < LARGEST:
            return np.inf
        # No sum of whole numbers below 2^24 rounds, in whatever power of two they are counted.
        unit = max(_TINY, np.ldexp(1.0, np.frexp(np.abs(terms).sum())[1] - _BITS))
        exact = not (terms % unit).any() and np.float32(value) == terms.sum()
        spread = self.spread(row)
        if (exact and not _has_subnormal(corner, row)) or not spread.any():
            return float(as_printed(terms.sum()))
        highest = value + spread @ np.abs(corner)
        return min(highest, 0.0) if (terms <= 0).all() else highest


class Exact(Float32):
    """The arithmetic of the printed numbers, in which nothing rounds."""

    def spread(self, row: Row) -> Row:
        return np.zeros_like(row)


def overflow(rows: Float[np.ndarray, "C F+1"], box: Float[np.ndarray, "2 F"]) -> float:
    """A power of ten up to which a box's open sides may go with no overflow. 0 if none is safe."""
    rows, closed = np.abs(rows), _sizes(np.where(np.isfinite(box), box, 0))
    room, slopes = LARGEST * 0.999 - rows @ closed, rows[:, :-1] @ np.isinf(box).any(axis=0)
    if (room <= 0).any():
        return 0.0
    safe = np.min(room[slopes > 0] / slopes[slopes > 0], initial=LARGEST)
    return float(f"1e{np.floor(np.log10(safe)):.0f}")


def _sizes(box: Float[np.ndarray, "2 F"]) -> Row:
    return np.append(np.abs(box).max(axis=0), 1)


def _terms(row: Row, sizes: Row) -> Row:
    return row * np.where(row > 0, sizes, 0)  # a size may be infinite


def _has_subnormal(*rows: Row) -> bool:
    sizes = np.abs(rows)
    return bool(((sizes > 0) & (sizes < _TINY)).any())
