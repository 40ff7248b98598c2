"""JAX simulators as they are now. Each call traces one again if it has code of the user's."""

import collections
from dataclasses import InitVar, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.env import Adapter, Step
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.traces import Program, same_traces, trace
from orcaid_jax.envs.carry import as_carry, is_numeric, widened
from orcaid_jax.envs.failures import IMPURE, SimulatorFailed
from orcaid_jax.envs.wrappers import Snapshot, attributes, copied, is_stock, layers

# The latest simulators that were found pure, with their code. A physics engine is slow to trace.
_PURE: collections.deque[Any] = collections.deque(maxlen=16)


@pytree
class JaxAdapter(Adapter):
    """Calls a simulator's own methods."""

    simulator: Any = static()
    params: Any = None
    original: Any = static(default=None, kw_only=True)  # if `simulator` is a copy

    def current(self) -> Adapter:
        original = self.simulator if self.original is None else self.original
        if is_stock(*layers(original)) and all(map(is_numeric, jax.tree.leaves(self.params))):
            return replace(self, simulator=Snapshot.of(original).copy(), original=original)
        return _traced(replace(self, simulator=original))

    def for_tracing(self) -> Self:
        """With its numbers as arrays, which are traced, and with a new copy of the simulator."""
        env = jax.tree.map(lambda x: self.as_array(x) if is_numeric(x) else x, self)
        return replace(env, simulator=copied(env.simulator))

    def as_array(self, number: Any) -> Array:
        return jnp.asarray(number)


@pytree
class TracedEnv(Adapter):
    programs: dict[str, Program]  # by the method's name
    state_types: tuple[Any, Any] = static()  # the structure and the leaves
    agents: int = static()
    has_wins: bool = static(default=False)
    # No part of the pytree: inside a transformation, the arrays that it was handed are the truth.
    source: InitVar[Any] = None

    def __post_init__(self, source: Any) -> None:
        object.__setattr__(self, "source", source)

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "*M F"]]:
        if key.dtype != _key_type().dtype:  # a raw key, or one of another generator
            key = jax.random.key(jax.random.bits(key, (), "uint32"))
        state, obs = self.programs["reset"](key)
        return self._as_carry(state), obs

    def step(self, state: Any, action: ArrayLike) -> Step:
        like = _action_type(self)
        step = self.programs["step"](state, jnp.asarray(action, like.dtype).reshape(like.shape))
        return step._replace(state=self._as_carry(step.state))

    def alive(self, state: Any) -> Any:
        return self.programs["alive"](state)

    def won(self, state: Any) -> Any:
        return self.programs["won"](state)

    def current(self) -> Adapter:
        if (source := vars(self)["source"]) is None:
            return self
        return replace(source.current(), spec=self.spec, horizon=self.horizon)

    def _as_carry(self, state: Any) -> Any:
        return as_carry(state, jax.tree.unflatten(*self.state_types))


def _traced(source: JaxAdapter) -> TracedEnv:
    env = source.for_tracing()
    reset, (first, _), reset_trace = _trace(env, "reset", _key_type())
    at_reset, state, settled = _numbers_in(env), widened(first, first), False
    while not settled:  # an int from reset may become a float in step, and make others so
        step, after, step_trace = _trace(env, "step", state, _action_type(env))
        wider = widened(state, after.state)
        state, settled = wider, jax.tree.leaves(wider) == jax.tree.leaves(state)

    # Tracing would freeze what Python draws or keeps, so a second trace must be the same.
    if (known := (Snapshot.of(source.simulator), reset.code, step.code)) not in _PURE:
        used = env.for_tracing()
        try:
            pure = same_traces(reset_trace, _trace(used, "reset", _key_type())[2])
            # A count that step moves and reset restores may matter later, as a time limit does.
            pure &= not (at_reset & _numbers_in(used)) - _numbers_in(env)
            pure &= same_traces(step_trace, _trace(used, "step", state, _action_type(env))[2])
        except SimulatorFailed:  # on a tracer that the first trace left
            pure = False
        if not pure:
            raise OrcaidError(IMPURE)
        _PURE.append(known)

    programs = {name: _trace(env, name, state)[0] for name in ("alive", "won")}
    programs |= {"reset": reset, "step": step}
    types = jax.tree.structure(state), tuple(jax.tree.leaves(state))
    described = env.spec, env.horizon, env.task, env.layout
    return TracedEnv(*described, programs, types, env.agents, env.has_wins, source)


def _trace(env: JaxAdapter, method: str, *arguments: Any) -> tuple[Program, Any, Any]:
    def call(env: JaxAdapter, *arguments: Any) -> Any:
        outcome = getattr(env, method)(*arguments)
        if others := [leaf for leaf in jax.tree.leaves(outcome) if not is_numeric(leaf)]:
            raise OrcaidError(
                f"the environment's state holds a {type(others[0]).__name__}; build it from "
                "numbers and arrays, in tuples, dicts, named tuples or classes under @ox.pytree"
            )
        return outcome

    return trace(Partial(call, env), *arguments)


def _numbers_in(env: JaxAdapter) -> set[tuple[str, float]]:
    found = (item for layer in layers(env.simulator) for item in attributes(layer).items())
    return {(name, value) for name, value in found if isinstance(value, int | float)}


def _key_type() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(jax.random.key, 0)


def _action_type(env: Adapter) -> jax.ShapeDtypeStruct:
    head, team = env.spec.head, (env.agents,) * (env.agents > 1)
    return jax.ShapeDtypeStruct(team + head.action_shape, jnp.result_type(head.action_dtype))
