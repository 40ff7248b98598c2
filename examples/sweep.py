"""Distil the bundled Pendulum teacher with two budgets and three seeds, and keep the best rules."""

import jax

import orcaid_jax as ox

env = ox.envs.make("gymnax:Pendulum-v1")
teacher = ox.teachers.load("pendulum")

keys = jax.random.split(jax.random.key(0), 3)
runs = ox.sweep(keys, env, teacher, ox.ObliqueTree(max_size=[20, 40], max_depth=3))
print(runs)

# One set of episodes picks the run, and another gives the figure to report.
best = max(runs, key=lambda run: ox.evaluate(jax.random.key(1), env, run.policy).mean_return)
rules = ox.simplify(best)
print(rules, f"size {rules.size}", sep="\n")
print(ox.evaluate(jax.random.key(2), env, rules, teacher=teacher, episodes=500))
