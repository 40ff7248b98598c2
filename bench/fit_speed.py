"""A greedy fit against Algorithm 1 in NumPy, side by side, and the peak memory of a large fit.

    python bench/fit_speed.py TEACHERS/HalfCheetah-sac.npz gymnasium:HalfCheetah-v4

Run it on an idle machine. It exits with 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import re
import sys
import time
from pathlib import Path

import jax
import numpy as np
import numpy_tree

import orcaid_jax as ox
from orcaid_jax.envs.rollout import rollout

ROWS, DEPTH, SEEDS = 20_000, 4, 9
LEAST_SPEEDUP, MOST_ERROR_RATIO, MOST_GIGABYTES = 20, 1.05, 2


def visited(seed, env, teacher, rows):
    """The first `rows` states of the teacher's episodes, and its actions there."""
    key, states = jax.random.key(seed), np.empty((0, len(env.spec.features)), np.float32)
    while len(states) < rows:
        key, batch_key = jax.random.split(key)
        episodes = rollout(jax.random.split(batch_key, 20), env, teacher)
        states = np.vstack([states, episodes.obs[episodes.alive]])
    return states[:rows], np.asarray(jax.vmap(teacher)(states[:rows]))


def timed(function, *arguments):
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return result, time.perf_counter() - start


def compare(obs, actions, test_obs, test_actions):
    student = ox.ObliqueTree(max_depth=DEPTH, refine_steps=0)
    x, y = obs.astype(float), actions.astype(float)
    first, first_call = timed(ox.fit, jax.random.key(SEEDS), obs, actions, student)
    min_samples = int(student.checked(first.spec).min_samples)
    runs = []
    for seed in range(SEEDS):
        tree, seconds = timed(ox.fit, jax.random.key(seed), obs, actions, student)
        rng = np.random.default_rng(seed)
        baseline, baseline_seconds = timed(numpy_tree.fit, rng, x, y, DEPTH, min_samples)
        runs.append(
            {
                "seconds": seconds,
                "numpy_seconds": baseline_seconds,
                "error": float(np.mean((jax.vmap(tree)(test_obs) - test_actions) ** 2)),
                "numpy_error": float(np.mean((baseline(test_obs) - test_actions) ** 2)),
            }
        )
        print(runs[-1], file=sys.stderr)
    # Medians: now and then either tree has a leaf that extrapolates wildly on a held-out state.
    medians = {name: float(np.median([run[name] for run in runs])) for name in runs[0]}
    return medians | {
        "compile_seconds": first_call - medians["seconds"],
        "speedup": medians["numpy_seconds"] / medians["seconds"],
        "error_ratio": medians["error"] / medians["numpy_error"],
    }


def peak_gigabytes(obs, actions):
    """The high-water mark of a whole fresh process, compiler included."""
    ox.simplify(ox.fit(jax.random.key(0), obs, actions, ox.ObliqueTree(max_depth=6)))
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teacher")
    parser.add_argument("env")
    arguments = parser.parse_args()
    env, teacher = ox.envs.make(arguments.env), ox.teachers.load(arguments.teacher)
    obs, actions = visited(0, env, teacher, 2 * ROWS)
    figures = compare(obs[:ROWS], actions[:ROWS], *visited(1, env, teacher, ROWS))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        figures["peak_gigabytes"] = pool.apply(peak_gigabytes, (obs, actions))
    print(json.dumps({"device": jax.devices()[0].device_kind} | figures, indent=2))
    return (
        figures["speedup"] < LEAST_SPEEDUP
        or figures["error_ratio"] > MOST_ERROR_RATIO
        or figures["peak_gigabytes"] > MOST_GIGABYTES
    )


if __name__ == "__main__":
    sys.exit(main())
