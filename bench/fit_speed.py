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

ROWS, DEPTH, SEEDS = 20_000, 4, 9
WARM_UPS = 4
CANDIDATES, LARGE_SIDE = 512, 4096
GREEDY = ox.ObliqueTree(max_depth=DEPTH, refine_steps=0)


def visited(seed, env, teacher, rows):
    """`rows` states of the teacher's episodes, and its actions there."""
    loop = ox.distiller(env, teacher, method=ox.Dagger(rounds=1, samples=rows, episodes=20))
    data = jax.device_get(loop.init(jax.random.key(seed)).data)
    assert data.count == rows
    return data.obs, data.target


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
            "error": float(np.mean((tree(test_obs) - test_actions) ** 2)),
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
    """Only the masked sum's operations count, but margins, masks and solves are in the time.

    The rows are prepared once for any number of planes, so the time is what more planes add.
    """
    (rows, width), rng = obs.shape, np.random.default_rng(0)
    whitened = np.linalg.qr(obs - obs.mean(axis=0))[0] * rows**0.5
    x, y = jnp.float32(whitened), jnp.float32(actions)
    few, more, square = (
        jnp.float32(rng.normal(size=shape))
        for shape in [(CANDIDATES, width + 1), (2 * CANDIDATES, width + 1), (LARGE_SIDE,) * 2]
    )
    # Each row's distinct products of [1, x] with itself and with y.
    products = (width + 1) * (width + 2) // 2 + (width + 1) * y.shape[1]

    @jax.jit
    def score(planes, x, y):
        return jax.vmap(lambda plane: ox.kernels.split_loss(plane[:-1], plane[-1], x, y))(planes)

    @jax.jit
    def squared(matrix):
        return jnp.matmul(matrix, matrix, precision="highest")

    def rates():
        scoring = timed(score, more, x, y)[1] - timed(score, few, x, y)[1]
        return {
            "gigaflops": 2 * CANDIDATES * rows * products / scoring / 1e9,
            "product_gigaflops": 2 * LARGE_SIDE**3 / timed(squared, square)[1] / 1e9,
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
