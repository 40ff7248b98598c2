"""Distil public teachers by each recipe, and record return, size and fidelity on fresh episodes.

    python bench/returns.py TEACHERS [--only PATTERN]

Each finished run is a line of bench/results/returns.jsonl. Runs that are there already are
skipped, so the command resumes. It ends by rewriting the tables and plots of the docs.
"""

import argparse
import json
import multiprocessing
import re
import sys
from pathlib import Path

import contenders
import jax
import peers
import records
import report
from measures import peak_gigabytes

import orcaid_jax as ox


def measure(task, env, teacher, contender, seed):
    key = jax.random.key(seed)
    student, method = contender.recipe(task, env, seed)
    run = ox.distill(key, env, teacher, student, method)
    figures = {"steps": int(run.history.steps.sum())}
    if isinstance(student, peers.Peer):
        student.fitter.check()
        model, figures["fits"] = run.policy, student.fitter.fits
        figures["least_error"] = float(
            run.history.error_on_teacher_states[run.history.played].min()
        )
    else:
        model = ox.simplify(run)
        figures["rules"] = len(model)
    test = ox.evaluate(key, env, model, teacher=teacher, episodes=task.episodes)
    figures |= {"size": int(model.size), "gigabytes": peak_gigabytes()} | test.as_dict()
    if contender is contenders.NO_BUDGET:
        figures |= {name: bool(getattr(run, name)) for name in ("keeps_return", "keeps_fidelity")}
        figures["curve"] = {name: part.tolist() for name, part in run.curve._asdict().items()}
    if contender is contenders.DEFAULT and task in contenders.PENDULUM:
        for name, rise in contenders.FINE_TUNINGS.items():
            tuned = ox.finetune(
                key, env, model, teacher, max_error_rise=rise, episodes=task.episodes
            )
            figures[name] = {"size": tuned.rules.size} | tuned.after.as_dict()
    return figures


def run_seeds(folder, place, task, seeds):
    contender = contenders.ALL[place]
    env, teacher = task.load(folder)
    for seed in seeds:
        case = {"teacher": task.teacher, "env": task.env, "recipe": contender.name}
        figures = measure(task, env, teacher, contender, seed)
        with records.RETURNS.open("a") as file:
            print(json.dumps(case | {"seed": seed} | figures), file=file)
        print(*case.values(), seed, figures["return_ratio"], file=sys.stderr)


def command_line(description):
    """The teachers' folder, and the function that gives the seeds which are still to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("teachers", type=Path, help="the folder of .npz files")
    parser.add_argument(
        "--only", default="", help="a regular expression for 'RECIPE: TEACHER SEED'"
    )
    arguments = parser.parse_args()

    def wanted_seeds(contender, task):
        done = {run["seed"] for run in records.runs(contender.name, task)}
        cases = {seed: f"{contender.name}: {task.teacher} {seed}" for seed in contender.seeds}
        return [s for s, case in cases.items() if s not in done and re.search(arguments.only, case)]

    return arguments.teachers, wanted_seeds


def in_fresh_process(function, *arguments):
    """It has its own peak memory."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(function, arguments)


if __name__ == "__main__":
    folder, wanted_seeds = command_line(__doc__)
    for place, contender in enumerate(contenders.ALL):
        for task in contender.tasks:
            if seeds := wanted_seeds(contender, task):
                in_fresh_process(run_seeds, folder, place, task, seeds)
    report.main()
