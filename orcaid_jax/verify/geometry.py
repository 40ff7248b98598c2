"""Rules as regions of the real numbers, with the decimals that they print."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.model import Model
from orcaid_jax.core.run import Run
from orcaid_jax.core.settings import as_scalar
from orcaid_jax.numerics.decimals import as_printed
from orcaid_jax.rules.minimise import Clause, natural_units
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.simplify import simplify
from orcaid_jax.verify.region import Region, constant
from orcaid_jax.verify.rounding import sides
from orcaid_jax.verify.solver import Solver
from orcaid_jax.verify.statements import inequalities

TIMEOUT = 60.0
Side = ArrayLike | Sequence[float] | None


class Cell(NamedTuple):
    """A region that is not empty, throughout which one rule acts, or none."""

    region: Region
    rule: int | None


class Geometry:
    def __init__(self, rules: Run | Model, timeout: float) -> None:
        self.rules: RuleSet = simplify(rules)
        self.spec, numbers = self.rules.spec, jax.device_get(self.rules)
        self.conditions = as_printed(np.column_stack([-numbers.weights, numbers.thresholds]))
        self.heads = as_printed(np.dstack([numbers.gains, numbers.offsets]))
        self.action_bounds = as_printed(self.spec.action_bounds)
        self.clauses = [
            (frozenset(clause), rule)
            for rule in range(len(numbers))
            for clause in numbers.literals(rule)
        ]
        binary = np.array([feature.binary for feature in self.spec.features])
        binary[self.spec.observed :] = True
        units = natural_units(np.vstack([self.conditions, *self.heads]))
        deadline = time.monotonic() + float(as_scalar("timeout", timeout))
        self.solver = Solver(np.where(binary, 1, units), binary, deadline)

    def region(self, low: Side, high: Side, given: str | Sequence[str] = ()) -> Region:
        """The user's. Where it has no box, the task's bounds stand in."""
        least, most = self.spec.feature_bounds
        low = self.side(least if low is None else low, "low")
        high = self.side(most if high is None else high, "high")
        if len(crossed := np.flatnonzero((low > high) | (low == np.inf) | (high == -np.inf))):
            name, place = self.spec.feature_names[crossed[0]], crossed[0]
            raise OrcaidError(f"{name!r} cannot lie between {low[place]:g} and {high[place]:g}")
        flags = self.solver.binary
        region = Region.box(
            np.where(flags, np.ceil(low).clip(min=0), low),
            np.where(flags, np.floor(high).clip(max=1), high),
        )
        for text in [given] if isinstance(given, str) else given or ():
            for inequality in inequalities(text, self.spec.feature_names):
                region = region.where(*inequality)
        if not self.solver.meet(region):  # anything could be proved of it
            raise OrcaidError(
                "the region holds no state; check it against the task's bounds, and its flags"
            )
        return region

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
            region = region.where(self.conditions[condition] * (1 if holds else -1), not holds)
        return region

    def cells(self, region: Region) -> Iterator[Cell]:
        """A partition of the region, by the first rule that fires."""
        waiting = [(region, self.clauses)]
        rows = sides(self.rules, self.conditions, region, self.solver.binary)
        while waiting:
            region, clauses = waiting.pop()
            if not self.solver.meet(region):
                continue
            certain = next((rule for clause, rule in clauses if not clause), None)
            rivals = [(c, rule) for c, rule in clauses if certain is None or rule < certain]
            if not rivals:
                yield Cell(region, certain)
                continue
            uses = Counter(condition for clause, _ in rivals for condition, _ in clause)
            condition = max(sorted(uses), key=uses.__getitem__)
            for holds in False, True:
                rest = [
                    (clause - {(condition, holds)}, rule)
                    for clause, rule in clauses
                    if (condition, not holds) not in clause
                ]
                waiting.append((region.where(rows[int(holds), condition], not holds), rest))

    def beyond(
        self, cell: Cell, action: int, sign: float, limit: Float[np.ndarray, "F+1"], strict: bool
    ) -> Iterator[Region]:
        """Parts, some empty, that cover where `sign` times the clipped action passes a limit."""
        least, most = np.sort(sign * self.action_bounds[:, action])
        if np.isfinite(least):
            yield cell.region.where(constant(least, limit) - limit, strict)
        region = cell.region.where(sign * self.heads[cell.rule, action] - limit, strict)
        yield region.where(constant(most, limit) - limit, strict) if np.isfinite(most) else region

    def choosing(self, cell: Cell, action: int) -> Iterator[Region]:
        """Parts that cover where a discrete action is taken. None is empty."""
        scores, flag = self.heads[cell.rule], self.spec.observed
        start = cell.region.pinned(flag + action, 1) if self.spec.masked else cell.region
        waiting = [(start, [other for other in range(len(scores)) if other != action])]
        while waiting:
            region, others = waiting.pop()
            if self.spec.masked and not self.solver.meet(region):
                continue
            if not others:
                yield from filter(self.solver.meet, [region])
                continue
            other, *rest = others
            beats = region.where(scores[action] - scores[other], strict=other < action)
            if self.spec.masked:
                waiting += [
                    (beats.pinned(flag + other, 1), rest),
                    (region.pinned(flag + other, 0), rest),
                ]
            else:
                waiting.append((beats, rest))

    def replayed(
        self, region: Region, shows: Callable[[np.ndarray], bool], point: Float[np.ndarray, "F"]
    ) -> Float[np.ndarray, "F"] | None:
        """The roundest float32 state near `point`, if any, that is in the region and `shows` it."""
        for digits in range(9):
            with np.errstate(over="ignore"):
                state = np.array([f"{value:.{digits}e}" for value in point], np.float32) + 0
            if np.isfinite(state).all() and region.contains(as_printed(state)) and shows(state):
                return state
        return None
