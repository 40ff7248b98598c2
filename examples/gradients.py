"""Gradients through rules: in the state, and in the rules' own numbers.

They pass through the formula of the rule that fires. Which rule that is has no gradient, and
neither has an action at its clip.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax

import orcaid_jax as ox

# A logged controller that pushes back harder when the cart is right of the centre.
states = np.random.default_rng(0).uniform(-1, 1, (2000, 2)).astype(np.float32)
forces = -np.where(states[:, 0] > 0, 3, 1) * states[:, 0] - 0.5 * states[:, 1]
student = ox.ObliqueTree(max_depth=1, refine_steps=0)
names = {"feature_names": ["x", "speed"], "action_names": ["force"]}
rules = ox.simplify(ox.fit(jax.random.key(0), states, forces, student, **names))
print(rules)

local_gains = jax.jacobian(rules)(jnp.array([0.5, 0.0]))
print("At x = 0.5, the force changes with x and speed by", local_gains[0])


def loss(gains):
    """The distance from a controller with twice the damping."""
    actions = jax.vmap(replace(rules, gains=gains))(states)[:, 0]
    return jnp.mean((actions - (forces - 0.5 * states[:, 1])) ** 2)


@jax.jit
def step(gains, state):
    updates, state = optimiser.update(jax.grad(loss)(gains), state)
    return optax.apply_updates(gains, updates), state


optimiser = optax.sgd(1.0)
gains, state = rules.gains, optimiser.init(rules.gains)
for _ in range(100):
    gains, state = step(gains, state)
damped = replace(rules, gains=gains.round(2))
print(damped)
