"""One line for an exception from the user's simulator, and for a kind that cannot be played."""

import contextlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from orcaid_jax.core.errors import OrcaidError, OrcaidWarning, cause_of
from orcaid_jax.core.spec import Spec

OLD_API = (
    "the environment has the old gym API; port it to gymnasium.Env, whose reset(seed=) returns "
    "(obs, info) and whose step returns five values, or wrap it with shimmy"
)
_OLD_API_ERRORS = r"expected 5, got 4\)|reset\(\) got an unexpected keyword argument 'seed'"
IMPURE = (
    "the task changes as it is played: its reset or step keeps values in Python, or draws random "
    "numbers there, which JAX would freeze; keep them in the state that it returns, and draw from "
    "its key"
)
_UNTRACEABLE = (
    "JAX traces this task, so use jax.numpy and jnp.where in place of NumPy and `if`; or run it in "
    "Python, with on_host=True in ox.envs.from_functions or in a subclass of ox.envs.Env"
)
_FIVE_VALUES = (
    "gymnax's step now returns (obs, state, reward, terminated, truncated, info); make each "
    "wrapper pass on all six, or use those in gymnax.wrappers"
)
_TRACING_ERRORS = jax.errors.JAXTypeError, jax.errors.JAXIndexError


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


def check_width(obs: Any, spec: Spec) -> None:
    if np.shape(obs)[-1] != len(spec.features):
        raise OrcaidError(
            f"the environment returned an observation of shape {np.shape(obs)[-1:]}, but its "
            f"observation space, or its first observation, has {len(spec.features)} features"
        )


def check_signature(function: Any, name: str, arguments: list[str]) -> None:
    wanted = f"{name} must be a function that can be called as {name}({', '.join(arguments)})"
    if not callable(function):
        raise OrcaidError(f"{wanted}, not {type(function).__name__}")
    try:
        inspect.signature(function).bind(*arguments)
    except ValueError:  # a built-in may have no signature
        return
    except TypeError:
        takes = ", ".join(inspect.signature(function).parameters)
        raise OrcaidError(f"{wanted}, but it takes ({takes})") from None


def as_tuple(outcome: Any, method: str, form: str, also: int | None = None) -> tuple[Any, ...]:
    """What a method returned, if it has as many values as `form` names, or `also` many."""
    count = len(outcome) if isinstance(outcome, tuple | list) else None
    if count is None or count not in (form.count(",") + 1, also):
        found = f"one {type(outcome).__name__}" if count is None else f"{count} values"
        found = "one array" if isinstance(outcome, jax.Array) else found
        raise OrcaidError(f"the environment's {method} must return ({form}), not {found}")
    return tuple(outcome)


@contextlib.contextmanager
def users_code(failure: str, remedy: str) -> Iterator[None]:
    """Ctrl-C passes, since it is no `Exception`."""
    try:
        yield
    except (OrcaidError, OrcaidWarning):  # a filter may turn our warning into an exception
        raise
    except Exception as error:
        if re.search(_OLD_API_ERRORS, str(error)):  # in a Gymnasium wrapper too
            raise OrcaidError(OLD_API) from error
        if "too many values to unpack (expected 5" in str(error):
            remedy = _FIVE_VALUES
        elif isinstance(error, jax.errors.UnexpectedTracerError):
            remedy = IMPURE
        elif any(isinstance(each, _TRACING_ERRORS) for each in (error, error.__cause__)):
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
