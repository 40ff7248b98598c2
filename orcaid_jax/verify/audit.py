"""Whether exactly one rule fires for every input, which an edit of the file can break."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.model import Model
from orcaid_jax.core.run import Run
from orcaid_jax.core.spec import Spec
from orcaid_jax.rules.minimise import contradicts
from orcaid_jax.rules.text import assignments
from orcaid_jax.verify.claims import UNREPLAYED, Outcome
from orcaid_jax.verify.geometry import TIMEOUT, Geometry
from orcaid_jax.verify.region import Region
from orcaid_jax.verify.rounding import seam
from orcaid_jax.verify.solver import Unknown


class Overlap(NamedTuple):
    """Two rules, numbered from 1, and a state in which both fire. The first one acts."""

    first: int
    second: int
    state: Float[np.ndarray, "F"]


@dataclass
class Audit:
    """What `audit` returns. It is true only if it is proved that there is no fault.

    Attributes:
        dead: The rules that never act, numbered from 1.
        gaps: A state from each region in which no rule fires.
        overlaps: Each pair of rules that can fire together.
        doubt: Why these lists may be incomplete, if they may.
    """

    spec: Spec = field(repr=False)
    dead: list[int] = field(default_factory=list)
    gaps: list[Float[np.ndarray, "F"]] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    doubt: str | None = None

    @property
    def status(self) -> Outcome:
        if self.dead or self.gaps or self.overlaps:
            return "violated"
        return "unknown" if self.doubt else "proved"

    def __bool__(self) -> bool:
        return self.status == "proved"

    def __str__(self) -> str:
        names = self.spec.feature_names
        lines = [f"rule {rule} never acts" for rule in self.dead]
        lines += [f"no rule fires at {assignments(names, state)}" for state in self.gaps]
        lines += [
            f"rules {first} and {second} both fire at {assignments(names, state)}"
            for first, second, state in self.overlaps
        ]
        lines = [f"violated: {line}" for line in lines]
        lines += [f"unknown: {self.doubt}"] * bool(self.doubt)
        return "\n".join(lines) or "proved: no dead rule, gap or overlap"


def audit(rules: Run | Model, *, timeout: float = TIMEOUT) -> Audit:
    """Look for dead rules, gaps and overlaps among all inputs, also beyond the task's bounds.

    Args:
        rules: Rules, or anything that `ox.simplify` takes.
        timeout: The seconds after which the answer is "unknown".
    """
    geometry = Geometry(rules, timeout)
    rules, found = geometry.rules, Audit(geometry.spec)

    def example(region: Region, shows: Callable[[np.ndarray], bool]) -> np.ndarray | None:
        if (point := geometry.solver.witness(region)) is None:
            return None
        state = geometry.replayed(region, lambda obs: shows(np.asarray(rules.fires(obs))), point)
        found.doubt = UNREPLAYED if state is None else found.doubt
        return state

    try:
        everywhere = geometry.region(-np.inf, np.inf)
        cells = list(geometry.cells(everywhere))
        acting = {cell.rule for cell in cells}
        found.dead = [rule + 1 for rule in range(len(rules)) if rule not in acting]
        for cell in cells:
            if cell.rule is None and not rules.defers:
                state = example(cell.region, lambda fires: not fires.any())
                found.gaps += [] if state is None else [state]

        pairs: set[tuple[int, int]] = set()
        for (one, first), (other, second) in itertools.combinations(geometry.clauses, 2):
            if first == second or (first, second) in pairs or contradicts(one | other):
                continue
            both = geometry.within(everywhere, one | other)
            state = example(both, lambda fires, pair=[first, second]: fires[pair].all())  # type: ignore[misc]
            if state is not None:
                pairs.add((first, second))
                found.overlaps.append(Overlap(first + 1, second + 1, state))

        if not (found.gaps or rules.defers):
            inner = np.array([geometry.solver.witness(cell.region) for cell in cells])
            state = seam(rules, inner, geometry.solver.units * ~geometry.solver.binary)
            found.gaps += [] if state is None else [state]
    except Unknown as error:
        found.doubt = str(error)
    return found
