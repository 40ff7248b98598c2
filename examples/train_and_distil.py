"""Train an agent and distil it inside one `jit`. Then do that for a population, with `vmap`."""

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

import orcaid_jax as ox

env = ox.envs.make("gymnax:CartPole-v1", horizon=200)
HIDDEN, CANDIDATES, ELITE, GENERATIONS = 8, 64, 8, 15


def network(weights, obs):
    """A score for each action."""
    return weights[4:] @ jnp.tanh(obs @ weights[:4])


def train(key):
    """The cross-entropy method, standing in for your own jitted training loop."""

    def generation(mean, key):
        noise_key, episode_key = jax.random.split(key)
        candidates = mean + 0.5 * jax.random.normal(noise_key, (CANDIDATES, *mean.shape))

        def fitness(weights):
            return ox.evaluate(
                episode_key, env, Partial(network, weights), episodes=4
            ).returns.mean()

        _, elite = jax.lax.top_k(jax.vmap(fitness)(candidates), ELITE)
        return candidates[elite].mean(axis=0), None

    return jax.lax.scan(generation, jnp.zeros((6, HIDDEN)), jax.random.split(key, GENERATIONS))[0]


def train_and_distil(key):
    train_key, distil_key = jax.random.split(key)
    agent = Partial(network, train(train_key))
    student, method = ox.ObliqueTree(max_size=12, max_depth=1), ox.Orcaid(rounds=3, steps=5000)
    return agent, ox.distill(distil_key, env, agent, student, method)


agent, run = jax.jit(train_and_distil)(jax.random.key(0))
rules = ox.simplify(run)  # on the host, so outside jit
print(rules, ox.evaluate(jax.random.key(1), env, rules, teacher=agent), sep="\n\n")

population = jax.jit(jax.vmap(train_and_distil))(jax.random.split(jax.random.key(2), 3))
for place in range(3):
    agent, run = jax.tree.map(lambda batch, place=place: batch[place], population)
    rules = ox.simplify(run)
    print(
        f"\nAgent {place}",
        rules,
        ox.evaluate(jax.random.key(1), env, rules, teacher=agent),
        sep="\n",
    )
