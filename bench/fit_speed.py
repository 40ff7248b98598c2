"""A fit's speed: against NumPy, against a large matrix product, and with ten times the rows.

    python bench/fit_speed.py TEACHERS

Run it on an idle machine. It rewrites its tables in the docs, and exits with 1 on a missed target.
"""

import statistics
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpy_tree
import report
from measures import teachers_folder, timed
from tasks import named

import orcaid_jax as ox
from orcaid_jax.envs.rollout import rollout
from orcaid_jax.kernels.moments import matmul
from orcaid_jax.kernels.split_error import pack, split_errors
from orcaid_jax.teachers.wrapping import wrap

ROWS, DEPTH, SEEDS = 20_000, 4, 9
WARM_UPS = 4
CANDIDATES, LARGE_SIDE = 512, 4096
GREEDY = ox.ObliqueTree(max_depth=DEPTH, refine_steps=0)


def visited(seed, env, teacher, rows):
    """The first `rows` states of the teacher's episodes, and its actions there."""
    key, states = jax.random.key(seed), np.empty((0, len(env.spec.features)), np.float32)
    while len(states) < rows:
        key, batch_key = jax.random.split(key)
        episodes = rollout(jax.random.split(batch_key, 20), env, wrap(env, teacher)[1])
        states = np.vstack([states, episodes.obs[episodes.alive]])
    return states[:rows], np.asarray(jax.vmap(teacher)(states[:rows]))


def medians(runs):
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def against_numpy(obs, actions, test_obs, test_actions):
    x, y = obs.astype(float), actions.astype(float)
    first, first_call = timed(ox.fit, jax.random.key(SEEDS), obs, actions, GREEDY)
    min_samples = int(GREEDY.checked(first.spec).min_samples)

    def both(seed):
        # OpenBLAS's threads spin on both cores after the baseline, and a pause lets them go cold.
        for _ in range(WARM_UPS):
            timed(ox.fit, jax.random.key(SEEDS), obs, actions, GREEDY)
        tree, seconds = timed(ox.fit, jax.random.key(seed), obs, actions, GREEDY)
        rng = np.random.default_rng(seed)
        baseline, baseline_seconds = timed(numpy_tree.fit, rng, x, y, DEPTH, min_samples)
        return {
            "seconds": seconds,
            "numpy_seconds": baseline_seconds,
            "error": float(np.mean((jax.vmap(tree)(test_obs) - test_actions) ** 2)),
            "numpy_error": float(np.mean((baseline(test_obs) - test_actions) ** 2)),
        }

    # Medians: now and then either tree has a leaf that extrapolates wildly on a held-out state.
    figures = medians([both(seed) for seed in range(SEEDS)])
    return figures | {
        "first_call_seconds": first_call,
        "speedup": figures["numpy_seconds"] / figures["seconds"],
        "error_ratio": figures["error"] / figures["numpy_error"],
    }


def against_a_product(obs, actions):
    """Only the masked sum's operations count, but margins, masks and solves are in the time."""
    whitened = np.float32(np.linalg.qr(obs - obs.mean(axis=0))[0] * len(obs) ** 0.5)
    x, rng = jnp.asarray(whitened), np.random.default_rng(0)
    packed = pack(x, jnp.asarray(actions), jnp.ones(len(x)))
    planes, square = (
        jnp.float32(rng.normal(size=shape))
        for shape in [(CANDIDATES, x.shape[1] + 1), (LARGE_SIDE, LARGE_SIDE)]
    )

    @jax.jit
    def score(planes, x, products):
        return split_errors(packed._replace(products=products), x, planes)

    def rates():
        scoring = timed(score, planes, x, packed.products)[1]
        product = timed(jax.jit(matmul), square, square)[1]
        return {
            "gigaflops": 2 * CANDIDATES * packed.products.size / scoring / 1e9,
            "product_gigaflops": 2 * LARGE_SIDE**3 / product / 1e9,
        }

    figures = medians([rates() for _ in range(1 + SEEDS)][1:])
    return figures | {"share": figures["gigaflops"] / figures["product_gigaflops"]}


def with_more_rows(obs, actions, student):
    """Memory is what XLA allots to the program: its arguments, results and scratch space."""

    def cost(rows):
        arguments = jax.random.key(0), jnp.asarray(obs[:rows]), jnp.asarray(actions[:rows])
        program = jax.jit(lambda *given: ox.fit(*given, student)).lower(*arguments).compile()
        memory = program.memory_analysis()
        parts = (
            getattr(memory, f"{part}_size_in_bytes") for part in ("argument", "output", "temp")
        )
        seconds = statistics.median(timed(program, *arguments)[1] for _ in range(3))
        return seconds, sum(parts) / 1e6

    seconds, megabytes = zip(cost(ROWS), cost(10 * ROWS), strict=True)
    return {"seconds": seconds, "megabytes": megabytes}


def main():
    folder = teachers_folder(__doc__)
    fits = {}
    for task in named("Hopper", "HalfCheetah"):
        env, teacher = task.load(folder)
        samples = (part for seed in (0, 1) for part in visited(seed, env, teacher, ROWS))
        fits[task.teacher] = against_numpy(*samples)
    obs, actions = visited(0, env, teacher, 10 * ROWS)
    scoring = against_a_product(obs[: 2 * ROWS], actions[: 2 * ROWS])
    rows = with_more_rows(obs, actions, GREEDY)
    report.record("fit_speed", {"fits": fits, "scoring": scoring, "rows": rows})
    return (
        any(fit["speedup"] < 40 or fit["error_ratio"] > 1.05 for fit in fits.values())
        or scoring["share"] < 0.6
        or any(more > 12 * fewer for fewer, more in rows.values())
    )


if __name__ == "__main__":
    sys.exit(main())
