"""Boolean minimisation that changes no action, for any input (ORCAID section 4.4).

Quine-McCluskey is exponential in the number of conditions, and knows no geometry. Here each
leaf's clause sheds every condition that it can without reaching another rule's leaves, and then
the clauses that others cover are dropped.
"""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.optimize import linprog

Literal = tuple[int, bool]  # a condition, and whether it holds
Clause = frozenset[Literal]

# Half-spaces must miss each other by this much, relatively, to count as disjoint in float32.
_GAP = 1e-5
_OPTIMAL = 0


def minimise(
    leaves: list[tuple[Clause, int]],
    weights: Float[np.ndarray, "C F"],
    thresholds: Float[np.ndarray, "C"],
) -> list[tuple[Clause, int]]:
    """Fewer and shorter (clause, rule) pairs, from pairs that partition the whole space."""
    is_empty = emptiness(weights, thresholds)
    leaves = [(clause, rule) for clause, rule in leaves if not is_empty(clause)]
    minimal = []
    for rule in dict.fromkeys(rule for _, rule in leaves):
        own = [clause for clause, owner in leaves if owner == rule]
        others = [clause for clause, owner in leaves if owner != rule]
        widened = dict.fromkeys(_widen(clause, others, is_empty) for clause in own)
        minimal += [(clause, rule) for clause in _cover(list(widened), own, is_empty)]
    return minimal


def emptiness(
    weights: Float[np.ndarray, "C F"], thresholds: Float[np.ndarray, "C"]
) -> Callable[[Clause], bool]:
    """The test of whether no point meets a clause on these conditions."""
    planes = np.column_stack([weights, thresholds]).astype(float)
    planes[:, :-1] *= natural_units(planes)
    planes /= np.abs(planes).max(axis=1, keepdims=True, initial=1e-300)
    return functools.cache(functools.partial(_is_empty, planes[:, :-1], planes[:, -1]))


def _widen(clause: Clause, others: list[Clause], is_empty: Callable[[Clause], bool]) -> Clause:
    # Deep conditions first: few clauses share them, so the condition itself may go.
    for literal in sorted(clause, reverse=True):
        if all(is_empty((clause - {literal}) | other) for other in others):
            clause -= {literal}
    return clause


def _cover(
    clauses: list[Clause], leaves: list[Clause], is_empty: Callable[[Clause], bool]
) -> list[Clause]:
    """Drop each clause without which every leaf still lies inside some clause."""

    def contains(clause: Clause, leaf: Clause) -> bool:
        outside = (leaf | {(condition, not holds)} for condition, holds in clause)
        return not contradicts(clause | leaf) and all(map(is_empty, outside))

    for clause in sorted(clauses, key=len, reverse=True):
        rest = [other for other in clauses if other != clause]
        if all(any(contains(other, leaf) for other in rest) for leaf in leaves):
            clauses = rest
    return clauses


def contradicts(clause: Clause) -> bool:
    return any((condition, not holds) in clause for condition, holds in clause)


def natural_units(planes: Float[np.ndarray, "C F+1"]) -> Float[np.ndarray, "F"]:
    """Units of the features in which each plane's numbers are alike, as solvers assume.

    This is Curtis and Reid's scaling: least squares on the logarithms of the non-zero numbers.
    """
    used = planes != 0
    logs = np.log(np.abs(np.where(used, planes, 1), dtype=float))
    shares = used / np.maximum(used.sum(axis=1, keepdims=True), 1)
    normal = np.diag(used.sum(axis=0)) - shares.T @ used
    scales = np.linalg.lstsq(normal, shares.T @ logs.sum(axis=1) - logs.sum(axis=0), rcond=1e-10)[0]
    return np.exp(scales[:-1] - scales[-1])


def _is_empty(weights: np.ndarray, thresholds: np.ndarray, clause: Clause) -> bool:
    """True only if no point at all meets the clause. A doubt, or a solver failure, is False."""
    if contradicts(clause):
        return True
    conditions = [condition for condition, _ in sorted(clause)]
    signs = np.array([1.0 if holds else -1.0 for _, holds in sorted(clause)])
    normals, limits = weights[conditions] * signs[:, None], thresholds[conditions] * signs
    if (np.count_nonzero(normals, axis=1) == 1).all():  # an axis tree's, which need no solver
        ends = limits / np.abs(normals).sum(axis=1)
        opposed = np.sign(normals) @ np.sign(normals).T < 0
        crossed = ends + ends[:, None] < -_GAP * (np.abs(ends) + np.abs(ends[:, None]))
        return bool(np.any(opposed & crossed))
    if np.linalg.matrix_rank(normals) == len(clause):
        return False
    # By Farkas' lemma, the clause is empty if some mix of its inequalities reads 0 <= negative.
    mixes_to_zero = np.vstack([normals.T, np.ones(len(clause))])
    mix = linprog(limits, A_eq=mixes_to_zero, b_eq=np.eye(len(mixes_to_zero))[-1])
    if mix.status != _OPTIMAL:
        return False
    cancels = np.abs(mix.x @ normals) <= 1e-10 * (mix.x @ np.abs(normals))
    return bool(cancels.all() and mix.fun < -_GAP * (mix.x @ np.abs(limits)))
