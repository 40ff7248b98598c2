"""Control flow that is compiled under `jit`, and plain Python outside it.

So each phase is written once, for compiled runs and for simulators on the host. Outside `jit`,
the phases also share one compiled simulator.
"""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import ArrayLike, Bool

from orcaid_jax.core.pytree import T, stack, take, under_jit

_take, _stack = jax.jit(take), jax.jit(stack)


def while_loop(condition: Callable[[T], Any], body: Callable[[T], T], carry: T) -> T:
    if under_jit():
        return jax.lax.while_loop(condition, body, carry)
    while condition(carry):
        carry = body(carry)
    return carry


def unless(skip: Bool[ArrayLike, ""], body: Callable[[T], T], carry: T) -> T:
    if under_jit():
        return jax.lax.cond(skip, lambda same: same, body, carry)
    return carry if skip else body(carry)


def for_each(body: Callable[[Any], T], batch: Any) -> T:
    if under_jit():
        return jax.lax.map(body, batch)
    return _stack([body(_take(batch, i)) for i in range(len(jax.tree.leaves(batch)[0]))])
