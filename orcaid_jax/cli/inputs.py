"""From a command's options to the library's arguments."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import orcaid_jax as ox


def given(options: Namespace, *names: str) -> dict[str, Any]:
    """Those that have a value, as keywords. The library's defaults stand for the others."""
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def task_and_teacher(options: Namespace) -> tuple[ox.envs.Env, Any]:
    sys.path.append(str(Path.cwd()))  # for module:name; last, so that it shadows no package
    settings = given(options, "feature_names", "action_names", "exclude", "horizon")
    env = ox.envs.make(options.env, arguments=dict(options.env_arg), **settings)
    if options.teacher is None:
        return env, None
    if options.teacher_masked and not env.spec.masked:
        raise ox.OrcaidError("--teacher-masked needs a task with a mask of legal actions")
    return env, ox.teachers.load(
        options.teacher,
        normalizer=False if options.normalizer == "none" else options.normalizer,
        rescale=tuple(env.spec.action_bounds) if options.rescale_actions else None,
        output=options.onnx_output,
        masked=options.teacher_masked and options.teacher_masked == "yes",
        **given(options, "activation", "squash"),
    )
