"""The loop's three phases."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.env import Adapter
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.method import Method
from orcaid_jax.core.policy import Actor
from orcaid_jax.core.pytree import T, is_traced, pytree, stack, under_jit
from orcaid_jax.core.rollouts import RolloutBatch
from orcaid_jax.core.run import Run
from orcaid_jax.core.settings import as_key
from orcaid_jax.core.student import Student
from orcaid_jax.core.traces import trace
from orcaid_jax.envs.rollout import host_reason
from orcaid_jax.loop import selection, training
from orcaid_jax.loop.collect import Batching, Requests, collect
from orcaid_jax.loop.control import unless, while_loop
from orcaid_jax.loop.labels import label
from orcaid_jax.loop.scoring import recorded
from orcaid_jax.loop.state import LoopState

Metrics = dict[str, Array]


def _phase(method: Callable[..., T]) -> Callable[..., T]:
    """Under a transformation, a phase is one compiled program. Otherwise Python joins its parts."""
    compiled = jax.jit(method)

    @functools.wraps(method)
    def run(self: "Distiller", argument: Any) -> T:
        if method.__name__ != "init" and not isinstance(argument, LoopState):
            raise OrcaidError(
                f"{method.__name__} takes the state, not a {type(argument).__name__}; "
                "init returns the state, and step returns (state, metrics)"
            )
        if not (under_jit() or is_traced((self, argument))):
            return method(self, argument)
        if self.host_reason:
            raise OrcaidError(f"the loop cannot run under jit, vmap or scan: {self.host_reason}")
        return compiled(self, argument)

    return run


@pytree
class Distiller:
    """What `distiller` returns. Its methods are pure functions, and it is a pytree itself.

    Attributes:
        env: The environment.
        teacher: The teacher, as the loop calls it.
        student: The student, with its defaults filled in.
        method: The method.
    """

    env: Adapter
    teacher: Actor
    student: Student
    method: Method

    @property
    def rounds(self) -> int:
        """How many steps finish a run."""
        return self.method.most_fits(self.student)

    @property
    def host_reason(self) -> str | None:
        """Why the loop cannot be compiled whole, or None if it can."""
        own = "the student is fitted on the host" if self.student.on_host else None
        return host_reason(self.env, self.teacher) or own

    @_phase
    def init(self, key: PRNGKeyArray) -> LoopState:
        """Play the teacher's episodes, and plan the first fit. From a PRNG key to a `LoopState`."""
        state, requests = self._blank(as_key(key))
        batches = self._play(state, requests)
        return self._answered(*training.first_plan(self.student, self.method, state, batches))

    @_phase
    def step(self, state: LoopState) -> tuple[LoopState, Metrics]:
        """Fit a model, play it, and plan the next fit. Returns the new state and the metrics.

        The metrics are a dict of scalars: `round`, `active`, `status`, and each field of a `Round`
        but `policy`. Once the run has finished, `active` is false and the others repeat.
        """
        after = unless(state.finished, self._round, state)
        return after, training.metrics_of(state, after)

    @_phase
    def result(self, state: LoopState) -> Run:
        """Re-evaluate the leading models, and return the `Run`. It works after any step."""
        if self.method.reevaluations:
            state = while_loop(self._unconfirmed, self._reevaluated, state)
        return selection.selected(self.student, self.method, state)

    def _round(self, state: LoopState) -> LoopState:
        student, method = self.student, self.method
        state = (training.fitted if student.on_host else training.compiled_fit)(student, state)
        requests = training.model_requests(student, method, state)
        batches = self._play(state, requests)
        state = recorded(state, requests[1], batches)
        return self._answered(*training.next_plan(student, method, state, batches))

    def _unconfirmed(self, state: LoopState) -> Bool[Array, ""]:
        return selection.leader_request(self.student, self.method, state)[0]

    def _reevaluated(self, state: LoopState) -> LoopState:
        _, requests = selection.leader_request(self.student, self.method, state)
        return recorded(state, requests[1], self._play(state, requests))

    @property
    def _batching(self) -> Batching:
        return Batching.of(self.env, self.method)

    def _blank(self, key: PRNGKeyArray) -> tuple[LoopState, Requests]:
        blank = self.student.init(self.env.spec)
        return training.blank_state(key, blank, self.student, self.method, self._batching)

    def _play(self, state: LoopState, requests: Requests) -> RolloutBatch:
        seen, models = state.teacher.states, state.history.policy
        return collect(requests, self.env, self.teacher, seen, models, self._batching)

    def _answered(self, state: LoopState, queries: Dataset | None) -> LoopState:
        if queries is None:
            return state
        return training.with_rows(state, label(self.teacher, queries, self.env.spec, state.status))


def state_shapes(loop: Distiller, key: PRNGKeyArray) -> LoopState:
    """What `init` would return, without a step of the simulator."""
    return jax.eval_shape(lambda: _unplayed(loop, key))


def users_code(loop: Distiller, key: PRNGKeyArray) -> Any:
    """Arrays that change with the code of a user's student or method. The release names ours."""
    student, method = loop.student, loop.method
    if student.on_host:
        raise OrcaidError("a checkpoint holds arrays only, so a student on the host can keep none")
    if all(type(each).__module__.startswith("orcaid_jax.") for each in (student, method)):
        return None

    def one_round() -> Any:
        state = training.fitted(student, _unplayed(loop, key))
        keys, requests = training.model_requests(student, method, state)
        batches = stack([loop._batching.empty(loop.env.spec)] * len(keys))
        state, _ = training.next_plan(student, method, recorded(state, requests, batches), batches)
        return selection.selected(student, method, state)

    program, *_ = trace(one_round)
    return np.frombuffer(program.code.fingerprint, np.uint8), program.weights


def _unplayed(loop: Distiller, key: PRNGKeyArray) -> LoopState:
    batches = stack([loop._batching.empty(loop.env.spec)] * (1 + loop.method.fresh_starts))
    return training.first_plan(loop.student, loop.method, loop._blank(key)[0], batches)[0]
