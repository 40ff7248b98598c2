"""gymnax's MountainCarContinuous, corrected. It is apart since gymnax is slow to import."""

from typing import Any

import jax.numpy as jnp
from gymnax.environments.classic_control import ContinuousMountainCar
from jaxtyping import Array, PRNGKeyArray


class WalledMountainCar(ContinuousMountainCar):
    """Stops the car at the left wall, as Gymnasium does and gymnax does not."""

    def step_env(self, key: PRNGKeyArray, state: Any, action: Array, params: Any) -> Any:
        _, state, *outcome = super().step_env(key, state, action, params)
        hit_wall = (state.position <= params.min_position) & (state.velocity < 0)
        state = state.replace(velocity=jnp.where(hit_wall, 0.0, state.velocity))
        return self.get_obs(state), state, *outcome


MOUNTAIN_CAR = WalledMountainCar()
