"""Speed and accuracy on whatever device JAX finds.

    python bench/accelerator.py [--seeds 1 4 32 256]

Run it on an idle machine. It adds the device's column to its table in the docs, and exits with 1 if
the rules disagree with float64, or if a sweep costs more for each seed than a loop.
"""

import argparse
import sys

import jax
import numpy as np
import records
import report
from fit_speed import against_a_product
from measures import timed

import orcaid_jax as ox

ENV, TEACHER = ox.envs.make("gymnax:Pendulum-v1"), ox.teachers.load("pendulum")
RECIPE = ox.ObliqueTree(max_size=50, max_depth=3), ox.Orcaid(rounds=12, steps=10_000)  # the demo's
LOOPED = 32


def against_float64(rules):
    states = np.random.default_rng(0).uniform(*rules.spec.feature_bounds, (100_000, 3))
    states = states.astype(np.float32)
    exact = jax.tree.map(lambda x: np.asarray(x, float if x.dtype.kind == "f" else int), rules)
    margins = exact.thresholds - states @ exact.weights.T
    met = np.all(np.where(margins >= 0, 1, -1)[:, None] * exact.clauses >= 0, axis=2)
    rule = exact.rule_of_clause[met.argmax(axis=1)]
    actions = np.einsum("naf,nf->na", exact.gains[rule], states) + exact.offsets[rule]
    gaps = np.abs(jax.vmap(rules)(states) - actions.clip(*rules.spec.action_bounds))
    clear = (
        np.abs(margins).min(axis=1) > 1e-5
    )  # within rounding of a boundary, either rule is right
    return float(gaps[clear].max())


def against_least_squares(obs):
    """Two features are nearly alike, so products of low precision would show."""
    obs = np.column_stack([obs[:, :-1], obs[:, 0] + 0.01 * obs[:, -1]])
    actions = 100 * (obs[:, -1] - obs[:, 0]) + np.sin(obs[:, 1])
    line = ox.fit(jax.random.key(0), obs, actions, ox.ObliqueTree(max_depth=0, refine_steps=0))
    least = np.linalg.lstsq(np.column_stack([obs, np.ones(len(obs))]), actions)[1].item()
    return float(np.sum((jax.vmap(line)(obs)[:, 0] - actions) ** 2) / least)


def sweeps(counts):
    """The seconds for each seed, and how often the program had been compiled by then."""
    compiled = []

    def listen(event, seconds, fun_name=None, **details):
        if event.endswith("backend_compile_duration") and fun_name == "jit(_part)":
            compiled.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    for count in counts:
        before, keys = len(compiled), jax.random.split(jax.random.key(0), count)
        seconds = timed(ox.sweep, keys, ENV, TEACHER, *RECIPE)[1]
        if len(compiled) > before:
            seconds = timed(ox.sweep, keys, ENV, TEACHER, *RECIPE)[1]
        yield count, {"seconds": seconds / count, "compilations": len(compiled)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[1, 4, 32, 256], help="of each sweep"
    )
    counts, rng = parser.parse_args().seeds, np.random.default_rng(0)
    obs, actions = rng.normal(size=(40_000, 17)), rng.normal(size=(40_000, 6)).astype(np.float32)
    keys = jax.random.split(jax.random.key(0), LOOPED)
    run, first_call = timed(ox.distill, keys[0], ENV, TEACHER, *RECIPE)
    single = np.mean([timed(ox.distill, key, ENV, TEACHER, *RECIPE)[1] for key in keys])
    figures = {
        "scoring": against_a_product(obs, actions),
        "action_gap": against_float64(ox.simplify(run)),
        "error_ratio": against_least_squares(obs),
        "first_call_seconds": first_call,
        "seconds": single,
        "sweeps": dict(sweeps(counts)),
    }
    device = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    report.record("accelerator", records.recorded("accelerator") | {device: figures})
    slower = any(each["seconds"] > single for n, each in figures["sweeps"].items() if n >= LOOPED)
    return slower or figures["action_gap"] > 1e-4 or figures["error_ratio"] > 1.01


if __name__ == "__main__":
    sys.exit(bool(main()))
