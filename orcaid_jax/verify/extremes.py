"""The furthest that actions reach and jump, and the nearest that a decision changes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.model import Model
from orcaid_jax.core.run import Run
from orcaid_jax.core.settings import as_scalar
from orcaid_jax.numerics.decimals import as_printed
from orcaid_jax.rules.text import assignments
from orcaid_jax.verify.claims import DEFERRED
from orcaid_jax.verify.geometry import TIMEOUT, Cell, Geometry, Side
from orcaid_jax.verify.region import Region, constant
from orcaid_jax.verify.solver import Unknown


class Jump(NamedTuple):
    """The largest jump of one action.

    Attributes:
        size: In the action's own units. 0 if it never jumps.
        rules: The two rules, numbered from 1: the one with the higher action, and the other.
        state: Where on their boundary it is. None if the jump is 0 or has no bound.
    """

    size: float
    rules: tuple[int, int] | None = None
    state: Float[np.ndarray, "F"] | None = None


class Radius(NamedTuple):
    """How far all features may move at once before the decision changes.

    Attributes:
        radius: In units of `scale`. Infinite if it never changes.
        state: A nearest state at which, or just beyond which, it changes.
    """

    radius: float
    state: Float[np.ndarray, "F"] | None


def action_range(
    rules: Run | Model,
    low: Side = None,
    high: Side = None,
    *,
    given: str | Sequence[str] = (),
    timeout: float = TIMEOUT,
) -> tuple[Float[np.ndarray, "A"], Float[np.ndarray, "A"]]:
    """The least and the greatest of each action over a box, widened by float32's rounding.

    Args:
        rules: Rules, or anything that `ox.simplify` takes.
        low: The least value of each feature. By default, the task's bound.
        high: The greatest value of each feature. By default, the task's bound.
        given: Linear statements about features, such as "x + y <= 1", that cut the box.
        timeout: The seconds after which it gives up.

    Raises:
        Unknown: If the solver failed or the time ran out.
        OrcaidError: If there is a state in the box for which no rule fires.
    """
    geometry = _continuous(rules, timeout)
    least, most = geometry.action_bounds
    signs, limits = np.array([[-1], [1]]), np.array([-least, most])
    reach = np.full(limits.shape, -np.inf)
    for cell in _covering(geometry, geometry.region(low, high, given)):
        for side, action in np.argwhere(reach < limits):
            head = signs[side] * geometry.heads[cell.rule, action]
            if best := geometry.solver.maximum(head[None], cell.region):
                reach[side, action] = max(reach[side, action], best.bound + best.rounding)
    lowest, highest = (signs * reach).clip(least, most).astype(np.float32) + 0
    return lowest, highest


def possible_actions(
    rules: Run | Model,
    low: Side = None,
    high: Side = None,
    *,
    given: str | Sequence[str] = (),
    timeout: float = TIMEOUT,
) -> list[str]:
    """The names of the discrete actions that are taken somewhere in a box. See `action_range`."""
    geometry = Geometry(rules, timeout)
    if not geometry.spec.discrete:
        raise OrcaidError("these rules have continuous actions; ask for their action_range")
    cells = _covering(geometry, geometry.region(low, high, given))
    return [
        name
        for action, name in enumerate(geometry.spec.action_names)
        if any(True for cell in cells for _ in geometry.choosing(cell, action))
    ]


def largest_jumps(
    rules: Run | Model,
    low: Side = None,
    high: Side = None,
    *,
    given: str | Sequence[str] = (),
    timeout: float = TIMEOUT,
) -> dict[str, Jump]:
    """For each action, its largest jump across a boundary within a box. See `action_range`."""
    geometry = _continuous(rules, timeout)
    solver, heads, (least, most) = geometry.solver, geometry.heads, geometry.action_bounds
    region = geometry.region(low, high, given)
    cells = _covering(geometry, region)
    pairs = [pair for pair in itertools.permutations(cells, 2) if pair[0].rule != pair[1].rule]
    touching: dict[frozenset[int], bool] = {}
    jumps = {}
    for action, name in enumerate(geometry.spec.action_names):
        options = []
        for upper, lower in pairs:
            # Where it is positive, the difference of two clipped formulas is the least of these.
            f, g = heads[upper.rule, action], heads[lower.rule, action]
            top, bottom = constant(most[action], f), constant(least[action], f)
            pieces = np.array([f - g, f - bottom, top - g, top - bottom])
            pieces = pieces[np.isfinite(pieces[:, -1])]
            options.append((_highest(pieces, region), pieces, upper, lower))
        jump = Jump(0.0)
        for ceiling, pieces, upper, lower in sorted(options, key=lambda o: -o[0][0]):
            if ceiling.min() <= jump.size * (1 + 1e-9):
                continue
            if (pair := frozenset(map(id, (upper, lower)))) not in touching:
                touching[pair] = solver.meet(upper.region, lower.region)
            best = solver.maximum(pieces, upper.region, lower.region) if touching[pair] else None
            if best and best.bound > jump.size + best.noise:
                state = None if np.isinf(best.bound) else best.point.astype(np.float32)
                jump = Jump(float(best.bound), (upper.rule + 1, lower.rule + 1), state)  # type: ignore[operator]
        jumps[name] = jump
    return jumps


def _highest(rows: Float[np.ndarray, "P F+1"], box: Region) -> Float[np.ndarray, "P"]:
    corners = np.select([rows[:, :-1] > 0, rows[:, :-1] < 0], [box.high, box.low])
    return np.sum(rows[:, :-1] * corners, axis=1) + rows[:, -1]


def radius(
    rules: Run | Model,
    obs: Float[ArrayLike, "F"],
    *,
    tolerance: float | None = None,
    scale: Side = 1.0,
    timeout: float = TIMEOUT,
) -> Radius:
    """The robustness radius: within it, the same rule acts, or the same discrete action is taken.

    The distance is the largest move of any one feature. Binary features stay as they are.

    Args:
        rules: Rules, or anything that `ox.simplify` takes.
        obs: The state.
        tolerance: Ask instead that every continuous action stay within this much of its value.
        scale: The move of each feature that counts as 1. A scale of 0 holds it still.
        timeout: The seconds after which it gives up, and raises `Unknown`.
    """
    geometry = Geometry(rules, timeout)
    rules, state = geometry.rules, geometry.spec.as_observation(obs)
    if np.isnan(rules.values(state)).any():
        raise OrcaidError("the rules give no action in this state, so it has no radius")
    if tolerance is not None and geometry.spec.discrete:
        raise OrcaidError("a discrete action changes or does not, so it takes no tolerance")
    centre, steps = as_printed(state), geometry.side(scale, "scale")
    if not (np.isfinite(steps).all() and (steps >= 0).all()):
        raise OrcaidError("scale must be finite, and 0 or more")
    moves = (steps > 0) & ~geometry.solver.binary
    if not moves.any():
        return Radius(np.inf, None)
    offsets = np.column_stack([np.eye(len(centre)), -centre])[moves] / steps[moves, None]
    around = Region.box(np.where(moves, -np.inf, centre), np.where(moves, np.inf, centre))
    found = (
        geometry.solver.maximum(np.vstack([offsets, -offsets]), part)
        for part in _changes(geometry, around, state, tolerance)
    )
    nearest = max(filter(None, found), key=lambda optimum: optimum.bound, default=None)
    if nearest is None:
        return Radius(np.inf, None)
    return Radius(max(0.0, -float(nearest.bound)), nearest.point.astype(np.float32))


def _changes(
    geometry: Geometry, region: Region, state: Float[ArrayLike, "F"], tolerance: float | None
) -> Iterator[Region]:
    """Parts that cover where the decision is not that of `state`. None is empty."""
    rule, now = int(geometry.rules.fires(state).argmax()), np.asarray(geometry.rules(state))
    slack = None if tolerance is None else float(as_printed(as_scalar("tolerance", tolerance)))
    for cell in geometry.cells(region):
        if cell.rule is not None and geometry.spec.discrete:
            for action in set(range(len(geometry.spec.actions))) - {int(now)}:
                yield from geometry.choosing(cell, action)
        elif cell.rule is not None and slack is not None:
            for (action, value), sign in itertools.product(enumerate(as_printed(now)), (1, -1)):
                limit = constant(sign * value + slack, geometry.heads[0, 0])
                parts = geometry.beyond(cell, action, sign, limit, strict=True)
                yield from filter(geometry.solver.meet, parts)
        elif cell.rule != rule:
            yield cell.region


def _continuous(rules: Run | Model, timeout: float) -> Geometry:
    geometry = Geometry(rules, timeout)
    if geometry.spec.discrete:
        raise OrcaidError("these rules have discrete actions; ask for their possible_actions")
    return geometry


def _covering(geometry: Geometry, region: Region) -> list[Cell]:
    cells = list(geometry.cells(region))
    for cell in cells:
        if cell.rule is None and geometry.rules.defers:
            raise Unknown(DEFERRED)
        if cell.rule is None:
            state = assignments(geometry.spec.feature_names, geometry.solver.witness(cell.region))
            raise OrcaidError(f"no rule fires at {state}, so there is no action; close that gap")
    return cells
