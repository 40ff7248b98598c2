"""A log under examination, and the measurements that several searches share.

All but single columns are measured on a sample, so the cost hardly grows with the rows.
"""

import functools
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from orcaid_jax.logs.glitches import without_glitches

_SAMPLE, _MAX_ENVIRONMENTS, _HINGES, _MAX_TARGETS = 4096, 64, 128, 32
_KNOTS = 0.02, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.98


@dataclass
class Rows:
    obs: Float[np.ndarray, "N F"]
    actions: Shaped[np.ndarray, "N A"]
    names: list[str]
    action_names: list[str]
    after: Bool[np.ndarray, "F"]  # right of the actions, in a table that has features to their left
    observation: bool  # the file says that the features are what the policy observed
    leaks: dict[int, str] = field(default_factory=dict)
    successors: dict[int, int] = field(default_factory=dict)  # of leaks that are a next row, whose

    def __post_init__(self) -> None:
        self.obs, self.actions = without_glitches(self.obs), without_glitches(self.actions)
        self.words = self.actions.dtype.kind == "U"
        if self.words:  # numbered in sorted order
            self.actions = np.unique(self.actions, return_inverse=True)[1].reshape(-1, 1) * 1.0
        self.varying = set(np.flatnonzero(np.ptp(self.obs, axis=0)).tolist())

    @property
    def kept(self) -> list[int]:
        return sorted(self.varying - self.leaks.keys())

    @functools.cached_property
    def lags(self) -> list[int]:
        """Rows from one step to the next: 1, and more if several environments take turns."""
        middle = len(self.obs) // 2
        window = standardised(self.obs[max(middle - 512, 0) : middle + 512, :64])
        lags = range(1, min(_MAX_ENVIRONMENTS, len(window) // 8) + 1)
        change = [np.abs(window[lag:] - window[:-lag]).mean() for lag in lags]
        return [1, int(np.argmin(change)) + 1] if change and min(change) < 0.7 * change[0] else [1]

    def sample(self, before: int = 0, after: int = 0) -> Int[np.ndarray, "n"]:
        """Rows that have so many others before and after them."""
        count = max(len(self.obs) - before - after, 0)
        chosen = np.random.default_rng(0).choice(count, min(count, _SAMPLE), replace=False)
        return before + np.sort(chosen)

    def residuals(self, columns: list[int], rows: Int[np.ndarray, "n"]) -> Float[np.ndarray, "n A"]:
        """What a piecewise linear fit to these columns leaves of the standardised actions."""
        return unexplained(self.basis(columns, rows), self.targets(rows))

    def targets(self, rows: Int[np.ndarray, "n"]) -> Float[np.ndarray, "n A"]:
        actions = self.actions[rows]
        if self.words:
            actions = actions == np.unique(actions)[:_MAX_TARGETS]
        return standardised(actions)

    def basis(self, columns: list[int], rows: Int[np.ndarray, "n"]) -> Float[np.ndarray, "n B"]:
        inputs = standardised(self.obs[np.ix_(rows, np.array(columns, int))])
        random, width = np.random.default_rng(0), inputs.shape[1]
        hinges = min(_HINGES, len(rows) // 16)
        normals = random.normal(size=(width, hinges)) / np.sqrt(max(width, 1))
        return np.hstack([inputs, np.maximum(inputs @ normals + random.normal(size=hinges), 0)])

    def gains(self, suspects: list[int]) -> dict[int, tuple[float, float]]:
        """For each suspect, the share of an action's variance left without it and with it.

        The fit has the kept features that are not suspects. The action is the one helped most.
        """
        rows = self.sample()
        others = [i for i in self.kept if i not in suspects]
        span, gains = orthonormal(self.basis(others, rows)), {}
        targets = self.targets(rows)
        left = targets - span @ (span.T @ targets)
        scheduled = standardised(self.obs[rows][:, others[: min(8, len(rows) // 32)]])
        for i in suspects:
            column = standardised(self.obs[rows, i : i + 1])
            knots = np.quantile(column, _KNOTS if len(rows) > 100 else [0.5])
            terms = np.hstack([column, np.maximum(column - knots, 0), column * scheduled])
            rest = unexplained(terms - span @ (span.T @ terms), left)
            # Per degree of freedom, so that terms which fit only noise gain nothing.
            free = max(len(rows) - span.shape[1], 1)
            without = np.sum(left**2, axis=0) / free + 1e-9
            within = np.sum(rest**2, axis=0) / max(free - terms.shape[1], 1) + 1e-9
            best = np.argmin(within / without)
            gains[i] = without[best], within[best]
        return gains


def standardised(table: Shaped[np.ndarray, "n F"]) -> Float[np.ndarray, "n F"]:
    centred = table - table[:1].astype(float)
    centred -= centred.mean(axis=0)
    scale = centred.std(axis=0)
    return centred / np.where(scale > 0, scale, 1)


def orthonormal(terms: Float[np.ndarray, "n B"]) -> Float[np.ndarray, "n b"]:
    """A basis of the terms and a constant."""
    terms = np.column_stack([terms, np.ones(len(terms))])
    values, vectors = np.linalg.eigh(terms.T @ terms)
    strong = values > 1e-12 * values[-1]
    return terms @ (vectors[:, strong] / np.sqrt(values[strong]))


def unexplained(
    terms: Float[np.ndarray, "n B"], targets: Float[np.ndarray, "n A"]
) -> Float[np.ndarray, "n A"]:
    span = orthonormal(terms)
    return targets - span @ (span.T @ targets)
