"""The entry points that put a student and a method together."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jaxtyping import ArrayLike, Float, PRNGKeyArray

from orcaid_jax.core.devices import Devices, shared_by
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import PathLike
from orcaid_jax.core.model import Fitted
from orcaid_jax.core.policy import Policy
from orcaid_jax.core.run import Run
from orcaid_jax.core.settings import as_key
from orcaid_jax.core.spec import UNBOUNDED, Bounds
from orcaid_jax.core.student import Student
from orcaid_jax.envs import Env, make
from orcaid_jax.imitation.fipe import Fipe
from orcaid_jax.imitation.held_out import fit_and_test
from orcaid_jax.imitation.loop import Problem, Progress, run_loop
from orcaid_jax.imitation.method import Method
from orcaid_jax.imitation.offline import as_dataset, fit_once
from orcaid_jax.imitation.orcaid import Orcaid
from orcaid_jax.imitation.paper import Paper
from orcaid_jax.io.logs import read_log
from orcaid_jax.students import ObliqueTree
from orcaid_jax.teachers.adoption import adopt, loaded
from orcaid_jax.teachers.doubts import warn_if_far_below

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


def distill(
    key: PRNGKeyArray,
    env: Any,
    teacher: Policy,
    student: Student | None = None,
    method: Method | None = None,
    *,
    devices: Devices | None = None,
    checkpoint: PathLike | None = None,
    progress: Progress | None = None,
) -> Run:
    """Fit a student to a teacher, by playing both in an environment.

    With a gymnax, brax or SMAX environment and a JAX teacher this is one compiled scan, which
    works under `jit` and `vmap`. Otherwise a Python loop drives the same compiled update.

    Args:
        key: Picks all that is random.
        env: An environment, or anything that `ox.envs.make` takes.
        teacher: Any function from one observation to one action or to the scores of discrete
            actions, a brax inference function, or a Stable-Baselines3 model.
        student: What to fit. By default, that of `default_recipe`.
        method: How to gather data and choose among models. By default, that of `default_recipe`.
        devices: Share the episodes and rows among these, such as `jax.devices()`.
        checkpoint: A folder that keeps the latest round. The same call then goes on from there.
        progress: Called with (rounds done, rounds in all). With this or a checkpoint, Python drives
            the rounds.

    Raises:
        Interrupted: On Ctrl-C while Python drives the rounds. Its `run` has the best model so far.
    """
    key, env, teacher = as_key(key), make(env), loaded(teacher)
    student, method = recipe(env, student, method)
    student, method = student.checked(env.spec), method.checked(env.spec)
    problem = Problem(key, env, adopt(teacher, env, "teacher"), student, method)
    run = shared_by(devices, lambda: run_loop(problem, progress, checkpoint))
    batching = problem.batching
    warn_if_far_below(teacher, run.teacher_return, batching.episodes * batching.sets)
    return run


def fit(
    key: PRNGKeyArray,
    obs: Float[ArrayLike, "N F"] | PathLike,
    actions: Float[ArrayLike, "N A"] | Sequence[str] | None = None,
    student: Student | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    action_bounds: Bounds | None = None,
    exclude: Sequence[str] = (),
    discrete: bool = False,
    devices: Devices | None = None,
) -> Fitted:
    """Fit a student to arrays, which works under `jit` and `vmap`, or to a log.

    A log's fit leaves out a fifth of the rows, and the result's `held_out` has the error on them.

    Args:
        key: Picks all that is random.
        obs: One row for each state; or the path of a CSV or .npz log.
        actions: One row, or one number, for each state; or the names of a log's action columns.
        student: What to fit. `ObliqueTree()` by default.
        feature_names: A name for each feature. By default a log's own, or x0, x1, ...
        action_names: A name for each action.
        action_bounds: (low, high), each one number or one for each action. Actions are clipped.
            By default arrays have none, and a log has those at which its actions saturate.
        exclude: The names of a log's columns that are no features.
        discrete: Each row's action is one choice: its index, its name, or a score for each action.
        devices: Share the rows among these, such as `jax.devices()`.
    """
    key, student = as_key(key), ObliqueTree() if student is None else student
    if from_log := isinstance(obs, str | os.PathLike):
        log = read_log(obs, actions, exclude, discrete)  # type: ignore[arg-type]
        obs, actions = log.obs, log.actions
        feature_names = log.feature_names if feature_names is None else feature_names
        action_names = log.action_names if action_names is None else action_names
        action_bounds = log.saturation if action_bounds is None and not discrete else action_bounds
    elif exclude:
        raise OrcaidError("exclude names columns of a log; with arrays, leave the columns out")
    bounds = UNBOUNDED if action_bounds is None else action_bounds
    data, spec = as_dataset(obs, actions, feature_names, action_names, bounds, discrete)  # type: ignore[arg-type]
    if isinstance(student, ObliqueTree) and student.max_features is None:
        student = replace(student, max_features=len(spec.features))  # one fit can afford them all
    student, fitter = _student(student).checked(spec), fit_and_test if from_log else fit_once
    return shared_by(devices, lambda: fitter(key, data, student, student.blank(spec)))


def default_recipe(env: Any) -> tuple[ObliqueTree, Orcaid | Fipe]:
    """The student and method that suit a task's actions.

    Where a mask says which are legal, each leaf has a formula for every action, so fewer suffice.
    """
    if make(env).spec.masked:
        return ObliqueTree(max_depth=3), Fipe()
    return ObliqueTree(), Orcaid()


def paper_recipe(env: Any) -> tuple[ObliqueTree, Paper]:
    """The paper's student and method, with its published settings if this is one of its tasks."""
    task = make(env).task
    student = ObliqueTree(
        max_depth=4,
        refine_steps=0,
        descent_steps=0,
        proposals=512,
        population=48,
        generations=40,
    )
    if task not in _PAPER_SETTINGS:
        return student, Paper()
    steps, clusters, samples, noise, max_mse, depth = _PAPER_SETTINGS[task]
    return (
        replace(student, max_depth=depth, max_mse=max_mse),
        Paper(steps=steps, clusters=clusters, samples=samples, noise=noise),
    )


def recipe(env: Env, student: Student | None, method: Method | None) -> tuple[Student, Method]:
    """Those that the user gave, or else the defaults."""
    usual_student, usual_method = default_recipe(env)
    method = usual_method if method is None else method
    if isinstance(method, type) or not hasattr(method, "plan"):
        raise OrcaidError(f"the method must be an object such as ox.Orcaid(), not {method!r}")
    return _student(usual_student if student is None else student), method


def _student(student: Student) -> Student:
    if isinstance(student, type) or not isinstance(student, Student):
        raise OrcaidError(
            f"the student must be an object such as ox.ObliqueTree(), not {student!r}"
        )
    return student
