"""Running a command. Results go to standard output, and progress and failures to standard error."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from tqdm import tqdm

import orcaid_jax as ox
from orcaid_jax.cli import arguments, files
from orcaid_jax.cli.cache import compilation_cache


def main(argv: Sequence[str] | None = None) -> int:
    options = arguments.parser().parse_args(argv)
    try:
        files.check_outputs(options)
        arguments.check_teacher_options(options)
        with _warnings_as_lines(), _host_reason_as_line(), compilation_cache():
            status = options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as from `orcaid show rules.json | head`
        return 1
    except (ox.OrcaidError, OSError, UnicodeEncodeError) as error:
        print("orcaid:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("orcaid: interrupted", file=sys.stderr)
        return 130
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # Python would try again on exit, and complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status or 0


@contextlib.contextmanager
def _warnings_as_lines() -> Iterator[None]:
    """Our warnings come last, where pages of rules cannot hide them, and once each."""
    lines, show = {}, warnings.showwarning

    def keep(message: Any, category: Any, *place: Any, **more: Any) -> None:
        if issubclass(category, ox.OrcaidWarning):
            # Each set of episodes gives the one teacher another score.
            varies = issubclass(category, ox.teachers.FarBelowRecord)
            lines[category if varies else str(message)] = message
        else:
            show(message, category, *place, **more)

    with warnings.catch_warnings():
        warnings.showwarning = keep
        yield
    for line in lines.values():
        print(line, file=sys.stderr)


@contextlib.contextmanager
def _host_reason_as_line() -> Iterator[None]:
    """The library logs it whenever it is given the teacher. It is said once, before the wait."""
    logger = logging.getLogger("orcaid_jax.teachers")

    class Once(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tqdm.write(record.getMessage(), sys.stderr)
            logger.setLevel(logging.ERROR)

    logger.addHandler(handler := Once())
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
