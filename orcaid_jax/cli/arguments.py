"""The arguments of each command."""

import argparse
import csv
import json
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import orcaid_jax as ox
from orcaid_jax.cli import analysis, commands

Arguments = dict[str, dict[str, Any]]  # the keywords of `add_argument`, by flag


def _arg(help: str, type: Any = None, default: Any = None, **more: Any) -> dict[str, Any]:
    help = help if default is None else f"{help} ({default})"
    return {"help": help, "type": type, "default": default, **more}


def _switch(help: str) -> dict[str, Any]:
    return {"help": help, "action": "store_true"}


def _repeated(help: str, metavar: str, type: Any = None) -> dict[str, Any]:
    return _arg(f"{help}; may repeat", type, action="append", metavar=metavar) | {"default": []}


def _names(help: str) -> dict[str, Any]:
    def names(text: str) -> list[str]:  # quoted as in CSV if one holds a comma
        return [name.strip() for row in csv.reader([text], skipinitialspace=True) for name in row]

    return _arg(help, names, action="extend", metavar="NAME[,NAME]")


def _numbers(help: str, kind: type = float, metavar: str = "X[,X]") -> dict[str, Any]:
    def numbers(text: str) -> list:
        return [kind(part) for part in text.strip("[] ").split(",")]

    return _arg(help, numbers, metavar=metavar)


def _between(least: int, most: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"must be a whole number from {least} to {most}")
        return int(text)

    return whole_number


def _key_and_value(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"must be KEY=VALUE, not {text!r}")
    try:
        # Python's spelling too: as text, "False" would count as true.
        return key, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return key, value


_RULES = {"rules": _arg("a rule file, such as rules.json")}
_SEED = {"--seed": _arg("of the PRNG key", _between(0, 2**32 - 1), 0)}
_EPISODES = {"--episodes": _arg("to evaluate on", _between(1, 100_000), 100)}
_OUT = {"--out": _arg("the rule file to write")}
_JSON = {"--json": _switch("print JSON")}
_TASK = {
    "--env": _arg("gymnax:NAME, brax:NAME, gymnasium:NAME, smax:MAP or module:factory"),
    "--env-arg": _repeated(
        "an argument of the task or the factory, read as JSON or else as text",
        "KEY=VALUE",
        _key_and_value,
    ),
    "--horizon": _arg("the most steps in an episode", int),
}
_NAMED_TASK = _TASK | {
    "--feature-names": _names("one for each feature"),
    "--action-names": _names("one for each action"),
    "--exclude": _names("features that the rules may not use"),
}
_TEACHER = {
    "--teacher": _arg(
        "a Stable-Baselines3 .zip, an .onnx or .npz file, a brax checkpoint, module:function, "
        f"or one of {', '.join(ox.teachers.BUNDLED)}"
    ),
    "--normalizer": _arg(
        "an .npz file of mean and std, a VecNormalize pickle, or none to drop its own"
    ),
    "--rescale-actions": _switch("clamp its actions to [-1, 1], then map that onto the task's"),
    "--squash": _arg(
        "what its player does to an ONNX file's or a function's mean, before any rescaling",
        choices=["tanh", "none"],
    ),
    "--teacher-masked": _arg(
        "hold it to the task's legal actions; by default, as in its training", choices=["yes", "no"]
    ),
    "--activation": _arg("of a brax pickle or checkpoint that records none"),
    "--onnx-output": _arg("the output that is the action", metavar="NAME"),
}
_STUDENT = {
    "--max-size": _arg("the size that the rules never exceed", int),
    "--max-depth": _arg("the most conditions above a leaf", int),
    "--student": _arg("what to fit (oblique)", choices=commands.STUDENTS),
}
_DISTILL = {
    "--method": _arg(
        "how to gather data and choose a model (fipe if a mask limits actions, else orcaid)",
        choices=commands.METHODS,
    ),
    "--checkpoint": _arg(
        "to resume from, and keep; by default OUT.checkpoint, which goes at the end",
        metavar="FOLDER",
    ),
    "--plot": _arg("draw return over size, or over samples, in a .png, .svg or .pdf file"),
}
_FIT = {
    "log": _arg("a CSV, .xlsx, .parquet or .npz file with one row for each step"),
    "--actions": _names("the columns that are actions"),
    "--exclude": _names("columns that are no features, such as a note"),
    "--include": _names("columns to use although they look like a clock or a leak"),
    "--feature-names": _names("in place of the log's own"),
    "--action-names": _names("in place of the log's own"),
    "--discrete": _switch(
        "the action is one choice: a column of indices or words, or a score for each action"
    ),
    "--action-bounds": _arg(
        "to clip all actions to (where the log's saturate)", float, nargs=2, metavar=("LOW", "HIGH")
    ),
}
_FINETUNE = {
    "--generations": _arg("of evolution", int, 100),
    "--population": _arg("in each generation", int, 32),
    "--max-error-rise": _arg("the most that the error on the teacher's states may rise", float),
}
_EXPORT = {"out": _arg("the file to write: .py, .c, .onnx, .md or .tex")}
_EXPLORE = {
    "--out": _arg("the HTML file to write"),
    "--episodes": _arg("to record, with an --env", int, 2),
    "--serve": _switch("on 127.0.0.1, with the simulator's state and picture"),
    "--port": _arg("to serve on; 0 is any free one", int, 0),
}
_VERIFY = {
    "--given": _repeated("what holds of the features in the region, such as 'speed > 1'", "TEXT"),
    "--require": _repeated("a claim to prove there, as 'torque <= 0' or 'action != left'", "TEXT"),
    "--low": _numbers("the least value of all features, or of each (the file's bounds)"),
    "--high": _numbers("the greatest value of all features, or of each (the file's bounds)"),
    "--state": _numbers("whose robustness radius to find, as in --state=-1,0.5"),
    "--scale": _numbers("the move of each feature that counts as 1"),
    "--tolerance": _arg("the radius is of this much change in the action", float),
    "--timeout": _arg("seconds for each question", float, 60),
}
_IMPROVE = {
    "--out": _arg("the file to write the overriding rules to"),
    "--head": _arg("leave formulas, or mirror them too (try both)", choices=["keep", "flip"]),
    "--actions": _names("to reverse or, if discrete, to swap in pairs"),
    "--centre": _repeated("the point to mirror it about (0)", "NAME=VALUE", _key_and_value),
    "--candidates": _arg("the most mirrors to try (50 to 200)", int),
    "--episodes": _arg("that each plays (64 to 512)", int),
}
_MIRRORED_RULES = {
    "--which": _numbers("the rules to mirror", int, "N[,N]"),
    "--most-rules": _arg("to draw for a candidate", int, 2),
}
_MIRRORED_AXES = {
    "--axes": _names("the features to mirror in"),
    "--most-axes": _arg("to draw for a candidate", int, 4),
}
_JUDGE = {
    "first": _arg("a rule file, or a .txt file with another kind of surrogate"),
    "second": _arg("another, to compare it with"),
    "--task": _arg("a text file that describes the task"),
    "--endpoint": _arg("an OpenAI-compatible API's base address; its key goes in ORCAID_JUDGE_KEY"),
    "--model": _repeated("a judge", "MODEL"),
    "--repeats": _arg("of each model in each order", int, 1),
    "--out": _arg("a JSON file that keeps the answers, and resumes"),
}


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(prog="orcaid", description=ox.__doc__)
    whole.add_argument("--version", action="version", version=version("orcaid_jax"))
    subparsers = whole.add_subparsers(required=True)

    def add(command: Any, arguments: Arguments, required: str = "", task: Any = None) -> Any:
        summary = command.__doc__
        subparser = subparsers.add_parser(command.__name__, help=summary, description=summary)
        subparser.set_defaults(command=command)
        _add(subparser, arguments, required)
        if task:
            _add(subparser.add_argument_group("the task"), task, required)
            _add(subparser.add_argument_group("the teacher"), _TEACHER, required)
        return subparser

    scoring = _EPISODES | _SEED
    add(commands.demo, _SEED | _OUT).set_defaults(episodes=500, checkpoint=None)
    add(commands.distill, scoring | _OUT | _STUDENT | _DISTILL, "env teacher out", _NAMED_TASK)
    add(commands.fit, _SEED | _OUT | _STUDENT | _FIT, "out")
    add(commands.evaluate, _RULES | scoring | _JSON, "env", _TASK)
    add(commands.finetune, _RULES | scoring | _OUT | _FINETUNE, "env out", _TASK)
    add(commands.show, _RULES)
    add(commands.export, _RULES | _EXPORT)
    add(analysis.explore, _RULES | _SEED | _EXPLORE, "", _TASK)
    add(analysis.verify, _RULES | _VERIFY)
    improve = add(analysis.improve, _RULES | _SEED | _IMPROVE, "env teacher", _TASK)
    for either in _MIRRORED_RULES, _MIRRORED_AXES:
        _add(improve.add_mutually_exclusive_group(), either)
    add(analysis.judge, _JSON | _JUDGE, "task endpoint model out")
    return whole


def _add(group: Any, arguments: Arguments, required: str = "") -> None:
    for flag, keywords in arguments.items():
        needed = {"required": True} if flag.removeprefix("--") in required.split() else {}
        group.add_argument(flag, **keywords, **needed)


def check_teacher_options(options: argparse.Namespace) -> None:
    given = [flag for flag in _TEACHER if getattr(options, flag[2:].replace("-", "_"), None)]
    if given and options.teacher is None:
        raise ox.OrcaidError(f"{given[0]} needs a --teacher")
