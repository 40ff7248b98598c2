"""A whole distillation's time, against the simulator's share of it and Cubist in the same loop.

    python bench/distill_speed.py TEACHERS

Run it on an idle machine. It rewrites its table in the docs, and exits with 1 on a missed target.
"""

import contextlib
import sys
import time
from unittest import mock

import gymnasium
import jax
import peers
import report
from measures import teachers_folder, timed
from tasks import named

import orcaid_jax as ox


@contextlib.contextmanager
def simulator_clock():
    """Adds up the time in `step` and `reset` of the object that `gymnasium.make` returns."""
    outermost, spent = gymnasium.wrappers.TimeLimit, [0.0]

    def clocked(method):
        def call(*arguments, **options):
            start = time.perf_counter()
            result = method(*arguments, **options)
            spent[0] += time.perf_counter() - start
            return result

        return call

    with mock.patch.multiple(
        outermost, step=clocked(outermost.step), reset=clocked(outermost.reset)
    ):
        yield spent


def measure(task, folder):
    (env, teacher), key = task.load(folder), jax.random.key(0)

    def distill():
        run = ox.distill(key, env, teacher, ox.ObliqueTree(max_size=task.size))
        return ox.simplify(run), int(run.history.steps.sum())

    first_call = timed(distill)[1]
    with simulator_clock() as simulator:
        (_, steps), seconds = timed(distill)
    # Past this cap, more of Cubist's time would not change the verdict.
    fitter = peers.Fitter(peers.cubist, task.size, cap=3 * seconds, seed=0, caps_search=False)
    with simulator_clock() as its_simulator:
        jax.block_until_ready(ox.distill(key, env, teacher, peers.Peer(fitter)))
    return {
        "steps": steps,
        "seconds": seconds,
        "first_call_seconds": first_call,
        "simulator_seconds": simulator[0],
        "cubist_seconds": its_simulator[0] + fitter.kept_seconds,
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
