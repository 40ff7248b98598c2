"""Proof or counterexample, for a claim about the action in a region."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.heads import NO_ACTION, Choice, Continuous
from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.rules.simplify import RulesLike
from orcaid_jax.rules.text import assignments, decision
from orcaid_jax.verify.coverage import Coverage
from orcaid_jax.verify.geometry import TIMEOUT, Cell, Geometry, Parts, Side
from orcaid_jax.verify.margins import Margin, margins
from orcaid_jax.verify.region import Region
from orcaid_jax.verify.replay import Played, Shows, example
from orcaid_jax.verify.scope import Scope, first_clear
from orcaid_jax.verify.solver import Unknown
from orcaid_jax.verify.statements import allowed_actions, inequalities

Outcome = Literal["proved", "violated", "unknown"]
DEFERRED = "the teacher acts in part of the region"
UNREPLAYED = "it fails in exact arithmetic, but too narrowly to replay in float32"
ROUNDING = "it holds in exact arithmetic, but float32's rounding may break it"


@dataclass(frozen=True)
class Verdict:
    """What `check` returns. It is true only if the claim is proved.

    Attributes:
        status: "proved", "violated" or "unknown".
        reason: The counterexample in words, or why there is no answer.
        state: [F] The counterexample, in float32.
        action: What the rules themselves returned for it.
        region: The `Coverage`: the states that the verdict is about.
        margin: Where only rounding stands in the way, a `Margin` with which the claim is proved.
    """

    status: Outcome
    reason: str = ""
    state: Float[np.ndarray, "F"] | None = None
    action: np.ndarray | None = None
    region: Coverage | None = None
    margin: Margin | None = None

    def __bool__(self) -> bool:
        return self.status == "proved"

    def __str__(self) -> str:
        lines = [self.status + f": {self.reason}" * bool(self.reason), f"region: {self.region}"]
        return "\n".join(lines + [str(self.margin)] * bool(self.margin))


class _Claim(NamedTuple):
    breaches: Parts
    breaks: Shows

    def suspects(self, geometry: Geometry, region: Region) -> Iterator[Cell]:
        for cell in geometry.cells(region):
            parts = [cell.region] if cell.rule is None else self.breaches(geometry, cell)
            yield from (Cell(part, cell.rule) for part in parts if geometry.solver.meet(part))


def check(
    rules: RulesLike,
    claim: str,
    *,
    given: str | Sequence[str] = (),
    low: Side = None,
    high: Side = None,
    timeout: float = TIMEOUT,
) -> Verdict:
    """Prove that the action obeys a bound throughout a region, or find a state where it does not.

    A proof holds in float32, for the library and for each exported program.

    Args:
        rules: Rules, or anything that `ox.simplify` takes.
        claim: Such as "torque <= 0" or "-1 <= torque <= 2 * speed". For discrete actions, such as
            "action != left" or "action in [left, stop]".
        given: Linear statements about features, such as "speed > 1", that all hold in the region.
        low: [F] or [] The least value of each feature. By default, the task's bound.
        high: [F] or [] The greatest value of each feature. By default, the task's bound.
        timeout: The seconds after which the answer is "unknown".

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> rules = ox.simplify(ox.fit(jax.random.key(0), x, np.abs(x), student))
        >>> ox.verify.check(rules, "a0 >= 0.4", given="0.5 <= x0 <= 1").status
        'proved'
    """
    geometry = Geometry(rules, timeout)
    parsed, scope = _parsed(geometry, claim), Scope(geometry, low, high, given)
    try:
        return _settled(scope, parsed, claim)
    except Unknown as error:
        return Verdict("unknown", str(error), region=scope.asked)


def _settled(scope: Scope, claim: _Claim, text: str) -> Verdict:
    geometry, (widest, *narrower) = scope.geometry, scope.attempts()
    if first_clear([widest], claim.suspects):
        return Verdict("proved", region=widest.coverage)
    in_exact = claim.suspects(geometry.exact(), scope.region)
    verdict = _refuted(scope, claim, in_exact, UNREPLAYED)
    if verdict is not None:
        return replace(verdict, region=widest.coverage)
    if covered := first_clear(narrower, claim.suspects):
        return Verdict("proved", region=covered)
    narrowest = [widest, *narrower][-1]
    verdict = _refuted(scope, claim, claim.suspects(geometry, narrowest.region), ROUNDING)
    assert verdict is not None
    margin = next((m for m in margins(scope, text) if _is_proved(scope, m)), None)
    return replace(verdict, region=widest.coverage, margin=margin)


def _refuted(scope: Scope, claim: _Claim, suspects: Iterator[Cell], doubt: str) -> Verdict | None:
    """None if nothing is suspect."""
    geometry, verdict, spec = scope.geometry, None, scope.geometry.spec

    def shows(played: Played) -> np.ndarray:
        return claim.breaks(played) & ~(played.in_gap() & geometry.rules.defers)

    for part, rule in suspects:
        if rule is None and geometry.rules.defers:
            verdict = Verdict("unknown", doubt := DEFERRED)
        elif found := example(geometry, scope.region, part, shows):
            where = assignments(spec.feature_names, found.state)
            where += ", in the exported C" * found.only_in_c
            reason = f"{decision(spec, found.action)} at {where}"
            return Verdict("violated", reason, found.state, found.action)
        else:
            verdict = Verdict("unknown", doubt)
    return verdict


def _is_proved(scope: Scope, margin: Margin) -> bool:
    geometry = scope.geometry
    try:
        claim = _parsed(geometry, margin.claim)
        attempts = Scope(geometry, scope.asked.low, scope.asked.high, margin.given).attempts()
        return bool(first_clear(attempts[-1:], claim.suspects))
    except OrcaidError:  # the margin left no state, or the time ran out; the verdict stands
        return False


def _parsed(geometry: Geometry, claim: str) -> _Claim:
    return geometry.spec.head.pick({Continuous: _on_bounds, Choice: _on_choices})(geometry, claim)


def _on_bounds(geometry: Geometry, claim: str) -> _Claim:
    spec = geometry.spec
    bounds, actions = inequalities(claim, spec.action_names + spec.feature_names), len(spec.actions)
    if any(np.count_nonzero(row[:actions]) != 1 for row, _ in bounds):
        raise OrcaidError(
            f"each comparison in {claim!r} must name exactly one action, such as "
            f"{spec.action_names[0]!r}; what holds of the features is given apart"
        )
    anywhere = np.full(actions + len(spec.features), np.inf)
    allowed = Region(-anywhere, anywhere, *map(np.array, zip(*bounds, strict=True)))

    def breaches(geometry: Geometry, cell: Cell) -> Iterator[Region]:
        for row, strict in bounds:
            (action,) = np.flatnonzero(row[:actions]).tolist()
            limit = row[actions:] / abs(row[action])
            yield from geometry.beyond(cell, action, -np.sign(row[action]), limit, not strict)

    def breaks(played: Played) -> np.ndarray:
        return ~allowed.contains(as_printed(np.hstack([played.actions, played.states])))

    return _Claim(breaches, breaks)


def _on_choices(geometry: Geometry, claim: str) -> _Claim:
    spec = geometry.spec
    allowed = allowed_actions(claim, spec.action_names)

    def breaches(geometry: Geometry, cell: Cell) -> Iterator[Region]:
        for action in sorted(set(range(len(spec.actions))) - allowed):
            yield from geometry.choosing(cell, action)

    def breaks(played: Played) -> np.ndarray:
        has_choice = (played.actions != NO_ACTION) | spec.head.legal(played.states).any(axis=-1)
        return has_choice & ~np.isin(played.actions, list(allowed))

    return _Claim(breaches, breaks)
