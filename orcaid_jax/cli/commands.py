"""What each command does. Results go to standard output, and progress to standard error."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
from tqdm import tqdm

import orcaid_jax as ox
from orcaid_jax.cli import advice
from orcaid_jax.explain.plot import plot_format
from orcaid_jax.io.atomic import check_writable


def demo(seed: int, out: str | None) -> None:
    """Distil the bundled Pendulum teacher, and print its rules."""
    # Half the default effort and a shallow tree are plenty for so small a task.
    recipe = ox.ObliqueTree(max_size=50, max_depth=3), ox.Orcaid(rounds=12, steps=10_000)
    _distill(ox.envs.make(ox.teachers.BUNDLED["pendulum"]), "pendulum", recipe, out, seed, 500)


def distill(
    env: str,
    teacher: str,
    out: str,
    seed: int,
    episodes: int,
    method: str,
    max_size: int | None,
    max_depth: int | None,
    plot: str | None,
) -> None:
    """Turn a teacher into rules, then save, print and evaluate them."""
    if plot is not None:
        plot_format(plot)
        _check_output(plot, teacher, out)
    task = ox.envs.make(env)
    student, recipe = (
        ox.paper_recipe(task) if method == "paper" else (ox.ObliqueTree(), ox.Orcaid())
    )
    depth = student.max_depth if max_depth is None else max_depth
    student = dataclasses.replace(student, max_size=max_size, max_depth=depth)
    run, report = _distill(task, teacher, (student, recipe), out, seed, episodes)
    if method == "orcaid" and max_size is None:
        print(f"{'chosen as':<18}{advice.why_chosen(run)}", flush=True)
    if plot is not None:
        ox.plot(run, plot)
    if advice.falls_short(report):
        print(advice.remedies(run, report, student, recipe), file=sys.stderr)


def _distill(
    env: ox.envs.Env,
    teacher: str,
    recipe: tuple[ox.ObliqueTree, ox.Orcaid | ox.Paper],
    out: str | None,
    seed: int,
    episodes: int,
) -> tuple[ox.Run, ox.Report]:
    if out is not None:
        _check_output(out, teacher)
    policy = ox.teachers.load(teacher)
    key = jax.random.key(seed)
    with _progress("distilling", "round") as progress:
        run = ox.distill(key, env, policy, *recipe, progress=progress)
    rules = ox.simplify(run)
    if out is not None:
        ox.save(rules, out)
    print(rules, _size(rules), sep="\n\n", flush=True)
    report = ox.evaluate(key, env, rules, teacher=policy, episodes=episodes)
    print(report, flush=True)
    return run, report


def finetune(
    rules: str,
    env: str,
    teacher: str | None,
    out: str,
    seed: int,
    episodes: int,
    generations: int,
    population: int,
    max_error_rise: float | None,
) -> None:
    """Raise the return of saved rules by evolution. They then explain the teacher less well."""
    _check_output(out, rules, teacher)
    loaded = ox.load(rules)
    with _progress("fine-tuning", "generation") as progress:
        tuned = ox.finetune(
            jax.random.key(seed),
            env,
            loaded,
            None if teacher is None else ox.teachers.load(teacher),
            max_error_rise=max_error_rise,
            generations=generations,
            population=population,
            episodes=episodes,
            progress=progress,
        )
    ox.save(tuned.rules, out)
    print(tuned.rules, _size(tuned.rules), tuned, sep="\n\n", flush=True)
    if tuned.rules is loaded:
        print("Nothing better was found, so the rules are unchanged.", file=sys.stderr)
    elif tuned.after.mean_return <= tuned.before.mean_return:
        print("The gain does not show on these episodes. Try more --episodes.", file=sys.stderr)


def evaluate(
    rules: str, env: str, teacher: str | None, episodes: int, seed: int, as_json: bool
) -> None:
    """Play saved rules on fresh episodes, and compare them with a teacher."""
    loaded = ox.load(rules)
    policy = None if teacher is None else ox.teachers.load(teacher)
    report = ox.evaluate(jax.random.key(seed), env, loaded, teacher=policy, episodes=episodes)
    if as_json:
        print(json.dumps({"size": loaded.size, "rules": len(loaded)} | report.as_dict(), indent=2))
    else:
        print(_size(loaded), report, sep="\n", flush=True)
        if advice.falls_short(report):
            print(advice.SHORTFALL, advice.CHECK_THE_TASK, file=sys.stderr)


def show(rules: str) -> None:
    """Print saved rules."""
    loaded = ox.load(rules)
    print(loaded, _size(loaded), sep="\n\n")


def export(rules: str, out: str) -> None:
    """Write saved rules as a program."""
    _check_output(out, rules)
    ox.export(ox.load(rules), out)


def _size(rules: ox.RuleSet) -> str:
    return f"{'size':<18}{rules.size} in {len(rules)} rule{'s' * (len(rules) != 1)}"


def _check_output(out: str, *others: str | None) -> None:
    for other in filter(None, others):
        if check_writable(out) == Path(other).resolve():
            raise ox.OrcaidError(f"writing {out} would destroy {other}; choose another file")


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
