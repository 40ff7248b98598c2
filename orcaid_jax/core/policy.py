"""Any function from an observation to an action, as a pytree that a compiled loop can take."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from orcaid_jax.core.devices import by_shard
from orcaid_jax.core.errors import OrcaidError, cause_of
from orcaid_jax.core.heads import Choice
from orcaid_jax.core.pytree import pytree
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.traces import Program, trace

PolicyFn = Callable[[Any], Any]

_BLOCK_ROWS = 1024


class Actor(Protocol):
    """A policy as the loop plays it."""

    def values(self, obs: Any) -> Any:
        """The continuous action for one observation, or each discrete action's score."""


@pytree
class TracedPolicy:
    """A JAX function, split into its weights and its code."""

    program: Program

    @property
    def fingerprint(self) -> bytes:
        return self.program.code.fingerprint

    def values(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        return self.program(obs)


@dataclass(frozen=True)
class HostPolicy:
    """A function that JAX cannot trace, such as one written in NumPy."""

    function: PolicyFn
    spec: Spec
    role: str
    reason: str = "it is not JAX code"  # why it runs on the host
    fingerprint: bytes = b""  # of its source, where that is known

    def values(self, obs: Float[np.ndarray, "F"]) -> Float[np.ndarray, "A"]:
        obs = np.array(obs)  # fails on a tracer, so that a policy around this one is not traced
        try:
            action = self.function(obs)
        except OrcaidError:
            raise
        except Exception as error:
            raise OrcaidError(
                f"the {self.role} failed on an observation of shape {obs.shape}: {cause_of(error)}"
            ) from error
        return _as_values(np, action, obs, self.spec, self.role)


def as_policy(function: PolicyFn, spec: Spec, role: str) -> TracedPolicy | HostPolicy:
    """Trace a callable as it is now, and check that its shapes suit the task.

    Other libraries fail on a tracer in any way they like. So a `HostPolicy` keeps the failure as
    its reason, and `teachers.wrapping.wrap` accepts it only if the same call works on an array.
    """
    if not callable(function):
        raise OrcaidError(
            f"the {role} must be a function from an observation to an action, not "
            f"{type(function).__name__}; ox.teachers.load and ox.load read files"
        )

    def act(function: PolicyFn, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        return _as_values(jnp, function(obs), obs, spec, role)

    obs = jax.ShapeDtypeStruct((len(spec.features),), jnp.float32)
    try:
        with jax.default_matmul_precision("highest"):
            return TracedPolicy(trace(jax.tree_util.Partial(act, function), obs)[0])
    except OrcaidError:
        raise
    except Exception as error:
        return HostPolicy(function, spec, role, f"JAX cannot trace the {role}: {cause_of(error)}")


def act_on_rows(
    actor: Actor, obs: Float[ArrayLike, "N F"], wanted: Bool[ArrayLike, "N"]
) -> Float[ArrayLike, "N A"]:
    """The actor's values for each wanted row, and zeros for the others."""
    if not isinstance(actor, HostPolicy):
        return _act_on_rows(actor, obs, wanted)
    obs = np.asarray(obs)
    values = np.zeros((len(obs), len(actor.spec.actions)), np.float32)
    for row in np.flatnonzero(wanted):
        values[row] = actor.values(obs[row])
    return values


@jax.jit
def _act_on_rows(
    actor: Actor, obs: Float[Array, "N F"], wanted: Bool[Array, "N"]
) -> Float[Array, "N A"]:
    if len(obs) <= _BLOCK_ROWS:
        return _in_blocks(actor, obs, wanted)
    values = by_shard(lambda rows, _, actor: _in_blocks(actor, *rows), (obs, wanted), actor)
    return values[: len(obs)]


def _in_blocks(
    actor: Actor, obs: Float[Array, "N F"], wanted: Bool[Array, "N"]
) -> Float[Array, "N A"]:
    """Of wanted rows, to bound memory and to skip padding."""
    if len(obs) <= _BLOCK_ROWS:
        return jnp.where(wanted[:, None], jax.vmap(actor.values)(obs), 0)
    (order,) = jnp.nonzero(wanted, size=len(obs), fill_value=len(obs))

    def act(block: Array, values: Array) -> Array:
        rows = jax.lax.dynamic_slice_in_dim(order, block * _BLOCK_ROWS, _BLOCK_ROWS)
        return values.at[rows].set(jax.vmap(actor.values)(obs[rows]), mode="drop")

    zeros = jnp.zeros((len(obs), *jax.eval_shape(lambda: actor.values(obs[0])).shape), jnp.float32)
    return jax.lax.fori_loop(0, -(-wanted.sum() // _BLOCK_ROWS), act, zeros)


def _as_values(xp: Any, action: Any, obs: Any, spec: Spec, role: str) -> Any:
    if callable(action):
        raise OrcaidError(
            f"the {role} returns a function and no action; if it builds the policy, call it first"
        )
    head = spec.head
    is_choice = isinstance(head, Choice)
    try:
        # An index with its value or its probability would pass for two scores.
        alone = action is not None and not (is_choice and isinstance(action, tuple))
        action = xp.asarray(action, np.float32) if alone else None
    except (TypeError, ValueError):
        action = None
    if action is None:
        raise OrcaidError(f"the {role} must return the action alone, as an array of numbers")
    if action.size not in (head.width, math.prod(head.action_shape)):
        takes = f"an index or {head.width} scores" if is_choice else f"shape {head.action_shape}"
        raise OrcaidError(
            f"the {role} returns an action of shape {action.shape}, "
            f"but the environment takes {takes}"
        )
    return _as_scores(xp, action.ravel(), head.legal(obs)) if is_choice else action.ravel()


def _as_scores(xp: Any, given: Any, legal: Any) -> Any:
    """Finite scores, from scores or from an index. NaN if the index is not a legal one."""
    if len(given) == 1:
        chosen = legal & (xp.arange(len(legal)) == given)
        return xp.where(chosen.any(), chosen, np.nan).astype(np.float32)
    counts = legal & (given != -np.inf)
    return xp.where(counts, given, xp.where(counts, given, np.inf).min() - 1)
