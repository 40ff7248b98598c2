"""The order of the steps in a fit to rows that may hold noise, strays and rare behaviour."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.devices import from_first_device
from orcaid_jax.core.errors import OrcaidError, Status, failure, first_failure
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import is_traced, put, select, stack, take, under_jit
from orcaid_jax.core.student import FitRequest, Student
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import divide, matmul, weighted_mean
from orcaid_jax.offline.grafting import grafted
from orcaid_jax.offline.rare import RareRule, propose_rules
from orcaid_jax.offline.strays import Strays, find_strays
from orcaid_jax.offline.support import RESTARTS, row_errors, supported_tree
from orcaid_jax.offline.usual import glitches
from orcaid_jax.students import ObliqueTree
from orcaid_jax.students.trees import TreeStudent

_RARE_SHARE = 2 / 3  # of the size, at most
_MUCH_EXPLAINED = 0.2


def learn(key: PRNGKeyArray, data: Dataset, student: Student, blank: Model, plain: bool) -> Model:
    """With `plain`, one fit of the student is all: no pruning of noise, and no rare rules."""
    if student.on_host and (under_jit() or is_traced((key, data))):
        raise OrcaidError("fit cannot run under jit or vmap: the student is fitted on the host")
    return (_learn if student.on_host else _compiled)(key, data, student, blank, plain)


def _learn(key: PRNGKeyArray, data: Dataset, student: Student, blank: Model, plain: bool) -> Model:
    spec = blank.spec
    finite = jnp.isfinite(data.obs).all() & jnp.isfinite(data.target).all()
    data = jax.tree.map(jnp.nan_to_num, replace(data, target=spec.clip(data.target)))
    blank = replace(blank, status=failure(~finite, Status.DATA))
    strays = find_strays(data.obs if spec.discrete else jnp.hstack([data.obs, data.target]))
    if isinstance(student, TreeStudent) and isinstance(blank, Tree) and not plain:
        return _tree_and_rare_rules(key, data, strays, student, blank)
    # A tree can split a far group off, but it would set the scale of any other student.
    weight = jnp.where(strays.lone | (not isinstance(student, TreeStudent)), strays.weight, 1)
    request = FitRequest(max_size=student.max_size, restarts=RESTARTS)
    data = replace(data, weight=data.weight * weight)
    model = from_first_device(student.fit(key, data, blank, request))
    return replace(model, status=first_failure(blank.status, model.status))


_compiled = jax.jit(_learn, static_argnames="plain")


class _Search(NamedTuple):
    rules: RareRule  # a batch, whose unused places come last
    found: Int[Array, ""]
    open_rows: Bool[Array, "N"]  # no rare rule takes them
    size: Float[Array, ""]  # what the tree for those rows may have
    whole: Tree
    cleaned: Bool[Array, ""]  # glitches have been taken out of the open rows
    done: Bool[Array, ""]


def _tree_and_rare_rules(
    key: PRNGKeyArray, data: Dataset, strays: Strays, student: TreeStudent, blank: Tree
) -> Tree:
    """Fit a tree. While it misses a rare behaviour, give that a rule and refit the rest."""
    spec, depth = blank.spec, blank.depth
    budget = jnp.float32(student.max_size)
    # Strays would swamp the tree's sums in float32. A group of them may get a rare rule.
    common = data.weight * (strays.weight == 1)
    if not depth:
        return supported_tree(
            key, replace(data, weight=common), student, blank, jnp.int32(0), budget
        )
    least = 1 if spec.discrete else len(spec.actions)
    constant = replace(blank, offsets=blank.offsets.at[:, :least].set(-1))

    def size_of(rules: RareRule) -> Int[Array, ""]:
        return grafted(constant, rules).size - least

    def step(state: _Search) -> _Search:
        rows = replace(data, weight=common * state.open_rows)
        levels = depth - state.rules.cuts.in_use
        tree = supported_tree(key, rows, student, blank, levels, state.size)
        whole, taken = grafted(tree, state.rules), size_of(state.rules)
        # Each of the tree's rules also pays for its uses of the rare conditions.
        smaller = jnp.floor(tree.size * (budget - taken) / (whole.size - taken))
        shrunk = state._replace(size=jnp.maximum(jnp.minimum(smaller, state.size - 1), least))

        allowed = jnp.minimum(_RARE_SHARE * budget, budget - least)
        terms = (allowed - taken - 3) / len(spec.actions) - 1
        oblique = isinstance(student, ObliqueTree)
        tried, merits, stands_out = propose_rules(key, tree, rows, state.open_rows, oblique, terms)
        extended = jax.vmap(put, (None, None, 0))(state.rules, state.found, tried)
        sizes = jax.lax.map(size_of, extended)
        spare = levels - jax.vmap(lambda cuts: cuts.in_use)(tried.cuts)
        used = _levels_used(tree)
        fits = (sizes <= allowed) & (spare >= jnp.minimum(used, max(depth // 2, 1)))
        free = (spare >= used) & (jax.lax.map(lambda r: grafted(tree, r).size, extended) <= budget)
        merits *= fits & (stands_out | free)
        best = jnp.argmax(merits)
        outside = state.open_rows & ~take(tried.cuts, best).hold(data.obs).all(axis=1)
        more = state._replace(
            rules=take(extended, best),
            found=state.found + 1,
            open_rows=outside,
            size=budget - sizes[best],
            whole=whole,
        )
        # They would pass for noise, and so make real splits look like luck.
        wild = glitches(tree, rows) & ~state.cleaned
        last = state._replace(
            open_rows=state.open_rows & ~wild, whole=whole, cleaned=wild.any(), done=~wild.any()
        )
        too_large = (whole.size > budget) & (state.size > least)
        # A budget may have room for the rare rule or for the main split, but not for both.
        before, after = jax.lax.map(
            lambda each: _explained(each, rows), stack([state.whole, whole])
        )
        ruined = (state.found > 0) & (before > _MUCH_EXPLAINED) & (after < before / 2)
        going = select(merits[best] > 0, more, last)
        going = select(ruined, state._replace(done=jnp.bool(True)), going)
        return from_first_device(select(too_large, shrunk, going))

    rules, open_rows = stack([RareRule.none(spec)] * depth), (data.weight > 0) & ~strays.lone
    start = _Search(rules, jnp.int32(0), open_rows, budget, blank, jnp.bool(False), jnp.bool(False))
    whole = jax.lax.while_loop(lambda state: ~state.done, step, start).whole
    return whole.tallied(data.obs, data.weight)


def _explained(tree: Tree, data: Dataset) -> Float[Array, ""]:
    """The share of the best constant's error that the tree removes."""
    constant = jnp.broadcast_to(weighted_mean(data.target, data.weight), data.target.shape)
    errors = (
        matmul(data.weight, row_errors(tree.spec, values, data))
        for values in (tree.outputs(data.obs), constant)
    )
    return 1 - divide(*errors)


def _levels_used(tree: Tree) -> Int[Array, ""]:
    return jnp.sum((tree.leaf_sides != 0) & tree.splits[:, None], axis=0).max()
