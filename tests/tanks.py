"""A user's own task, with a dict observation."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Tank(gymnasium.Env):
    """The valve should follow the level, by a gain that depends on the mode."""

    def __init__(self, horizon=20):
        self.horizon = horizon
        self.action_space = spaces.Box(-4, 4, (1,))
        self.observation_space = spaces.Dict(
            level=spaces.Box(-1, 1, (1,)),
            mode=spaces.Discrete(3),
            pumps=spaces.MultiBinary(2),
            echo=spaces.Box(-2, 2, (2,)),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._draw(), {}

    def step(self, action):
        self.time += 1
        reward = 1 - (action[0] - ideal(self.obs)[0]) ** 2
        return self._draw(), reward, False, self.time == self.horizon, {}

    def _draw(self):
        level, other = self.np_random.uniform(-1, 1, 2)
        self.obs = {
            "pumps": self.np_random.integers(2, size=2, dtype=np.int8),
            "mode": int(self.np_random.integers(3)),
            "level": np.float32([level]),
            "echo": np.float32([2 * level, other]),
        }
        return self.obs


def ideal(obs):
    return np.array([3.0, -2.0, 3.0])[obs["mode"]] * obs["level"]
