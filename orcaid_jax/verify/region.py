"""Convex sets of states. A linear function is its coefficients and then its constant."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float


class Region(NamedTuple):
    """The states in a box at which every row is at least 0, or above 0 if it is strict."""

    low: Float[np.ndarray, "F"]
    high: Float[np.ndarray, "F"]
    rows: Float[np.ndarray, "C F+1"]
    strict: Bool[np.ndarray, "C"]

    @classmethod
    def box(cls, low: Float[np.ndarray, "F"], high: Float[np.ndarray, "F"]) -> "Region":
        return cls(low, high, np.zeros((0, len(low) + 1)), np.zeros(0, bool))

    def where(self, rows: Float[np.ndarray, "*C F+1"], strict: Bool[ArrayLike, "*C"]) -> "Region":
        rows = np.atleast_2d(rows)
        strict = np.append(self.strict, np.broadcast_to(strict, len(rows)))
        return self._replace(rows=np.vstack([self.rows, rows]), strict=strict)

    def pinned(self, features: ArrayLike, values: ArrayLike) -> "Region":
        """It is empty if a value lies outside the box."""
        low, high, places = self.low.copy(), self.high.copy(), np.asarray(features)
        low[places] = np.maximum(low[places], values)
        high[places] = np.minimum(high[places], values)
        return self._replace(low=low, high=high)

    def void(self) -> "Region":
        return self._replace(low=np.ones_like(self.low), high=np.zeros_like(self.high))

    @property
    def is_void(self) -> bool:
        """Whether its box alone is empty."""
        return bool((self.low > self.high).any())

    def contains(self, points: Float[np.ndarray, "N F"]) -> Bool[np.ndarray, "N"]:
        # An infinite action compares as any very large one.
        padded = np.column_stack([np.clip(points, -1e100, 1e100, dtype=float), [1] * len(points)])
        values, noise = padded @ self.rows.T, 1e-14 * np.abs(padded) @ np.abs(self.rows).T
        inside = np.where(self.strict, values > noise, values >= -noise).all(axis=1)
        return inside & ((self.low <= points) & (points <= self.high)).all(axis=1)


def closure(*regions: Region) -> Region:
    """Where all the regions or their boundaries meet. They share one box."""
    rows = np.vstack([region.rows for region in regions])
    return regions[0]._replace(rows=rows, strict=np.zeros(len(rows), bool))


def substituted(rows: Float[np.ndarray, "C F+1"], feature: int, value: float) -> np.ndarray:
    rows = rows.copy()
    rows[:, -1] += value * rows[:, feature]
    rows[:, feature] = 0
    return rows


def constant(value: float, like: Float[np.ndarray, "F+1"]) -> Float[np.ndarray, "F+1"]:
    return np.append(np.zeros(len(like) - 1), value)
