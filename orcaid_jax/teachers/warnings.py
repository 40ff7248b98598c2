"""Signs that something which stood between a teacher and its task has been lost."""

import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from orcaid_jax.core.errors import OrcaidWarning
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.spec import Spec
from orcaid_jax.teachers.loading import as_teacher
from orcaid_jax.teachers.masks import ignores_mask
from orcaid_jax.teachers.teacher import Teacher

# Far below is by this share of the record, and either by three standard errors more or below all
# but this share of its episodes. Those still explored, so their spread can be wide.
_SHORTFALL, _WORST = 1 / 3, 0.02


class FarBelowRecord(OrcaidWarning):
    """Warns that a Stable-Baselines3 agent scores far below its last training episodes."""


def warn_if_far_below(agent: Any, mean_return: Float[ArrayLike, ""], episodes: int) -> None:
    if is_traced(mean_return) or not isinstance(teacher := as_teacher(agent), Teacher):
        return
    if teacher.training_returns is None or is_traced(teacher):
        return
    past, now = np.asarray(teacher.training_returns), np.asarray(mean_return).item()
    noise = past.std() * np.sqrt(1 / len(past) + 1 / episodes)
    floor = past.mean() - _SHORTFALL * abs(past.mean())
    if now < floor - 3 * noise or now < min(floor, np.quantile(past, _WORST)):
        cause = (
            "A missing normaliser is the likely cause: give its VecNormalize file with "
            "--normalizer, or normalizer= in Python. Otherwise check"
            if teacher.normaliser is None
            else "Check that the normaliser is its own, and"
        )
        warnings.warn(
            f"The teacher scores {now:.5g} here, far below its training record of "
            f"{past.mean():.5g}, so its rules are not those of the trained agent. {cause} "
            "that the task has the version, wrappers and time limit that it was trained with.",
            FarBelowRecord,
            stacklevel=3,
        )


def warn_if_unscaled(teacher: Teacher, spec: Spec) -> None:
    """If its output may be a mean, or wild observations drive it to -1 or 1 and no further."""
    (low, high), settled = spec.action_bounds, teacher.raw_actions or teacher.rescale is not None
    fits = teacher.width in (None, len(spec.features))
    if settled or not fits or is_traced(teacher) or not np.isfinite([low, high]).all():
        return
    bounds, unit = f"{low.min():g} to {high.max():g}", np.all([-low, high] == np.float32(1))
    if teacher.maybe_mean:
        rescaled = (
            "If it clamps that to [-1, 1] and rescales it, add --rescale-actions (rescale= in "
            "Python). " * (not unit)
        )
        _warn(
            f"Nothing in the teacher's file bounds its output, and the task's actions run from "
            f"{bounds}, so it may be a mean that its player changes. {rescaled}If it applies tanh, "
            f"add --squash tanh (squash='tanh'){'' if unit else ' as well'}. If it only clips to "
            "the task's bounds, as is done here, say so with --squash none (squash='none')."
        )
    elif not unit and 0.99 <= _reach(teacher, len(spec.features)) <= 1:
        _warn(
            f"The teacher's actions stay within [-1, 1], and the task's run from {bounds}. If they "
            "were rescaled in training, add --rescale-actions, or rescale= in Python."
        )


def warn_if_held_to_mask(teacher: Teacher, spec: Spec, role: str) -> None:
    if not spec.masked:
        return
    if ignores_mask(teacher, spec):
        history = "was trained without masks"
        remedy = "Distil it afresh to get rules that act as it does"
    elif teacher.masked is None and teacher.width != len(spec.features):
        history = "may have been trained without masks"
        remedy = "If it was, add --teacher-masked no (masked=False in Python)"
    else:
        return
    _warn(
        f"The {role} {history}, but here it takes the best legal action. {remedy}. To keep the "
        "mask, add --teacher-masked yes (masked=True)."
    )


def _warn(text: str) -> None:
    warnings.warn(text, OrcaidWarning, stacklevel=6)  # at the call of distiller, or the like


def _reach(teacher: Teacher, width: int) -> float:
    wild = np.random.default_rng(0).normal(scale=100, size=(64, width)).astype(np.float32)
    try:
        with jax.ensure_compile_time_eval():
            return np.abs(teacher(wild)).max()
    except Exception:  # it does not say its width, and this is not it: play reports that
        return np.nan
