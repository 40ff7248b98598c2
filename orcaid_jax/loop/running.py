"""Whole runs: one scan of the steps, or a Python loop that can report, save and be stopped."""

import functools
from collections.abc import Callable

import jax
from jaxtyping import PRNGKeyArray

from orcaid_jax.core.devices import is_placed, spans_hosts
from orcaid_jax.core.errors import Interrupted, OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.programs import compiling
from orcaid_jax.core.progress import Progress, ignore_progress
from orcaid_jax.core.pytree import is_traced, under_jit
from orcaid_jax.core.run import Run
from orcaid_jax.loop.checkpoints import Checkpoints, run_name
from orcaid_jax.loop.distiller import Distiller, Metrics, state_shapes, users_code
from orcaid_jax.loop.selection import selected
from orcaid_jax.loop.state import LoopState
from orcaid_jax.loop.training import compiled_fit

Callback = Callable[[Metrics], object]


def run_loop(
    loop: Distiller,
    key: PRNGKeyArray,
    callback: Callback | None = None,
    progress: Progress | None = None,
    checkpoint: PathLike | None = None,
) -> Run:
    watched = progress is not None or checkpoint is not None
    traced = under_jit() or is_traced((loop, key))
    if traced and watched:
        raise OrcaidError("distill cannot run under jit or vmap with progress= or checkpoint=")
    if not traced and (watched or callback is not None or loop.host_reason):
        return _in_python(loop, key, callback, progress or ignore_progress, checkpoint)
    report = None if callback is None else functools.partial(_report, callback)
    state = _init_while_compiling(loop, key, lambda state: _all_rounds.lower(loop, state, report))
    return loop.result(_all_rounds(loop, state, report))


def run_shapes(loop: Distiller, key: PRNGKeyArray) -> Run:
    return jax.eval_shape(selected, loop.student, loop.method, state_shapes(loop, key))


@jax.jit(static_argnames="report")
def _all_rounds(loop: Distiller, state: LoopState, report: Callable[..., None] | None) -> LoopState:
    def step(state: LoopState, _: None) -> tuple[LoopState, None]:
        state, metrics = loop.step(state)
        if report is not None:
            jax.debug.callback(report, metrics)
        return state, None

    return jax.lax.scan(step, state, length=loop.rounds)[0]


def _init_while_compiling(
    loop: Distiller, key: PRNGKeyArray, lower: Callable[[LoopState], jax.stages.Lowered]
) -> LoopState:
    """The fit takes longest to compile, and needs only the state's shapes."""
    if loop.student.on_host or under_jit() or is_traced((loop, key)) or is_placed((loop, key)):
        return loop.init(key)
    with compiling(lower(state_shapes(loop, key))) as compiled:
        state = loop.init(key)
        if not compiled.done():  # no model has played, so these only compile
            if loop.method.reevaluations:
                loop._reevaluated(state)
            loop.result(state)
        return state


def _report(callback: Callback | None, metrics: Metrics) -> None:
    if callback is not None and metrics["active"]:
        callback(jax.device_get(metrics))


def _in_python(
    loop: Distiller,
    key: PRNGKeyArray,
    callback: Callback | None,
    progress: Progress,
    checkpoint: PathLike | None,
) -> Run:
    store = None if checkpoint is None else _store(loop, key, checkpoint)

    def saved(state: LoopState) -> LoopState:
        if store is not None:
            store.save(0, state)
        return jax.block_until_ready(state)

    if store is None or (state := store.load(0, state_shapes(loop, key))) is None:
        progress(0, loop.rounds)
        lower = functools.partial(compiled_fit.lower, loop.student)
        state = saved(_init_while_compiling(loop, key, lower))
    try:
        while not state.finished:
            if state.round:
                progress(int(state.round), loop.rounds)
            after, metrics = loop.step(state)
            state = saved(after)
            _report(callback, metrics)
        while loop.method.reevaluations and loop._unconfirmed(state):
            state = saved(loop._reevaluated(state))
        progress(loop.rounds, loop.rounds)
        return selected(loop.student, loop.method, state)
    except KeyboardInterrupt:
        if state.history.played.any():
            raise Interrupted(selected(loop.student, loop.method, state)) from None
        raise


def _store(loop: Distiller, key: PRNGKeyArray, folder: PathLike) -> Checkpoints:
    settings = key, loop.student, loop.method, users_code(loop, key)
    return Checkpoints(folder, run_name(loop.env, [loop.teacher], settings), spans_hosts())
