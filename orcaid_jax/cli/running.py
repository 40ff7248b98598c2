"""Running a command. Results go to standard output, and progress and failures to standard error."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import platformdirs

import orcaid_jax as ox
from orcaid_jax.cli import arguments, inputs


def main(argv: Sequence[str] | None = None) -> int:
    options = arguments.parser().parse_args(argv)
    _cache_compilations()
    try:
        inputs.check_outputs(options)
        with _doubts_as_lines():
            status = options.command(options)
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
    return status or 0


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
