"""The actions that rules take anywhere in a region."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.heads import Choice, Continuous, Head
from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.rules.simplify import RulesLike
from orcaid_jax.rules.text import assignments
from orcaid_jax.verify.claims import DEFERRED
from orcaid_jax.verify.geometry import TIMEOUT, Cell, Geometry, Side
from orcaid_jax.verify.region import Region, constant
from orcaid_jax.verify.replay import Played, example
from orcaid_jax.verify.rounding import LARGEST
from orcaid_jax.verify.scope import Scope
from orcaid_jax.verify.solver import Unknown

_ASK = {Continuous: ("continuous", "action_range"), Choice: ("discrete", "possible_actions")}


def action_range(
    rules: RulesLike,
    low: Side = None,
    high: Side = None,
    *,
    given: str | Sequence[str] = (),
    timeout: float = TIMEOUT,
) -> tuple[Float[np.ndarray, "A"], Float[np.ndarray, "A"]]:
    """The least [A] and the greatest [A] of each action over a box, with float32's rounding.

    Toward an open side, `covered_region` says how far the rounding is accounted for.

    Args:
        rules: Rules, or anything that `ox.simplify` takes.
        low: [F] or [] The least value of each feature. By default, the task's bound.
        high: [F] or [] The greatest value of each feature. By default, the task's bound.
        given: Linear statements about features, such as "x + y <= 1", that cut the box.
        timeout: The seconds after which it gives up.

    Raises:
        Unknown: If the solver failed or the time ran out.
        OrcaidError: If there is a state in the box for which no rule fires.

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> rules = ox.simplify(ox.fit(jax.random.key(0), x, np.abs(x), student))
        >>> np.allclose(ox.verify.action_range(rules, 0.25, 0.5), [[0.25], [0.5]], atol=0.01)
        True
    """
    geometry = geometry_for(Continuous, rules, timeout)
    least, most = geometry.action_bounds
    signs, limits = np.array([[-1], [1]]), np.array([-least, most])
    reach = np.full(limits.shape, -np.inf)
    for view, cells in covering(Scope(geometry, low, high, given)):
        for part, rule in cells:
            for side, action in np.argwhere(reach < limits):
                head = signs[side] * geometry.heads[rule, action]
                reach[side, action] = _highest(view, head, part, reach[side, action])
    reach = np.where(np.abs(reach) < LARGEST, reach, np.copysign(np.inf, reach))
    ends = reach.astype(np.float32)
    ends = np.where(as_printed(ends) < reach, np.nextafter(ends, np.inf), ends)
    lowest, highest = (signs * ends).clip(least, most).astype(np.float32) + 0
    return lowest, highest


def _highest(
    geometry: Geometry, head: Float[np.ndarray, "F+1"], part: Region, known: float
) -> float:
    """The most that a formula comes to in a part, or what is `known` if that is more."""
    _, at_corner = geometry.arithmetic.span(head, part)
    if at_corner <= known or not (best := geometry.solver.maximum(head[None], part)):
        return known
    if np.isinf(best.bound):
        return max(known, at_corner)
    # A little over the band, so that `check` can prove the range.
    band = 1.01 * geometry.arithmetic.band(
        head, constant(best.bound, head), geometry.arithmetic.box(part)
    )
    return max(known, min(at_corner, best.bound - best.noise + band))


def possible_actions(
    rules: RulesLike,
    low: Side = None,
    high: Side = None,
    *,
    given: str | Sequence[str] = (),
    timeout: float = TIMEOUT,
) -> list[str]:
    """The names of the discrete actions that may be taken in a box. See `action_range`.

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.AxisTree(max_depth=1)
        >>> choice = {"discrete": True, "action_names": ["left", "right"]}
        >>> tree = ox.fit(jax.random.key(0), x, np.int32(x > 0), student, **choice)
        >>> ox.verify.possible_actions(tree, 0.5, 1)
        ['right']
    """
    geometry = geometry_for(Choice, rules, timeout)
    views = covering(Scope(geometry, low, high, given))
    return [
        name
        for action, name in enumerate(geometry.spec.action_names)
        if any(any(view.choosing(Cell(*cell), action)) for view, cells in views for cell in cells)
    ]


def geometry_for(kind: type[Head], rules: RulesLike, timeout: float) -> Geometry:
    geometry = Geometry(rules, timeout)
    if not isinstance(head := geometry.spec.head, kind):
        raise OrcaidError("these rules have {} actions; ask for their {}".format(*head.pick(_ASK)))
    return geometry


def covering(scope: Scope) -> list[tuple[Geometry, list[tuple[Region, int]]]]:
    """By arithmetic, the cells whose worst value holds for `covered_region`. A rule must act."""
    geometry, (*wider, narrowest) = scope.geometry, scope.attempts()
    views = [(geometry.exact(), scope.region)] * bool(wider) + [(geometry, narrowest.region)]
    return [
        (view, [(cell.region, _rule(scope, cell)) for cell in view.cells(region)])
        for view, region in views
    ]


def _rule(scope: Scope, cell: Cell) -> int:
    geometry = scope.geometry
    if cell.rule is not None:
        return cell.rule
    if geometry.rules.defers:
        raise Unknown(DEFERRED)
    if gap := example(geometry, scope.region, cell.region, Played.in_gap):
        state = assignments(geometry.spec.feature_names, gap.state)
        raise OrcaidError(f"no rule fires at {state}, so there is no action; close that gap")
    raise Unknown("rounding may leave a state in which no rule fires")
