"""One line for an exception from the user's simulator, and for a kind that cannot be played."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from orcaid_jax.core.errors import OrcaidError, OrcaidWarning, cause_of

OLD_API = (
    "the environment has the old gym API; port it to gymnasium.Env, whose reset(seed=) returns "
    "(obs, info) and whose step returns five values, or wrap it with shimmy"
)
_UNTRACEABLE = (
    "JAX traces a gymnax or brax task, so use jax.numpy and jnp.where in place of NumPy and `if`, "
    "or write it as a Gymnasium task"
)


class SimulatorFailed(OrcaidError):
    """Its cause is the simulator's own exception."""


def batched(what: str, remedy: str) -> OrcaidError:
    return OrcaidError(
        f"the environment is batched ({what}), and episodes are batched here; "
        f"pass a single environment: {remedy}"
    )


def check_one_reward(reward: Any) -> None:
    if (count := np.size(reward)) != 1:
        raise batched(f"a step gives {count} rewards", "one that gives one number as its reward")


@contextlib.contextmanager
def users_code(failure: str, remedy: str) -> Iterator[None]:
    """Ctrl-C passes, since it is no `Exception`."""
    try:
        yield
    except (OrcaidError, OrcaidWarning):  # a filter may turn our warning into an exception
        raise
    except Exception as error:
        if "values to unpack (expected 5, got 4)" in str(error):  # in a Gymnasium wrapper too
            raise OrcaidError(OLD_API) from error
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
            remedy = _UNTRACEABLE
        raise SimulatorFailed(f"{failure} ({cause_of(error)}); {remedy}") from error


def reported(method: str) -> Any:
    """A decorator or context for a simulator's `reset` or `step`."""
    remedy = {
        "reset": "check its arguments, and make it start an episode from any seed",
        "step": "check its arguments, and make it end the episode where it cannot go on",
    }[method]
    return users_code(f"the environment's {method} failed", remedy)


@contextlib.contextmanager
def reported_callbacks() -> Iterator[None]:
    """Around compiled episodes. A callback's exception leaves them only as text."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not re.search("calling (buffer )?callback", str(error)):
            raise
        raise SimulatorFailed(
            f"a callback in the environment or a policy failed ({str(error).splitlines()[-1]}); "
            "make it take every value that an episode can reach"
        ) from error
