"""The user's own task that the released docs imply: `--env tank:make --env-arg volume=2.5`."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Tank(gymnasium.Env):
    def __init__(self, volume):
        self.volume = volume
        self.action_space = spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Dict(
            level=spaces.Box(-20, 20, (1,)), clock=spaces.Box(0, 20, (1,))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.clock = self.np_random.uniform(-1, 1), 0
        return self._observe(), {}

    def step(self, action):
        self.level += action[0] / self.volume
        self.clock += 1
        return self._observe(), -(self.level**2), False, self.clock == 20, {}

    def _observe(self):
        return {"level": np.float32([self.level]), "clock": np.float32([self.clock])}


def make(volume):
    return Tank(volume)
