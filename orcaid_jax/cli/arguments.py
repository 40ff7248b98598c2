"""The arguments of each command."""

import argparse
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import orcaid_jax as ox
from orcaid_jax.cli import analysis, commands, fitting, inputs


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(prog="orcaid", description=ox.__doc__)
    whole.add_argument("--version", action="version", version=version("orcaid_jax"))
    subparsers = whole.add_subparsers(required=True)

    def add(command: Callable[[argparse.Namespace], int | None]) -> argparse.ArgumentParser:
        summary = command.__doc__
        subparser = subparsers.add_parser(command.__name__, help=summary, description=summary)
        subparser.set_defaults(command=command)
        return subparser

    demo, distill, fit = map(add, [commands.demo, commands.distill, fitting.fit])
    evaluate, finetune = map(add, [commands.evaluate, commands.finetune])
    show, export = map(add, [commands.show, commands.export])
    explore, verify, improve, judge = map(
        add, [analysis.explore, analysis.verify, analysis.improve, analysis.judge]
    )
    demo.set_defaults(episodes=500, checkpoint=None)
    for command in evaluate, finetune, show, export, explore, verify, improve:
        command.add_argument("rules", help="a rule file, such as rules.json")
    for command in distill, evaluate, finetune, explore, improve:
        inputs.add_task(command, names=command is distill, required=command is not explore)
        inputs.add_teacher(command, required=command in (distill, improve))
    for command in distill, evaluate, finetune:
        command.add_argument("--episodes", type=_episodes, default=100, help="to evaluate on (100)")
    for command in demo, distill, fit, evaluate, finetune, explore, improve:
        command.add_argument("--seed", type=_seed, default=0, help="picks all that is random (0)")
    for command in demo, distill, fit, finetune:
        command.add_argument("--out", required=command is not demo, help="the rule file to write")
    for command in distill, fit:
        command.add_argument("--max-size", type=int, help="the size that the rules never exceed")
        command.add_argument("--max-depth", type=int, help="the most conditions above a leaf")
        command.add_argument("--student", choices=commands.STUDENTS, help="what to fit (oblique)")
    for command in evaluate, judge:
        command.add_argument("--json", action="store_true", help="print JSON")
    export.add_argument("out", help="the file to write: .py, .c, .onnx, .md or .tex")
    _add_distill(distill)
    fitting.add_arguments(fit)
    _add_finetune(finetune)
    _add_explore(explore)
    _add_verify(verify)
    _add_improve(improve)
    _add_judge(judge)
    return whole


def _add_distill(distill: argparse.ArgumentParser) -> None:
    distill.add_argument(
        "--method",
        choices=commands.METHODS,
        help="how to gather data and choose a model (fipe if a mask limits actions, else orcaid)",
    )
    distill.add_argument(
        "--checkpoint",
        metavar="FOLDER",
        help="to resume from, and keep; by default OUT.checkpoint, which goes at the end",
    )
    distill.add_argument(
        "--plot", help="draw return over size, or over samples, in a .png, .svg or .pdf file"
    )


def _add_finetune(finetune: argparse.ArgumentParser) -> None:
    finetune.add_argument("--generations", type=int, default=100, help="of evolution (100)")
    finetune.add_argument("--population", type=int, default=32, help="in each generation (32)")
    finetune.add_argument(
        "--max-error-rise",
        type=float,
        help="the most by which the action error on the teacher's states may rise",
    )


def _add_explore(explore: argparse.ArgumentParser) -> None:
    explore.add_argument("--out", help="the HTML file to write")
    explore.add_argument("--episodes", type=int, default=2, help="to record, with an --env (2)")
    explore.add_argument(
        "--serve", action="store_true", help="on 127.0.0.1, with the simulator's state and picture"
    )
    explore.add_argument("--port", type=int, default=0, help="to serve on (any free one)")


def _add_verify(verify: argparse.ArgumentParser) -> None:
    statements = {
        "--given": "what holds of the features in the region, such as 'speed > 1'",
        "--require": "a claim to prove there, such as 'torque <= 0' or 'action != left'",
    }
    for flag, meaning in statements.items():
        verify.add_argument(
            flag, action="append", default=[], metavar="TEXT", help=f"{meaning}; may repeat"
        )
    numbers: dict[str, Any] = {"type": _list_of(float), "metavar": "X[,X]"}
    for flag, end in ("--low", "least"), ("--high", "greatest"):
        verify.add_argument(
            flag, **numbers, help=f"the {end} value of all features, or of each (the file's bounds)"
        )
    verify.add_argument(
        "--state", **numbers, help="whose robustness radius to find, as in --state=-1,0.5"
    )
    verify.add_argument("--scale", **numbers, help="the move of each feature that counts as 1")
    verify.add_argument(
        "--tolerance", type=float, help="the radius is of this much change in the action"
    )
    verify.add_argument("--timeout", type=float, default=60, help="seconds for each question (60)")


def _add_improve(improve: argparse.ArgumentParser) -> None:
    improve.add_argument("--out", help="the file to write the overriding rules to")
    rules, axes = improve.add_mutually_exclusive_group(), improve.add_mutually_exclusive_group()
    rules.add_argument("--which", type=_list_of(int), metavar="N[,N]", help="the rules to mirror")
    rules.add_argument("--most-rules", type=int, default=2, help="to draw for a candidate (2)")
    inputs.add_names(axes, "--axes", "the features to mirror in")
    axes.add_argument("--most-axes", type=int, default=4, help="to draw for a candidate (4)")
    improve.add_argument(
        "--head", choices=["keep", "flip"], help="leave formulas, or mirror them too (try both)"
    )
    inputs.add_names(improve, "--actions", "to reverse or, if discrete, to swap in pairs")
    improve.add_argument(
        "--centre",
        type=inputs.key_and_value,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="about which to mirror a feature or an action (0); may repeat",
    )
    improve.add_argument("--candidates", type=int, help="the most mirrors to try (50 to 200)")
    improve.add_argument("--episodes", type=int, help="that each plays (64 to 512)")


def _add_judge(judge: argparse.ArgumentParser) -> None:
    for name in "first", "second":
        judge.add_argument(name, help="a rule file, or a .txt file with another kind of surrogate")
    judge.add_argument("--task", required=True, help="a text file that describes the task")
    judge.add_argument(
        "--endpoint",
        required=True,
        help="an OpenAI-compatible API's base address; its key goes in ORCAID_JUDGE_KEY",
    )
    judge.add_argument("--model", required=True, action="append", help="a judge; may repeat")
    judge.add_argument("--repeats", type=int, default=1, help="of each model in each order (1)")
    judge.add_argument(
        "--out", required=True, help="a JSON file that keeps the answers, and resumes"
    )


def _list_of(kind: type) -> Callable[[str], list]:
    def numbers(text: str) -> list:
        return [kind(part) for part in text.strip("[] ").split(",")]

    return numbers


def _seed(text: str) -> int:
    return _whole_number(text, 0, 2**32 - 1)


def _episodes(text: str) -> int:
    return _whole_number(text, 1, 100_000)


def _whole_number(text: str, least: int, most: int) -> int:
    if not (text.isdecimal() and least <= int(text) <= most):
        raise argparse.ArgumentTypeError(f"must be a whole number from {least} to {most}")
    return int(text)
