"""Any function from an observation to an action, as a pytree that a compiled loop can take."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.extend.core as jex
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.spec import Spec

Policy = Callable[[Any], Any]

_BLOCK_ROWS = 2048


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

    def __call__(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        return jax.core.eval_jaxpr(self.program.jaxpr, self.closed_over, *self.leaves, obs)[0]


@dataclass(frozen=True)
class HostPolicy:
    """A function that JAX cannot trace, such as one written in NumPy."""

    function: Policy
    spec: Spec
    role: str

    def __call__(self, obs: Float[np.ndarray, "F"]) -> Float[np.ndarray, "A"]:
        try:
            action = self.function(np.array(obs))
        except OrcaidError:
            raise
        except Exception as error:
            raise OrcaidError(
                f"the {self.role} failed on an observation of shape {obs.shape}: "
                f"{type(error).__name__}: {error}"
            ) from error
        return _as_action(np, action, self.spec, self.role)


@pytree
class _Either:
    use_first: Bool[ArrayLike, ""]
    first: Policy
    second: Policy

    def __call__(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        return jax.lax.cond(self.use_first, lambda: self.first(obs), lambda: self.second(obs))


def either(use_first: Bool[ArrayLike, ""], first: Policy, second: Policy) -> Policy:
    """One of two policies, chosen at run time, so that a simulator compiles once for both."""
    if isinstance(first, HostPolicy) or isinstance(second, HostPolicy):
        return first if use_first else second
    return _Either(use_first, first, second)


def as_policy(function: Policy, spec: Spec, role: str) -> TracedPolicy | HostPolicy:
    """Trace a callable as it is now, and check that its shapes suit the task."""
    if not callable(function):
        raise OrcaidError(
            f"the {role} must be a function from an observation to an action, not "
            f"{type(function).__name__}; ox.teachers.load and ox.load read files"
        )
    leaves, structure = jax.tree.flatten(function)
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.Array | np.ndarray)}

    def act(arrays: dict[int, Array], obs: Float[Array, "F"]) -> Float[Array, "A"]:
        rebuilt = jax.tree.unflatten(structure, [arrays.get(i, x) for i, x in enumerate(leaves)])
        return _as_action(jnp, rebuilt(obs), spec, role)

    obs = jax.ShapeDtypeStruct((len(spec.features),), jnp.float32)
    try:
        with jax.default_matmul_precision("highest"):
            traced = jax.make_jaxpr(act)(arrays, obs)
    except OrcaidError:
        raise
    except Exception:  # Foreign code fails on tracers in any way it likes. A real fault recurs.
        return HostPolicy(function, spec, role)
    digest = hashlib.sha256(str(traced.jaxpr).encode())
    for constant in _embedded_constants(traced.jaxpr):
        digest.update(constant)
    weights = [jnp.asarray(x) for x in traced.consts], [jnp.asarray(x) for x in arrays.values()]
    return TracedPolicy(*weights, _Program(digest.digest(), traced.jaxpr))


def act_on_rows(
    policy: Policy, obs: Float[ArrayLike, "N F"], wanted: Bool[ArrayLike, "N"]
) -> Float[ArrayLike, "N A"]:
    """The policy's action for each wanted row, and zeros for the others."""
    if not isinstance(policy, HostPolicy):
        return _act_on_rows(policy, obs, wanted)
    obs = np.asarray(obs)
    actions = np.zeros((len(obs), len(policy.spec.actions)), np.float32)
    for row in np.flatnonzero(wanted):
        actions[row] = policy(obs[row])
    return actions


@jax.jit
def _act_on_rows(
    policy: Policy, obs: Float[Array, "N F"], wanted: Bool[Array, "N"]
) -> Float[Array, "N A"]:
    """In blocks up to the last wanted row, to bound memory and to skip padding."""
    size = min(len(obs), _BLOCK_ROWS)

    def act(block: Array, actions: Array) -> Array:
        rows = jax.lax.dynamic_slice_in_dim(obs, block * size, size)
        return jax.lax.dynamic_update_slice_in_dim(actions, jax.vmap(policy)(rows), block * size, 0)

    if size == len(obs):
        actions = jax.vmap(policy)(obs)
    else:
        blocks = jnp.max(wanted * (jnp.arange(len(obs)) // size + 1))
        zeros = jnp.zeros((len(obs), *jax.eval_shape(lambda: policy(obs[0])).shape), jnp.float32)
        actions = jax.lax.fori_loop(0, blocks, act, zeros)
    return jnp.where(wanted[:, None], actions, 0)


def _as_action(xp: Any, action: Any, spec: Spec, role: str) -> Any:
    width = len(spec.actions)
    try:
        action = xp.asarray(action, np.float32) if action is not None else None
    except (TypeError, ValueError):
        action = None
    if action is None:
        raise OrcaidError(f"the {role} must return the action alone, as an array of numbers")
    if action.size != width:
        raise OrcaidError(
            f"the {role} returns an action of shape {action.shape}, "
            f"but the environment takes shape ({width},)"
        )
    return action.reshape(width)


def _embedded_constants(jaxpr: jex.Jaxpr) -> Iterator[bytes]:
    """The values that a jaxpr's text leaves out, such as the weights of an inner `jit`."""
    for equation in jaxpr.eqns:
        values = [v.val for v in equation.invars if isinstance(v, jex.Literal)]
        for param in jax.tree.leaves(list(equation.params.values())):
            if isinstance(param, jex.ClosedJaxpr | jex.Jaxpr):
                values += getattr(param, "consts", [])
                inner = param.jaxpr if isinstance(param, jex.ClosedJaxpr) else param
                yield from _embedded_constants(inner)
        for value in values:
            is_key = jnp.issubdtype(jnp.result_type(value), jax.dtypes.prng_key)
            yield np.asarray(jax.random.key_data(value) if is_key else value).tobytes()
