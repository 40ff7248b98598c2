"""Starting a fit from an earlier model."""

import re
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import OrcaidError, raise_on
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import is_traced, select
from orcaid_jax.core.spec import MAX_WIDTH, Spec, Variable, variables
from orcaid_jax.core.tree import Tree
from orcaid_jax.kernels.moments import extent


def check_start(start: Any) -> None:
    if not isinstance(start, Model):
        raise OrcaidError(
            f"start must be a model that ox.fit returned, or a run's policy, not a "
            f"{type(start).__name__}; for rules, pass the model that they were simplified from"
        )
    if jnp.ndim(start.status):
        raise OrcaidError("start is a batch of models; pick one, or call fit under jax.vmap")
    if not is_traced(start.status):
        raise_on(start.status)


def inherited(spec: Spec, earlier: Spec, bounds_given: bool) -> Spec:
    """The start's task, with any names that the rows bring. A log's own bounds yield to its."""
    if _shape(spec) != _shape(earlier):
        raise OrcaidError(
            f"start is for {_shape(earlier)}, and the rows have {_shape(spec)}; fit without it"
        )
    features = _renamed("feature", earlier.features, spec.feature_names)
    actions = _renamed("action", earlier.actions, spec.action_names)
    if bounds_given or not np.isfinite(earlier.action_bounds).any():
        actions = tuple(replace(v, name=w.name) for v, w in zip(spec.actions, actions, strict=True))
    excluded = frozenset(features[earlier.feature_names.index(n)].name for n in earlier.excluded)
    return replace(earlier, features=features, actions=actions, excluded=excluded)


def _shape(spec: Spec) -> str:
    kind = "discrete" if spec.discrete else "continuous"
    return f"{len(spec.features)} features and {len(spec.actions)} {kind} actions"


def _renamed(kind: str, old: tuple[Variable, ...], names: tuple[str, ...]) -> tuple[Variable, ...]:
    if names == tuple(v.name for v in variables(kind, len(names))):  # so the rows bring none
        return old
    for place, v in enumerate(old):
        if v.name in names and names[place] != v.name:
            raise OrcaidError(
                f"start has the {kind} {v.name!r} in place {place} (from 0), and the rows in place "
                f"{names.index(v.name)}; give them in the order of start"
            )
    return tuple(replace(v, name=name) for v, name in zip(old, names, strict=True))


def as_named_by(earlier: Spec, labels: Any) -> Any:
    """Where numbers such as -1, 0 and 1 name the start's actions, a 0 is that name and no index."""
    whole = [int(name) for name in earlier.action_names if re.fullmatch(r"-?\d+", name)]
    named = len(whole) == len(earlier.actions) and not 0 <= min(whole) <= max(whole) < MAX_WIDTH
    if is_traced(labels) or not named:
        return labels
    numbers = np.atleast_1d(labels)
    one_each = numbers.dtype.kind in "fiu" and numbers.size == len(numbers)
    return np.char.mod("%.15g", numbers + 0) if one_each else labels


def without_features(start: Model, ignored: list[bool]) -> Model:
    """The start may be returned as it is, and was judged on rows in which these features are 0."""
    if not isinstance(start, Tree):
        return start
    weights, gains = (jnp.where(np.array(ignored), 0, x) for x in (start.weights, start.gains))
    return replace(start, weights=weights, gains=gains)


def as_seen_in(spec: Spec, data: Dataset) -> Dataset:
    """The rows as a run's student gets them: with its masks, and without its excluded features."""
    data = replace(data, legal=spec.head.mask(data.obs)).for_student(spec)
    if data.legal is not None and not is_traced(illegal := data.target * ~data.legal):
        for row, action in np.argwhere(illegal * data.weight[:, None])[:1]:
            name = spec.action_names[action]
            raise OrcaidError(f"row {row} (from 0) takes {name!r}, which its flags make illegal")
    return data


def shaped_like(blank: Model, start: Model) -> Model:
    """The start's numbers, in a model that the student's `fit` takes."""
    start = replace(start, spec=blank.spec, held_out=None, report=None, visited=None)
    if isinstance(start, Tree) and isinstance(blank, Tree):
        start = _deepened(start, blank.depth)
    own, wanted = (jax.tree.flatten(jax.tree.map(jnp.shape, model)) for model in (start, blank))
    if own != wanted:
        raise OrcaidError(
            f"start is a {type(start).__name__} that does not match this student's "
            f"{type(blank).__name__}; pass the student that it was fitted with"
        )
    return start


def _deepened(tree: Tree, depth: int) -> Tree:
    """The new levels send every state left."""
    if depth < tree.depth:
        raise OrcaidError(
            f"start was fitted with max_depth={tree.depth}; give the student that or more, "
            f"not {depth}"
        )
    more = 2**depth - len(tree.region)
    arrays = {n: getattr(tree, n) for n in ("weights", "thresholds", "gains", "offsets", "shares")}
    arrays = jax.tree.map(lambda x: jnp.pad(x, [(0, more)] + [(0, 0)] * (x.ndim - 1)), arrays)
    return replace(tree, region=jnp.repeat(tree.region, 2 ** (depth - tree.depth)), **arrays)


@jax.jit
def better_of(model: Model, other: Model, data: Dataset, size: ArrayLike | None) -> Model:
    """`other` if it is within the size and has less error. A failure is never hidden."""
    data = replace(data, target=model.spec.clip(data.target))
    less = other.error(data) < jnp.nan_to_num(model.error(data), nan=np.inf, posinf=np.inf)
    wins = less & (model.status == 0) & (size is None or other.size <= size)
    return select(wins, other.with_shares(data.obs, data.weight), model)


def visited_range(start: Model, data: Dataset) -> Float[Array, "2 F"] | None:
    """A run's record of its states' range, widened to these rows."""
    if start.visited is None:
        return None
    low, high = extent(data.obs, data.weight)
    return jnp.stack([jnp.minimum(start.visited[0], low), jnp.maximum(start.visited[1], high)])
