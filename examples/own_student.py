"""A student of your own: ridge regression on the features and their products."""

from dataclasses import replace

import jax
import jax.numpy as jnp

import orcaid_jax as ox


def terms(obs):
    x = jnp.append(obs, 1)
    return jnp.outer(x, x)[jnp.triu_indices(len(x))]


@ox.pytree
class Quadratic(ox.Model):
    coefficients: jax.Array  # [terms, A]

    def outputs(self, obs):
        return terms(obs) @ self.coefficients

    @property
    def size(self):
        return jnp.count_nonzero(self.coefficients)


@ox.pytree
class Ridge(ox.Student):
    penalty: float = 1e-4

    def init(self, spec):
        count = len(terms(jnp.zeros(len(spec.features))))
        return Quadratic(jnp.zeros((count, len(spec.actions))), spec=spec)

    def fit(self, key, data, start, request):
        x = jax.vmap(terms)(data.obs)
        weighted = x.T * data.weight / data.weight.sum()  # padding has weight 0
        gram = weighted @ x + self.penalty * jnp.eye(len(weighted))
        return replace(start, coefficients=jnp.linalg.solve(gram, weighted @ data.target))


ox.check_student(Ridge())

env, teacher = ox.envs.make("gymnax:MountainCarContinuous-v0"), ox.teachers.load("mountain_car")
run = ox.distill(jax.random.key(0), env, teacher, Ridge(), ox.Dagger(rounds=4, samples=8000))
report = ox.evaluate(jax.random.key(1), env, run.policy, teacher=teacher)
print(f"size {run.policy.size}", report, sep="\n")
