"""How many numbers a reader of a fitted estimator must take in."""

import pickle
from typing import Any

import numpy as np


def size_of(estimator: Any) -> int:
    """Trees and linear models are counted as rules are. Of a pipeline, only the last step is."""
    if hasattr(estimator, "best_estimator_"):
        return size_of(estimator.best_estimator_)
    if hasattr(estimator, "steps"):
        return size_of(estimator[-1])
    if hasattr(estimator, "tree_"):
        return _tree_size(estimator.tree_, hasattr(estimator, "classes_"))
    if hasattr(estimator, "coef_"):
        parts = estimator.coef_, getattr(estimator, "intercept_", 0)
        return sum(int(np.count_nonzero(part)) for part in parts)
    if hasattr(estimator, "estimators_"):
        members = estimator.estimators_
        return sum(map(size_of, getattr(members, "flat", members)))
    return len(pickle.dumps(estimator)) // 8


def _tree_size(tree: Any, classifies: bool) -> int:
    """Distinct conditions, their uses, and the leaves' numbers or distinct choices."""
    leaf = tree.children_left < 0
    conditions = set(zip(tree.feature[~leaf], tree.threshold[~leaf], strict=True))
    uses, values = (tree.compute_node_depths()[leaf] - 1).sum(), tree.value[leaf]
    outputs = len(np.unique(values.argmax(axis=-1))) if classifies else np.count_nonzero(values)
    return int(len(conditions) + uses + outputs)
