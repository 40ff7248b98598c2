"""A fitted estimator, as a pytree of two numbers that compiled code can play."""

import functools
import itertools
import secrets
import weakref
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Float, Int

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import is_traced, pytree
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs.failures import users_code


@dataclass(eq=False)
class Fitted:
    """An estimator, and what it takes to read its predictions as a policy's outputs."""

    estimator: Any
    spec: Spec

    def outputs(self, obs: Float[np.ndarray, "N F"]) -> Float[np.ndarray, "N A"]:
        estimator, x = self.estimator, obs.astype(float)
        with users_code("the estimator's predict failed", "make it take any finite state"):
            if not hasattr(estimator, "classes_"):
                return np.reshape(estimator.predict(x), (len(x), -1))
            scores, classes = np.zeros((len(x), len(self.spec.actions))), estimator.classes_
            scores[:, classes] = 1
            # Where its own choice is illegal, its next best is taken.
            rate = getattr(estimator, "decision_function", None)
            rate = rate or getattr(estimator, "predict_proba", None)
            if self.spec.masked and rate and len(classes) > 2:
                scores[:, classes] += rate(x).argsort(axis=1).argsort(axis=1)
            scores[np.arange(len(x)), estimator.predict(x)] = len(classes) + 1
            return scores


# Compiled code sees only a ticket, so one program serves all runs and keeps no estimator alive.
_FITTED: weakref.WeakValueDictionary[int, Fitted] = weakref.WeakValueDictionary()
_TICKETS = itertools.count(1 + secrets.randbelow(2**30))  # another process's are not ours


@pytree
class SklearnModel(Model):
    """What `Sklearn` fits. An estimator lives as long as some model has its ticket."""

    ticket: Int[Array, ""]
    counted_size: Int[Array, ""]

    def __post_init__(self) -> None:
        # JAX rebuilds a model from its arrays after each call, which then takes hold in its turn.
        if isinstance(self.ticket, jax.Array | np.ndarray | np.generic) and not is_traced(self):
            tickets = np.asarray(self.ticket).ravel().tolist()
            object.__setattr__(self, "_held", [_FITTED.get(ticket) for ticket in tickets])

    def holding(self, fitted: Fitted, size: int) -> Self:
        _FITTED[ticket := next(_TICKETS)] = fitted
        return replace(self, ticket=jnp.int32(ticket), counted_size=jnp.int32(size))

    @property
    def estimator(self) -> Any:
        """The fitted estimator. It takes rows of raw features."""
        if is_traced(self) or np.ndim(self.ticket):
            raise OrcaidError("an estimator is of one model: pick it from its batch, outside jit")
        return _found(int(self.ticket)).estimator

    @property
    def size(self) -> Int[Array, ""]:
        return self.counted_size

    def outputs(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        return _on_host(self.ticket, obs, len(self.spec.actions))

    def __str__(self) -> str:
        return f"{self.estimator} decides."


def _found(ticket: int) -> Fitted:
    if (fitted := _FITTED.get(ticket)) is None:
        raise OrcaidError(
            "this model has no estimator: it was never fitted, or is a copy that outlived its run; "
            "keep the run, or its policy.estimator"
        )
    return fitted


@jax.jit(static_argnames="width")
def _on_host(ticket: Int[Array, ""], obs: Float[Array, "F"], width: int) -> Float[Array, "A"]:
    """Under `vmap`, one call has all the rows."""
    shape = jax.ShapeDtypeStruct((width,), jnp.float32)
    # On a CPU, `pure_callback` copies large arguments on the threads that it blocks, and can hang.
    if jax.default_backend() == "cpu":
        return buffer_callback(_fill, shape, vmap_method="broadcast_all")(ticket, obs)
    predict = functools.partial(_predicted, width=width)
    return jax.pure_callback(predict, shape, ticket, obs, vmap_method="broadcast_all")


def _fill(context: Any, outputs: Any, tickets: Any, obs: Any) -> None:
    np.asarray(outputs)[...] = _predicted(tickets, obs, outputs.shape[-1])


def _predicted(tickets: Any, obs: Any, width: int) -> Float[np.ndarray, "*N A"]:
    """NaN for a state that is not finite, and for ticket 0, which is a model before any fit."""
    tickets, obs = np.asarray(tickets), np.asarray(obs)
    tickets = tickets * np.isfinite(obs).all(axis=-1)
    outputs = np.full((*tickets.shape, width), np.nan, np.float32)
    for ticket in np.unique(tickets[tickets != 0]).tolist():
        outputs[tickets == ticket] = _found(ticket).outputs(obs[tickets == ticket])
    return outputs
