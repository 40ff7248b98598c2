"""What each command does. Results go to standard output, and progress to standard error."""

import contextlib
import dataclasses
import json
import math
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import jax
from tqdm import tqdm

import orcaid_jax as ox
from orcaid_jax.cli import advice, inputs
from orcaid_jax.explain.plot import plot_format
from orcaid_jax.rules.text import quoted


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
    env, teacher = _task_and_teacher(options)
    student, method = (
        ox.paper_recipe(env) if options.method == "paper" else (ox.ObliqueTree(), ox.Orcaid())
    )
    student = _limited(student, options)
    run, report = _distill(options, env, teacher, student, method)
    if options.method == "orcaid" and options.max_size is None:
        print(f"{'chosen as':<18}{advice.why_chosen(run)}", flush=True)
    if options.plot is not None:
        ox.plot(run, options.plot)
    if advice.falls_short(report):
        print(advice.remedies(run, report, student, method), file=sys.stderr)


def _distill(
    options: Namespace,
    env: ox.envs.Env,
    teacher: Any,
    student: ox.ObliqueTree,
    method: ox.Orcaid | ox.Paper,
) -> tuple[ox.Run, ox.Report]:
    key = jax.random.key(options.seed)
    with _progress("distilling", "round") as progress:
        run = ox.distill(key, env, teacher, student, method, progress=progress)
    rules = _publish(ox.simplify(run), options.out)
    report = ox.evaluate(key, env, rules, teacher=teacher, episodes=options.episodes)
    print(report, flush=True)
    return run, report


def fit(options: Namespace) -> None:
    """Fit rules to a log, with no teacher or simulator, and report the error on held-out rows."""
    print("fitting; the first time for each shape of log also compiles", file=sys.stderr)
    tree: Any = ox.fit(
        jax.random.key(options.seed),
        options.log,
        options.actions,
        _limited(ox.ObliqueTree(), options),
        feature_names=options.feature_names,
        action_names=options.action_names,
        action_bounds=options.action_bounds,
        exclude=options.exclude or (),
    )
    rules = _publish(ox.simplify(tree), options.out)
    rows, errors, shares = jax.device_get(tree.held_out)
    print(f"{'features':<18}{', '.join(map(quoted, rules.spec.feature_names))}")
    print(f"{'held-out rows':<18}{rows}")
    for name, error, share in zip(rules.spec.action_names, errors, shares, strict=True):
        explained = f", R^2 {share:.4f}" * (not math.isnan(share))
        print(f"{'held-out error':<18}{quoted(name)}: root mean square {error:.3g}{explained}")


def finetune(options: Namespace) -> None:
    """Raise the return of saved rules by evolution. They then explain the teacher less well."""
    rules, (env, teacher) = ox.load(options.rules), _task_and_teacher(options)
    with _progress("fine-tuning", "generation") as progress:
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
    _publish(tuned.rules, options.out)
    print(f"\n{tuned}", flush=True)
    if tuned.rules is rules:
        print("Nothing better was found, so the rules are unchanged.", file=sys.stderr)
    elif tuned.after.mean_return <= tuned.before.mean_return:
        print("The gain does not show on these episodes. Try more --episodes.", file=sys.stderr)


def evaluate(options: Namespace) -> None:
    """Play saved rules on fresh episodes, and compare them with a teacher."""
    rules, (env, teacher) = ox.load(options.rules), _task_and_teacher(options)
    key = jax.random.key(options.seed)
    report = ox.evaluate(key, env, rules, teacher=teacher, episodes=options.episodes)
    if options.json:
        print(json.dumps({"size": rules.size, "rules": len(rules)} | report.as_dict(), indent=2))
    else:
        print(_size(rules), report, sep="\n", flush=True)
        if advice.falls_short(report):
            print(advice.SHORTFALL, advice.CHECK_THE_TASK, file=sys.stderr)


def show(options: Namespace) -> None:
    """Print saved rules."""
    _publish(ox.load(options.rules), None)


def export(options: Namespace) -> None:
    """Write saved rules as a program, a model or a page."""
    ox.export(ox.load(options.rules), options.out)


def _task_and_teacher(options: Namespace) -> tuple[ox.envs.Env, ox.teachers.Teacher | None]:
    env = inputs.task(options)
    return env, inputs.teacher(options, env)


def _limited(student: ox.ObliqueTree, options: Namespace) -> ox.ObliqueTree:
    depth = student.max_depth if options.max_depth is None else options.max_depth
    return dataclasses.replace(student, max_size=options.max_size, max_depth=depth)


def _publish(rules: ox.RuleSet, out: str | None) -> ox.RuleSet:
    if out is not None:
        ox.save(rules, out)
    print(rules, _size(rules), sep="\n\n", flush=True)
    return rules


def _size(rules: ox.RuleSet) -> str:
    return f"{'size':<18}{rules.size} in {len(rules)} rule{'s' * (len(rules) != 1)}"


@contextlib.contextmanager
def _progress(doing: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    # No estimate of the time left: the first step compiles, and would skew it.
    layout = f"{{desc}} |{{bar:30}}| {unit} {{n_fmt}} of {{total_fmt}}, {{elapsed}}"
    with tqdm(desc="compiling", leave=False, bar_format=layout) as bar:

        def progress(done: int, total: int) -> None:
            bar.desc, bar.total = doing if done else "compiling", total
            bar.update(done - bar.n)
            bar.refresh()

        yield progress
