"""How near a state is to one with another decision."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.heads import Choice, Continuous
from orcaid_jax.core.observations import as_observation
from orcaid_jax.core.settings import as_scalar
from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.simplify import RulesLike
from orcaid_jax.verify.geometry import TIMEOUT, Cell, Geometry, Parts, Side
from orcaid_jax.verify.region import Region, constant
from orcaid_jax.verify.rounding import overflow
from orcaid_jax.verify.scope import Scope
from orcaid_jax.verify.solver import Unknown


class Radius(NamedTuple):
    """How far all features may move at once before the decision changes.

    Attributes:
        radius: In units of `scale`, less what rounding can take. Infinite if it never changes.
        state: [F] A nearest state at which, or just beyond which, it may change, if one was found.
    """

    radius: float
    state: Float[np.ndarray, "F"] | None


def radius(
    rules: RulesLike,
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
        obs: [F] The state.
        tolerance: Ask instead that every continuous action stay within this much of its value.
        scale: [F] or [] The move of each feature that counts as 1. A scale of 0 holds it still.
        timeout: The seconds after which it gives up, and raises `Unknown`.

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> rules = ox.simplify(ox.fit(jax.random.key(0), x, np.abs(x), student))
        >>> round(ox.verify.radius(rules, [0.5], tolerance=0.1).radius, 2)
        0.1
    """
    geometry = Geometry(rules, timeout)
    rules, state = geometry.rules, as_observation(geometry.spec, obs)
    if np.isnan(rules.values(state)).any():
        raise OrcaidError("the rules give no action in this state, so it has no radius")
    differs = rules.spec.head.pick({Continuous: _moves, Choice: _switches})(rules, state, tolerance)
    centre, steps = as_printed(state), geometry.side(scale, "scale")
    if not (np.isfinite(steps).all() and (steps >= 0).all()):
        raise OrcaidError("scale must be finite, and 0 or more")
    moves = (steps > 0) & ~geometry.solver.binary
    if not moves.any():
        return Radius(np.inf, None)
    offsets = np.column_stack([np.eye(len(centre)), -centre])[moves] / steps[moves, None]

    def around(reach: float) -> tuple[np.ndarray, np.ndarray]:
        extent = np.where(moves, reach, 0) * np.where(moves, steps, 1)
        return centre - extent, centre + extent

    def changes(view: Geometry, reach: float) -> Iterator[Region]:
        """Parts, some empty, that cover where the decision is not that of `state`."""
        for cell in view.cells(Region.box(*around(reach))):
            yield from [cell.region] if cell.rule is None else differs(view, cell)

    def nearer(view: Geometry, nearest: Radius) -> Radius:
        for part in changes(view, 1.001 * nearest.radius):
            low, high = around(1.001 * nearest.radius)  # what lies further cannot matter
            part = part._replace(low=np.maximum(low, part.low), high=np.minimum(high, part.high))
            best = solver.meet(part) and solver.maximum(np.vstack([offsets, -offsets]), part)
            if best and -best.bound < nearest.radius:
                nearest = Radius(max(0.0, -float(best.bound)), best.point.astype(np.float32))
        return nearest

    # The exact radius bounds the features, and with them the rounding.
    solver = geometry.solver
    nearest = nearer(geometry.exact(), Radius(np.inf, None))
    if not overflow(geometry.formulas, np.array(around(nearest.radius))):
        raise Unknown("sums can overflow float32 near this state")
    if np.isinf(nearest.radius):
        if not any(map(solver.meet, changes(geometry, np.inf))):
            return nearest
        covered = Scope(geometry, *around(np.inf)).attempts()[-1].coverage
        nearest = Radius(float((covered.high[moves] / steps[moves]).min()), None)
    return nearer(geometry, nearest)


def _switches(rules: RuleSet, state: Array, tolerance: float | None) -> Parts:
    if tolerance is not None:
        raise OrcaidError("a discrete action changes or does not, so it takes no tolerance")
    others = set(range(len(rules.spec.actions))) - {int(rules(state))}
    return lambda view, cell: (part for action in others for part in view.choosing(cell, action))


def _moves(rules: RuleSet, state: Array, tolerance: float | None) -> Parts:
    if tolerance is None:
        rule = int(rules.fires(state).argmax())
        return lambda view, cell: [cell.region] * (cell.rule != rule)
    now, slack = as_printed(rules(state)), float(as_printed(as_scalar("tolerance", tolerance)))

    def beyond(view: Geometry, cell: Cell) -> Iterator[Region]:
        for (action, value), sign in itertools.product(enumerate(now), (1, -1)):
            limit = constant(sign * value + slack, view.heads[0, 0])
            yield from view.beyond(cell, action, sign, limit, strict=True)

    return beyond
