"""Small tasks with discrete actions, whose right answers are known."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from support import choice_spec

from orcaid_jax.core.env import Adapter, Step
from orcaid_jax.core.pytree import pytree

PAY = np.float32([[1, -0.5, -0.5], [0, 0.87, -0.87]])
ILLEGAL_FINE = 1000


def pay(obs):
    """What each of three doors pays, and so the best teacher's Q-values."""
    return obs[:2] @ PAY


@pytree
class Doors(Adapter):
    """Two agents pick doors, of which one may be shut. The second agent dies after 3 steps."""

    agents = 2

    def reset(self, key):
        return self._show(key, jnp.int32(0), jnp.float32(0))

    def step(self, state, action):
        key, time, total, rows = state
        paid = jax.vmap(lambda row, door: pay(row)[door])(rows, action)
        allowed = self.spec.head.legal(rows) if self.spec.masked else jnp.ones((2, 3), bool)
        fines = ILLEGAL_FINE * ~allowed[jnp.arange(2), action]
        reward = jnp.sum(paid * self.alive(state) - fines)
        return Step(*self._show(key, time + 1, total + reward), reward, time == 5)

    def alive(self, state):
        return jnp.array([True, state[1] < 3])

    def won(self, state):
        return (state[1] == 6) & (state[2] > 4)

    def _show(self, key, time, total):
        key, place_key, door_key = jax.random.split(key, 3)
        rows = jax.random.uniform(place_key, (2, 2), jnp.float32, -1, 1)
        # The dead see what nobody may learn from.
        rows = jnp.where(self.alive((key, time))[:, None], rows, 99)
        if self.spec.masked:
            shut = jax.random.randint(door_key, (2, 1), 0, 4)
            rows = jnp.hstack([rows, shut != jnp.arange(3)])
        return (key, time, total, rows), rows


def doors(masked=True):
    return Doors(choice_spec(2, 3, masked), 10, None, None)


class HostDoors(gymnasium.Env):
    """One agent. The mask is in the observation, in the info, or behind a method."""

    def __init__(self, mask_in, shut=1):
        self.mask_in, self.shut = mask_in, shut
        self.action_space = gymnasium.spaces.Discrete(3)
        self.observation_space = place = gymnasium.spaces.Box(-1, 1, (2,))
        if mask_in == "obs":
            parts = {"action_mask": gymnasium.spaces.MultiBinary(3), "place": place}
            self.observation_space = gymnasium.spaces.Dict(parts)
        if mask_in == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show()

    def step(self, action):
        assert self.mask[action], "an illegal action"
        reward, self.time = float(pay(self.place)[action]), self.time + 1
        obs, info = self._show()
        return obs, reward, self.time == 5, False, info

    def _show(self):
        self.place = np.float32(self.np_random.uniform(-1, 1, 2))
        self.mask = np.int8(self.np_random.permutation(3) >= self.shut)
        obs = (
            {"action_mask": self.mask, "place": self.place} if self.mask_in == "obs" else self.place
        )
        return obs, {"action_mask": self.mask} if self.mask_in == "info" else {}
