"""Changes to the rules' non-zero numbers, in units that suit any scale of feature."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.model import Perturbation
from orcaid_jax.kernels.decimals import round_within
from orcaid_jax.kernels.moments import divide, extent, matmul, mean_and_std
from orcaid_jax.rules.ruleset import RuleSet

# Numbers are rounded to within this many units, so that the rules that play are those printed.
_ROUNDING = 0.003
# A feature's spread within a rule counts as at least this share of its spread over all states.
_LEAST_SPREAD = 0.1


class Scales(NamedTuple):
    """One unit moves a condition by its margin's spread, or an action by half its range."""

    units: Perturbation  # in raw units, and 0 for a number that stays
    condition_centres: Float[Array, "C F"]
    head_centres: Float[Array, "R A F"]

    @classmethod
    def of(cls, rules: RuleSet, free: Bool[Array, "C"], states: Dataset) -> "Scales":
        """Measured on the states that the rules visit, with the actions that they take there."""
        in_rule = jax.vmap(rules.fires)(states.obs).T * states.weight
        owners = jax.nn.one_hot(rules.rule_of_clause, len(rules), dtype=jnp.float32)
        uses = matmul(jnp.float32(rules.clauses != 0).T, owners) > 0
        in_use = matmul(jnp.float32(uses), in_rule)
        # A rule that never fires is measured on all states.
        groups = jnp.vstack([in_use, in_rule]) + 1e-9 * states.weight
        centres, spreads = jax.lax.map(lambda group: mean_and_std(states.obs, group), groups)
        spreads = jnp.maximum(spreads, _LEAST_SPREAD * mean_and_std(states.obs, states.weight)[1])
        count = len(free)

        margins = matmul(rules.weights, states.obs.T)
        shift = jax.vmap(mean_and_std)(margins[..., None], groups[:count])[1][:, 0] * free
        # A condition's scale means nothing, so its coefficient of 1 or -1 stays.
        turning = (rules.weights != 0) & (jnp.abs(rules.weights) != 1)
        shift /= jnp.sqrt(1 + turning.sum(axis=1, dtype=jnp.float32))

        low, high = extent(states.target, states.weight)
        radius = jnp.where(high > low, high / 2 - low / 2, jnp.abs(high))
        lift = radius / jnp.sqrt(1 + jnp.sum(rules.gains != 0, axis=2, dtype=jnp.float32))
        lift *= ~rules.names_action[:, None]
        # A formula with no offset can only turn about zero.
        has_offset = (rules.offsets != 0)[..., None]
        centre, spread = centres[count:, None], spreads[count:, None]
        reach = jnp.where(has_offset, spread, jnp.hypot(spread, centre))
        units = Perturbation(
            divide(shift[:, None], spreads[:count]) * turning,
            shift,
            divide(lift[..., None], reach) * (rules.gains != 0),
            lift * (rules.offsets != 0),
        )
        return cls(units, centres[:count], centre * has_offset)

    def perturbed(self, rules: RuleSet, perturbation: Perturbation) -> RuleSet:
        def moved(name: str, extra: Array | float = 0) -> Array:
            unit = getattr(self.units, name)
            value = getattr(rules, name) + unit * getattr(perturbation, name) + extra
            return round_within(value, _ROUNDING * unit)

        weights, gains = moved("weights"), moved("gains")
        # Each line turns about the centre of its own states.
        shift = jnp.sum((weights - rules.weights) * self.condition_centres, axis=1)
        turn = jnp.sum((gains - rules.gains) * self.head_centres, axis=2)
        return replace(
            rules,
            weights=weights,
            thresholds=moved("thresholds", shift),
            gains=gains,
            offsets=moved("offsets", -turn),
        )
