"""Distil the bundled Pendulum teacher with four seeds at once, and keep the best rules."""

import jax

import orcaid_jax as ox

env = ox.envs.make("gymnax:Pendulum-v1")
teacher = ox.teachers.load("pendulum")


@jax.jit
@jax.vmap
def distill(key):
    return ox.distill(key, env, teacher, ox.ObliqueTree(max_size=30))


runs = distill(jax.random.split(jax.random.key(0), 4))
runs = [jax.tree.map(lambda batch, seed=seed: batch[seed], runs) for seed in range(4)]

# One set of episodes picks the seed, and another gives the figure to report.
best = max(runs, key=lambda run: ox.evaluate(jax.random.key(1), env, run.policy).mean_return)
rules = ox.simplify(best)
print(rules, f"size {rules.size}", sep="\n")
print(ox.evaluate(jax.random.key(2), env, rules, teacher=teacher, episodes=500))
