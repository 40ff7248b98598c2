"""The formula of a rule that has few rows."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from orcaid_jax.core.pytree import take
from orcaid_jax.kernels.decimals import round_within
from orcaid_jax.kernels.least_squares import Line, forward_selection, regress, squared_error
from orcaid_jax.kernels.moments import divide, matmul, mean_and_std, moments
from orcaid_jax.students.trees import ebic_penalty

_MOST_TERMS, _ROWS_PER_TERM = 8, 4


def sparse_head(
    obs: Float[Array, "N F"],
    target: Float[Array, "N A"],
    weight: Float[Array, "N"],
    gross: Float[Array, "A"],
    most_terms: Float[Array, ""],
) -> Line:
    """Forward selection, since there may be fewer rows than features."""
    both, features = jnp.hstack([obs, target]), obs.shape[1]
    rows, terms = weight.sum(), min(_MOST_TERMS, features)
    mean, std = mean_and_std(both, weight)
    every = moments(jnp.where(weight[:, None] > 0, divide(both - mean, std), 0), weight)

    def of_action(action: Int[Array, ""]) -> Float[Array, "F"]:
        own = every.among(jnp.append(jnp.arange(features), action))
        columns = forward_selection(own, jnp.zeros(features, bool), terms)
        few, used = every.among(jnp.append(columns, action)), jnp.arange(terms + 1)
        lines = jax.vmap(regress, (None, 0))(few, jnp.tri(terms + 1, terms, -1, dtype=bool))
        errors = jax.vmap(squared_error, (None, 0))(few, lines)[:, 0] / rows
        # A term that mends far less than a gross error is not worth reading.
        errors += jnp.minimum(divide(gross[action - features] / 100, std[action]), 1) ** 2 + 1e-5
        costs = (rows - 2) * jnp.log(errors) + used * ebic_penalty(rows, features)
        allowed = used <= jnp.minimum(most_terms, rows / _ROWS_PER_TERM)
        best = take(lines, jnp.argmin(jnp.where(allowed | (used == 0), costs, jnp.inf)))
        return jnp.zeros_like(obs[0]).at[columns].set(best.gains[0])

    gains = jax.vmap(of_action)(features + jnp.arange(len(gross))) * std[features:, None]
    gains, slack = divide(gains, std[:features]), gross / 200
    gains = round_within(gains, divide(slack[:, None], std[:features]))
    return Line(gains, round_within(mean[features:] - matmul(gains, mean[:features]), slack))
