"""Columns that hold what another column, or the action, holds one step later."""

from collections import Counter

import numpy as np
from jaxtyping import Float

from orcaid_jax.logs.leaks import names
from orcaid_jax.logs.leaks.rows import Rows, standardised

_CANDIDATES, _MIN_CHANGES = 3, 8


def next_rows(rows: Rows) -> dict[int, str]:
    width, found = rows.obs.shape[1], _named(rows) or _mirrored(rows)
    for lag in rows.lags:
        pairs = _shifted(rows, lag)
        found |= {i: j for i, j in pairs.items() if j >= width and _is_next_action(rows, i)}
        pairs = {i: j for i, j in pairs.items() if j < width and not _excused(rows, i, j)}
        found |= {i: j for i, j in pairs.items() if names.is_future(rows.names[i])}
        # In transitions with the newest first, the next state seems a past frame.
        backward = pairs and rows.after[[*pairs.values()]].all() and not rows.after[[*pairs]].any()
        if backward and _starts(rows, pairs, lag) == (True, False):
            found |= {j: i for i, j in pairs.items()}
        elif pairs.keys() - found.keys() and (
            pairs.keys() & found.keys() or _are_outcomes(rows, pairs, lag)
        ):
            found |= pairs
    rows.successors = {i: j for i, j in found.items() if j < width}
    every = rows.names + rows.action_names
    return _changes(rows) | {i: f"the next row of {every[j]}" for i, j in found.items()}


def _changes(rows: Rows) -> dict[int, str]:
    """Columns right of the action that hold the step to another's next row, as models learn it."""
    sample = rows.sample(0, rows.lags[-1])[::8]
    now = rows.obs[sample]
    steps, found = rows.obs[sample + rows.lags[-1]] - now, {}
    for i in rows.kept:
        if rows.after[i] and len(np.unique(now[:, i])) > _MIN_CHANGES:
            near = np.abs(steps - now[:, [i]]) < 0.02 * np.abs(now[:, [i]])
            if (share := near.mean(axis=0) * ~rows.after).max() > 0.7:
                found[i] = f"the step to the next row of {rows.names[share.argmax()]}"
    return found


def _named(rows: Rows) -> dict[int, int]:
    """Such as next_x beside x, which rows in any order show to go together."""
    every, sample = rows.names + rows.action_names, rows.sample()
    present = {names.stem(name): j for j, name in enumerate(every) if not names.is_future(name)}
    pairs = {
        i: present[names.stem(name)]
        for i, name in enumerate(rows.names)
        if names.is_future(name) and names.stem(name) in present and not names.is_command(name)
    }
    table = standardised(_table(rows, sample))
    alike = any(np.mean(table[:, i] * table[:, j]) > 0.7 for i, j in pairs.items())
    return pairs if alike else {}


def _mirrored(rows: Rows) -> dict[int, int]:
    """In shuffled rows, columns right of the action that nearly repeat the state, in its order."""
    sample = rows.sample(0, rows.lags[-1])
    if len(sample) < _MIN_CHANGES or not rows.after.any():
        return {}
    now, soon = rows.obs[sample], rows.obs[sample + rows.lags[-1]]
    spread = now.var(axis=0)
    shuffled = np.mean((soon - now) ** 2, axis=0) > 1.5 * spread
    state = [j for j in rows.kept if shuffled[j] and not rows.after[j]]
    copies = [
        (i, j)
        for i in rows.kept
        if rows.after[i] and not names.is_given(rows.names[i])
        for j in state
        if np.mean((now[:256, i] - now[:256, j]) ** 2) < 0.5 * spread[j]
    ]
    for offset, count in Counter(i - j for i, j in copies).most_common(1):
        if count >= max(2, len(state) / 2):
            # A part of the state that changes fast resembles its next row too little to be found.
            first, *_, last = (i for i, j in copies if i - j == offset)
            ends = np.flatnonzero(rows.after)[0] + offset
            last = ends - 1 if ends <= len(spread) else last
            return {i: i - offset for i in range(first, last + 1) if i - offset in state}
    return {}


def _shifted(rows: Rows, lag: int) -> dict[int, int]:
    """For each feature that is so, the feature or action whose next row it holds."""
    sample = rows.sample(lag, 2 * lag)
    if len(sample) < _MIN_CHANGES:
        return {}
    last, now, soon, later = (_table(rows, sample + k * lag) for k in (-1, 0, 1, 2))
    # One product finds the few columns whose steps are like this one's, a row later.
    likeness = _steps(soon - now).T @ _steps(later - soon)
    np.fill_diagonal(likeness, 0)
    pairs = {}
    for i in rows.kept:
        for j in np.argsort(-likeness[i])[:_CANDIDATES].tolist():
            moves = np.abs(soon[:, j] - now[:, j])
            if likeness[i, j] < 0.3 or np.count_nonzero(moves) < _MIN_CHANGES:
                continue
            tolerance = 0.02 * np.median(moves[moves > 0])  # the two may be rounded differently
            misses, *by_chance = (
                np.mean(np.abs(now[:, i] - other[:, j]) > tolerance)
                for other in (soon, now, last, later)
            )
            if misses < 0.4 * min(by_chance):  # not 0, since the ends of episodes break the match
                pairs[i] = j
                break
    return pairs


def _are_outcomes(rows: Rows, pairs: dict[int, int], lag: int) -> bool:
    """Whether the later columns follow the action, or else the earlier ones are a past frame."""
    later, earlier = list(pairs), list(pairs.values())
    if rows.after[later].all() and not rows.after[earlier].any():
        return True
    starts, padded = _starts(rows, pairs, lag)
    if set(later) & set(earlier) or padded:
        return False
    # The policy saw the frame that tells its action better. If both do alike, the layout decides.
    others, sample = [i for i in rows.kept if i not in later + earlier], rows.sample()
    by_later, by_earlier = (
        np.mean(rows.residuals(others + frame, sample) ** 2) + 1e-9 for frame in (later, earlier)
    )
    if rows.observation:
        return bool(by_later > 2 * by_earlier)
    if min(later) < max(earlier):  # as in x, x_lag
        return bool(starts and by_later > 0.5 * by_earlier)
    return bool(by_later > (0.25 if starts else 0.7) * by_earlier)


def _starts(rows: Rows, pairs: dict[int, int], lag: int) -> tuple[bool, bool]:
    """Whether episodes break the match, and whether the earlier frame is then only padding."""
    now, past = (rows.obs[:100_000, list(frame)[:8]] for frame in (pairs, pairs.values()))
    starts = lag + np.flatnonzero(~np.isclose(now[:-lag], past[lag:], 1e-3, 1e-3).all(axis=1))
    # Where an episode has no past frame yet, zeros or the present one stand in for it.
    padded = (past[starts] == now[starts]).all(axis=1) | ~past[starts].any(axis=1)
    return bool(len(starts)), bool(len(starts) and padded.mean() > 0.9)


def _excused(rows: Rows, i: int, j: int) -> bool:
    """A past frame, a log in reverse order, or a command that the plant meets in one step."""
    later, earlier = rows.names[i], rows.names[j]
    if names.is_future(later) and not names.is_command(later):
        return False
    return names.is_past(earlier) or names.is_future(earlier) or names.is_command(later)


def _is_next_action(rows: Rows, i: int) -> bool:
    """Unless it is an alarm or a command that the action follows a step late."""
    if names.is_future(rows.names[i]) or rows.after[i]:
        return True
    return len(np.unique(rows.obs[rows.sample(), i])) > 2 and not names.is_command(rows.names[i])


def _table(rows: Rows, sample: np.ndarray) -> Float[np.ndarray, "n D"]:
    """The features, and then the actions."""
    return np.asfortranarray(np.hstack([rows.obs[sample], rows.actions[sample]]))


def _steps(steps: Float[np.ndarray, "n D"]) -> Float[np.ndarray, "n D"]:
    """Of unit length, and compressed so that the jumps between episodes do not dominate."""
    roots = np.sign(steps) * np.abs(steps) ** 0.25
    return (roots / (np.linalg.norm(roots, axis=0) + 1e-30)).astype(np.float32)
