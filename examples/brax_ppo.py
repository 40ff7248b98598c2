"""Train a PPO agent with brax, and distil it. Needs the brax extra."""

import jax
from brax import envs
from brax.training.agents.ppo import train as ppo

import orcaid_jax as ox

env = envs.get_environment("inverted_pendulum", backend="positional")
make_policy, params, _ = ppo.train(
    env,
    num_timesteps=400_000,
    episode_length=1000,
    normalize_observations=True,
    num_envs=128,
    unroll_length=20,
    num_minibatches=8,
    num_updates_per_batch=4,
    learning_rate=1e-3,
    discounting=0.97,
    run_evals=False,
)
teacher = make_policy(params, deterministic=True)

rules = ox.simplify(ox.distill(jax.random.key(0), env, teacher, ox.ObliqueTree(max_size=15)))
print(rules, f"size {rules.size}", sep="\n")
print(ox.evaluate(jax.random.key(1), env, rules, teacher=teacher))
