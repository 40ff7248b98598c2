"""Whether a JAX simulator is a function of its key and state, as tracing assumes."""

import contextlib
import functools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.policy import fingerprint, leaf_bytes
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.envs.failures import SimulatorFailed


def is_stock(layers: list[Any]) -> bool:
    """Whether the simulator and its wrappers are all their libraries' own."""
    return all(type(layer).__module__.startswith(("brax.", "gymnax.")) for layer in layers)


def copied(layers: list[Any]) -> list[Any]:
    """Shallow copies that wrap each other. They catch stored tracers, and miss `jit`'s cache."""
    copies = {id(layer): object.__new__(type(layer)) for layer in layers}
    for layer in layers:
        vars(copies[id(layer)]).update({k: copies.get(id(v), v) for k, v in vars(layer).items()})
    return list(copies.values())


def refuse_impure(env: Any, layers_of: Callable[[Any], list[Any]]) -> None:
    """Tracing would freeze a value that Python keeps or draws, so two traces must be the same."""
    if not is_stock(layers_of(env.simulator)):
        _compare_traces.eval_shape(env, layers_of)


@functools.partial(jax.jit, static_argnums=1)  # so as to check each once; nothing is compiled
def _compare_traces(env: Any, layers_of: Callable[[Any], list[Any]]) -> None:
    used = copied(layers_of(env.simulator))
    first = _trace(replace(env, simulator=used[0]))
    with contextlib.suppress(SimulatorFailed):  # on a tracer that the first one left
        if same_traces(first, _trace(replace(env, simulator=copied(used)[0]))):
            return
    raise OrcaidError(
        "the task changes as it is played: its reset or step keeps values in Python, or draws "
        "random numbers there, which JAX would freeze; keep them in the state that it returns, "
        "and draw from its key"
    )


def _trace(env: Any) -> ClosedJaxpr:
    def first_step(env: Any, key: jax.Array, action: jax.Array) -> Any:
        state, obs = env.reset(key)
        return obs, env.step(state, action)

    action = jnp.int32(0) if env.spec.discrete else jnp.zeros(len(env.spec.actions), jnp.float32)
    return jax.make_jaxpr(first_step)(env, jax.random.key(0), action)


@jax.ensure_compile_time_eval()  # under `jit`, reading a constant key would be traced too
def same_traces(one: ClosedJaxpr, other: ClosedJaxpr) -> bool:
    """Whether they compute the same from the same constants."""
    if len(one.consts) != len(other.consts) or not all(map(_equal, one.consts, other.consts)):
        return False
    if fingerprint(one.jaxpr) == fingerprint(other.jaxpr):
        return True
    texts = {str(one), str(other)}  # a callback's address may be all that differs
    return len(texts) > len({re.sub(r" at 0x\w+", "", text) for text in texts})


def _equal(one: Any, other: Any) -> bool:
    """By identity first, so that weights stay on their devices."""
    return one is other or (not is_traced((one, other)) and leaf_bytes(one) == leaf_bytes(other))
