"""Train the bundled teachers with brax's PPO, and write them in the .npz teacher format.

python examples/train_teachers.py [NAME ...]
"""

import functools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from brax import envs
from brax.training.agents.ppo import networks, train

import orcaid_jax as ox

FOLDER = Path(ox.teachers.__file__).parent / "bundled"
SETTINGS = {
    "pendulum": {"num_timesteps": 4_000_000, "discounting": 0.98, "reward_scaling": 0.1},
    # Holding each random action for a while is what first swings the car up to the goal.
    "mountain_car": {"num_timesteps": 8_000_000, "discounting": 0.995, "action_repeat": 4},
    "inverted_double_pendulum": {
        "num_timesteps": 2_000_000,
        "discounting": 0.98,
        "reward_scaling": 0.1,
    },
}


class ForBrax(envs.Env):
    """Shows one of this library's environments to brax's trainer, with actions in [-1, 1]."""

    backend = "generalized"

    def __init__(self, env):
        self.env = env

    @property
    def observation_size(self):
        return len(self.env.spec.features)

    @property
    def action_size(self):
        return len(self.env.spec.actions)

    def reset(self, rng):
        state, obs = self.env.reset(rng)
        return envs.State(state, obs, jnp.float32(0), jnp.float32(0))

    def step(self, state, action):
        low, high = self.env.spec.action_bounds
        step = self.env.step(state.pipeline_state, low + (action + 1) * (high - low) / 2)
        # An episode that ends while an action is being repeated stays ended.
        return state.replace(
            pipeline_state=step.state,
            obs=step.obs,
            reward=step.reward * (1 - state.done),
            done=jnp.maximum(state.done, step.done),
        )


def train_teacher(name):
    env = ox.envs.make(ox.teachers.BUNDLED[name])
    # The trainer applies the time limit itself, and must not take it for a termination.
    endless = ox.envs.make(ox.teachers.BUNDLED[name], horizon=100_000)
    _, (normaliser, actor, _), _ = train.train(
        ForBrax(endless),
        episode_length=env.horizon,
        network_factory=functools.partial(
            networks.make_ppo_networks,
            policy_hidden_layer_sizes=(32, 32),
            value_hidden_layer_sizes=(64, 64),
            activation=jax.nn.tanh,
        ),
        normalize_observations=True,
        num_envs=256,
        batch_size=32,
        num_minibatches=8,
        unroll_length=32,
        num_updates_per_batch=4,
        learning_rate=1e-3,
        entropy_cost=3e-3,
        clipping_epsilon=0.2,
        max_grad_norm=1.0,
        num_evals=6,
        num_resets_per_eval=4,
        deterministic_eval=True,
        progress_fn=lambda steps, m: print(name, steps, m["eval/episode_reward"], flush=True),
        **SETTINGS[name],
    )
    low, high = env.spec.action_bounds
    arrays = {}
    for i in range(3):
        layer = actor["params"][f"hidden_{i}"]
        width = len(low) if i == 2 else None  # the last layer's other half is the noise scale
        arrays |= {f"w{i}": layer["kernel"][:, :width], f"b{i}": layer["bias"][:width]}
    np.savez_compressed(
        FOLDER / f"{name}.npz",
        **arrays,
        activation="tanh",
        output="tanh",
        env_id=ox.teachers.BUNDLED[name],
        low=low,
        high=high,
        obs_mean=normaliser.mean,
        obs_std=normaliser.std,
        obs_clip=np.float32(np.inf),
    )


if __name__ == "__main__":
    for teacher in sys.argv[1:] or SETTINGS:
        train_teacher(teacher)
