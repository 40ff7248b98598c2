"""A method of your own: DAgger that also asks the teacher about states near the worst mistakes."""

from dataclasses import replace

import jax
import jax.numpy as jnp

import orcaid_jax as ox


@ox.pytree
class NearMistakes(ox.Method):
    rounds: int = ox.static(default=6)
    steps: int = ox.static(default=2000)
    queries: int = ox.static(default=500)
    noise: float = 0.1  # in standard deviations of each feature

    def capacity(self, student):
        return self.rounds * (self.steps + self.queries)

    def init(self, key, info, student):
        """The memory is each feature's spread in the teacher's episodes."""
        states = info.rollouts.states
        spread = states.obs.std(axis=0, where=states.weight[:, None] > 0)
        return spread, ox.Plan(info.data, labelled=states)

    def update(self, key, spread, info, student):
        states = info.rollouts.states
        misses = jnp.abs(info.latest.policy(states.obs) - states.target).sum(axis=1)
        _, rows = jax.lax.top_k(misses * states.weight, self.queries)
        worst = jax.tree.map(lambda column: column[rows], states)
        moved = worst.obs + self.noise * spread * jax.random.normal(key, worst.obs.shape)
        return spread, ox.Plan(info.data, labelled=states, queries=replace(worst, obs=moved))


ox.check_method(NearMistakes(), ox.Svm(), kinds=["continuous"])

env, teacher = ox.envs.make("gymnax:MountainCarContinuous-v0"), ox.teachers.load("mountain_car")
run = ox.distill(jax.random.key(0), env, teacher, ox.Svm(), NearMistakes())
report = ox.evaluate(jax.random.key(1), env, run.policy, teacher=teacher)
print(f"rows in each round: {run.history.rows}", report, sep="\n")
