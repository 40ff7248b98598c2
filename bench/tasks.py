"""The benchmark's tasks."""

from typing import NamedTuple

import orcaid_jax as ox


class Task(NamedTuple):
    teacher: str
    env: str
    size: int | None
    episodes: int  # to test on
    floor: int | None = None  # the return to reach, in percent
    published: str = ""  # the ORCAID paper's return (size), with teachers of its own

    def load(self, folder):
        bundled = self.teacher in ox.teachers.BUNDLED
        teacher = ox.teachers.load(self.teacher if bundled else folder / f"{self.teacher}.npz")
        return ox.envs.make(self.env), teacher


NINE = [
    Task("MountainCarContinuous-ddpg", "gymnax:MountainCarContinuous-v0", 12, 500, 99, "98 (24)"),
    Task("Pendulum-ddpg", "gymnax:Pendulum-v1", 30, 500, 95, "92 (59)"),
    Task(
        "LunarLanderContinuous-ddpg", "gymnasium:LunarLanderContinuous-v3", 158, 200, 95, "90 (316)"
    ),
    Task("InvertedPendulum-trpo", "gymnasium:InvertedPendulum-v4", 10, 50, 99, "84 (19)"),
    Task("inverted_double_pendulum", "brax:inverted_double_pendulum", 73, 50, 98, "103 (146)"),
    Task("Reacher-trpo", "gymnasium:Reacher-v4", 228, 500, 96, "80 (457)"),
    Task("Swimmer-tqc", "gymnasium:Swimmer-v4", 31, 50, 98, "90 (62)"),
    Task("Hopper-tqc", "gymnasium:Hopper-v4", 360, 50, 95, "89 (720)"),
    Task("HalfCheetah-sac", "gymnasium:HalfCheetah-v4", 1600, 50, 90, "84 (3215)"),
]
LARGE = [
    Task("Walker2d-berkeley", "gymnasium:Walker2d-v4", 1600, 50),
    Task("Ant-berkeley", "gymnasium:Ant-v4", 1600, 50),
    Task("Humanoid-awr", "gymnasium:Humanoid-v4", 4000, 50),
]
MIRRORED = [
    Task(f"{name}-{agent}", f"gymnasium:{name}-{version}", size, 0, published=published)
    for name, version, agents, size, published in (
        ("LunarLanderContinuous", "v3", "ddpg sac", 158, "53%, 5.3%"),
        ("Swimmer", "v4", "tqc trpo", 62, "61%, 4.2%"),
        ("Hopper", "v4", "tqc ppo berkeley", 360, "92%, 5.5%"),
    )
    for agent in agents.split()
]
CLASSIC = [
    Task("CartPole-dqn", "gymnax:CartPole-v1", 12, 1000, 99),
    Task("MountainCar-dqn", "gymnax:MountainCar-v0", 24, 1000, 97),
    Task("Acrobot-dqn", "gymnax:Acrobot-v1", 40, 1000, 95),
    Task("LunarLander-ppo", "gymnasium:LunarLander-v3", 120, 200, 95),
]
SMAX = [Task(f"smax-{name}", f"smax:{name}", None, 300) for name in ("3m", "8m", "2s_vs_1sc")]


def named(*starts):
    return [task for task in NINE + LARGE if task.teacher.startswith(starts)]
