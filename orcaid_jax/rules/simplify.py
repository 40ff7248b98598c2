"""From a fitted tree to rules that act the same."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from orcaid_jax.core.errors import OrcaidError, raise_on
from orcaid_jax.core.model import Model, Policy
from orcaid_jax.core.programs import make_room
from orcaid_jax.core.pytree import is_traced
from orcaid_jax.core.run import Run
from orcaid_jax.core.spec import Variable, shortest_decimal
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.decimals import tidy
from orcaid_jax.rules.minimise import Clause, emptiness, minimise
from orcaid_jax.rules.override import Override
from orcaid_jax.rules.ruleset import RuleSet

RulesLike = Run | Policy


def simplify(model: RulesLike) -> RuleSet:
    """The rules of a run or a fitted tree, most visited first. No action changes.

    Raises:
        OrcaidError: If the distillation failed. The message names the cause.

    Example:
        >>> x, student = np.linspace(-1, 1, 200), ox.ObliqueTree(max_depth=1, refine_steps=0)
        >>> rules = ox.simplify(ox.fit(jax.random.key(0), x, np.abs(x), student))
        >>> len(rules), np.allclose(rules([[-0.5], [0.25]]), [[0.5], [0.25]], atol=0.01)
        (2, True)
    """
    if isinstance(model, RuleSet):
        return model
    if isinstance(model, Override):
        return model.rules
    make_room()
    tree = jax.device_get(finished(model))
    if not isinstance(tree, Tree):
        raise OrcaidError(
            f"this model ({type(tree).__name__}) has no rules; it can be evaluated, and a kNN or "
            "SVM saved and asked to explain a decision. For rules, distil with a tree"
        )
    planes, leaves = _paths(tree)
    pairs = minimise(leaves, planes[:, :-1], planes[:, -1])

    regions = sorted({region for _, region in pairs}, key=lambda r: (-tree.shares[r], r))
    pairs.sort(key=lambda pair: (regions.index(pair[1]), len(pair[0]), sorted(pair[0])))
    clauses = np.zeros((len(pairs), len(planes)), np.int8)
    for row, (clause, _) in enumerate(pairs):
        for condition, holds in clause:
            clauses[row, condition] = 1 if holds else -1
    used = clauses.any(axis=0)
    return RuleSet(
        weights=jnp.asarray(planes[used, :-1]),
        thresholds=jnp.asarray(planes[used, -1]),
        clauses=jnp.asarray(clauses[:, used]),
        rule_of_clause=jnp.array([regions.index(region) for _, region in pairs], jnp.int32),
        gains=jnp.asarray(tidy(tree.gains[np.array(regions)])),
        offsets=jnp.asarray(tidy(tree.offsets[np.array(regions)])),
        shares=jnp.asarray(tree.shares[np.array(regions)]),
        spec=replace(tree.spec, features=_features(tree), excluded=frozenset()),
    )


def rule_count(tree: Tree) -> int:
    """`len(simplify(tree))`, without the cost of minimising."""
    planes, leaves = _paths(tree)
    is_empty = emptiness(planes[:, :-1], planes[:, -1])
    return len({region for clause, region in leaves if not is_empty(clause)})


def finished(result: RulesLike) -> Policy:
    """One concrete model whose fit did not fail."""
    model = result.policy if isinstance(result, Run) else result
    if not isinstance(model, Policy):
        raise OrcaidError(f"expected the result of distill or fit, not {type(result).__name__}")
    if isinstance(model, Model):
        if is_traced(model):
            raise OrcaidError("simplify and save run on the host: call them outside jit and vmap")
        if model.status.ndim:
            raise OrcaidError(
                f"this is a batch of shape {model.status.shape}; "
                "pick one with runs[0] from a sweep, or else jax.tree.map(lambda x: x[0], runs)"
            )
        raise_on(model.status)
    return model


def _features(tree: Tree) -> tuple[Variable, ...]:
    """Without the bounds that the task declared and then left, since proofs rely on them."""
    if tree.visited is None:
        return tree.spec.features

    def bound(declared: float, reached: float, way: int) -> float:
        if not way * reached > way * np.float32(declared):
            return declared
        return shortest_decimal(reached) if np.isclose(reached, declared, atol=0) else way * np.inf

    return tuple(
        replace(feature, low=bound(feature.low, least, -1), high=bound(feature.high, most, 1))
        for feature, (least, most) in zip(tree.spec.features, tree.visited.T.tolist(), strict=True)
    )


def _paths(tree: Tree) -> tuple[Float[np.ndarray, "C F+1"], list[tuple[Clause, int]]]:
    """The conditions from the root down, a repeated plane once; and the leaves in their terms."""
    nodes = np.column_stack([tidy(tree.weights), tidy(tree.thresholds)])
    planes, first, plane_of_node = np.unique(nodes, axis=0, return_index=True, return_inverse=True)
    order = np.argsort(first)
    conditions = np.argsort(order)[plane_of_node.ravel()].tolist()
    paths: dict[int, Clause] = {0: frozenset()}  # by node, until only reachable leaves are left
    for node, condition in enumerate(conditions):
        if (path := paths.pop(node, None)) is None:
            continue
        for child, holds in (2 * node + 1, True), (2 * node + 2, False):
            if tree.weights[node].any():
                paths[child] = path | {(condition, holds)}
            elif holds == (tree.thresholds[node] >= 0):
                paths[child] = path
    return planes[order], [(path, int(tree.region[n - len(nodes)])) for n, path in paths.items()]
