"""The baseline: ORCAID's Algorithm 1 in float64 NumPy and SciPy.

A candidate costs one gather and one symmetric product over its smaller side. The other side is
the total minus that, and all candidates of a batch share one call to the solver.
"""

import numpy as np
from scipy.optimize import differential_evolution

PROPOSALS, POPULATION, GENERATIONS = 512, 48, 40
TOLERANCE = 0.005  # of backward elimination, as in ox.ObliqueTree


def fit(rng, x, y, depth, min_samples):
    """A function from states to actions."""
    if depth == 0 or len(x) < 2 * min_samples:
        return fit_leaf(x, y)
    normal, threshold = find_split(rng, x, y, min_samples)
    left = x @ normal <= threshold
    if min(left.sum(), (~left).sum()) < min_samples:
        return fit_leaf(x, y)
    children = [fit(rng, x[side], y[side], depth - 1, min_samples) for side in (left, ~left)]

    def act(states):
        goes_left = states @ normal <= threshold
        actions = np.empty((len(states), y.shape[1]))
        for side, child in zip((goes_left, ~goes_left), children, strict=True):
            actions[side] = child(states[side])
        return actions

    return act


def find_split(rng, x, y, min_samples):
    mean = x.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(x.T))
    axes = axes[:, variances > 1e-12 * variances.max()]
    projected = (x - mean) @ axes
    low, span = projected.min(axis=0), np.ptp(projected, axis=0)
    points = (projected - low) / span
    rows = np.column_stack([np.ones(len(x)), points, y])
    total, inputs = rows.T @ rows, 1 + points.shape[1]

    def losses(normals):
        left = normals @ points.T <= -1
        counts = left.sum(axis=1)
        allowed = np.minimum(counts, len(x) - counts) >= min_samples
        sides = np.empty((allowed.sum(), *total.shape))
        for side, mask, count in zip(sides, left[allowed], counts[allowed], strict=True):
            smaller = rows.compress(mask if 2 * count < len(x) else ~mask, axis=0)
            np.matmul(smaller.T, smaller, out=side)
        sides = np.stack([sides, total - sides])
        gram, cross = sides[..., :inputs, :inputs], sides[..., :inputs, inputs:]
        explained = np.linalg.solve(gram + 1e-9 * np.eye(inputs), cross) * cross
        errors = np.full(len(normals), np.inf)
        errors[allowed] = np.trace(total[inputs:, inputs:]) - explained.sum(axis=(0, 2, 3))
        return errors / y.size

    drawn = [rng.choice(len(x), points.shape[1], replace=False) for _ in range(PROPOSALS)]
    proposals = np.linalg.solve(points[drawn], -np.ones((PROPOSALS, points.shape[1], 1)))[..., 0]
    population = proposals[np.argsort(losses(proposals))[:POPULATION]]
    reach = 2 * np.abs(population).max()
    best = differential_evolution(
        lambda normals: losses(normals.T),
        [(-reach, reach)] * points.shape[1],
        init=population,
        maxiter=GENERATIONS,
        tol=0,
        polish=False,
        vectorized=True,
        updating="deferred",
        rng=rng,
    ).x
    normal = axes @ (best / span)
    return normal, -1 + normal @ mean + best @ (low / span)


def fit_leaf(x, y):
    centred, offsets = x - x.mean(axis=0), y.mean(axis=0)
    gram, cross = centred.T @ centred + 1e-9 * np.eye(x.shape[1]), centred.T @ (y - offsets)
    gains = np.zeros((x.shape[1], y.shape[1]))
    for action in range(y.shape[1]):
        kept, limit = np.arange(x.shape[1]), None
        while len(kept):
            inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
            beta = inverse @ cross[kept, action]
            if limit is None:
                limit = TOLERANCE * (len(x) * y[:, action].var() - beta @ cross[kept, action])
            rise = beta**2 / np.diag(inverse)
            if rise.min() > limit:
                gains[kept, action] = beta
                break
            kept = np.delete(kept, rise.argmin())
    offsets = offsets - x.mean(axis=0) @ gains
    return lambda states: states @ gains + offsets
