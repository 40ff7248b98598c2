"""Proof or counterexample, for a claim about the action in a region."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.model import NO_ACTION, Model
from orcaid_jax.core.run import Run
from orcaid_jax.numerics.decimals import as_printed
from orcaid_jax.rules.text import assignments, decision
from orcaid_jax.verify.geometry import TIMEOUT, Cell, Geometry, Side
from orcaid_jax.verify.region import Region
from orcaid_jax.verify.solver import Unknown
from orcaid_jax.verify.statements import Inequality, allowed_actions, inequalities

Outcome = Literal["proved", "violated", "unknown"]
DEFERRED = "the teacher acts in part of the region"
UNREPLAYED = "it fails in exact arithmetic, but too narrowly to replay in float32"

# The parts of a cell where a claim fails, and the test of whether an action in a state breaks it.
_Breaches = Callable[[Cell], Iterator[Region]]
_Breaks = Callable[[np.ndarray, np.ndarray], bool]


@dataclass(frozen=True)
class Verdict:
    """What `check` returns. It is true only if the claim is proved.

    Attributes:
        status: "proved", "violated" or "unknown".
        reason: The counterexample in words, or why there is no answer.
        state: The counterexample.
        action: What the rules themselves returned for it.
    """

    status: Outcome
    reason: str = ""
    state: Float[np.ndarray, "F"] | None = None
    action: np.ndarray | None = None

    def __bool__(self) -> bool:
        return self.status == "proved"

    def __str__(self) -> str:
        return self.status + f": {self.reason}" * bool(self.reason)


def check(
    rules: Run | Model,
    claim: str,
    *,
    given: str | Sequence[str] = (),
    low: Side = None,
    high: Side = None,
    timeout: float = TIMEOUT,
) -> Verdict:
    """Prove that the action obeys a bound throughout a region, or find a state where it does not.

    Args:
        rules: Rules, or anything that `ox.simplify` takes.
        claim: Such as "torque <= 0" or "-1 <= torque <= 2 * speed". For discrete actions, such as
            "action != left" or "action in [left, stop]".
        given: Linear statements about features, such as "speed > 1", that all hold in the region.
        low: The least value of each feature. By default, the task's bound.
        high: The greatest value of each feature. By default, the task's bound.
        timeout: The seconds after which the answer is "unknown".
    """
    geometry, doubt = Geometry(rules, timeout), None
    rules, spec = geometry.rules, geometry.spec
    breaches, breaks = (_on_choices if spec.discrete else _on_bounds)(geometry, claim)

    def shows(state: np.ndarray) -> bool:
        return breaks(as_printed(state), np.asarray(rules(state)))

    try:
        region = geometry.region(low, high, given)
        for cell in geometry.cells(region):
            if cell.rule is None and rules.defers:
                doubt = DEFERRED
                continue
            for part in [cell.region] if cell.rule is None else breaches(cell):
                if (point := geometry.solver.witness(part)) is None:
                    continue
                if (state := geometry.replayed(region, shows, point)) is not None:
                    action = np.asarray(rules(state))
                    where = assignments(spec.feature_names, state)
                    return Verdict(
                        "violated", f"{decision(spec, action)} at {where}", state, action
                    )
                doubt = UNREPLAYED
    except Unknown as error:
        doubt = str(error)
    return Verdict("proved") if doubt is None else Verdict("unknown", doubt)


def _on_bounds(geometry: Geometry, claim: str) -> tuple[_Breaches, _Breaks]:
    spec = geometry.spec
    bounds, actions = inequalities(claim, spec.action_names + spec.feature_names), len(spec.actions)
    if any(np.count_nonzero(row[:actions]) != 1 for row, _ in bounds):
        raise OrcaidError(
            f"each comparison in {claim!r} must name exactly one action, such as "
            f"{spec.action_names[0]!r}; what holds of the features is given apart"
        )

    def breaches(cell: Cell) -> Iterator[Region]:
        for row, strict in bounds:
            (action,) = np.flatnonzero(row[:actions]).tolist()
            limit = row[actions:] / abs(row[action])
            yield from geometry.beyond(cell, action, -np.sign(row[action]), limit, not strict)

    def breaks(state: np.ndarray, action: np.ndarray) -> bool:
        point = np.append(as_printed(action), state)
        return not all(_holds(bound, point) for bound in bounds)

    return breaches, breaks


def _holds(inequality: Inequality, point: np.ndarray) -> bool:
    return Region.box(point, point).where(*inequality).contains(point)


def _on_choices(geometry: Geometry, claim: str) -> tuple[_Breaches, _Breaks]:
    names = geometry.spec.action_names
    allowed = allowed_actions(claim, names)

    def breaches(cell: Cell) -> Iterator[Region]:
        for action in sorted(set(range(len(names))) - allowed):
            yield from geometry.choosing(cell, action)

    def breaks(state: np.ndarray, action: np.ndarray) -> bool:
        has_choice = action != NO_ACTION or geometry.spec.legal(state).any()
        return bool(has_choice) and int(action) not in allowed

    return breaches, breaks
