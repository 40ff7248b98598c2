"""Where a logged action sits at a limit of its actuator."""

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.spec import Bounds
from orcaid_jax.logs.glitches import without_glitches

_SHARE, _ROWS, _VISITS = 0.01, 5, 5
_HELD = 10  # rows, on average, in a visit
_SAMPLE = 4096


def saturation(
    obs: Float[np.ndarray, "N F"], actions: Float[np.ndarray, "N A"], used: list[int]
) -> Bounds:
    """Each action's least and greatest value if it is clipped there, and otherwise no bound."""
    obs, actions = without_glitches(obs), without_glitches(actions)
    low, high = (
        np.array([a.max() if _clipped(obs, a, used) else np.inf for a in sign * actions.T]) * sign
        for sign in (-1, 1)
    )
    return low, high


def _clipped(
    obs: Float[np.ndarray, "N F"], action: Float[np.ndarray, "N"], used: list[int]
) -> bool:
    """Whether its greatest value is a limit, and no setting that was held or came to rest."""
    top, span = action.max(), np.ptp(action)
    there = action == top
    if there.sum() < max(_SHARE * len(action), _ROWS) or not span:
        return False
    visits = np.sum(there[1:] > there[:-1]) + there[0]
    brief = bool(visits >= _VISITS and there.sum() <= _HELD * visits)
    free = np.flatnonzero(~there & (action > action.min()))
    levels = np.unique(action[free])
    if len(levels) < _ROWS:
        return brief
    # What would the action be on those rows, by the linear law of all the others, or the nearest?
    free, there = (rows[:: len(rows) // _SAMPLE + 1] for rows in (free, np.flatnonzero(there)))
    nearest = free[np.argsort(-action[free])[: max(len(free) // 4, 4 * len(used) + 4)]]

    def overshoot(rows: np.ndarray) -> np.ndarray:
        known, asked = obs[rows][:, used], obs[there][:, used]
        middle, scale, offset = known.mean(axis=0), np.ptp(known, axis=0), action[rows].mean()
        scale[scale == 0] = np.inf
        gains = np.linalg.lstsq((known - middle) / scale, action[rows] - offset, rcond=1e-6)[0]
        return ((asked - middle) / scale @ gains + offset - top) / span

    excess = overshoot(free), overshoot(nearest)
    approached = top - levels[-1] < 0.2 * span
    pushed = any(np.mean(e > 0.01) > 0.7 for e in excess)
    resting = any(np.median(np.abs(e)) < 0.01 for e in excess)
    return bool(pushed or (not resting and (brief or (approached and visits >= _VISITS))))
