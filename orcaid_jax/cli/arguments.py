"""Arguments, and how failures reach the user."""

import argparse
import contextlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import jax
import platformdirs

import orcaid_jax as ox
from orcaid_jax.cli import commands, inputs


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    _cache_compilations()
    try:
        inputs.check_outputs(options)
        with _doubts_as_lines():
            options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as from `orcaid show rules.json | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ox.OrcaidError, OSError, UnicodeEncodeError) as error:
        print("orcaid:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("orcaid: interrupted", file=sys.stderr)
        return 130
    return 0


@contextlib.contextmanager
def _doubts_as_lines() -> Iterator[None]:
    """Doubts about the teacher come last, where pages of rules cannot hide them, and once each."""
    doubts, show = {}, warnings.showwarning

    def keep(message: Any, category: Any, *place: Any, **more: Any) -> None:
        if issubclass(category, ox.OrcaidWarning):
            doubts[category] = message
        else:
            show(message, category, *place, **more)

    with warnings.catch_warnings():
        warnings.showwarning = keep
        yield
    for doubt in doubts.values():
        print(doubt, file=sys.stderr)


def _cache_compilations() -> None:
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("orcaid_jax"))
    # On CPU, XLA logs pages of false alarms about machine features whenever the cache is hit.
    jax.config.update("jax_logging_level", os.environ.get("JAX_LOGGING_LEVEL", "CRITICAL"))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="orcaid", description=ox.__doc__)
    parser.add_argument("--version", action="version", version=version("orcaid_jax"))
    subparsers = parser.add_subparsers(required=True)

    def add(name: str) -> argparse.ArgumentParser:
        command = getattr(commands, name)
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(command=command)
        return subparser

    demo, distill, fit, evaluate, finetune, show, export = map(
        add, ["demo", "distill", "fit", "evaluate", "finetune", "show", "export"]
    )
    demo.set_defaults(episodes=500)
    for command in evaluate, finetune, show, export:
        command.add_argument("rules", help="a rule file, such as rules.json")
    for command in distill, evaluate, finetune:
        inputs.add_task(command, names=command is distill)
        inputs.add_teacher(command, required=command is distill)
        command.add_argument("--episodes", type=_episodes, default=100, help="to evaluate on (100)")
    for command in demo, distill, fit, evaluate, finetune:
        command.add_argument("--seed", type=_seed, default=0, help="picks all that is random (0)")
    for command in demo, distill, fit, finetune:
        command.add_argument("--out", required=command is not demo, help="the rule file to write")
    for command in distill, fit:
        command.add_argument("--max-size", type=int, help="the size that the rules never exceed")
        command.add_argument("--max-depth", type=int, help="the most conditions above a leaf")
        command.add_argument("--student", choices=commands.STUDENTS, help="what to fit (oblique)")
    fit.add_argument("log", help="a CSV or .npz file with one row for each step")
    inputs.add_names(fit, "--actions", "the columns that are actions")
    inputs.add_names(fit, "--exclude", "columns that are no features, such as the time")
    inputs.add_names(fit, "--feature-names", "in place of the log's own")
    inputs.add_names(fit, "--action-names", "in place of the log's own")
    fit.add_argument(
        "--discrete",
        action="store_true",
        help="the action is one choice: a column of indices or words, or a score for each action",
    )
    fit.add_argument(
        "--action-bounds",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="to clip all actions to; by default, where the log's actions saturate",
    )
    distill.add_argument(
        "--method",
        choices=commands.METHODS,
        help="how to gather data and choose a model (fipe if a mask limits actions, else orcaid)",
    )
    distill.add_argument(
        "--plot", help="draw return over size, or over samples, in a .png, .svg or .pdf file"
    )
    finetune.add_argument("--generations", type=int, default=100, help="of evolution (100)")
    finetune.add_argument("--population", type=int, default=32, help="in each generation (32)")
    finetune.add_argument(
        "--max-error-rise",
        type=float,
        help="the most by which the action error on the teacher's states may rise",
    )
    evaluate.add_argument("--json", action="store_true", help="print JSON")
    export.add_argument("out", help="the file to write: .py, .c, .onnx, .md or .tex")
    return parser


def _seed(text: str) -> int:
    return _whole_number(text, 0, 2**32 - 1)


def _episodes(text: str) -> int:
    return _whole_number(text, 1, 100_000)


def _whole_number(text: str, least: int, most: int) -> int:
    if not (text.isdecimal() and least <= int(text) <= most):
        raise argparse.ArgumentTypeError(f"must be a whole number from {least} to {most}")
    return int(text)
