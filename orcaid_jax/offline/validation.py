"""The smallest tree that the rows support, found by pruning ever more strictly."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.devices import from_first_device
from orcaid_jax.core.pytree import select
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import divide, matmul
from orcaid_jax.offline.residuals import loses_behaviour, row_errors
from orcaid_jax.students.oblique.growth import node_levels
from orcaid_jax.students.trees import Growth, TreeStudent

RESTARTS = 2
# Neighbouring rows of a log are nearly alike, so whole blocks are held out: one in five of 50.
_BLOCKS, _EVERY = 50, 5
# Independent noise needs 1. Noise that drifts, or has heavy tails, gains far more by chance.
_STRICTNESS = (1, 4, 16, 64, 256, 1024)
# A smaller tree wins unless it is worse by this many standard errors, within these shares of the
# error. Without a limit, a loss of any size would pass if it lay in one block.
_STANDARD_ERRORS, _LEAST_SLACK, _MOST_SLACK = 2.5, 0.005, 0.1
_FEWEST_TO_VALIDATE = 50


def held_blocks(real: Bool[Array, "N"], shift: int = 0) -> Int[Array, "N"]:
    """Numbers the blocks that are held out of these rows from 1. Other rows get 0.

    Each lies `shift` places further on in its five than the last one did.
    """
    place, count = jnp.cumsum(real) - 1, real.sum()
    block = jnp.int32((place + 0.5) * jnp.minimum(_BLOCKS / count, 1))
    group, turn = jnp.divmod(block, _EVERY)
    return jnp.where(real & (turn == (_EVERY // 2 + shift * group) % _EVERY), group + 1, 0)


def grown_levels(tree: Tree) -> Int[Array, ""]:
    """The levels down to its lowest split."""
    return jnp.max((node_levels(tree) + 1) * tree.splits, initial=0)


class _Pruning(NamedTuple):
    step: Int[Array, ""]
    tree: Tree
    strictness: Float[Array, ""]  # of that tree
    least: Float[Array, "blocks"]  # the errors of the best tree so far
    final: Bool[Array, ""]  # the next fit is to all rows
    done: Bool[Array, ""]


def validated_tree(
    key: PRNGKeyArray,
    data: Dataset,
    student: TreeStudent,
    start: Tree,
    depth: Int[Array, ""],
    size: Float[Array, ""],
) -> Tree:
    """Grow on four fifths of the rows, prune while the other fifth is no worse off, refit on all.

    One loop does all three, so that the fit is compiled once.
    """
    validates = data.count >= _FEWEST_TO_VALIDATE
    # Shifted, or they could keep step with the episodes and take every start away.
    block = held_blocks(data.weight > 0, shift=2) * validates
    blocks = _BLOCKS // _EVERY
    held = data.weight * (block > 0)
    effective_rows = held.sum() * divide(held.sum(), jnp.sum(held**2))
    most_slack = jnp.maximum(_MOST_SLACK, 3 / jnp.sqrt(effective_rows + 1))

    def errors(tree: Tree) -> Float[Array, "blocks"]:
        inside = jnp.arange(1, blocks + 1)[:, None] == block
        return matmul(inside * held, row_errors(tree.spec, tree.outputs(data.obs), data))

    def fit_next(state: _Pruning) -> _Pruning:
        first = state.step == 0
        strictness = jnp.float32(_STRICTNESS)[jnp.minimum(state.step, len(_STRICTNESS) - 1)]
        strictness = jnp.where(state.final, state.strictness, strictness)
        rows = replace(data, weight=data.weight * (state.final | (block == 0)))
        # The last restart grows on all rows, since those held out may call for other splits.
        restarts = jnp.where(first, RESTARTS, 1 * state.final)
        keep = jnp.where(first, jnp.minimum(grown_levels(start), depth), depth)
        growth = Growth(keep, depth, size, restarts, (RESTARTS + 1) * ~first, strictness)
        tree = student.grow(jax.random.fold_in(key, state.step), rows, state.tree, growth)
        tree, own = from_first_device((tree, errors(tree)))
        excess, least = own - state.least, state.least.sum()
        chance = _STANDARD_ERRORS * excess.std(ddof=1) * blocks**0.5
        slack = jnp.clip(chance, _LEAST_SLACK * least, most_slack * least)
        # The held-out rows may have none of a rare behaviour.
        lost = ~first & (
            loses_behaviour(tree, state.tree, data) | (excess.sum() > 2 * most_slack * least)
        )
        kept = first | state.final | (~lost & (excess.sum() <= slack))
        return _Pruning(
            state.step + 1,
            *select(kept, (tree, strictness), (state.tree, state.strictness)),
            jnp.where(first | (excess.sum() < 0), own, state.least),
            final=lost | (state.step + 1 == len(_STRICTNESS)),
            done=state.final,
        )

    no_errors = jnp.zeros(blocks, jnp.float32)
    state = _Pruning(jnp.int32(0), start, jnp.float32(1), no_errors, ~validates, jnp.bool(False))
    return jax.lax.while_loop(lambda state: ~state.done, fit_next, state).tree
