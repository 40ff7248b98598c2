"""Refusing a feature whose variation float32 cannot resolve well enough for the fit."""

from typing import Any

import numpy as np
from jaxtyping import Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.model import Model
from orcaid_jax.core.policy import act_on_rows
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree

_SAMPLE_ROWS = 256
# As shares of a feature's deviation: below the first step float32 does no harm, and above the
# second it blurs a condition, or hides the feature from the fit.
_FINE_STEP, _COARSE_STEP = 1e-5, 0.01
# Rounding may move a formula by this share of its usual error, or of its action's deviation.
_OF_ERROR, _OF_ACTION = 0.1, 0.005
_GROUPS, _EXPLAINED = 10, 0.05


def check_resolution(obs: Any, data: Dataset, spec: Spec, model: Model) -> None:
    """`obs` has the features as they were given."""
    weight = np.asarray(data.weight)
    real = slice(None) if weight.all() else weight > 0  # a slice copies nothing
    obs = np.reshape(np.asarray(obs), data.obs.shape)[real]
    sample = obs[:: len(obs) // _SAMPLE_ROWS + 1].astype(float)
    middle = np.sort(sample, axis=0)[len(sample) // 2]
    steps = np.spacing(np.abs(middle).astype(np.float32)) * (middle != 0)
    suspects = np.flatnonzero(steps > _FINE_STEP * sample.std(axis=0))
    if not len(suspects):
        return
    target = np.asarray(data.target, float)[real]
    values = act_on_rows(model, data.obs, weight > 0)
    misses = np.asarray(spec.head.target(values, data.obs))[real] - target
    spread = target.clip(*np.quantile(target, [0.01, 0.99], axis=0)).std(axis=0)
    allowed = np.maximum(_OF_ERROR * np.median(np.abs(misses), axis=0), _OF_ACTION * spread)
    for feature in suspects:
        column, step = obs[:, feature].astype(float) - middle[feature], steps[feature]
        if not column.any():
            continue
        blurs, used = False, bool(column.std() > step)  # or else it is a constant to the fit
        if isinstance(model, Tree):
            gains = np.abs(model.gains[:, :, feature] * model.live_regions[:, None]).max(axis=0)
            blurs = bool(np.any((gains * step > allowed) & (spread > 0)))
            used = bool(model.weights[:, feature].any())
        if blurs or (step > _COARSE_STEP * column.std() and (used or _explains(column, misses))):
            raise OrcaidError(
                f"float32 cannot resolve the feature {spec.feature_names[feature]!r} well enough: "
                f"it varies by about {column.std():.2g} around {middle[feature]:.10g}, where "
                f"float32 moves in steps of {step:.2g}; subtract a reference such as "
                f"{middle[feature]:.10g} from it, in float64, or leave it out"
            )


def _explains(column: Float[np.ndarray, "N"], misses: Float[np.ndarray, "N A"]) -> bool:
    """Whether the errors differ between groups of its values, by far more than chance."""
    group = np.searchsorted(np.quantile(column, np.arange(1, _GROUPS) / _GROUPS), column)
    centred, rows = misses - misses.mean(axis=0), np.maximum(np.bincount(group), 1)
    between = [np.sum(np.bincount(group, each) ** 2 / rows) for each in centred.T]
    least = _EXPLAINED + 3 * _GROUPS / len(column)
    return bool(np.any(between > least * np.sum(centred**2, axis=0)))
