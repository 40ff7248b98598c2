"""A fit to a log, with its error on rows that it never saw."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.policy import act_on_rows
from orcaid_jax.core.pytree import pytree, take
from orcaid_jax.core.student import Student
from orcaid_jax.core.tree import Tree
from orcaid_jax.imitation.offline import fit_once

# Neighbouring rows of a log are nearly alike, so whole stretches are held out: every fifth of 50.
_STRETCHES, _EVERY = 50, 5
_FEWEST_ROWS = 10


class HeldOut(NamedTuple):
    rows: Int[Array, ""]
    rms_error: Float[Array, "A"]  # in each action's own units
    r_squared: Float[Array, "A"]  # NaN where the action is constant


@pytree
class TestedTree(Tree):
    held_out: HeldOut


def fit_and_test(key: PRNGKeyArray, data: Dataset, student: Student, blank: Tree) -> TestedTree:
    rows = len(data.weight)
    if rows < _FEWEST_ROWS:
        raise OrcaidError(f"the log has {rows} rows, and a fit needs at least {_FEWEST_ROWS}")
    held = np.arange(rows) * min(_STRETCHES, rows) // rows % _EVERY == _EVERY // 2
    tree, test = fit_once(key, take(data, ~held), student, blank), take(data, held)
    actions = act_on_rows(tree, test.obs, test.weight > 0)
    return TestedTree(**vars(tree), held_out=_errors(actions, test.target))


@jax.jit
def _errors(actions: Float[Array, "N A"], target: Float[Array, "N A"]) -> HeldOut:
    error, variance = jnp.mean((actions - target) ** 2, axis=0), (target - target[0]).var(axis=0)
    r_squared = jnp.where(variance > 0, 1 - error / variance, jnp.nan)
    return HeldOut(jnp.int32(len(target)), jnp.sqrt(error), r_squared)
