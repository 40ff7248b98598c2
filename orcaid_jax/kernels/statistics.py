"""Intervals and tests on the returns of episodes."""

import numpy as np
from jaxtyping import Float
from scipy import special

Interval = tuple[float, float] | None

_RESAMPLES, _BLOCK = 10_000, 500


def interval(values: Float[np.ndarray, "E"]) -> Interval:
    """Student's 95% interval for the mean. It needs two values."""
    if len(values) < 2:
        return None
    radius = special.stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    return float(values.mean() - radius), float(values.mean() + radius)


def dunnett(rng: np.random.Generator, gains: Float[np.ndarray, "B E"]) -> Float[np.ndarray, "B"]:
    """One-sided p-values that candidates beat one control, adjusted for there being many.

    `gains` are differences from the control's returns on the same starts. The null distribution of
    the largest t comes from a wild bootstrap, which gives each episode's gains one random sign, and
    so keeps their variances and correlations. Resampling episodes instead would let one candidate
    that rarely differs from the control, and so has an infinite t in some samples, hide all gains.
    """
    lengths = np.linalg.norm(gains, axis=1, keepdims=True)
    units = gains / np.where(lengths > 0, lengths, 1)  # a row's sum rises with its t
    blocks = (
        rng.choice([-1.0, 1.0], (_BLOCK, gains.shape[1])) for _ in range(_RESAMPLES // _BLOCK)
    )
    largest = np.concatenate([(signs @ units.T).max(axis=1) for signs in blocks])
    reached = largest >= units.sum(axis=1, keepdims=True) - 1e-9
    return (1 + reached.sum(axis=1)) / (1 + _RESAMPLES)
