"""The smallest tree that the rows support, found by pruning ever more strictly."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.devices import from_first_device
from orcaid_jax.core.pytree import select
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import divide, matmul, mean_and_std
from orcaid_jax.offline.strays import FEWEST_ROWS
from orcaid_jax.offline.usual import gross_error
from orcaid_jax.students.trees import Growth, TreeStudent

RESTARTS = 2
# Neighbouring rows of a log are nearly alike, so whole stretches are held out: one in five of 50.
_STRETCHES, _EVERY = 50, 5
# Independent noise needs 1. Noise that drifts, or has heavy tails, gains far more by chance.
_STRICTNESS = (1, 4, 16, 64, 256, 1024)
# A smaller tree wins unless it is worse by this many standard errors, within these shares of the
# error. Without a limit, a loss of any size would pass if it lay in one stretch.
_STANDARD_ERRORS, _LEAST_SLACK, _MOST_SLACK = 2.5, 0.005, 0.1
_FEWEST_TO_VALIDATE = 50


def held_stretches(real: Bool[Array, "N"], shift: int = 0) -> Int[Array, "N"]:
    """Numbers the stretches that are held out of these rows from 1. Other rows get 0.

    Each lies `shift` places further on in its five than the last one did.
    """
    place, count = jnp.cumsum(real) - 1, real.sum()
    stretch = jnp.int32((place + 0.5) * jnp.minimum(_STRETCHES / count, 1))
    group, turn = jnp.divmod(stretch, _EVERY)
    return jnp.where(real & (turn == (_EVERY // 2 + shift * group) % _EVERY), group + 1, 0)


def row_errors(spec: Spec, values: Float[Array, "N A"], data: Dataset) -> Float[Array, "N"]:
    """1 for a wrong choice, or the squared error in each action's deviations. 0 without weight."""
    if spec.discrete:
        error = spec.action_error(values, data.target, data.obs)
    else:
        unit = mean_and_std(data.target, data.weight)[1]
        error = jnp.sum(divide(spec.clip(values) - data.target, unit) ** 2, axis=1)
    return jnp.where(data.weight > 0, error, 0)


class _Pruning(NamedTuple):
    step: Int[Array, ""]
    tree: Tree
    strictness: Float[Array, ""]  # of that tree
    least: Float[Array, "stretches"]  # the errors of the best tree so far
    final: Bool[Array, ""]  # the next fit is to all rows
    done: Bool[Array, ""]


def supported_tree(
    key: PRNGKeyArray,
    data: Dataset,
    student: TreeStudent,
    blank: Tree,
    depth: Int[Array, ""],
    size: Float[Array, ""],
) -> Tree:
    """Grow on four fifths of the rows, prune while the other fifth is no worse off, refit on all.

    One loop does all three, so that the fit is compiled once.
    """
    validates = data.count >= _FEWEST_TO_VALIDATE
    # Shifted, or they could keep step with the episodes and take every start away.
    stretch = held_stretches(data.weight > 0, shift=2) * validates
    stretches = _STRETCHES // _EVERY
    most_slack = jnp.maximum(_MOST_SLACK, 3 / jnp.sqrt(jnp.float32(jnp.sum(stretch > 0) + 1)))

    def errors(tree: Tree) -> Float[Array, "stretches"]:
        held = jnp.arange(1, stretches + 1)[:, None] == stretch
        return matmul(held * data.weight, row_errors(tree.spec, tree.outputs(data.obs), data))

    def erases(tree: Tree, earlier: Tree) -> Bool[Array, ""]:
        """Whether it loses a behaviour. The held-out rows may have none of it."""
        if tree.spec.discrete:
            return jnp.bool(False)
        now, before = (each.spec.clip(each.outputs(data.obs)) for each in (tree, earlier))
        gross = gross_error(before, data)
        now, before = (jnp.abs(divide(x - data.target, gross)).max(axis=1) for x in (now, before))
        missed = (data.weight > 0) & (now > 1)
        # Where noise makes many gross errors, the earlier tree met a few of them by luck.
        return jnp.sum(missed & (before < now / 4)) >= jnp.maximum(FEWEST_ROWS, missed.sum() / 4)

    def fit_next(state: _Pruning) -> _Pruning:
        first = state.step == 0
        strictness = jnp.float32(_STRICTNESS)[jnp.minimum(state.step, len(_STRICTNESS) - 1)]
        strictness = jnp.where(state.final, state.strictness, strictness)
        rows = replace(data, weight=data.weight * (state.final | (stretch == 0)))
        # The last restart grows on all rows, since those held out may call for other splits.
        restarts = jnp.where(first, RESTARTS, 1 * state.final)
        growth = Growth(depth * ~first, depth, size, restarts, (RESTARTS + 1) * ~first, strictness)
        tree = student.grow(jax.random.fold_in(key, state.step), rows, state.tree, growth)
        tree, own = from_first_device((tree, errors(tree)))
        excess, least = own - state.least, state.least.sum()
        chance = _STANDARD_ERRORS * excess.std(ddof=1) * stretches**0.5
        slack = jnp.clip(chance, _LEAST_SLACK * least, most_slack * least)
        lost = ~first & (erases(tree, state.tree) | (excess.sum() > 2 * most_slack * least))
        kept = first | state.final | (~lost & (excess.sum() <= slack))
        return _Pruning(
            state.step + 1,
            *select(kept, (tree, strictness), (state.tree, state.strictness)),
            jnp.where(first | (excess.sum() < 0), own, state.least),
            final=lost | (state.step + 1 == len(_STRICTNESS)),
            done=state.final,
        )

    no_errors = jnp.zeros(stretches, jnp.float32)
    start = _Pruning(jnp.int32(0), blank, jnp.float32(1), no_errors, ~validates, jnp.bool(False))
    return jax.lax.while_loop(lambda state: ~state.done, fit_next, start).tree
