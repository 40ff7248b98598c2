"""Made-up logs, each with the names of the columns that leak. The action is "u".

Names that give nothing away are used wherever the data can decide.
"""

import functools

import gymnasium as gym
import numpy as np
import pandas as pd

N = 1500
ROW = np.arange(N)


def wander(rng, memory=0.95):
    return pd.Series(rng.normal(size=N)).ewm(alpha=1 - memory, adjust=False).mean().to_numpy() * 4


def ages(rng):
    """The step and the episode of each row, for episodes of uneven length."""
    episode = np.repeat(ROW, rng.integers(20, 90, N))[:N]
    return ROW - np.searchsorted(episode, episode), episode


def beside(rng, column, gain=0.0):
    """A column "c" beside two real features, with so much of a part in the action."""
    p, q = wander(rng), rng.normal(size=N)
    part = gain * (column - column.mean()) / column.std()
    u = np.where(p > 0, p - q, 0.3 * q) + part + 0.05 * rng.normal(size=N)
    return pd.DataFrame({"p": p, "c": column, "q": q, "u": u})


CLOCKS = {
    "rows": lambda rng: ROW,
    "seconds": lambda rng: (0.02 * ROW).round(2),
    "Unix time": lambda rng: 1.7e9 + ROW,
    "Unix nanoseconds": lambda rng: 1.7e18 + np.cumsum(rng.exponential(1e8, N)),
    "jitter": lambda rng: 0.1 * ROW + rng.normal(0, 0.02, N),
    "events": lambda rng: np.cumsum(rng.exponential(1, N)),
    "gaps": lambda rng: np.cumsum(1 + 500 * (rng.random(N) < 0.03)),
    "countdown": lambda rng: 5000 - 2.5 * ROW,
    "coarse": lambda rng: ROW // 10,
    "steps": lambda rng: ages(rng)[0],
    "steps left": lambda rng: 1 - ages(rng)[0] / 100,
    "short episodes": lambda rng: ROW % 5,
    "wrapping": lambda rng: ROW * 7 % 256,
    "episodes": lambda rng: ages(rng)[1],
    "few episodes": lambda rng: ROW // 400,
    "dates": lambda rng: (
        pd.date_range("2026-01-20", periods=N, freq="h").strftime("%Y%m%d").astype(int).to_numpy()
    ),
    "serial dates": lambda rng: 46000 + ROW / 1440,
    "shuffled rows": lambda rng: rng.permutation(N),
}

SIGNALS = {
    "rare alarm": lambda rng: 1.0 * (rng.random(N) < 0.01),
    "latched alarm": lambda rng: 1.0 * (ROW > 1400),
    "position": lambda rng: np.cumsum(np.exp(wander(rng))),
    "rough position": lambda rng: np.cumsum(rng.uniform(0.5, 1.5, N)),
    "stop and go": lambda rng: np.cumsum(np.maximum(wander(rng), 0)),
    "drift": lambda rng: np.cumsum(rng.normal(0.3, 1, N)),
    "warming": lambda rng: (80 - 60 * np.exp(-ROW / 500)).round(1),
    "ramp": lambda rng: np.linspace(20, 80, N),
    "sorted": lambda rng: np.sort(rng.normal(size=N)),
    "held": lambda rng: np.repeat(rng.normal(size=N), 25)[:N],
    "staircase": lambda rng: 10.0 * (ROW // 300),
    "gear": lambda rng: np.repeat(rng.integers(1, 6, N), 40)[:N],
    "wave": lambda rng: np.sin(ROW * np.pi / 20),
    "tank": lambda rng: np.cumsum(np.exp(wander(rng))) % 100,
}


def _swing(obs):
    cos, sin, speed = obs
    energy = speed**2 / 2 + 15 * (cos - 1)
    return np.array([-10 * sin - 2 * speed if cos > 0.85 else -0.3 * energy * speed])


POLICIES = {
    "Pendulum-v1": lambda obs, noise: np.clip(_swing(obs) + noise, -2, 2),
    "CartPole-v1": lambda obs, noise: int(obs @ [0.1, 0.3, 8, 1] + noise > 0),
    "MountainCarContinuous-v0": lambda obs, noise: np.clip([40 * obs[1] + 0.1 + noise], -1, 1),
    "Acrobot-v1": lambda obs, noise: 2 * int(obs[5] + noise > 0),
}


@functools.cache
def rollouts(task, noise, seed):
    """States, actions, rewards, flags of the last steps, next states and steps."""
    env, rng, rows, done = (
        gym.make(task, max_episode_steps=120),
        np.random.default_rng(seed),
        [],
        True,
    )
    for _ in ROW:
        if done:
            obs, step = env.reset(seed=int(rng.integers(1e6)))[0], 0
        action = POLICIES[task](obs, noise * rng.normal())
        following, reward, *ends, _ = env.step(action)
        rows.append((obs, np.squeeze(action), reward, done := any(ends), following, step))
        obs, step = following, step + 1
    return [np.array(column, float) for column in zip(*rows, strict=True)]


def _named(letter, table):
    return {f"{letter}{i}": column for i, column in enumerate(table.T)}


def played(layout, task, noise, seed):
    """A log of rollouts, and the columns that leak."""
    obs, u, reward, done, following, step = rollouts(task, noise, seed)
    state, later, first = _named("p", obs), _named("q", following), (step == 0)[:, None]
    past = np.roll(obs, 1, axis=0)
    columns, leaks = {
        "plain": (state | {"u": u}, []),
        "transitions": (
            {"k": step} | state | {"u": u, "g": reward, "f": done} | later,
            ["k", "f", *later] + ["g"] * bool(np.ptp(reward)),
        ),
        "action last": (state | later | {"f": done, "u": u}, ["f", *later]),
        "rounded": (state | {"u": u} | _named("q", following.round(5)), list(later)),
        "end flag": (state | {"f": 1 - done, "u": u}, ["f"]),
        "next action": (state | {"u": u, "v": np.roll(u, -1)}, ["v"]),
        "last action": (state | {"u": u, "v": np.roll(u, 1)}, []),
        "past frame": (state | _named("q", past) | {"u": u}, []),
        "padded stack": (_named("q", np.where(first, obs, past)) | state | {"u": u}, []),
        "zeroed stack": (_named("q", np.where(first, 0, past)) | state | {"u": u}, []),
        "three frames": (
            _named("q", np.roll(past, 1, 0)) | _named("z", past) | state | {"u": u},
            [],
        ),
        "named lag": (_named("lag_p", past) | state | {"u": u}, []),
    }[layout]
    return pd.DataFrame(columns), leaks


LAYOUTS = [
    "plain",
    "transitions",
    "action last",
    "rounded",
    "end flag",
    "next action",
    "last action",
    "past frame",
    "padded stack",
    "zeroed stack",
    "three frames",
    "named lag",
]
