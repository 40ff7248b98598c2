"""Whether exactly one rule fires for every input, which an edit of the file can break."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.spec import Spec
from orcaid_jax.rules.minimise import contradicts
from orcaid_jax.rules.simplify import RulesLike
from orcaid_jax.rules.text import assignments
from orcaid_jax.verify.claims import ROUNDING, UNREPLAYED, Outcome
from orcaid_jax.verify.coverage import Coverage
from orcaid_jax.verify.geometry import TIMEOUT, Cell, Geometry
from orcaid_jax.verify.region import Region
from orcaid_jax.verify.replay import Played, Shows, example
from orcaid_jax.verify.scope import Scope, first_clear
from orcaid_jax.verify.solver import Unknown


class Overlap(NamedTuple):
    """Two rules that can fire together.

    Attributes:
        first: The one that acts, numbered from 1.
        second: The other.
        state: [F] A state in which both fire.
    """

    first: int
    second: int
    state: Float[np.ndarray, "F"]


@dataclass
class Audit:
    """What `audit` returns. It is true only if it is proved that there is no fault.

    Attributes:
        spec: The task's `Spec`.
        dead: The rules that never act, numbered from 1.
        gaps: A state [F] from each region in which no rule fires.
        overlaps: Each pair of rules that can fire together.
        doubt: Why these lists may be incomplete, if they may.
        region: The `Coverage`: the states that it is about.
    """

    spec: Spec = field(repr=False)
    dead: list[int] = field(default_factory=list)
    gaps: list[Float[np.ndarray, "F"]] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    doubt: str | None = None
    region: Coverage | None = None

    @property
    def status(self) -> Outcome:
        """One of "proved", "violated" and "unknown"."""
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
        lines = lines or ["proved: no dead rule, gap or overlap"]
        return "\n".join([*lines, f"region: {self.region}"])


def audit(rules: RulesLike, *, timeout: float = TIMEOUT) -> Audit:
    """Look for dead rules, gaps and overlaps among all inputs, also beyond the task's bounds.

    Args:
        rules: Rules, or anything that `ox.simplify` takes.
        timeout: The seconds after which the answer is "unknown".

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> rules = ox.simplify(ox.fit(jax.random.key(0), x, np.abs(x), student))
        >>> ox.verify.audit(rules).status
        'proved'
    """
    geometry = Geometry(rules, timeout)
    scope = Scope(geometry, -np.inf, np.inf)
    found = Audit(geometry.spec, region=scope.asked)
    try:
        attempts, exact = scope.attempts(), geometry.exact()
        found.region, narrowest = attempts[0].coverage, attempts[-1].region
        cells = list(exact.cells(scope.region))
        _record(found, scope, _faults(exact, scope.region, cells), UNREPLAYED)
        if found:
            if covered := first_clear(attempts, _faults):
                found.region = covered
            else:
                _record(found, scope, _faults(geometry, narrowest), ROUNDING)
        _record_dead(found, scope, cells, narrowest)
    except Unknown as error:
        found.doubt = str(error)
    return found


class _Fault(NamedTuple):
    part: Region
    rules: tuple[int, ...]  # the two that overlap, or none in a gap

    def shows(self, played: Played) -> np.ndarray:
        return played.fires[:, self.rules].sum(axis=1) == 2 if self.rules else played.in_gap()


def _faults(geometry: Geometry, region: Region, cells: Iterable[Cell] = ()) -> Iterator[_Fault]:
    """Where there may be a gap or an overlap."""
    for (one, first), (other, second) in itertools.combinations(geometry.clauses, 2):
        if first != second and not contradicts(one | other):
            both = geometry.within(region, one | other)
            if geometry.solver.meet(both):
                yield _Fault(both, (first, second))
    if not geometry.rules.defers:
        gaps = (part for part, rule in cells or geometry.cells(region) if rule is None)
        yield from (_Fault(part, ()) for part in gaps)


def _record(found: Audit, scope: Scope, faults: Iterator[_Fault], doubt: str) -> None:
    for fault in faults:
        numbers = tuple(rule + 1 for rule in fault.rules)
        if any(overlap[:2] == numbers for overlap in found.overlaps):
            continue
        if not (shown := example(scope.geometry, scope.region, fault.part, fault.shows)):
            found.doubt = doubt
        elif numbers:
            found.overlaps.append(Overlap(numbers[0], numbers[1], shown.state))
        else:
            found.gaps.append(shown.state)


def _record_dead(found: Audit, scope: Scope, exact: list[Cell], region: Region) -> None:
    """A rule is alive if it was seen to act, and dead if no rounding could let it."""
    unseen, possible = set(range(len(scope.geometry.rules))), set()
    for part, rule in itertools.chain(exact, scope.geometry.cells(region)):
        possible.add(rule)
        if rule in unseen and example(scope.geometry, scope.region, part, _acts(rule)):
            unseen.remove(rule)
        if not unseen:
            break
    found.dead = [rule + 1 for rule in sorted(unseen - possible)]
    if doubtful := unseen & possible:
        found.doubt = f"rule {min(doubtful) + 1} acts only within rounding of a boundary, if at all"


def _acts(rule: int) -> Shows:
    return lambda played: played.fires[:, rule] & ~played.fires[:, :rule].any(axis=1)
