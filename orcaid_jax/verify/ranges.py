"""The actions that rules take anywhere in a region."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.model import Model
from orcaid_jax.core.run import Run
from orcaid_jax.rules.text import assignments
from orcaid_jax.verify.claims import DEFERRED
from orcaid_jax.verify.geometry import TIMEOUT, Cell, Geometry, Side
from orcaid_jax.verify.region import Region
from orcaid_jax.verify.solver import Unknown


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
    geometry = continuous(rules, timeout)
    least, most = geometry.action_bounds
    signs, limits = np.array([[-1], [1]]), np.array([-least, most])
    reach = np.full(limits.shape, -np.inf)
    for part, rule in covering(geometry, geometry.region(low, high, given)):
        for side, action in np.argwhere(reach < limits):
            head = signs[side] * geometry.heads[rule, action]
            if best := geometry.solver.maximum(head[None], part):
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
    cells = covering(geometry, geometry.region(low, high, given))
    return [
        name
        for action, name in enumerate(geometry.spec.action_names)
        if any(True for cell in cells for _ in geometry.choosing(Cell(*cell), action))
    ]


def continuous(rules: Run | Model, timeout: float) -> Geometry:
    geometry = Geometry(rules, timeout)
    if geometry.spec.discrete:
        raise OrcaidError("these rules have discrete actions; ask for their possible_actions")
    return geometry


def covering(geometry: Geometry, region: Region) -> list[tuple[Region, int]]:
    """The cells of a region in which some rule always acts."""
    cells = []
    for cell in geometry.cells(region):
        if cell.rule is None and geometry.rules.defers:
            raise Unknown(DEFERRED)
        if cell.rule is None:
            state = assignments(geometry.spec.feature_names, geometry.solver.witness(cell.region))
            raise OrcaidError(f"no rule fires at {state}, so there is no action; close that gap")
        cells.append((cell.region, cell.rule))
    return cells
