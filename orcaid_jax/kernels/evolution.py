"""Differential evolution, from evosax."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray


def evolve(
    key: PRNGKeyArray,
    loss: Callable[[Float[Array, "B D"]], Float[Array, "B"]],
    population: Float[Array, "B D"],
    generations: Int[ArrayLike, ""],
) -> Float[Array, "D"]:
    """The best member. `loss` must give infinity, never NaN, to a bad member."""
    from evosax.algorithms import DifferentialEvolution  # slow to import, and only fits need it

    strategy = DifferentialEvolution(len(population), population[0])
    params = strategy.default_params.replace(
        crossover_rate=0.9, differential_weight_min=0.4, differential_weight_max=0.8
    )

    def generation(index: Array, state: Any) -> Any:
        step_key = jax.random.fold_in(key, index)
        trials = jax.lax.cond(
            index == 0,
            lambda: population,
            lambda: strategy.ask(step_key, state, params)[0].astype(population.dtype),
        )
        return strategy.tell(step_key, trials, loss(trials), state, params)[0]

    # The first pass scores the population itself, so that `loss` is compiled only once.
    start = strategy.init(key, population, jnp.full_like(population[:, 0], jnp.inf), params)
    return jax.lax.fori_loop(0, generations + 1, generation, start).best_solution
