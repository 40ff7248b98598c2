"""The commands that make, score and write rules."""

import dataclasses
import itertools
import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax

import orcaid_jax as ox
from orcaid_jax.cli import advice, inputs
from orcaid_jax.cli.progress import progress_bar
from orcaid_jax.core.method import Method
from orcaid_jax.core.model import Policy
from orcaid_jax.core.student import Student
from orcaid_jax.core.tree import Tree
from orcaid_jax.explain.plot import plot_format
from orcaid_jax.loop.checkpoints import TemporaryFolder
from orcaid_jax.rules.simplify import finished
from orcaid_jax.teachers.masks import task_for

STUDENTS = {"oblique": ox.ObliqueTree, "axis": ox.AxisTree, "knn": ox.Knn, "svm": ox.Svm}
METHODS = {
    "orcaid": ox.Orcaid,
    "paper": ox.Paper,
    "dagger": ox.Dagger,
    "viper": ox.Viper,
    "fipe": ox.Fipe,
}


def demo(options: Namespace) -> None:
    """Distil the bundled Pendulum teacher, and print its rules."""
    env, teacher = ox.envs.make(ox.teachers.BUNDLED["pendulum"]), ox.teachers.load("pendulum")
    # Half the default effort and a shallow tree are plenty for so small a task.
    student, method = ox.ObliqueTree(max_size=50, max_depth=3), ox.Orcaid(rounds=12, steps=10_000)
    _distill(options, env, teacher, student, method)


def distill(options: Namespace) -> None:
    """Turn a teacher into rules, then save, print and evaluate them."""
    if options.plot is not None:
        plot_format(options.plot)
    env, teacher = inputs.task_and_teacher(options)
    env = task_for(env, teacher)
    tree, method = (ox.paper_recipe if options.method == "paper" else ox.default_recipe)(env)
    if options.method not in (None, "paper"):
        method = METHODS[options.method]()
    student = chosen_student(tree, options)
    run, report = _distill(options, env, teacher, student, method)
    if isinstance(method, ox.Orcaid) and options.max_size is None:
        print(f"{'chosen as':<18}{advice.why_chosen(run)}", flush=True)
    if options.plot is not None:
        ox.plot(run, options.plot, over="samples" if isinstance(method, ox.Dagger) else "size")
    if advice.falls_short(report):
        print(advice.remedies(run, report, student, method), file=sys.stderr)


def _distill(
    options: Namespace,
    env: ox.envs.Env,
    teacher: Any,
    student: Student,
    method: Method,
) -> tuple[ox.Run, ox.Report]:
    key = jax.random.key(options.seed)
    folder = options.checkpoint or (options.out and TemporaryFolder(f"{options.out}.checkpoint"))
    try:
        with progress_bar("distilling", "round") as progress:
            run = ox.distill(
                key, env, teacher, student, method, checkpoint=folder, progress=progress
            )
    except ox.Interrupted as stop:
        publish(stop.run.policy, out := options.out and _unused(Path(options.out)))
        if out:
            print(
                f"The best rules so far are in {out}. The same command goes on from here.",
                file=sys.stderr,
            )
        raise
    temporary = isinstance(folder, TemporaryFolder)
    if temporary and run.status:  # it could only fail again
        folder.discard()
    rules = publish(run.policy, options.out)
    if temporary:
        folder.discard()
    report = ox.evaluate(key, env, rules, teacher=teacher, episodes=options.episodes)
    print(report, flush=True)
    return run, report


def finetune(options: Namespace) -> None:
    """Raise the return of saved rules by evolution. They then explain the teacher less well."""
    rules, (env, teacher) = ox.load(options.rules), inputs.task_and_teacher(options)
    with progress_bar("fine-tuning", "generation") as progress:
        tuned = ox.finetune(
            jax.random.key(options.seed),
            env,
            rules,
            teacher,
            max_error_rise=options.max_error_rise,
            generations=options.generations,
            population=options.population,
            episodes=options.episodes,
            progress=progress,
        )
    publish(tuned.rules, options.out)
    print(f"\n{tuned}", flush=True)
    if tuned.rules is rules:
        print("Nothing better was found, so the rules are unchanged.", file=sys.stderr)
    elif tuned.after.mean_return <= tuned.before.mean_return:
        print("The gain does not show on these episodes. Try more --episodes.", file=sys.stderr)


def evaluate(options: Namespace) -> None:
    """Play saved rules on fresh episodes, and compare them with a teacher."""
    rules, (env, teacher) = ox.load(options.rules), inputs.task_and_teacher(options)
    key = jax.random.key(options.seed)
    report = ox.evaluate(key, env, rules, teacher=teacher, episodes=options.episodes)
    if options.json:
        count = len(rules) if isinstance(rules, ox.RuleSet) else None
        print(json.dumps({"size": int(rules.size), "rules": count} | report.as_dict(), indent=2))
    else:
        print(_size(rules), report, sep="\n", flush=True)
        if advice.falls_short(report):
            print(advice.SHORTFALL, advice.CHECK_THE_TASK, file=sys.stderr)


def show(options: Namespace) -> None:
    """Print saved rules."""
    publish(ox.load(options.rules), None)


def export(options: Namespace) -> None:
    """Write saved rules as a program, a model or a page."""
    ox.export(ox.load(options.rules), options.out)


def _unused(path: Path) -> str:
    """Unfinished rules replace no file."""
    others = (path.with_stem(f"{path.stem}-interrupted-{n}") for n in itertools.count(1))
    return str(next(each for each in itertools.chain([path], others) if not each.exists()))


def chosen_student(oblique: ox.ObliqueTree, options: Namespace) -> Student:
    student = oblique if options.student in (None, "oblique") else STUDENTS[options.student]()
    limits = {name: getattr(options, name) for name in ("max_size", "max_depth")}
    limits = {name: limit for name, limit in limits.items() if limit is not None}
    if limits and isinstance(student, ox.Knn | ox.Svm):
        raise ox.OrcaidError(f"--max-size and --max-depth are for trees, not for {options.student}")
    return dataclasses.replace(student, **limits)


def publish(model: Policy, out: str | None) -> Policy:
    rules = ox.simplify(model) if isinstance(model, Tree) else finished(model)
    try:
        if out is not None:
            ox.save(rules, out)
    finally:  # on a full disk, this is the only copy
        print(rules, _size(rules), sep="\n\n", flush=True)
    return rules


def _size(rules: Policy) -> str:
    count = (
        f" in {len(rules)} rule{'s' * (len(rules) != 1)}" if isinstance(rules, ox.RuleSet) else ""
    )
    return f"{'size':<18}{rules.size}{count}"
