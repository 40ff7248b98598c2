"""Rewards, returns and the flags that end an episode."""

import itertools

import numpy as np
from jaxtyping import Float

from orcaid_jax.logs.leaks import names
from orcaid_jax.logs.leaks.rows import Rows, standardised, unexplained

_REWARD, _END = "a reward or return", "the end of an episode"
_MAX_CHECKED = 32  # features, in the searches that fit each one to the others


def named_outcomes(rows: Rows) -> dict[int, str]:
    found = {}
    for i, name in enumerate(rows.names):
        if names.is_reward(name) or (names.is_score(name) and rows.after[i]):
            found[i] = _REWARD
        elif names.is_end(name) and np.isin(rows.obs[:, i], (0, 1)).all():
            found[i] = _END
    return found


def rewards(rows: Rows) -> dict[int, str]:
    found = dict.fromkeys(_costs(rows), _REWARD)
    # A transition is written as state, action, what came of it, and next state.
    last = max(rows.successors, default=0)
    ordered = last and rows.after[last] and not rows.after[list(rows.successors.values())].any()
    for i in rows.kept:
        if not rows.after[i] or i in rows.successors.values() or names.is_given(rows.names[i]):
            continue
        if i < last:
            found.setdefault(i, "logged between the action and the next state")
        elif ordered and "=" not in rows.names[i] and np.isin(rows.obs[:, i], (0, 1)).all():
            found.setdefault(i, "a flag logged after the next state")
    known = [i for i, reason in (rows.leaks | found).items() if reason == _REWARD][:8]
    sample = rows.sample(1, 1)
    sums = [
        i for i in rows.kept if any(_sums(rows.obs[:, i], rows.obs[:, j], sample) for j in known)
    ]
    return found | dict.fromkeys(sums, _REWARD)


def end_flags(rows: Rows) -> dict[int, str]:
    """Flags after which the state jumps, as at a reset, unless the action answers them."""
    lag = rows.lags[-1]
    sample = rows.sample(0, lag)
    graded = [i for i in sorted(rows.varying) if len(np.unique(rows.obs[sample, i])) > 2]
    if len(sample) < 50 or not graded:
        return {}
    raised = {}
    for i in set(rows.kept) - set(graded):
        rare = rows.obs[:, i] != np.median(rows.obs[sample, i])
        marked, usual = np.flatnonzero(rare[:-lag])[:256], sample[~rare[sample]]
        brief = len(marked) and rare.mean() <= 0.25 and rare[marked + lag].mean() <= 0.2
        if brief and _jumps(rows, graded[:_MAX_CHECKED], marked, usual[:: len(usual) // 512 + 1]):
            raised[i] = marked
    if not raised:
        return {}
    chosen = np.union1d(sample, np.concatenate(list(raised.values()))[:4096])
    left = rows.residuals([i for i in rows.kept if i not in raised], chosen)
    spread = np.maximum(left.std(axis=0), 0.1)

    def answered(marked: np.ndarray) -> bool:
        there = left[np.isin(chosen, marked)]
        count = len(there)
        return not count or (abs(there.mean(axis=0)) > spread * (0.5 + 3 / count**0.5)).any()

    return {i: _END for i, marked in raised.items() if not answered(marked)}


def _jumps(rows: Rows, columns: list[int], marked: np.ndarray, usual: np.ndarray) -> bool:
    """Whether the steps from the marked rows defy the linear law that the usual ones follow."""
    both, count = np.r_[usual, marked], len(usual)
    now, then = (rows.obs[np.ix_(both + ahead, columns)] for ahead in (0, rows.lags[-1]))
    terms = np.column_stack([standardised(now), rows.targets(both), np.ones(len(both))])
    if count < 4 * terms.shape[1]:
        return False
    steps = standardised(then - now)
    error = np.abs(steps - terms @ np.linalg.lstsq(terms[:count], steps[:count], rcond=1e-6)[0])
    # Not the greatest error, since another flag may end other episodes.
    surprise = (error / (np.quantile(error[:count], 0.9, axis=0) + 1e-6)).max(axis=1)
    limit = (1 + 2 / len(marked) ** 0.5) * np.quantile(surprise[:count], 0.9)
    return bool(np.median(surprise[count:]) > limit)


def _costs(rows: Rows) -> list[int]:
    """Features that the size of the action or of the next state explains, whatever its sign.

    The action follows from a real feature, so that feature could be told from the action too, but
    only with the action's sign.
    """
    sample, kept = rows.sample(), rows.kept
    obs = rows.obs[sample]
    outcomes = np.hstack([rows.actions[sample], obs[:, list(rows.successors)[:_MAX_CHECKED]]])
    signed = outcomes[:, [_hides_sign(column) for column in outcomes.T]]
    if not signed.size:
        return []
    sizes, found = standardised(np.hstack([signed**2, np.abs(signed)])), []
    # Outcomes tend to come last.
    for i in [i for i in kept if i not in rows.successors.values()][-_MAX_CHECKED:]:
        others = obs[:, [j for j in kept if j != i][:_MAX_CHECKED]]
        pairs = list(itertools.permutations(others.T[:8], 2))
        products = [a * b for a, b in itertools.combinations(others.T[:8], 2)]
        # An angle is observed as its cosine and sine.
        products += [np.arctan2(a, b) ** 2 for a, b in pairs if np.allclose(a**2 + b**2, 1, 1e-3)]
        terms = standardised(np.column_stack([others, others**2, np.abs(others), *products]))
        if len(sample) < 4 * (terms.shape[1] + sizes.shape[1]) or len(np.unique(obs[:, i])) <= 10:
            continue
        left = unexplained(terms, np.hstack([standardised(obs[:, i : i + 1]), sizes]))
        without = np.mean(left[:, 0] ** 2)
        within = np.mean(unexplained(left[:, 1:], left[:, :1]) ** 2)
        # A magnitude that the action follows grows with the action's size, and a reward falls.
        falls = left[:, 0] @ left[:, 1:].sum(axis=1) < 0
        if without > 1e-10 and within < 0.02 * without and (falls or rows.after[i]):
            found.append(i)
    return found


def _hides_sign(column: Float[np.ndarray, "n"]) -> bool:
    """Whether it takes many values, and their size leaves much of them unknown."""
    sizes = standardised(np.column_stack([column**2, np.abs(column)]))
    left = unexplained(sizes, standardised(column[:, None]))
    return len(np.unique(column)) > 10 and bool(np.mean(left**2) > 0.3)


def _sums(
    column: Float[np.ndarray, "N"], reward: Float[np.ndarray, "N"], sample: np.ndarray
) -> bool:
    """Whether it adds up the rewards so far, or those to come with some discount."""
    # Where the reward is steady, any slow column passes for its sum.
    sampled = reward[sample]
    sample = sample[np.abs(sampled - np.median(sampled)) > 0.1 * np.std(sampled)]
    for neighbour in (column[sample - 1], column[sample + 1]):
        if np.count_nonzero(neighbour) >= 8:
            rest = column[sample] - reward[sample]
            discount = np.median(rest[neighbour != 0] / neighbour[neighbour != 0])
            exact = np.abs(rest - discount * neighbour) < 0.002 * np.std(reward[sample])
            moves = column[sample] != neighbour  # any held value is a discounted sum of another
            if 0.5 < discount < 1.001 and np.mean(exact & moves) > 0.7:
                return True
    return False
