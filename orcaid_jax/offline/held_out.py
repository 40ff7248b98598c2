"""A fit to a log, with its error on rows that it never saw."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.model import Fitted, HeldOut, HeldOutChoices
from orcaid_jax.core.policy import act_on_rows
from orcaid_jax.core.pytree import take
from orcaid_jax.core.student import Student
from orcaid_jax.offline.arrays import fit_once

# Neighbouring rows of a log are nearly alike, so whole stretches are held out: every fifth of 50.
_STRETCHES, _EVERY = 50, 5
_FEWEST_ROWS = 10


def fit_and_test(key: PRNGKeyArray, data: Dataset, student: Student, blank: Fitted) -> Fitted:
    rows = len(data.weight)
    if rows < _FEWEST_ROWS:
        raise OrcaidError(f"the log has {rows} rows, and a fit needs at least {_FEWEST_ROWS}")
    held = np.arange(rows) * min(_STRETCHES, rows) // rows % _EVERY == _EVERY // 2
    model, test = fit_once(key, take(data, ~held), student, blank), take(data, held)
    values = jnp.asarray(act_on_rows(model, test.obs, test.weight > 0))
    if model.spec.discrete:
        agreement = 1 - model.spec.action_error(values, test.target, test.obs).mean()
        return replace(model, held_out=HeldOutChoices(test.count, agreement))
    return replace(model, held_out=_errors(values, test.target))


@jax.jit
def _errors(actions: Float[Array, "N A"], target: Float[Array, "N A"]) -> HeldOut:
    error, variance = jnp.mean((actions - target) ** 2, axis=0), (target - target[0]).var(axis=0)
    r_squared = jnp.where(variance > 0, 1 - error / variance, jnp.nan)
    return HeldOut(jnp.int32(len(target)), jnp.sqrt(error), r_squared)
