"""Distil teachers with discrete actions, and record return, wins and consistency on fresh episodes.

    python bench/discrete.py TEACHERS [--only PATTERN]

Each finished run is a line of bench/results/discrete.jsonl. Runs that are there already are
skipped, so the command resumes. It ends by rewriting the tables and plots of the docs.
"""

import json
import sys

import jax
import numpy as np
import peers
import records
import report
from contenders import Contender
from measures import peak_gigabytes
from returns import command_line, in_fresh_process
from tasks import CLASSIC, SMAX

import orcaid_jax as ox

# The peer's budget doubles until its return is within this many points of ours, up to this size.
MATCH_MARGIN, LARGEST = 0.5, 2000


def default(task, env, seed):
    student, method = ox.default_recipe(env)
    return ox.ObliqueTree(task.size, student.max_depth), method


def viper_with_cart(size):
    """With the default recipe's rounds, and as many labelled states."""

    def recipe(task, env, seed):
        usual = ox.Orcaid()
        samples = usual.steps + (usual.rounds - 1) * usual.steps // 4
        return peers.classifier(size), ox.Viper(usual.rounds, samples)

    return recipe


def fixed(student, method):
    return lambda task, env, seed: (student, method)


TABLE_II = {
    "DAgger, axis tree": fixed(ox.AxisTree(), ox.Dagger()),
    "VIPER, axis tree": fixed(ox.AxisTree(), ox.Viper()),
    "FIPE, axis tree": fixed(ox.AxisTree(), ox.Fipe()),
    "FIPE, kNN": fixed(ox.Knn(), ox.Fipe()),
    "FIPE, SVM": fixed(ox.Svm(), ox.Fipe()),
    "FIPE, oblique tree": default,
}


def measure(task, env, teacher, recipe, seed):
    key = jax.random.key(seed)
    student, method = recipe(task, env, seed)
    run = ox.distill(key, env, teacher, student, method)
    model = ox.simplify(run) if isinstance(student, ox.ObliqueTree) else run.policy
    test = ox.evaluate(key, env, model, teacher=teacher, episodes=task.episodes)
    figures = {"size": int(model.size), "rows": int(run.history.rows[run.chosen])}
    figures |= {"gigabytes": peak_gigabytes()} | test.as_dict()
    if env.has_wins:
        curve = run.learning_curve
        parts = {name: getattr(curve, name) for name in ("samples", "win_rate", "fidelity")}
        figures["curve"] = {name: np.float64(x).round(3).tolist() for name, x in parts.items()}
    return figures


def run_seeds(folder, name, task, seeds):
    env, teacher = task.load(folder)
    recipe = (TABLE_II | {"default": default}).get(name) or viper_with_cart(int(name.split()[-1]))
    for seed in seeds:
        case = {"teacher": task.teacher, "env": task.env, "recipe": name, "seed": seed}
        figures = measure(task, env, teacher, recipe, seed)
        with records.DISCRETE.open("a") as file:
            print(json.dumps(case | figures), file=file)
        print(*case.values(), figures.get("win_rate", figures["return_ratio"]), file=sys.stderr)


def contenders():
    """Those of the peer depend on the results so far."""
    yield Contender("default", None, CLASSIC)
    for name in reversed(TABLE_II):
        yield Contender(name, None, SMAX[:1], tuple(range(10)))
        yield Contender(name, None, SMAX[1:])
    for task in CLASSIC:
        size = task.size
        while size <= LARGEST:
            slow = size > task.size and task.env.startswith("gymnasium")
            yield Contender(f"VIPER with CART, {size}", None, [task], (0,) if slow else (0, 1, 2))
            own, its = (
                records.runs(name, task) for name in ("default", f"VIPER with CART, {size}")
            )
            if not (own and its) or (records.ratio(its) or 0) >= records.ratio(own) - MATCH_MARGIN:
                break
            size *= 2


if __name__ == "__main__":
    folder, wanted_seeds = command_line(__doc__)
    for contender in contenders():
        for task in contender.tasks:
            if seeds := wanted_seeds(contender, task):
                in_fresh_process(run_seeds, folder, contender.name, task, seeds)
    report.main()
