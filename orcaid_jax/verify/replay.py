"""From a point that the solver suspects to a float32 state in which the rules really fail."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from orcaid_jax.core.heads import NO_ACTION, Choice, Continuous
from orcaid_jax.kernels.decimals import as_printed
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.verify.geometry import Geometry
from orcaid_jax.verify.region import Region

_PROBES, _PLANES, _CONFIRMATIONS = 256, 6, 16
_NEAR = 1e-3  # to a plane, beside its terms


class Played(NamedTuple):
    """What the rules did in some float32 states."""

    states: Float[np.ndarray, "N F"]
    fires: Bool[np.ndarray, "N R"]
    actions: np.ndarray

    def in_gap(self) -> Bool[np.ndarray, "N"]:
        return np.count_nonzero(self.fires, axis=1) == 0


class Example(NamedTuple):
    state: Float[np.ndarray, "F"]
    action: np.ndarray
    only_in_c: bool  # the library's sums round another way there


Shows = Callable[[Played], Bool[np.ndarray, "N"]]


def example(geometry: Geometry, region: Region, part: Region, shows: Shows) -> Example | None:
    """A state of the region, in or near a part of it, that `shows` a fault. Round ones first."""
    point, rules, found = geometry.solver.witness(part), geometry.rules, None
    for states in () if point is None else _candidates(geometry, region, point):
        played = as_in_c(rules, states[np.isfinite(states).all(axis=1)] + 0)
        hits = np.flatnonzero(shows(played))
        hits = hits[region.contains(as_printed(played.states[hits]))]
        # Best is one that also lies in the region to the last bit.
        hits = hits[np.argsort(~region.contains(played.states[hits]), kind="stable")]
        for hit in hits[:_CONFIRMATIONS]:
            state = played.states[hit]
            fires, action = np.asarray(rules.fires(state)), np.asarray(rules(state))
            if shows(Played(state[None], fires[None], action[None]))[0]:
                return Example(state, action, False)
            found = found or Example(state, played.actions[hit], True)
    return found


def as_in_c(rules: RuleSet, states: Float[np.ndarray, "N F"]) -> Played:
    """The exported C's arithmetic: float32 terms, added from the first to the last."""
    rules, head = jax.device_get(rules), rules.spec.head

    def total(weights: Any) -> Any:
        return sum(weights[..., f] * states[:, f, None] for f in range(states.shape[1]))

    with np.errstate(all="ignore"):
        signs = np.where(total(rules.weights) <= rules.thresholds, 1.0, -1.0)
        met = signs @ rules.clauses.T == np.count_nonzero(rules.clauses, axis=1)
        fires = met @ (rules.rule_of_clause[:, None] == np.arange(len(rules)))
        rule, acts = fires.argmax(axis=1), fires.any(axis=1)
        actions = head.action(np, total(rules.gains[rule]) + rules.offsets[rule], states)
    none: Any = head.pick({Continuous: np.float32(np.nan), Choice: NO_ACTION})
    return Played(states, fires, np.where(acts & head.legal(states).any(-1), actions.T, none).T)


def _candidates(
    geometry: Geometry, region: Region, point: Float[np.ndarray, "F"]
) -> Iterator[Float[np.ndarray, "N F"]]:
    """The point in ever more digits, its neighbours, and states along each boundary near it."""
    rng, moves = np.random.default_rng(0), ~geometry.solver.binary
    box, shape = geometry.arithmetic.box(region), (_PROBES, len(point))

    def inside(states: np.ndarray, steps: int = 0) -> np.ndarray:
        with np.errstate(all="ignore"):
            gaps = np.spacing(states.astype(np.float32)) * moves
            moved = states + gaps * rng.integers(-steps, steps + 1, states.shape)
            return moved.clip(*box).astype(np.float32)

    yield inside(np.array([_rounded(point, digits) for digits in range(9)]))
    yield inside(np.broadcast_to(point, shape), 16)
    planes = np.vstack([region.rows, geometry.conditions])
    sizes = np.abs(point) + geometry.solver.units
    margins, terms = np.abs(planes @ np.append(point, 1)), np.abs(planes) @ np.append(sizes, 1)
    near = (margins <= _NEAR * terms) & planes[:, :-1][:, moves].any(axis=1)
    for plane in planes[near][np.argsort(margins[near] / terms[near])][:_PLANES]:
        reach = sizes * moves * 10 ** rng.uniform(-3, 0.5, (_PROBES, 1))
        states = _rounded(point + reach * rng.normal(size=shape), 2).clip(*box)
        free = rng.choice(np.flatnonzero(moves & (plane[:-1] != 0)), _PROBES)
        states[np.arange(_PROBES), free] -= (states @ plane[:-1] + plane[-1]) / plane[free]
        yield np.vstack([inside(states), inside(states, 1)])


def _rounded(values: np.ndarray, digits: int) -> np.ndarray:
    return np.char.mod(f"%.{digits}e", values).astype(float)
