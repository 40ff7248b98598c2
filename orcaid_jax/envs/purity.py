"""Whether a JAX simulator is a function of its key and state, as tracing assumes."""

import contextlib
import re
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.policy import fingerprint, leaf_bytes
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.envs.failures import IMPURE, SimulatorFailed
from orcaid_jax.envs.wrappers import Snapshot, is_stock, layers


def renewed(env: Any) -> Any:
    """An adapter of gymnax's or brax's methods, with its simulator as it is now."""
    env = replace(env, simulator=env.simulator.renewed())
    if not is_stock(*layers(env.simulator.original)):
        _refuse_impure.eval_shape(env)
    return env


@jax.jit  # so as to check each once; nothing is compiled
def _refuse_impure(env: Any) -> None:
    """Tracing would freeze a value that Python keeps or draws, so two traces must be the same."""
    used = Snapshot.of(env.simulator.original)
    first = _trace(replace(env, simulator=used))
    with contextlib.suppress(SimulatorFailed):  # on a tracer that the first one left
        if same_traces(first, _trace(replace(env, simulator=Snapshot.of(used.copy)))):
            return
    raise OrcaidError(IMPURE)


def _trace(env: Any) -> ClosedJaxpr:
    def first_step(env: Any, key: jax.Array, action: jax.Array) -> Any:
        state, obs = env.reset(key)
        return obs, env.step(state, action)

    action = jnp.zeros(env.spec.head.action_shape, env.spec.head.action_dtype)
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
