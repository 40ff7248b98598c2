"""Sequential covering: while a tree misses a rare behaviour, give that a rule, and refit."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.devices import from_first_device
from orcaid_jax.core.pytree import put, select, stack, take
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import divide, matmul, weighted_mean
from orcaid_jax.offline.grafting import RareRule, grafted
from orcaid_jax.offline.outliers import Outliers
from orcaid_jax.offline.rare import Candidate, propose_rules
from orcaid_jax.offline.residuals import glitches, row_errors
from orcaid_jax.offline.validation import validated_tree
from orcaid_jax.students.trees import TreeStudent

_RARE_SHARE = 2 / 3  # of the size, at most
_MUCH_EXPLAINED = 0.2


class _State(NamedTuple):
    rules: RareRule  # a batch, whose unused places come last
    found: Int[Array, ""]
    taken: Int[Array, ""]  # the size of those rules
    uncovered: Bool[Array, "N"]
    size: Float[Array, ""]  # what the tree for the uncovered rows may have
    whole: Tree
    cleaned: Bool[Array, ""]  # glitches have been taken out of the uncovered rows
    done: Bool[Array, ""]


def tree_and_rare_rules(
    key: PRNGKeyArray, data: Dataset, outliers: Outliers, student: TreeStudent, start: Tree
) -> Tree:
    """The smallest tree that the rows support, with a rule above it for each rare behaviour."""
    depth, least, budget = start.depth, start.spec.head.least_size, jnp.float32(student.max_size)
    allowed = jnp.minimum(_RARE_SHARE * budget, budget - least)
    # Outliers would swamp the tree's sums in float32. A group of them may get a rare rule.
    common = outliers.weight == 1
    if not depth:
        rows = replace(data, weight=data.weight * common)
        return validated_tree(key, rows, student, start, jnp.int32(0), budget)

    def step(state: _State) -> _State:
        uncovered = replace(data, weight=data.weight * state.uncovered)
        rows = replace(data, weight=uncovered.weight * common)
        levels = depth - state.rules.cuts.in_use
        tree = validated_tree(key, rows, student, start, levels, state.size)
        terms = (allowed - state.taken - 3) / len(start.spec.actions) - 1
        tried = propose_rules(key, tree, uncovered, common, student.oblique, terms)
        whole, score, more = _with_best_rule(state, tree, tried, data.obs, allowed, budget)
        going = select(score > 0, more, _without_glitches(state, tree, rows))._replace(whole=whole)
        # A budget may have room for the rare rule or for the main split, but not for both.
        before, after = jax.lax.map(lambda t: _explained(t, rows), stack([state.whole, whole]))
        ruined = (state.found > 0) & (before > _MUCH_EXPLAINED) & (after < before / 2)
        going = select(ruined, state._replace(done=jnp.bool(True)), going)
        # Each of the tree's rules also pays for its uses of the rare conditions.
        smaller = jnp.floor(tree.size * (budget - state.taken) / (whole.size - state.taken))
        shrunk = state._replace(size=jnp.maximum(jnp.minimum(smaller, state.size - 1), least))
        too_large = (whole.size > budget) & (state.size > least)
        return from_first_device(select(too_large, shrunk, going))

    rules, zero, no = stack([RareRule.none(start.spec)] * depth), jnp.int32(0), jnp.bool(False)
    state = _State(rules, zero, zero, ~outliers.lone, budget, start, no, no)
    whole = jax.lax.while_loop(lambda state: ~state.done, step, state).whole
    return whole.with_shares(data.obs, data.weight)


def _with_best_rule(
    state: _State, tree: Tree, tried: Candidate, obs: Array, allowed: Array, budget: Array
) -> tuple[Tree, Float[Array, ""], _State]:
    """The tree under the present rules; and the best new rule's score, and the state with it."""
    least = tree.spec.head.least_size
    extended = jax.vmap(put, (None, None, 0))(state.rules, state.found, tried.rule)
    # One batch, so that grafting is compiled once. Over a constant, rules show their own size.
    rule_sets = jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]]), extended, state.rules)
    blank = Tree.blank(tree.spec, tree.depth)
    bases = stack([replace(blank, offsets=blank.offsets.at[:, :least].set(-1)), tree])
    trees = jax.lax.map(lambda rules: jax.vmap(grafted, (0, None))(bases, rules), rule_sets)
    alone, together = jax.vmap(jax.vmap(lambda each: each.size))(trees)[:-1].T
    sizes, levels = alone - least, tree.depth - state.rules.cuts.in_use
    spare = levels - jax.vmap(lambda cuts: cuts.in_use)(tried.rule.cuts)
    used = jnp.sum((tree.leaf_sides != 0) & tree.splits[:, None], axis=0).max()
    fits = (sizes <= allowed) & (spare >= jnp.minimum(used, max(tree.depth // 2, 1)))
    free = (spare >= used) & (together <= budget)
    scores = tried.score * (fits & (tried.stands_out | free))
    best = jnp.argmax(scores)
    more = state._replace(
        rules=take(extended, best),
        found=state.found + 1,
        taken=sizes[best],
        uncovered=state.uncovered & ~take(tried.rule.cuts, best).hold(obs).all(axis=1),
        size=budget - sizes[best],
    )
    return take(trees, (-1, 1)), scores[best], more


def _without_glitches(state: _State, tree: Tree, rows: Dataset) -> _State:
    """They would pass for noise, and so make real splits look like chance. Done if none."""
    wild = glitches(tree, rows) & ~state.cleaned
    return state._replace(uncovered=state.uncovered & ~wild, cleaned=wild.any(), done=~wild.any())


def _explained(tree: Tree, data: Dataset) -> Float[Array, ""]:
    """The share of the best constant's error that the tree removes."""
    constant = jnp.broadcast_to(weighted_mean(data.target, data.weight), data.target.shape)
    errors = (
        matmul(data.weight, row_errors(tree.spec, values, data))
        for values in (tree.outputs(data.obs), constant)
    )
    return 1 - divide(*errors)
