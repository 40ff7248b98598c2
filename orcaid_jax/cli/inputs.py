"""The options that say which task and teacher to use, shared by several commands."""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

import orcaid_jax as ox

_TEACHER_OPTIONS = (
    "normalizer",
    "rescale_actions",
    "activation",
    "onnx_output",
    "squash",
    "teacher_masked",
)
_ANSWERS = {"yes": True, "no": False}


def add_names(parser: Any, flag: str, help: str) -> None:
    parser.add_argument(flag, type=_names, action="extend", metavar="NAME[,NAME]", help=help)


def add_task(parser: argparse.ArgumentParser, names: bool, required: bool) -> None:
    group = parser.add_argument_group("the task")
    group.add_argument(
        "--env",
        required=required,
        help="gymnax:NAME, brax:NAME, gymnasium:NAME, smax:MAP or module:factory",
    )
    group.add_argument(
        "--env-arg",
        type=key_and_value,
        action="append",
        metavar="KEY=VALUE",
        help="an argument of the task or the factory, read as JSON or else as text; may repeat",
    )
    group.add_argument("--horizon", type=int, help="the most steps in an episode")
    if names:
        add_names(group, "--feature-names", "one for each feature")
        add_names(group, "--action-names", "one for each action")
        add_names(group, "--exclude", "features that the rules may not use")
    else:
        parser.set_defaults(feature_names=None, action_names=None, exclude=None)


def add_teacher(parser: argparse.ArgumentParser, required: bool) -> None:
    group = parser.add_argument_group("the teacher")
    group.add_argument(
        "--teacher",
        required=required,
        help="a Stable-Baselines3 .zip, an .onnx or .npz file, a brax checkpoint, "
        f"module:function, or one of {', '.join(ox.teachers.BUNDLED)}",
    )
    group.add_argument(
        "--normalizer",
        help="an .npz file of mean and std, a VecNormalize pickle, or none to drop its own",
    )
    group.add_argument(
        "--rescale-actions",
        action="store_true",
        help="clamp its actions to [-1, 1], and map that onto the task's bounds",
    )
    group.add_argument(
        "--squash",
        choices=["tanh", "none"],
        help="what its player does to an ONNX file's or a function's mean, before any rescaling",
    )
    group.add_argument(
        "--teacher-masked",
        choices=_ANSWERS,
        help="hold it to the task's legal actions; by default, as in its training",
    )
    group.add_argument("--activation", help="of a brax pickle or checkpoint that records none")
    group.add_argument("--onnx-output", metavar="NAME", help="the output that is the action")


def check_teacher_options(options: argparse.Namespace) -> None:
    given = [name for name in _TEACHER_OPTIONS if getattr(options, name, None)]
    if given and options.teacher is None:
        raise ox.OrcaidError(f"--{given[0].replace('_', '-')} needs a --teacher")


def task_and_teacher(options: argparse.Namespace) -> tuple[ox.envs.Env, Any]:
    env = _task(options)
    return env, _teacher(options, env)


def _task(options: argparse.Namespace) -> ox.envs.Env:
    sys.path.append(str(Path.cwd()))  # for module:name; last, so that it shadows no package
    return ox.envs.make(
        options.env,
        feature_names=options.feature_names,
        action_names=options.action_names,
        exclude=options.exclude,
        horizon=options.horizon,
        arguments=dict(options.env_arg or ()),
    )


def _teacher(options: argparse.Namespace, env: ox.envs.Env) -> ox.teachers.Teacher | None:
    if options.teacher is None:
        return None
    if options.teacher_masked and not env.spec.masked:
        raise ox.OrcaidError("--teacher-masked needs a task with a mask of legal actions")
    return ox.teachers.load(
        options.teacher,
        normalizer=False if options.normalizer == "none" else options.normalizer,
        rescale=tuple(env.spec.action_bounds) if options.rescale_actions else None,
        activation=options.activation,
        output=options.onnx_output,
        squash=options.squash,
        masked=_ANSWERS.get(options.teacher_masked),
    )


def _names(text: str) -> list[str]:
    """Quoted as in CSV if one holds a comma."""
    return [name.strip() for row in csv.reader([text], skipinitialspace=True) for name in row]


def key_and_value(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"must be KEY=VALUE, not {text!r}")
    try:
        # Python's spelling too: as text, "False" would count as true.
        return key, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return key, value
