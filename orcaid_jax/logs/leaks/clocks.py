"""Clocks, counters, numeric dates and the numbers of episodes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from orcaid_jax.logs.leaks import names
from orcaid_jax.logs.leaks.rows import Rows

_MIN_STEPS, _MAX_AXES = 8, 6


class _Suspicion(NamedTuple):
    """A ramp or a sweep looks like a clock, so a suspect is cleared if the action follows it."""

    reason: str
    needed: float = 0  # the other features must leave this share of the action's variance,
    ratio: float = 0.9  # and the suspect must cut that to this part. With 0, nothing clears it.


def clocks(rows: Rows) -> dict[int, str]:
    suspects = {i: found for i in rows.kept if (found := _suspicion(rows, i))}
    rows.leaks |= {i: found.reason for i, found in suspects.items() if not found.ratio}
    doubtful = [i for i, found in suspects.items() if found.ratio]
    if len(rows.kept) == len(doubtful):
        # With nothing else to follow, only a plain count of the rows may be no part of the sweep.
        counts = [i for i in doubtful if (np.diff(rows.obs[:, i]) == 1).all()]
        doubtful = [i for i in counts if rows.obs[0, i] in (0, 1)]

    def unfollowed(i: int, without: float, within: float) -> bool:
        return without < suspects[i].needed or within > suspects[i].ratio * without

    gains = rows.gains(doubtful) if doubtful else {}
    leaking = [i for i in doubtful if unfollowed(i, *gains[i])]
    if 1 < len(doubtful) <= _MAX_AXES:  # the axes of a grid may matter only together
        leaking = [i for i in leaking if unfollowed(i, *rows.gains([i])[i])]
    return {i: suspects[i].reason for i in leaking}


def _suspicion(rows: Rows, i: int) -> _Suspicion | None:
    name, column = rows.names[i], rows.obs[:, i]
    label = "an episode's label" if names.is_episode(name) else None
    named = "a clock or counter" if names.is_clock(name) else label
    if names.is_command(name):
        return None
    if named and _is_date(column):
        return _Suspicion("a clock", ratio=0)
    if named and "=" in name:  # one category of a column of text
        return _Suspicion(named, ratio=0 if np.count_nonzero(np.diff(column)) <= 2 else 0.9)
    for lag in rows.lags:
        if found := _by_steps(column, lag, named is not None):
            return _Suspicion(named or "a clock", ratio=0) if named or _is_date(column) else found
    if named and len(name) > 2:
        return _Suspicion(named)
    sample = np.sort(column[:1000])
    distinct_integers = np.diff(sample).all() and not (sample % 1).any()
    if len(column) > 100 and np.ptp(column) == len(column) - 1 and distinct_integers:
        return _Suspicion("a counter", 0.5, 0.4)  # of rows that were shuffled
    return None


def _by_steps(column: Float[np.ndarray, "N"], lag: int, named: bool) -> _Suspicion | None:
    """It must move one way only, but for restarts."""
    start = np.diff(column[: 4096 * lag : lag])
    if min(np.sum(start > 0), np.sum(start < 0)) > 0.35 * len(start):
        return None  # as most features do, and cheaply
    column = column[::lag]
    steps = np.diff(column)
    if np.sum(steps < 0) > np.sum(steps > 0):
        column, steps = -column, -steps
    forward = steps[steps > 0]
    if not len(forward):
        return None
    tick = np.median(forward)
    restarts = np.flatnonzero(steps < -1.5 * tick)
    slips = np.sum(steps < 0) - len(restarts)  # of a clock with jitter
    if len(restarts) > 0.5 * len(forward) or slips > 0.05 * len(forward):
        return None
    if named:
        return _Suspicion("a clock", ratio=0)
    held = len(forward) + len(restarts) < 0.9 * len(steps)
    even = np.mean(np.abs(forward - tick) <= 0.1 * tick) >= 0.8
    if held and even and len(forward) >= 2 and len(steps) >= _MIN_STEPS:
        # A count that restarts and also pauses is a position on a grid, unless it keeps time.
        pauses = np.diff(np.flatnonzero(steps))
        if not len(restarts) or np.mean(pauses == np.median(pauses)) > 0.8:
            return _Suspicion("a counter")
    if len(forward) < _MIN_STEPS or (held and len(restarts)):
        return None
    if _glides(forward) or (len(restarts) and np.std(column[restarts + 1]) > 3 * tick):
        return None
    if even and not held and tick == 1:
        return _Suspicion("a counter", 0.5, 0.4)
    if even and not held and np.abs(column).min() < 1.5 * tick:  # it counts from 0, or down to it
        return _Suspicion("a clock", 0.03, 0.3)
    return _Suspicion("a clock")


def _glides(steps: Float[np.ndarray, "n"]) -> bool:
    """Whether the pace changes smoothly, as a body's does. A clock's jitter has no memory."""
    pace = np.minimum(steps, np.quantile(steps, 0.9))
    if np.std(pace) < 1e-3 * np.mean(pace):
        return False
    pace = pace - pace.mean()
    return bool(pace[1:] @ pace[:-1] > 0.6 * (pace @ pace))


def _is_date(column: Float[np.ndarray, "N"]) -> bool:
    """Whether it fits Unix time in s to ns, or digits like 20260301 with or without a time."""
    low, high = column.min(), column.max()
    unix = any(0.9e9 * unit < low and high < 2.5e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    return unix or any(1990e4 * unit < low and high < 2100e4 * unit for unit in (1, 1e4, 1e6))
