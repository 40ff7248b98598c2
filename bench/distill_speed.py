"""A whole distillation's time, against the simulator's share of it and Cubist in the same loop.

    python bench/distill_speed.py TEACHERS

Run it on an idle machine. It rewrites its table in the docs, and exits with 1 on a missed target.
"""

import sys
import time

import gymnasium
import jax
import peers
import report
from measures import teachers_folder, timed
from tasks import named

import orcaid_jax as ox


class Clocked(gymnasium.Wrapper):
    """Adds up the time in `step` and `reset` of the object that `gymnasium.make` returns."""

    def __init__(self, name, spent):
        super().__init__(gymnasium.make(name))
        self.spent = spent

    def step(self, action):
        return self._clocked(self.env.step, action)

    def reset(self, **options):
        return self._clocked(self.env.reset, **options)

    def _clocked(self, method, *arguments, **options):
        start = time.perf_counter()
        result = method(*arguments, **options)
        self.spent[0] += time.perf_counter() - start
        return result


def measure(task, folder):
    (_, teacher), key, spent = task.load(folder), jax.random.key(0), [0.0]
    env = ox.envs.make("distill_speed:Clocked", name=task.env.split(":")[1], spent=spent)

    def distill():
        run = ox.distill(key, env, teacher, ox.ObliqueTree(max_size=task.size))
        return ox.simplify(run), int(run.history.steps.sum())

    first_call = timed(distill)[1]
    spent[0] = 0
    (_, steps), seconds = timed(distill)
    simulator_seconds, spent[0] = spent[0], 0
    # Past this cap, more of Cubist's time would not change the verdict.
    fitter = peers.Fitter(peers.cubist, task.size, cap=3 * seconds, seed=0, caps_search=False)
    jax.block_until_ready(ox.distill(key, env, teacher, peers.Peer(fitter)))
    return {
        "steps": steps,
        "seconds": seconds,
        "first_call_seconds": first_call,
        "simulator_seconds": simulator_seconds,
        "cubist_seconds": spent[0] + fitter.kept_seconds,
        "cubist_fits": fitter.fits,
    }


def main():
    folder = teachers_folder(__doc__)
    runs = {task.teacher: measure(task, folder) for task in named("Hopper", "HalfCheetah")}
    report.record("distill_speed", runs)
    return any(
        run["steps"] > 1e6
        or run["seconds"] > min(run["cubist_seconds"] / 3, 2.5 * run["simulator_seconds"])
        for run in runs.values()
    )


if __name__ == "__main__":
    sys.exit(main())
