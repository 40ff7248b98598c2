"""What to ask instead, when a claim holds in exact arithmetic and not in float32."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from orcaid_jax.rules.text import Notation, quoted
from orcaid_jax.verify.scope import Scope
from orcaid_jax.verify.statements import Inequality, inequalities

_MULTIPLES = 1, 3, 10, 100  # of the rounding error


class Margin(NamedTuple):
    """A looser claim, or a smaller region, that is proved. It prints itself.

    Attributes:
        size: How far the bounds have moved, in their own units.
        claim: For `check`.
        given: For `check`.
    """

    size: float
    claim: str
    given: tuple[str, ...]

    def __str__(self) -> str:
        given = f" given {' and '.join(self.given)}" * bool(self.given)
        return f"only rounding is in the way; a margin of {self.size:g} proves {self.claim}{given}"


def margins(scope: Scope, claim: str) -> Iterator[Margin]:
    """Those worth trying, smallest first."""
    geometry, spec, given = scope.geometry, scope.geometry.spec, scope.asked.given
    arithmetic, heads = geometry.arithmetic, geometry.formulas[len(geometry.conditions) :]
    box = arithmetic.box(scope.attempts()[-1].region)
    cuts = [cut for text in given for cut in inequalities(text, spec.feature_names)]
    scores = spec.discrete  # which are compared as conditions are, and have no bound to loosen
    planes = [*geometry.conditions, *(row for row, _ in cuts), *heads[: len(heads) * scores]]
    in_region = max((arithmetic.band(row, 0 * row, box) for row in planes), default=0)
    in_action = max(arithmetic.error(row, box) for row in heads)
    for multiple in _MULTIPLES:
        if cuts and (size := _rounded_up(multiple * in_region)):
            moved = _moved(cuts, spec.feature_names, -size, ~arithmetic.binary)
            yield Margin(size, claim, tuple(moved))
        if not scores and (size := _rounded_up(multiple * max(in_action, in_region))):
            names = spec.action_names + spec.feature_names
            moved = _moved(inequalities(claim, names), names, size, np.ones(len(names), bool))
            yield Margin(size, " and ".join(moved), given)


def _moved(
    bounds: list[Inequality], names: Sequence[str], by: float, moves: Bool[np.ndarray, "D"]
) -> Iterator[str]:
    """As statements. Those on flags alone stay, and equations are not tightened."""
    for row, strict in bounds:
        equation = any((row == -other).all() for other, _ in bounds)
        stays = not row[:-1][moves].any() or (equation and by < 0)
        sign = np.sign(next(filter(None, row[:-1]), 1))
        left = Notation([*map(quoted, names)], "{:.12g}".format).formula(sign * row[:-1])
        limit = -sign * (row[-1] + by * (not stays)) + 0
        yield f"{left} {'>' if sign > 0 else '<'}{'=' * (not strict)} {limit:.12g}"


def _rounded_up(size: float) -> float:
    """To one digit."""
    unit = 10 ** np.floor(np.log10(size)) if size else 1
    return float(f"{np.ceil(size / unit) * unit:.0e}")
