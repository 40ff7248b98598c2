"""Smaller settings for the costly calls, put in from outside so that no program's text changes."""

import functools
import inspect
from dataclasses import replace

import orcaid_jax as ox


def small_student(student):
    """One rule, since a split doubles the time to compile. A small tree stays as it is."""
    student = ox.ObliqueTree() if student is None else student
    if isinstance(student, ox.AxisTree):
        return replace(student, max_depth=1)
    if isinstance(student, ox.ObliqueTree) and (student.refine_steps or student.max_depth > 1):
        return replace(student, max_depth=0, refine_steps=0)
    return student


def small_method(method):
    if isinstance(method, ox.Orcaid):
        return replace(method, rounds=2, steps=500, episodes=4, restarts=0, reevaluations=0)
    if isinstance(method, ox.Paper):
        return replace(method, steps=500, samples=200, clusters=4, retries=1, episodes=4)
    return replace(method, rounds=2, samples=400, episodes=4)


def small_recipe(given):
    student, method = given.get("student"), given.get("method")
    if student is None or method is None:
        usual = ox.default_recipe(given["env"])
        student, method = student or usual[0], method or usual[1]
    return {"student": small_student(student), "method": small_method(method)}


def shrink(monkeypatch, module, name, changes):
    """The real function runs on the caller's arguments, but for those that `changes` returns."""
    real = getattr(module, name)

    @functools.wraps(real)
    def smaller(*arguments, **options):
        call = inspect.signature(real).bind(*arguments, **options)
        call.arguments.update(changes(call.arguments))
        return real(*call.args, **call.kwargs)

    monkeypatch.setattr(module, name, smaller)


def shrink_library(monkeypatch):
    for name, changes in {
        "distill": small_recipe,
        "sweep": small_recipe,
        "fit": lambda given: {"student": small_student(given.get("student"))},
        "evaluate": lambda _: {"episodes": 4},
        "finetune": lambda _: {"generations": 2, "population": 4, "episodes": 4},
        "improve": lambda _: {"candidates": 16, "episodes": 32},
    }.items():
        shrink(monkeypatch, ox, name, changes)


def shrink_brax(monkeypatch):
    """PPO takes one small step."""
    from brax.training.agents.ppo import train

    small = dict.fromkeys(["num_minibatches", "num_updates_per_batch", "num_evals"], 1)
    small |= {"num_timesteps": 1, "num_envs": 2, "batch_size": 2, "unroll_length": 2}
    small |= {"num_resets_per_eval": 0, "run_evals": False, "progress_fn": lambda *_: None}
    shrink(monkeypatch, train, "train", lambda _: small)
