"""Any function from an observation to an action, as a pytree that a compiled loop can take."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import jax.extend.core as jex
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from orcaid_jax.core.devices import by_shard
from orcaid_jax.core.errors import OrcaidError, cause_of
from orcaid_jax.core.heads import Choice
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import Spec

PolicyFn = Callable[[Any], Any]

_BLOCK_ROWS = 1024


class Actor(Protocol):
    """A policy as the loop plays it."""

    def values(self, obs: Any) -> Any:
        """The continuous action for one observation, or each discrete action's score."""


@dataclass(frozen=True)
class _Program:
    """Equal to another when it computes the same thing, whichever function it came from."""

    fingerprint: bytes
    jaxpr: jex.Jaxpr = field(compare=False)


@pytree
class TracedPolicy:
    """A JAX function, split into its weights and its program.

    `jit` would key on the function's identity: a new closure would recompile, and a closure
    whose weights had changed would silently run the old ones.
    """

    closed_over: list[Array]
    leaves: list[Array]
    program: _Program = static()

    @property
    def fingerprint(self) -> bytes:
        return self.program.fingerprint

    def values(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        return jax.core.eval_jaxpr(self.program.jaxpr, self.closed_over, *self.leaves, obs)[0]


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
    leaves, structure = jax.tree.flatten(function)
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.Array | np.ndarray)}

    def act(arrays: dict[int, Array], obs: Float[Array, "F"]) -> Float[Array, "A"]:
        rebuilt = jax.tree.unflatten(structure, [arrays.get(i, x) for i, x in enumerate(leaves)])
        return _as_values(jnp, rebuilt(obs), obs, spec, role)

    obs = jax.ShapeDtypeStruct((len(spec.features),), jnp.float32)
    try:
        with jax.default_matmul_precision("highest"):
            traced = jax.make_jaxpr(act)(arrays, obs)
    except OrcaidError:
        raise
    except Exception as error:
        return HostPolicy(function, spec, role, f"JAX cannot trace the {role}: {cause_of(error)}")
    weights = [jnp.asarray(x) for x in traced.consts], [jnp.asarray(x) for x in arrays.values()]
    return TracedPolicy(*weights, _Program(fingerprint(traced.jaxpr), traced.jaxpr))


def fingerprint(jaxpr: jex.Jaxpr) -> bytes:
    digest = hashlib.sha256(str(jaxpr).encode())
    for constant in _embedded_constants(jaxpr):
        digest.update(constant)
    return digest.digest()


def leaf_bytes(value: Any) -> bytes:
    is_key = jnp.issubdtype(jnp.result_type(value), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value).tobytes()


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


def _embedded_constants(jaxpr: jex.Jaxpr) -> Iterator[bytes]:
    """The values that a jaxpr's text leaves out, such as the weights of an inner `jit`."""
    for equation in jaxpr.eqns:
        values = [v.val for v in equation.invars if isinstance(v, jex.Literal)]
        for param in jax.tree.leaves(list(equation.params.values())):
            if isinstance(param, jex.ClosedJaxpr | jex.Jaxpr):
                values += getattr(param, "consts", [])
                inner = param.jaxpr if isinstance(param, jex.ClosedJaxpr) else param
                yield from _embedded_constants(inner)
        yield from map(leaf_bytes, values)
