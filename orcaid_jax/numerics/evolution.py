"""Differential evolution, from evosax."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray


def evolve(
    key: PRNGKeyArray,
    loss: Callable[[Float[Array, "B D"]], Float[Array, "B"]],
    population: Float[Array, "B D"],
    losses: Float[Array, "B"],
    generations: Int[ArrayLike, ""],
) -> tuple[Float[Array, "D"], Float[Array, ""]]:
    """The best member and its loss. `loss` must give infinity, never NaN, to a bad member."""
    from evosax.algorithms import DifferentialEvolution  # slow to import, and only fits need it

    strategy = DifferentialEvolution(len(population), population[0])
    params = strategy.default_params.replace(
        crossover_rate=0.9, differential_weight_min=0.4, differential_weight_max=0.8
    )

    def generation(index: Array, state: Any) -> Any:
        step_key = jax.random.fold_in(key, index)
        trials, state = strategy.ask(step_key, state, params)
        trials = trials.astype(population.dtype)
        return strategy.tell(step_key, trials, loss(trials), state, params)[0]

    start = strategy.init(key, population, losses, params)
    state = jax.lax.fori_loop(0, generations, generation, start)
    return state.best_solution, state.best_fitness
