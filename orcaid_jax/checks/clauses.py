"""Running a contract's clauses on each kind of action, and one error for all that broke."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from orcaid_jax.checks.tasks import SPECS
from orcaid_jax.core.errors import OrcaidError, cause_of
from orcaid_jax.core.pytree import StructureError
from orcaid_jax.core.spec import Spec

Fault = tuple[str, str]  # a clause's name, and what happened
Faults = Iterator[Fault]


class Fatal(Exception):
    """A `Fault` after which no other clause can be tried."""


@contextlib.contextmanager
def clause(name: str) -> Iterator[None]:
    """An exception in the user's code breaks this clause."""
    try:
        yield
    except StructureError as error:
        raise Fatal("structure", str(error)) from error
    except Exception as error:
        cause = str(error) if isinstance(error, OrcaidError) else cause_of(error)
        raise Fatal(name, cause) from error


def enforce(
    subject: Any,
    kinds: Sequence[str] | None,
    faults: Callable[[Any, Spec], Faults],
    remedies: dict[str, str],
) -> None:
    """`faults` gets the subject's checked settings. `remedies` has an entry for each clause."""
    broken: dict[str, dict[str, str]] = {}
    cause = None
    for kind, checked in _supported(subject, kinds).items():
        try:
            for name, what in faults(checked, SPECS[kind]):
                broken.setdefault(name, {}).setdefault(kind, what)
        except Fatal as fatal:
            (name, what), cause = fatal.args, cause or fatal.__cause__
            broken.setdefault(name, {}).setdefault(kind, what)
    lines = [
        f"- {name} ({', '.join(cases)}): {next(iter(cases.values()))}. {remedies[name]}"
        for name, cases in broken.items()
    ]
    if lines:
        title = f"{type(subject).__name__} breaks its contract:"
        raise OrcaidError("\n".join([title, *lines])) from cause


def _supported(subject: Any, kinds: Sequence[str] | None) -> dict[str, Any]:
    wanted = list(SPECS) if kinds is None else [kinds] if isinstance(kinds, str) else list(kinds)
    if not wanted or set(wanted) - set(SPECS):
        raise OrcaidError(f"kinds must be some of {list(SPECS)}, not {kinds!r}")
    supported, refusals = {}, []
    for kind in wanted:
        try:
            supported[kind] = subject.checked(SPECS[kind])
        except OrcaidError as refusal:
            refusals.append(refusal)
    if refusals and (kinds is not None or not supported):
        raise refusals[0]
    if not all(isinstance(each, type(subject)) for each in supported.values()):
        raise OrcaidError(f"{type(subject).__name__}.checked must return the settings, as self")
    return supported
