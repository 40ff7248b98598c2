"""Refusing a function that has hidden state or samples, since tracing would freeze either."""

import contextlib
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.layout import Layout
from orcaid_jax.core.policy import HostPolicy, PolicyFn, TracedPolicy, as_policy
from orcaid_jax.core.pytree import is_traced, under_jit
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.traces import same_traces
from orcaid_jax.teachers.side_effects import Snapshot

_ROWS, _LEAST_ROWS = 16, 3
_MOST_SECONDS = 0.5  # for each stage: an eager `scan` or `cond` compiles at every call
_BRIEF_SECONDS = 0.05  # for the last stage, if the function is not seen to store or draw anything
# That stage finds what is seldom acted on. Each pass holds each row for this many calls,
# which also unwinds a saturated integral.
_HOLDS = 1, 1, 1, 1, 4, 16, 64, 128
_ASK_AGAIN_EVERY = 32  # calls, on the host
_ROUNDING = 1e-4  # of the largest action: threads and warm-started solvers differ by less

Rows = Float[np.ndarray, "N F"]


def pure_policy(function: PolicyFn, rows: Rows, spec: Spec, role: str) -> TracedPolicy | HostPolicy:
    """`as_policy`, for a user's function whose action depends on the observation alone."""
    with Snapshot(function) as before:
        has_effects, compared = check_repeats(function, rows, role)
        if compared and before.remove_tracers():  # a `jit` of its own has frozen what it stores
            with jax.disable_jit():
                check_repeats(function, rows, role)
    with Snapshot(function):
        # Made-up rows may all saturate the action, and hide what the traces show.
        if not (compared or has_effects) or _traces_alike(function, rows[0]):
            policy = as_policy(function, spec, role)
        elif compared:  # it may be harmless, as an epsilon of 0 is, and play will show
            reason = f"the {role} stores or draws values in Python, which JAX would freeze"
            policy = HostPolicy(function, spec, role, reason)
        else:
            raise _refusal(role)
    if isinstance(policy, HostPolicy):
        return replace(policy, function=_Watched(function, role))
    return policy


def probe_rows(spec: Spec, layout: Layout | None) -> Rows:
    """Made-up observations within the bounds. Small ones show what a saturated action hides."""
    rng, (low, high) = np.random.default_rng(0), spec.feature_bounds
    bounded = np.isfinite(high - low)
    radius = np.where(bounded, high - low, 6) / 2
    centre = np.where(bounded & ((low >= 0) | (high <= 0)), np.nan_to_num(low) + radius, 0)
    steps = np.geomspace(0.01, 1, _ROWS // 2)[:, None] * rng.uniform(-1, 1, (_ROWS // 2, len(low)))
    rows = (centre + radius * np.vstack([steps, -steps])).clip(low, high)
    binary = [feature.binary for feature in spec.features]
    rows[:, binary] = rng.integers(2, size=(_ROWS, sum(binary)))
    start = 0
    for part in layout.parts if layout else ():
        for count in map(len, part.choices):  # a category is one-hot
            chosen = rng.integers(count, size=(_ROWS, 1))
            rows[:, start : start + count] = np.arange(count) == chosen
            start += count
        start += 0 if part.choices else len(part.features)
    rows[:, spec.observed :] = 1
    return rows.astype(np.float32)


def check_repeats(function: PolicyFn, rows: Rows, role: str) -> tuple[bool, bool]:
    """Ask for the same rows in other orders, and refuse a function whose answers change.

    Returns whether its calls have side effects, and whether there were answers to compare: one
    that closes over tracers gives none.
    """
    rng = np.random.default_rng(0)
    with eagerly():
        # NumPy code may write to its input, and JAX code may use `.at`.
        for array in np.array, jnp.array:
            some = _in_time(rng.permutation(len(rows)), _MOST_SECONDS)
            if first := dict(_answers(function, array, rows, some)):
                break
        before = Snapshot(function)
        if not first or is_traced(first):
            list(_answers(function, array, rows, first))
            return before.changed(), False
        size = max(map(_size, first.values()))

        def ask(order: Iterable[int]) -> None:
            if any(_differ(first[i], a, size) for i, a in _answers(function, array, rows, order)):
                raise _refusal(role)

        ask(rng.permutation(list(first)))
        has_effects = before.changed()
        order = np.concatenate([rng.permutation(list(first)).repeat(n) for n in _HOLDS])
        ask(_in_time(order, _MOST_SECONDS if has_effects else _BRIEF_SECONDS))
    return has_effects, True


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """For calls on made-up observations: they give values even under `jit`, and no warnings."""
    concrete = jax.ensure_compile_time_eval() if under_jit() else contextlib.nullcontext()
    with concrete, warnings.catch_warnings(action="ignore"):
        yield


class _Watched:
    """A host function, asked again now and then, in the real states that no probe can foresee."""

    def __init__(self, function: PolicyFn, role: str) -> None:
        self._function, self._role = function, role
        self._calls, self._size = 0, 0.0
        self._earlier: tuple[np.ndarray, np.ndarray] | None = None

    def __call__(self, obs: Float[np.ndarray, "F"]) -> Any:
        self._calls += 1
        if self._calls % _ASK_AGAIN_EVERY:
            return self._function(obs)
        if earlier := self._earlier:
            again = _numbers(self._function(earlier[0].copy()))
            if _differ(earlier[1], again, self._size):
                raise _refusal(self._role)
        action = self._function(obs.copy())
        self._earlier = obs, _numbers(action)
        self._size = max(self._size, _size(self._earlier[1]))
        return action


def _in_time(order: Iterable[int], seconds: float) -> Iterator[int]:
    """The clock starts after the first call, which may compile."""
    start = time.process_time()
    for count, row in enumerate(order):
        start = time.process_time() if count == 1 else start
        if count >= _LEAST_ROWS and time.process_time() > start + seconds:
            return
        yield row


def _answers(
    function: PolicyFn, array: Any, rows: Rows, order: Iterable[int]
) -> Iterator[tuple[int, Any]]:
    """With their rows' numbers. One traced answer is enough."""
    for i in order:
        try:
            answer = function(array(rows[i]))
            answer = answer if is_traced(answer) else _numbers(answer)
        except Exception:  # a real fault recurs in play, and is reported there
            continue
        yield i, answer
        if is_traced(answer):
            return


def _traces_alike(function: PolicyFn, row: Float[np.ndarray, "F"]) -> bool:
    """If not, something that it stores or draws enters its computation, as a `Ref` does."""
    traces = []
    with contextlib.suppress(Exception):
        for _ in range(2):  # a new function each time, since JAX remembers traces
            traces.append(jax.make_jaxpr(lambda obs: function(obs))(row))
    if len(traces) < 2:
        return not traces
    return not any(isinstance(x, jax.Ref) for x in traces[0].consts) and same_traces(*traces)


def _numbers(action: Any) -> Float[np.ndarray, "A"]:
    return np.asarray(action, np.float32).flatten()  # a copy, since it may reuse its buffer


def _size(action: Float[np.ndarray, "A"]) -> float:
    return float(np.abs(action[np.isfinite(action)]).max(initial=0))


def _differ(one: Float[np.ndarray, "A"], other: Float[np.ndarray, "A"], size: float) -> bool:
    if np.array_equal(one, other):
        return False
    return one.shape != other.shape or not np.allclose(one, other, 0, _ROUNDING * size, True)


def _refusal(role: str) -> OrcaidError:
    return OrcaidError(
        f"the {role} gives different actions for the same observation, so it has hidden state or "
        "samples, and rules do neither. If it has memory, such as an integral, a filter or its "
        "last action, make that part of the task's observation; if it samples at random, make it "
        "greedy, as with deterministic=True or an epsilon of 0"
    )
