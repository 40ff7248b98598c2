"""Arguments, and how failures reach the user."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

import jax
import platformdirs

import orcaid_jax as ox
from orcaid_jax.cli import commands

_ENV_HELP = "gymnax:NAME, brax:NAME or gymnasium:NAME"
_TEACHER_HELP = f"an .npz file, or a bundled teacher: {', '.join(ox.teachers.BUNDLED)}"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    _cache_compilations()
    try:
        arguments.pop("command")(**arguments)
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

    demo, distill, evaluate, finetune, show, export = map(
        add, ["demo", "distill", "evaluate", "finetune", "show", "export"]
    )
    for command in evaluate, finetune, show, export:
        command.add_argument("rules", help="a rule file, such as rules.json")
    for command in distill, evaluate, finetune:
        command.add_argument("--env", required=True, help=_ENV_HELP)
        command.add_argument("--teacher", required=command is distill, help=_TEACHER_HELP)
        command.add_argument("--episodes", type=_episodes, default=100, help="to evaluate on (100)")
    for command in demo, distill, evaluate, finetune:
        command.add_argument("--seed", type=_seed, default=0, help="picks all that is random (0)")
    for command in demo, distill, finetune:
        command.add_argument("--out", required=command is not demo, help="the rule file to write")
    distill.add_argument("--max-size", type=int, help="the size that the rules never exceed")
    distill.add_argument("--max-depth", type=int, help="the most conditions above a leaf")
    distill.add_argument(
        "--method", choices=["orcaid", "paper"], default="orcaid", help="the recipe (orcaid)"
    )
    distill.add_argument("--plot", help="draw size against return in a .png, .svg or .pdf file")
    finetune.add_argument("--generations", type=int, default=100, help="of evolution (100)")
    finetune.add_argument("--population", type=int, default=32, help="in each generation (32)")
    finetune.add_argument(
        "--max-error-rise",
        type=float,
        help="the most by which the action error on the teacher's states may rise",
    )
    evaluate.add_argument("--json", action="store_true", dest="as_json", help="print JSON")
    export.add_argument("out", help="the file to write; .py gives a module with act(obs)")
    return parser


def _seed(text: str) -> int:
    return _whole_number(text, 0, 2**32 - 1)


def _episodes(text: str) -> int:
    return _whole_number(text, 1, 100_000)


def _whole_number(text: str, least: int, most: int) -> int:
    if not (text.isdecimal() and least <= int(text) <= most):
        raise argparse.ArgumentTypeError(f"must be a whole number from {least} to {most}")
    return int(text)
