"""Whether a JAX simulator is a function of its key and state, as tracing assumes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.policy import fingerprint, leaf_bytes
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.envs.failures import SimulatorFailed


def is_stock(layers: list[Any]) -> bool:
    """Whether the simulator and its wrappers are all their libraries' own."""
    return all(type(layer).__module__.startswith(("brax.", "gymnax.")) for layer in layers)


@contextlib.contextmanager
def untouched(layers: list[Any]) -> Iterator[None]:
    """Put back the attributes that a trace has set, which may hold tracers."""
    saved = [dict(vars(layer)) for layer in layers]
    try:
        yield
    finally:
        for layer, attributes in zip(layers, saved, strict=True):
            vars(layer).clear()
            vars(layer).update(attributes)


def refuse_impure(env: Env, layers: list[Any]) -> None:
    """Tracing would freeze a value that Python keeps or draws, so two traces must be the same."""
    if not is_stock(layers):
        with untouched(layers):
            _compare_traces.eval_shape(env)


@jax.jit  # so that each simulator is checked once; nothing is compiled
def _compare_traces(env: Env) -> None:
    first = _trace(env)
    with contextlib.suppress(SimulatorFailed):  # on a tracer that the first one left
        if _trace(env) == first:
            return
    raise OrcaidError(
        "the task changes as it is played: its reset or step keeps values in Python, or draws "
        "random numbers there, which JAX would freeze; keep them in the state that it returns, "
        "and draw from its key"
    )


def _trace(env: Env) -> list[bytes | int]:
    def first_step(env: Env, key: jax.Array, action: jax.Array) -> Any:
        state, obs = env.reset(key)
        return obs, env.step(state, action)

    action = jnp.int32(0) if env.spec.discrete else jnp.zeros(len(env.spec.actions), jnp.float32)
    traced = jax.make_jaxpr(first_step)(env, jax.random.key(0), action)
    constants = [id(x) if is_traced(x) else leaf_bytes(x) for x in traced.consts]
    return [fingerprint(traced.jaxpr), *constants]
