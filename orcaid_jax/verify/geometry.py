"""Rules as regions: where each can act, and what it can do there, however float32 rounds."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.settings import as_scalar
from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.rules.minimise import Clause, natural_units
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.simplify import RulesLike, simplify
from orcaid_jax.verify.region import Region, constant
from orcaid_jax.verify.rounding import Exact, Float32
from orcaid_jax.verify.solver import Solver

TIMEOUT = 60.0
_CELLS_PER_CLAUSE = 6
Side = ArrayLike | Sequence[float] | None


class Cell(NamedTuple):
    """A region that is not empty, in which one rule, or none, may act."""

    region: Region
    rule: int | None


# Parts of a cell, some empty, that cover where something may happen.
Parts = Callable[["Geometry", Cell], Iterable[Region]]


class Geometry:
    def __init__(self, rules: RulesLike, timeout: float) -> None:
        self.rules: RuleSet = simplify(rules)
        self.spec, numbers = self.rules.spec, jax.device_get(self.rules)
        self.conditions = as_printed(np.column_stack([-numbers.weights, numbers.thresholds]))
        self.heads = as_printed(np.dstack([numbers.gains, numbers.offsets]))
        self.formulas = np.vstack([self.conditions, *self.heads])
        self.action_bounds = as_printed(self.spec.action_bounds)
        self.clauses = [
            (frozenset(clause), rule)
            for rule in range(len(numbers))
            for clause in numbers.literals(rule)
        ]
        binary = np.array([feature.binary for feature in self.spec.features])
        binary[self.spec.observed :] = True
        units = natural_units(self.formulas)
        deadline = time.monotonic() + float(as_scalar("timeout", timeout))
        self.solver = Solver(np.where(binary, 1, units), binary, deadline)
        self.arithmetic = Float32(binary, self.solver.units)
        self.most_cells = np.inf

    def exact(self) -> "Geometry":
        """The same rules, if nothing rounded."""
        exact = copy.copy(self)
        exact.arithmetic = Exact(*self.arithmetic)
        return exact

    def capped(self) -> "Geometry":
        """For a region so wide that rounding may let conditions combine in a great many ways."""
        capped = copy.copy(self)
        capped.most_cells = _CELLS_PER_CLAUSE * len(self.clauses)
        return capped

    def side(self, given: Side, name: str) -> Float[np.ndarray, "F"]:
        """One number for each feature, as float32 sees it."""
        count = len(self.spec.features)
        try:
            with np.errstate(over="ignore"):
                side = as_printed(np.broadcast_to(np.asarray(given, np.float32), count))
        except (TypeError, ValueError) as error:
            raise OrcaidError(
                f"{name} must be one number, or one for each of {count} features"
            ) from error
        if np.isnan(side).any():
            raise OrcaidError(f"{name} holds a NaN")
        return side

    def within(self, region: Region, clause: Clause) -> Region:
        for condition, holds in sorted(clause):
            limit = constant(self.conditions[condition, -1], self.conditions[condition])
            total = limit - self.conditions[condition]
            above, below = (limit, total) if holds else (total, limit)
            region = self.arithmetic.where(region, above, below, strict=not holds)
        return region

    def cells(self, region: Region) -> Iterator[Cell]:
        """A cover of the region, by the first rule to fire. They overlap where rounding decides."""
        waiting, met, count = [(region, self.clauses)], None, 0
        while waiting:
            region, clauses = waiting.pop()
            if region is not met and not self.solver.meet(region):
                continue
            met = region
            certain = next((rule for clause, rule in clauses if not clause), None)
            earlier = [(c, rule) for c, rule in clauses if certain is None or rule < certain]
            if not earlier:
                # Past the limit, nothing is ruled out, not even a gap.
                yield Cell(region, certain if (count := count + 1) <= self.most_cells else None)
                continue
            uses = Counter(condition for clause, _ in earlier for condition, _ in clause)
            condition = max(sorted(uses), key=uses.__getitem__)
            if halves := self._by_flag(region, condition):
                waiting += [(half, clauses) for half in halves]
                continue
            for holds in False, True:
                rest = [
                    (clause - {(condition, holds)}, rule)
                    for clause, rule in clauses
                    if (condition, not holds) not in clause
                ]
                waiting.append((self.within(region, frozenset([(condition, holds)])), rest))

    def _by_flag(self, region: Region, condition: int) -> list[Region]:
        """Halves that keep a flag's 0 apart, since its sum with one other term is exact there."""
        row = self.conditions[condition]
        if np.count_nonzero(row[:-1]) != 2 or not self.arithmetic.spread(row).any():
            return []
        low, high = self.arithmetic.box(region)
        flags = np.flatnonzero(self.solver.binary & (row[:-1] != 0) & (low < high))
        half = (np.arange(len(row)) == flags[:1, None]) - constant(0.5, row)
        return [region.where(sign * half, strict=False) for sign in (1, -1) if len(flags)]

    def beyond(
        self, cell: Cell, action: int, sign: float, limit: Float[np.ndarray, "F+1"], strict: bool
    ) -> Iterator[Region]:
        """Parts, some empty, that cover where `sign` times the clipped action passes a limit."""
        least, most = np.sort(sign * self.action_bounds[:, action])
        where = self.arithmetic.where
        if np.isfinite(least):
            yield where(cell.region, constant(least, limit), limit, strict)
        region = where(cell.region, sign * self.heads[cell.rule, action], limit, strict)
        yield where(region, constant(most, limit), limit, strict) if np.isfinite(most) else region

    def choosing(self, cell: Cell, action: int) -> Iterator[Region]:
        """Parts that cover where a discrete action may be taken. None is empty."""
        scores, flag, masked = self.heads[cell.rule], self.spec.observed, self.spec.masked
        start = cell.region.pinned(flag + action, 1) if masked else cell.region
        waiting = [(start, [other for other in range(len(scores)) if other != action])]
        while waiting:
            region, others = waiting.pop()
            if masked and not self.solver.meet(region):
                continue
            if not others:
                yield from filter(self.solver.meet, [region])
                continue
            other, *rest = others
            beats = self.arithmetic.where(region, scores[action], scores[other], other < action)
            if masked:
                waiting.append((beats.pinned(flag + other, 1), rest))
                waiting.append((region.pinned(flag + other, 0), rest))
            else:
                waiting.append((beats, rest))
