"""The entry points that put a student and a method together."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from orcaid_jax.core.devices import Devices, shared_by
from orcaid_jax.core.env import Adapter
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.heads import MaskedChoice
from orcaid_jax.core.method import Method
from orcaid_jax.core.policy import PolicyFn
from orcaid_jax.core.progress import Progress
from orcaid_jax.core.run import Run
from orcaid_jax.core.settings import as_key, as_settings
from orcaid_jax.core.student import Student
from orcaid_jax.envs import make
from orcaid_jax.envs.failures import reported_callbacks
from orcaid_jax.loop.collect import Batching
from orcaid_jax.loop.distiller import Distiller
from orcaid_jax.loop.running import Callback, run_loop
from orcaid_jax.methods.fipe import Fipe
from orcaid_jax.methods.orcaid import Orcaid
from orcaid_jax.methods.paper import Paper
from orcaid_jax.students import ObliqueTree, as_student
from orcaid_jax.teachers.warnings import warn_if_far_below
from orcaid_jax.teachers.wrapping import wrap

# The ORCAID paper's Table 24 (steps, clusters, samples, noise, max_mse), and Table 25's depth.
_PAPER_SETTINGS = {
    "MountainCarContinuous": (1_000, 4, 1_000, 0.15, 0.05, 3),
    "Pendulum": (20_000, 15, 5_000, 0.15, 0.2, 3),
    "LunarLanderContinuous": (50_000, 30, 5_000, 0.15, 0.05, 4),
    "InvertedPendulum": (20_000, 25, 5_000, 0.15, 0.45, 2),
    "InvertedDoublePendulum": (100_000, 100, 20_000, 0.05, 0.001, 3),
    "Reacher": (100_000, 100, 20_000, 0.05, 0.002, 4),
    "Swimmer": (100_000, 100, 20_000, 0.15, 0.05, 2),
    "Hopper": (100_000, 400, 20_000, 0.02, 0.01, 4),
    "HalfCheetah": (100_000, 6_000, 40_000, 0.01, 0.01, 6),
}
# Its max_mse is in the units of Gymnasium's actions, which reach 1 in the other tasks.
_PAPER_ACTION_LIMITS = {"Pendulum": 2, "InvertedPendulum": 3}


def distiller(
    env: Any, teacher: PolicyFn, student: Student | None = None, method: Method | None = None
) -> Distiller:
    """The distillation loop, as the pure functions `init`, `step` and `result`.

    With a JAX environment, teacher and student they work under `jit`, `vmap` and `scan`.
    Otherwise call them from Python: `host_reason` then says why.

    Args:
        env: An environment, or anything that `ox.envs.make` takes.
        teacher: Any function from one observation [F] to one action [A] or to the scores of
            discrete actions, a brax inference function, or a Stable-Baselines3 model.
        student: What to fit. By default, that of `default_recipe`.
        method: How to gather data and choose among models. By default, that of `default_recipe`.

    Example:
        >>> env, teacher = "gymnax:Pendulum-v1", ox.teachers.load("pendulum")
        >>> student = ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> loop = ox.distiller(env, teacher, student, ox.Orcaid(rounds=2, steps=500))
        >>> state = loop.init(jax.random.key(0))
        >>> for _ in range(loop.rounds):
        ...     state, metrics = loop.step(state)
        ...     print(metrics["round"], metrics["rows"])
        0 500
        1 625
        >>> run = loop.result(state)
    """
    env, actor = wrap(make(env), teacher)
    student, method = recipe(env, student, method)
    student, method = student.checked(env.spec), method.checked(env.spec)
    return Distiller(env, actor, student, method)


def distill(
    key: PRNGKeyArray,
    env: Any,
    teacher: PolicyFn,
    student: Student | None = None,
    method: Method | None = None,
    *,
    devices: Devices | None = None,
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
    callback: Callback | None = None,
) -> Run:
    """Fit a student to a teacher, by playing both in an environment.

    This is the `init` of a `distiller`, one compiled scan of its steps, and its `result`. It works
    under `jit` and `vmap`. Where a part runs on the host, Python drives the same steps.

    Args:
        key: PRNG key.
        env: An environment, or anything that `ox.envs.make` takes.
        teacher: As for `distiller`.
        student: What to fit. By default, that of `default_recipe`.
        method: How to gather data and choose among models. By default, that of `default_recipe`.
        devices: Share the episodes and rows among these, such as `jax.devices()`.
        checkpoint: A folder that keeps the latest round. The same call then goes on from there.
        progress: Called with (rounds done, rounds in all). With this or a checkpoint, Python drives
            the rounds.
        callback: Called after each round with the metrics of `Distiller.step`, also under `jit`.
            Outside `jit`, Python then drives the rounds.

    Raises:
        Interrupted: On Ctrl-C while Python drives the rounds. Its `run` has the best model so far.

    Example:
        >>> env, teacher = "gymnax:Pendulum-v1", ox.teachers.load("pendulum")
        >>> student = ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> method = ox.Orcaid(rounds=2, steps=500)
        >>> run = ox.distill(jax.random.key(0), env, teacher, student, method)
        >>> run.policy(np.array([1.0, 0.0, 0.0])).shape
        (1,)
    """
    key = as_key(key)
    loop = distiller(env, teacher, student, method)
    warn_if_drifted = loop.env.watch()
    with reported_callbacks():
        run = shared_by(devices, lambda: run_loop(loop, key, callback, progress, checkpoint))
    warn_if_drifted()
    batching = Batching.of(loop.env, loop.method)
    warn_if_far_below(teacher, run.teacher_return, batching.episodes * batching.sets)
    return run


def default_recipe(env: Any) -> tuple[ObliqueTree, Orcaid | Fipe]:
    """The student and method that suit a task's actions.

    Where a mask says which are legal, each leaf has a formula for every action, so fewer suffice.

    Example:
        >>> student, method = ox.default_recipe("gymnax:Pendulum-v1")
        >>> student.max_depth, method.rounds
        (5, 24)
    """
    if isinstance(make(env).spec.head, MaskedChoice):
        return ObliqueTree(max_depth=3), Fipe()
    return ObliqueTree(), Orcaid()


def paper_recipe(env: Any) -> tuple[ObliqueTree, Paper]:
    """The paper's student and method, with its published settings if this is one of its tasks.

    `max_mse` keeps its proportion to the range of the actions, which differs between libraries.

    Example:
        >>> student, method = ox.paper_recipe("gymnax:Pendulum-v1")
        >>> student.max_depth, method.clusters
        (3, 15)
    """
    env = make(env)
    student = ObliqueTree(
        max_depth=4,
        refine_steps=0,
        descent_steps=0,
        proposals=512,
        population=48,
        generations=40,
    )
    if env.task not in _PAPER_SETTINGS:
        return student, Paper()
    steps, clusters, samples, noise, max_mse, depth = _PAPER_SETTINGS[env.task]
    low, high = env.spec.action_bounds
    unit = float(np.mean(high - low)) / 2 / _PAPER_ACTION_LIMITS.get(env.task, 1)
    max_mse *= unit**2 if np.isfinite(unit) else 1
    return (
        replace(student, max_depth=depth, max_mse=max_mse),
        Paper(steps=steps, clusters=clusters, samples=samples, noise=noise),
    )


def recipe(env: Adapter, student: Student | None, method: Method | None) -> tuple[Student, Method]:
    """Those that the user gave, or else the defaults."""
    usual_student, usual_method = default_recipe(env)
    return (
        as_student(usual_student if student is None else student),
        as_settings(usual_method if method is None else method, Method, "Orcaid"),
    )
