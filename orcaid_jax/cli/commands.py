"""What each command does. Results go to standard output, and progress to standard error."""

import dataclasses
import json
import sys
from pathlib import Path

import jax
from tqdm import tqdm

import orcaid_jax as ox
from orcaid_jax.io.atomic import check_writable

# Below this share of the teacher's return, the user is told that the rules fall short.
_SHORTFALL = 0.1
# No estimate of the time left: the first round compiles, and would skew it.
_BAR = "{desc} |{bar:30}| round {n_fmt} of {total_fmt}, {elapsed}"


def demo(seed: int, out: str | None) -> None:
    """Distil the bundled Pendulum teacher, and print its rules."""
    # Half the default effort and one level less are plenty for so small a task.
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
) -> None:
    """Turn a teacher into rules, then save, print and evaluate them."""
    task = ox.envs.make(env)
    student, recipe = (
        ox.paper_recipe(task) if method == "paper" else (ox.ObliqueTree(), ox.Orcaid())
    )
    depth = student.max_depth if max_depth is None else max_depth
    student = dataclasses.replace(student, max_size=max_size, max_depth=depth)
    report = _distill(task, teacher, (student, recipe), out, seed, episodes)
    _warn_of_shortfall(report, method)


def _distill(
    env: ox.envs.Env,
    teacher: str,
    recipe: tuple[ox.ObliqueTree, ox.Orcaid | ox.Paper],
    out: str | None,
    seed: int,
    episodes: int,
) -> ox.Report:
    if out is not None:
        _check_output(out, teacher)
    policy = ox.teachers.load(teacher)
    key = jax.random.key(seed)
    with tqdm(desc="compiling", leave=False, bar_format=_BAR) as bar:

        def progress(done: int, total: int) -> None:
            bar.desc, bar.total = "distilling" if done else "compiling", total
            bar.update(done - bar.n)
            bar.refresh()

        rules = ox.simplify(ox.distill(key, env, policy, *recipe, progress=progress))
    if out is not None:
        ox.save(rules, out)
    print(rules, _size(rules), sep="\n\n", flush=True)
    report = ox.evaluate(key, env, rules, teacher=policy, episodes=episodes)
    print(report, flush=True)
    return report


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
        print(_size(loaded), report, sep="\n")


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


def _check_output(out: str, source: str) -> None:
    if check_writable(out) == Path(source).resolve():
        raise ox.OrcaidError(f"writing {out} would destroy the input; choose another file")


def _warn_of_shortfall(report: ox.Report, method: str) -> None:
    assert report.teacher_return is not None
    if report.teacher_return - report.mean_return > _SHORTFALL * abs(report.teacher_return):
        remedy = "--method orcaid" if method == "paper" else "a larger --max-size or --max-depth"
        print(
            f"The rules fall well short of the teacher. Try {remedy}, or another --seed.",
            file=sys.stderr,
        )
