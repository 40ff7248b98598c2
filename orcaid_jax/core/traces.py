"""A user's function as a traced program, which `jit` tells apart by what it computes.

Keyed on the function or its object, `jit` would compile again for each new one, and would silently
run old code once a closure, a global or an attribute had changed.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jaxtyping import Array

from orcaid_jax.core.pytree import is_traced, pytree, static


@dataclass(frozen=True)
class _Code:
    fingerprint: bytes
    outputs: Any  # their structure
    jaxpr: Jaxpr = field(compare=False)


@pytree
class Program:
    weights: list[Array]  # what the function closes over, and its arrays if it is a pytree
    code: _Code = static()

    def __call__(self, *arguments: Any) -> Any:
        jaxpr, inputs = self.code.jaxpr, [*self.weights, *jax.tree.leaves(arguments)]
        count = len(jaxpr.constvars)
        outputs = jax.core.eval_jaxpr(jaxpr, inputs[:count], *inputs[count:])
        return jax.tree.unflatten(self.code.outputs, outputs)


def trace(function: Callable[..., Any], *arguments: Any) -> tuple[Program, Any, ClosedJaxpr]:
    """The function as it is now, the shapes of its outputs, and the trace itself."""
    leaves, structure = jax.tree.flatten(function)
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.Array | np.ndarray)}

    def call(arrays: dict[int, Array], *arguments: Any) -> Any:
        filled = [arrays.get(i, x) for i, x in enumerate(leaves)]
        return jax.tree.unflatten(structure, filled)(*arguments)

    closed, outputs = jax.make_jaxpr(call, return_shape=True)(arrays, *arguments)
    code = _Code(fingerprint(closed.jaxpr), jax.tree.structure(outputs), closed.jaxpr)
    held = *closed.consts, *arrays.values()  # NumPy's are copied, since the user may edit them
    weights = [x if isinstance(x, jax.Array) else jnp.array(x) for x in held]
    return Program(weights, code), outputs, closed


@jax.ensure_compile_time_eval()  # under `jit`, reading a constant key would be traced too
def same_traces(one: ClosedJaxpr, other: ClosedJaxpr) -> bool:
    """Whether they compute the same from the same constants."""
    if len(one.consts) != len(other.consts) or not all(map(_equal, one.consts, other.consts)):
        return False
    if fingerprint(one.jaxpr) == fingerprint(other.jaxpr):
        return True
    texts = {str(one), str(other)}  # a callback's address may be all that differs
    return len(texts) > len({re.sub(r" at 0x\w+", "", text) for text in texts})


def fingerprint(jaxpr: Jaxpr) -> bytes:
    return hashlib.sha256(b"".join([str(jaxpr).encode(), *_embedded_constants(jaxpr)])).digest()


def leaf_bytes(value: Any) -> bytes:
    is_key = jnp.issubdtype(jnp.result_type(value), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value).tobytes()


def _equal(one: Any, other: Any) -> bool:
    """By identity first, so that weights stay on their devices."""
    return one is other or (not is_traced((one, other)) and leaf_bytes(one) == leaf_bytes(other))


def _embedded_constants(jaxpr: Jaxpr) -> Iterator[bytes]:
    """The values that a jaxpr's text leaves out, such as the weights of an inner `jit`."""
    for equation in jaxpr.eqns:
        values = [v.val for v in equation.invars if isinstance(v, Literal)]
        for param in jax.tree.leaves(list(equation.params.values())):
            if isinstance(param, ClosedJaxpr | Jaxpr):
                values += getattr(param, "consts", [])
                inner = param.jaxpr if isinstance(param, ClosedJaxpr) else param
                yield from _embedded_constants(inner)
        yield from map(leaf_bytes, values)
