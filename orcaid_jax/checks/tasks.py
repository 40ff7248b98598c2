"""A small made-up task for each kind of action."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.env import Adapter, Step
from orcaid_jax.core.pytree import pytree
from orcaid_jax.core.spec import Spec

_FEATURES = 4
SPECS = {
    "continuous": Spec.of(_FEATURES, 2, (-2, 2)),
    "discrete": Spec.of(_FEATURES, 3, discrete=True),
    "masked": Spec.of(_FEATURES, 3, discrete=True, masked=True),
}
_GAINS = np.array([[1, 0.2, 0, 0], [-1, 0.2, 0.1, 0], [0, -0.3, 0.1, 0.1]], np.float32)
HORIZON = 20


def teacher(spec: Spec, obs: Float[Array, "*N F"]) -> Float[Array, "*N A"]:
    """Mostly linear in one feature, so that any student can learn some of it, and few all."""
    x = obs[..., :_FEATURES]
    return (x @ _GAINS.T + 0.3 * jnp.abs(x[..., 1:]))[..., : len(spec.actions)]


def observation(key: PRNGKeyArray, spec: Spec) -> Float[Array, "F"]:
    """Under a mask, at most one action is illegal."""
    state_key, mask_key = jax.random.split(key)
    flags = jax.random.randint(mask_key, (), 0, 6) != jnp.arange(len(spec.actions))
    x = jax.random.uniform(state_key, (_FEATURES,), jnp.float32, -1, 1)
    return jnp.append(x, flags)[: len(spec.features)]


@jax.jit(static_argnames="spec")
def labelled(spec: Spec, obs: Float[Array, "N F"]) -> Dataset:
    return Dataset.of(spec, obs, teacher(spec, obs))


@jax.jit(static_argnames=("spec", "rows"))
def sample(key: PRNGKeyArray, spec: Spec, rows: int) -> Dataset:
    """Rows of unequal weight, of which every fourth is padding."""
    data = labelled(spec, jax.vmap(lambda key: observation(key, spec))(jax.random.split(key, rows)))
    return replace(data, weight=jnp.resize(jnp.float32([1, 0.5, 0, 1.5]), (rows,)))


@pytree
class Guessing(Adapter):
    """Each state is drawn afresh. Returns are negative, and so below an unplayed round's zero."""

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "F"]]:
        key, own = jax.random.split(key)
        return (key, obs := observation(own, self.spec)), obs

    def step(self, state: Any, action: ArrayLike) -> Step:
        key, obs = state
        best = self.spec.head.action(jnp, teacher(self.spec, obs), obs)
        miss = jnp.minimum(jnp.abs(action - best), 1).sum(dtype=jnp.float32)
        return Step(*self.reset(key), -1 - miss, obs[3] > 0.9)
