"""The commands that make, score and write rules."""

import dataclasses
import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax

import orcaid_jax as ox
from orcaid_jax.cli import advice, files, inputs
from orcaid_jax.cli.progress import prints_aside, progress_bar

Saved = Any  # what ox.save takes and ox.load returns: rules, a kNN or an SVM

_WITHOUT_RULES = ox.Knn, ox.Svm
STUDENTS = {"oblique": ox.ObliqueTree, "axis": ox.AxisTree, "knn": ox.Knn, "svm": ox.Svm}
METHODS: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (ox.Orcaid, ox.Paper, ox.Dagger, ox.Viper, ox.Fipe)
}


def demo(options: Namespace) -> None:
    """Distil the bundled Pendulum teacher, and print its rules."""
    env, teacher = ox.envs.make(ox.teachers.BUNDLED["pendulum"]), ox.teachers.load("pendulum")
    # Half the default effort and a shallow tree are plenty for so small a task.
    student, method = ox.ObliqueTree(max_size=50, max_depth=3), ox.Orcaid(rounds=12, steps=10_000)
    _distill(options, env, teacher, student, method)


def distill(options: Namespace) -> None:
    """Turn a teacher into rules, then save, print and evaluate them."""
    env, teacher = inputs.task_and_teacher(options)
    # A teacher that was trained without the task's mask plays without it, which changes the recipe.
    played = ox.distiller(env, teacher).env if env.spec.masked else env
    tree, method = (ox.paper_recipe if options.method == "paper" else ox.default_recipe)(played)
    if options.method not in (None, "paper"):
        method = METHODS[options.method]()
    student = _student(tree, options)
    run, rules, report = _distill(options, env, teacher, student, method)
    if isinstance(method, ox.Orcaid) and options.max_size is None:
        print(f"{'chosen as':<18}{advice.why_chosen(run)}", flush=True)
    if options.plot is not None:
        ox.plot(run, options.plot, over="samples" if isinstance(method, ox.Dagger) else "size")
    if advice.falls_short(report):
        print(advice.remedies(rules, report, student, method), file=sys.stderr)


def _distill(
    options: Namespace, env: ox.envs.Env, teacher: Any, student: ox.Student, method: ox.Method
) -> tuple[ox.Run, Saved, ox.Report]:
    key, temporary = jax.random.key(options.seed), options.out and not options.checkpoint
    folder = files.temporary_checkpoint(options) if temporary else options.checkpoint
    try:
        with progress_bar("distilling", "round") as progress:
            run = ox.distill(
                key, env, teacher, student, method, checkpoint=folder, progress=progress
            )
    except ox.Interrupted as stop:
        out = options.out and files.unused(Path(options.out))
        publish(_readable(stop.run.policy, student), out)
        if out:
            news = f"The best rules so far are in {out}. The same command goes on from here."
            print(news, file=sys.stderr)
        raise
    if temporary and run.status:  # it could only fail again
        files.discard(folder)
    publish(rules := _readable(run.policy, student), options.out)
    if temporary:
        files.discard(folder)
    with prints_aside():
        report = ox.evaluate(key, env, rules, teacher=teacher, episodes=options.episodes)
    print(report, flush=True)
    return run, rules, report


def fit(options: Namespace) -> None:
    """Fit rules to a log, with no teacher or simulator, and report the error on held-out rows."""
    key, student = jax.random.key(options.seed), _student(ox.ObliqueTree(), options)
    columns = inputs.given(options, "feature_names", "action_names", "exclude", "include")
    actions = inputs.given(options, "action_bounds", "discrete")
    print("fitting; the first time for each shape of log also compiles", file=sys.stderr)
    model = ox.fit(key, options.log, options.actions, student, **columns, **actions)
    publish(_readable(model, student), options.out)
    print(model.report, flush=True)


def finetune(options: Namespace) -> None:
    """Raise the return of saved rules by evolution. They then explain the teacher less well."""
    rules, (env, teacher) = ox.load(options.rules), inputs.task_and_teacher(options)
    settings = inputs.given(options, "max_error_rise", "generations", "population", "episodes")
    with progress_bar("fine-tuning", "generation") as progress:
        key = jax.random.key(options.seed)
        tuned = ox.finetune(key, env, rules, teacher, progress=progress, **settings)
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
    with prints_aside():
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


def _student(oblique: ox.ObliqueTree, options: Namespace) -> ox.Student:
    student = oblique if options.student in (None, "oblique") else STUDENTS[options.student]()
    limits = inputs.given(options, "max_size", "max_depth")
    if limits and isinstance(student, _WITHOUT_RULES):
        raise ox.OrcaidError(f"--max-size and --max-depth are for trees, not for {options.student}")
    return dataclasses.replace(student, **limits)


def _readable(model: ox.Model, student: ox.Student) -> Saved:
    """A tree's rules, or another model as it is. `simplify` names a failure of either."""
    return model if isinstance(student, _WITHOUT_RULES) and not model.status else ox.simplify(model)


def publish(rules: Saved, out: str | None) -> None:
    try:
        if out is not None:
            ox.save(rules, out)
    finally:  # on a full disk, this is the only copy
        print(rules, _size(rules), sep="\n\n", flush=True)


def _size(rules: Saved) -> str:
    size = f"{'size':<18}{rules.size}"
    if isinstance(rules, ox.RuleSet):
        size += f" in {len(rules)} rule{'s' * (len(rules) != 1)}"
    return size
