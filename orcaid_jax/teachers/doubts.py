"""Signs that something which stood between a teacher and its task has been lost."""

import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from orcaid_jax.core.errors import OrcaidWarning
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.spec import Spec
from orcaid_jax.teachers.teacher import Teacher

# Far below is by this share of the record, and either by three standard errors more or below all
# but this share of its episodes. Those still explored, so their spread can be wide.
_SHORTFALL, _WORST = 1 / 3, 0.02


class FarBelowRecord(OrcaidWarning):
    pass


class UnscaledActions(OrcaidWarning):
    pass


class Guess(OrcaidWarning):
    pass


def warn_of_guess(what: str, guess: str, remedy: str) -> None:
    warnings.warn(
        f"The teacher's file does not record {what}, so this is taken to be {guess}. "
        f"If that is wrong, {remedy}.",
        Guess,
        stacklevel=2,
    )


def warn_if_far_below(teacher: Any, mean_return: Float[ArrayLike, ""], episodes: int) -> None:
    if not isinstance(teacher, Teacher) or teacher.training_returns is None:
        return
    if is_traced((teacher, mean_return)):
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


def warn_if_unscaled(teacher: Any, spec: Spec) -> None:
    """If wild observations drive its actions to -1 or 1 and no further, as a last tanh does."""
    if not isinstance(teacher, Teacher) or teacher.width != len(spec.features):
        return
    if teacher.raw_actions or teacher.rescale is not None:
        return
    low, high = spec.action_bounds
    if (
        is_traced(teacher)
        or not np.isfinite([low, high]).all()
        or np.all([-low, high] == np.float32(1))
    ):
        return
    wild = np.random.default_rng(0).normal(scale=100, size=(64, teacher.width)).astype(np.float32)
    with jax.ensure_compile_time_eval():
        reach = np.abs(teacher(wild)).max()
    if 0.99 <= reach <= 1:
        warnings.warn(
            f"The teacher's actions stay within [-1, 1], and the task's run from {low.min():g} to "
            f"{high.max():g}. If they were rescaled in training, add --rescale-actions, or "
            "rescale= in Python.",
            UnscaledActions,
            stacklevel=4,
        )
