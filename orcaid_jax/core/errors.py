"""Errors that name their cause, and the status codes that carry them out of a trace."""

import contextlib
import enum
import sysconfig
import textwrap
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

_LIBRARIES = sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]), "<frozen"
_LONGEST_CAUSE = 300


class OrcaidError(ValueError):
    """A fault in what the user supplied. The message names the cause."""


class OrcaidWarning(UserWarning):
    """The result may not be what the user means, as when a teacher has lost its normaliser."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, once there is something to keep.

    Attributes:
        run: The `Run` with the best model so far, or the `Sweep` of the runs that were finished.
    """

    def __init__(self, run: Any) -> None:
        super().__init__()
        self.run = run


class Status(enum.IntEnum):
    """What went wrong first in a compiled program, which cannot raise.

    `OK` is 0. `TEACHER`, `POLICY`, `OBSERVATION`, `REWARD` and `DATA` say where a NaN or an
    infinity came from. `OVERFLOW` is a coefficient beyond float32, `MASK` an agent with no legal
    action, and `RAISED` an exception in one run of a sweep. `DIVERGED` means that every model drove
    the simulator to a NaN or an infinity, and `UNFITTED` that a loop took no step.
    """

    OK = 0
    TEACHER = 1
    POLICY = 2
    OBSERVATION = 3
    REWARD = 4
    DATA = 5
    OVERFLOW = 6
    MASK = 7
    RAISED = 8
    DIVERGED = 9
    UNFITTED = 10


_CAUSES = {
    Status.TEACHER: "the teacher returned a NaN or infinite action, or one that is not legal; "
    "check its weights and inputs",
    Status.POLICY: "the policy returned a NaN or infinite action, or one that is not legal; "
    "if its rules were edited, check that they cover every state",
    Status.OBSERVATION: "the environment's simulator returned a NaN or infinite observation",
    Status.REWARD: "the environment's simulator returned a NaN or infinite reward",
    Status.DATA: "the observations, actions or weights hold a NaN or infinite value, or the "
    "weights are negative or all 0",
    Status.OVERFLOW: "a coefficient is too large for float32; rescale the features or actions",
    Status.MASK: "the environment's mask left a living agent with no legal action",
    Status.RAISED: "the teacher or the simulator raised an exception, which the sweep warned of",
    Status.DIVERGED: "every model drove the simulator to a NaN or infinite value, and the teacher "
    "did not; allow a larger size, or end the task's episodes before it diverges",
    Status.UNFITTED: "the loop's result was taken before its first step; call step first",
}


def is_users(file: str) -> bool:
    """Whether a source file is the user's own, and no library's."""
    return not ("-packages" in file or file.startswith(_LIBRARIES))


def cause_of(error: BaseException) -> str:
    """One line, with the place in the user's own code, since the command prints no traceback."""
    # JAX follows its first line with paragraphs of advice.
    is_jaxs = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
    said = f"{type(error).__name__}: {str(error).splitlines()[0] if is_jaxs else error}"
    text = textwrap.shorten(said, _LONGEST_CAUSE, placeholder=" ...").rstrip(".")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if is_users(frame.filename)]
    return f"{text}, at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else text


@contextlib.contextmanager
def refusing(message: str, *kinds: type[Exception]) -> Iterator[None]:
    """Raise `message`, with {cause} filled in, for a foreign exception of these kinds, or any."""
    kinds = kinds or (Exception,)
    try:
        yield
    except (OrcaidError, OrcaidWarning):  # a filter may turn our warning into an exception
        raise
    except kinds as error:
        raise OrcaidError(message.replace("{cause}", cause_of(error))) from error


def failure(failed: Bool[ArrayLike, ""], cause: Int[ArrayLike, ""]) -> Int[Array, ""]:
    """`cause` if `failed`, and `Status.OK` otherwise."""
    return jnp.where(failed, jnp.int32(cause), jnp.int32(0))


def first_failure(*statuses: Int[ArrayLike, ""]) -> Int[Array, ""]:
    """The first status that is not OK: later ones are usually its consequences."""
    stacked = jnp.array(statuses, jnp.int32)
    return stacked[jnp.argmax(stacked != 0)]


def raise_on(status: Int[ArrayLike, "..."]) -> None:
    """Raise the error that a concrete status stands for, if any."""
    for code in np.ravel(status):
        if code:
            raise OrcaidError(_CAUSES[Status(code)])
