"""Mirror images of rules (ORCAID appendix B), and random choices among them."""

import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.settings import check_count
from orcaid_jax.core.spec import MAX_WIDTH, Spec, choices
from orcaid_jax.kernels.decimals import tidy
from orcaid_jax.rules.ruleset import RuleSet
from orcaid_jax.rules.text import listed, number, quoted

MirrorHead = Literal["keep", "flip"]


class Mirror(NamedTuple):
    """Some rules, reflected in some features.

    Attributes:
        rules: Their numbers, from 1 as printed.
        axes: The names of the features that are reflected in their conditions.
        head: "keep" leaves the formulas as they are, as the paper does. "flip" reflects those
            features in the formulas too, as a true symmetry does.
        actions: With "flip", the actions that are reflected as well. Discrete actions come in
            pairs, which trade places.
        centre: The value about which a feature or an action is reflected, where that is not 0.
    """

    rules: tuple[int, ...]
    axes: tuple[str, ...]
    head: MirrorHead
    actions: tuple[str, ...] = ()
    centre: tuple[tuple[str, float], ...] = ()

    def described(self, spec: Spec) -> str:
        """The mirror in words."""

        def about(names: Sequence[str]) -> str:
            at = {name: f" (about {number(value)})" for name, value in self.centre}
            return listed([quoted(name) + at.get(name, "") for name in names])

        several = "s" * (len(self.rules) > 1)
        text = f"rule{several} {listed(list(map(str, self.rules)))} mirrored in {about(self.axes)}"
        if self.head == "keep":
            return f"{text}, formulas unchanged"
        if not self.actions:
            return f"{text}, formulas too"
        if not spec.discrete:
            return f"{text}, formulas too, and {about(self.actions)} reversed"
        pairs = zip(self.actions[::2], self.actions[1::2], strict=True)
        return f"{text}, and {listed([f'{quoted(a)} swapped with {quoted(b)}' for a, b in pairs])}"


def mirrored(rules: RuleSet, mirror: Mirror) -> RuleSet:
    """In the shapes of `rules`, so that all mirrors share a program. Other rules never fire."""
    rules, spec = jax.device_get(rules), rules.spec
    signs, shift = _reflection(spec.feature_names, mirror.axes, mirror)
    weights, gains, offsets = rules.weights * signs, np.array(rules.gains), np.array(rules.offsets)
    if mirror.head == "flip":
        gains, offsets = gains * signs, offsets + gains @ shift
    if spec.discrete:
        places, order = [*map(spec.action_names.index, mirror.actions)], np.arange(gains.shape[1])
        order[places[::2]], order[places[1::2]] = places[1::2], places[::2]
        # A mask's flags trade places with their actions.
        columns = np.append(np.arange(spec.observed), spec.observed + order)[: len(signs)]
        weights, gains = weights[:, columns], gains[:, order][..., columns]
        offsets = offsets[:, order]
    else:
        turn, lift = _reflection(spec.action_names, mirror.actions, mirror)
        gains, offsets = gains * turn[:, None], offsets * turn + lift
    chosen = np.isin(rules.rule_of_clause + 1, mirror.rules)
    return replace(
        rules,
        weights=_numbers(weights),
        thresholds=_numbers(rules.thresholds - rules.weights @ shift),
        rule_of_clause=jnp.where(chosen, rules.rule_of_clause, len(rules)),
        gains=_numbers(gains),
        offsets=_numbers(offsets),
        defers=True,
    )


def trimmed(rules: RuleSet) -> RuleSet:
    """Without the rules that `mirrored` switched off, and the conditions that only they use."""
    live = np.asarray(rules.rule_of_clause) < len(rules)
    kept, owners = np.unique(rules.rule_of_clause[live], return_inverse=True)
    used = np.asarray(rules.clauses)[live].any(axis=0)
    return replace(
        rules,
        weights=rules.weights[used],
        thresholds=rules.thresholds[used],
        clauses=rules.clauses[live][:, used],
        rule_of_clause=jnp.int32(owners),
        gains=rules.gains[kept],
        offsets=rules.offsets[kept],
        shares=rules.shares[kept],
    )


@dataclass(frozen=True)
class MirrorOptions:
    """What the user fixed of a mirror. A count is the most to draw."""

    rules: int | Sequence[int]
    axes: int | Sequence[str]
    head: MirrorHead | None
    actions: Sequence[str] | None
    centre: Mapping[str, float]

    def check(self, rules: RuleSet) -> None:
        spec = rules.spec
        for name, option in ("which", self.rules), ("axes", self.axes):
            if not isinstance(option, int | Sequence):
                raise OrcaidError(f"{name} must be a list, or the most to draw, not {option!r}")
        if not isinstance(self.centre, Mapping):
            raise OrcaidError(f"centre must map names to values, not {self.centre!r}")
        if isinstance(self.rules, int):
            check_count("a count of rules", self.rules, 1, MAX_WIDTH)
        elif not len(self.rules) or set(self.rules) - set(range(1, len(rules) + 1)):
            raise OrcaidError(f"the rules are numbered 1 to {len(rules)}, not {self.rules!r}")
        if isinstance(self.axes, int):
            check_count("a count of axes", self.axes, 1, MAX_WIDTH)
        else:
            _check_names("feature", self.axes, spec.feature_names)
            if not len(self.axes):
                raise OrcaidError("name at least one feature to mirror in")
            if flags := [v.name for v in spec.features if v.binary and v.name in self.axes]:
                raise OrcaidError(f"{flags[0]!r} is 0 or 1, so it has no mirror image")
        if self.head not in (None, "keep", "flip"):
            raise OrcaidError(f'head must be "keep" or "flip", not {self.head!r}')
        if self.actions is not None:
            _check_names("action", self.actions, spec.action_names)
            if self.actions and self.head == "keep":
                raise OrcaidError('a head that is kept reverses no action; use head "flip"')
            if spec.discrete and len(self.actions) % 2:
                raise OrcaidError("discrete actions trade places in pairs; name an even number")
        _check_names("feature or action", [*self.centre], spec.feature_names + spec.action_names)
        for name, value in self.centre.items():
            if not (isinstance(value, numbers.Real) and abs(float(value)) < 1e30):
                raise OrcaidError(f"the centre of {name!r} must be a finite number, not {value!r}")

    def draws(self, rng: np.random.Generator, rules: RuleSet, tries: int) -> Iterator[Mirror]:
        """Distinct mirrors, each in features that its rules use."""
        rules, seen = jax.device_get(rules), set()
        for _ in range(tries):
            mirror = self._draw(rng, rules)
            if mirror.axes and mirror not in seen:
                seen.add(mirror)
                yield mirror

    def _draw(self, rng: np.random.Generator, rules: RuleSet) -> Mirror:
        spec = rules.spec
        chosen = _some(rng, range(1, len(rules) + 1), self.rules)
        head: MirrorHead = self.head or ("flip" if self.actions or rng.random() < 0.5 else "keep")
        conditions = rules.clauses[np.isin(rules.rule_of_clause + 1, chosen)].any(axis=0)
        used = rules.weights[conditions].any(axis=0)
        if head == "flip":
            used |= rules.gains[np.subtract(chosen, 1)].any(axis=(0, 1))
        if isinstance(self.axes, int):
            names = [v.name for v, u in zip(spec.features, used, strict=True) if u and not v.binary]
        else:
            names = list(spec.feature_names)
        axes = _some(rng, names, self.axes)

        actions = tuple(self.actions or ())
        if head == "flip" and self.actions is None:
            if not spec.discrete:
                actions = tuple(name for name in spec.action_names if rng.random() < 0.75)
            elif len(spec.actions) > 1:
                pair = np.sort(rng.choice(len(spec.actions), 2, replace=False))
                actions = tuple(spec.action_names[place] for place in pair)
        centre = tuple((n, float(c)) for n, c in self.centre.items() if c and n in axes + actions)
        return Mirror(chosen, axes, head, actions, centre)


def _some(rng: np.random.Generator, pool: Sequence, option: int | Sequence) -> tuple:
    """Those that are listed, or from one up to that many at random. In order."""
    if not isinstance(option, int):
        return tuple(each for each in pool if each in option)
    count = rng.integers(min(option, len(pool)) or 1) + 1
    return tuple(pool[place] for place in np.sort(rng.permutation(len(pool))[:count]))


def _check_names(kind: str, given: Sequence[str], known: Sequence[str]) -> None:
    if isinstance(given, str):
        raise OrcaidError(f"expected a list of {kind} names, not {given!r}")
    if unknown := [name for name in given if name not in known]:
        raise OrcaidError(f"there is no {kind} named {unknown[0]!r}; {choices(known)}")
    if len(set(given)) < len(given):
        raise OrcaidError(f"a {kind} is named twice in {list(given)}")


def _reflection(
    names: Sequence[str], reflected: Sequence[str], mirror: Mirror
) -> tuple[Float[np.ndarray, "D"], Float[np.ndarray, "D"]]:
    """The image of x is `signs * x + shift`."""
    turned = np.array([name in reflected for name in names])
    centre = np.array([dict(mirror.centre).get(name, 0.0) for name in names])
    return np.where(turned, -1.0, 1.0), 2 * centre * turned


def _numbers(values: ArrayLike) -> jax.Array:
    return jnp.asarray(tidy(jnp.float32(values)))
