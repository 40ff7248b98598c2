"""A user's environment as traced programs, which `jit` tells apart by what they compute.

Keyed on the object, `jit` would compile again for each new one, and would silently run old code
once an attribute or a closure had changed.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import InitVar, dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.env import Adapter, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.policy import fingerprint
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.envs.carry import as_carry, is_numeric, widened
from orcaid_jax.envs.failures import IMPURE
from orcaid_jax.envs.purity import same_traces
from orcaid_jax.envs.wrappers import attributes, copied


@dataclass(frozen=True)
class _Code:
    fingerprint: bytes
    outputs: Any  # their structure
    jaxpr: Jaxpr = field(compare=False)


@pytree
class _Program:
    constants: list[Array]
    code: _Code = static()

    def __call__(self, *arguments: Any) -> Any:
        leaves = jax.core.eval_jaxpr(self.code.jaxpr, self.constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.code.outputs, leaves)


@pytree
class TracedEnv(Adapter):
    params: dict[int, Array]  # the numbers among the source's leaves, by their places
    programs: dict[str, _Program]  # by the method's name
    state_types: tuple[Any, Any] = static()  # the structure and the leaves
    agents: int = static()
    counts_wins: bool = static()
    # No part of the pytree: inside a transformation, the arrays that it was handed are the truth.
    own: InitVar[Any] = None

    def __post_init__(self, own: Any) -> None:
        object.__setattr__(self, "own", own)

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "*M F"]]:
        if key.dtype != _key_type().dtype:  # a raw key, or one of another generator
            key = jax.random.key(jax.random.bits(key, (), "uint32"))
        state, obs = self.programs["reset"](self.params, key)
        return self._as_carry(state), obs

    def step(self, state: Any, action: ArrayLike) -> Step:
        like = _action_type(self)
        action = jnp.asarray(action, like.dtype).reshape(like.shape)
        step = self.programs["step"](self.params, state, action)
        return step._replace(state=self._as_carry(step.state))

    def alive(self, state: Any) -> Any:
        return self.programs["alive"](self.params, state)

    def won(self, state: Any) -> Any:
        return self.programs["won"](self.params, state)

    @property
    def has_wins(self) -> bool:
        return self.counts_wins

    def current(self) -> Self:
        own = vars(self)["own"]
        return self if own is None else replace(self, **_traces(own))

    def _as_carry(self, state: Any) -> Any:
        return as_carry(state, jax.tree.unflatten(*self.state_types))


def traced(own: Any) -> TracedEnv:
    """Of an `OwnEnv`."""
    parts = _traces(own) | {"agents": own.agents, "counts_wins": own.has_wins, "own": own}
    return TracedEnv(own.spec, own.horizon, None, own.layout, **parts)


@contextlib.contextmanager
def _checked_indices() -> Iterator[None]:
    """Otherwise JAX reads `action[1]` of a single action as `action[0]`."""
    name = "jax_check_static_indices"
    before = getattr(jax.config, name)
    jax.config.update(name, True)
    try:
        yield
    finally:
        jax.config.update(name, before)


@_checked_indices()
def _traces(own: Any) -> dict[str, Any]:
    leaves, structure = jax.tree.flatten(copied(own.source))
    params = {i: _strong(leaf) for i, leaf in enumerate(leaves) if is_numeric(leaf)}

    def trace(name: str, *arguments: Any) -> tuple[ClosedJaxpr, Any]:
        def call(params: dict[int, Array], *arguments: Any) -> Any:
            filled = [params.get(place, leaf) for place, leaf in enumerate(leaves)]
            source = jax.tree.unflatten(structure, filled)
            return _arrays(getattr(replace(own, source=source), name)(*arguments))

        return jax.make_jaxpr(call, return_shape=True)(params, *arguments)

    traces = {"reset": trace("reset", _key_type())}
    at_reset, first = _numbers_in(leaves), traces["reset"][1][0]
    state, settled = widened(first, first), False
    while not settled:  # an int from reset may become a float in step, and make others so
        traces["step"] = trace("step", state, _action_type(own))
        wider = widened(state, traces["step"][1].state)
        state, settled = wider, jax.tree.leaves(wider) == jax.tree.leaves(state)
    at_step = _numbers_in(leaves)

    # Tracing would freeze what Python draws or keeps, so a second trace must be the same.
    leaves = list(map(copied, leaves))
    pure = same_traces(traces["reset"][0], trace("reset", _key_type())[0])
    # A count that step moves and reset restores may reach a trace only later, as a time limit does.
    pure &= not (at_reset & _numbers_in(leaves)) - at_step
    if not (pure and same_traces(traces["step"][0], trace("step", state, _action_type(own))[0])):
        raise OrcaidError(IMPURE)

    traces |= {name: trace(name, state) for name in ("alive", "won")}
    programs = {name: _program(*traced) for name, traced in traces.items()}
    types = jax.tree.structure(state), tuple(jax.tree.leaves(state))
    return {"params": params, "programs": programs, "state_types": types}


def _program(closed: ClosedJaxpr, outputs: Any) -> _Program:
    code = _Code(fingerprint(closed.jaxpr), jax.tree.structure(outputs), closed.jaxpr)
    return _Program([x if isinstance(x, jax.Array) else jnp.array(x) for x in closed.consts], code)


def _numbers_in(leaves: list[Any]) -> set[tuple[str, float]]:
    found = (item for leaf in leaves for item in attributes(leaf).items())
    return {(name, value) for name, value in found if isinstance(value, int | float)}


def _arrays(outcome: Any) -> Any:
    for leaf in jax.tree.leaves(outcome):
        if not is_numeric(leaf):
            raise OrcaidError(
                f"the environment's state holds a {type(leaf).__name__}; build it from numbers and "
                "arrays, in tuples, dicts, named tuples or classes under @ox.pytree"
            )
    return outcome


def _strong(number: Any) -> Any:
    """So that 1.0, `np.float64(1)` and `jnp.float32(1)` share one program."""
    xp = jnp if isinstance(number, jax.Array) else np
    return xp.array(number, jnp.result_type(number))


def _key_type() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(jax.random.key, 0)


def _action_type(env: Adapter) -> jax.ShapeDtypeStruct:
    head, team = env.spec.head, (env.agents,) * (env.agents > 1)
    return jax.ShapeDtypeStruct(team + head.action_shape, jnp.result_type(head.action_dtype))
