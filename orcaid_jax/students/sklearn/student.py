"""Fitting any scikit-learn estimator to a `Dataset`."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.settings import as_scalar, as_settings
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import FitRequest, Student
from orcaid_jax.envs.failures import users_code
from orcaid_jax.students.sklearn.model import Fitted, SklearnModel
from orcaid_jax.students.sklearn.sizes import size_of

_INT32_MAX = 2**31 - 1


@pytree
class Sklearn(Student):
    """Any scikit-learn regressor or classifier, which is fitted and played on the host.

    Each round fits a clone, and `run.policy.estimator` is the winner. Where an estimator takes no
    `sample_weight`, rows are drawn by their weights. An unset `random_state` comes from the key.
    A regressor of one output is cloned for each action, in a `MultiOutputRegressor`.

    Attributes:
        estimator: A regressor or, for discrete actions, a classifier. It may be a pipeline.
        size: A function from a fitted clone to its size. By default trees and linear models
            are counted as rules are, and others by their pickled bytes, 8 to a number.

    Example:
        >>> from sklearn.linear_model import LinearRegression
        >>> x = np.linspace(-1, 1, 200)
        >>> model = ox.fit(jax.random.key(0), x, 3 * x + 1, ox.Sklearn(LinearRegression()))
        >>> model.estimator.coef_.round(3), int(model.size)
        (array([3.]), 2)
    """

    estimator: Any = static()
    size: Callable[[Any], int] = static(default=size_of)
    on_host: ClassVar[bool] = True

    def checked(self, spec: Spec) -> Self:
        """Raises unless the estimator suits the task's actions."""
        kind = _is_estimator(self.estimator) and self.estimator.__sklearn_tags__().estimator_type
        if kind not in ("regressor", "classifier"):
            raise OrcaidError(
                "a scikit-learn student must be a regressor or a classifier, such as Ridge(), "
                f"not {' '.join(repr(self.estimator).split())}"
            )
        if kind == "classifier" and not spec.discrete:
            raise OrcaidError(
                f"{type(self.estimator).__name__} is a classifier, and this task's actions are "
                "continuous; use a regressor"
            )
        if not callable(self.size):
            raise OrcaidError(f"size must be a function of the fitted estimator, not {self.size!r}")
        return self

    def init(self, spec: Spec) -> SklearnModel:
        """A model without an estimator."""
        return SklearnModel(jnp.int32(0), jnp.int32(0), spec=spec)

    def fit(
        self, key: PRNGKeyArray, data: Dataset, start: SklearnModel, request: FitRequest
    ) -> SklearnModel:
        """Fit a fresh clone to the rows that are not padding."""
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        real = np.asarray(data.weight) > 0
        x, y, weight = (np.asarray(a, float)[real] for a in (data.obs, data.target, data.weight))
        with users_code("the estimator's fit failed", "check its settings"):
            estimator, clones = _trained(self.estimator, x, y, weight, rng)
        fitted = Fitted(estimator, start.spec)
        fitted.outputs(x[:2])  # here a fault is an exception, and in a compiled episode only text
        with users_code("the size function failed", "give ox.Sklearn a size= that counts it"):
            sizes = [self.size(clone) for clone in clones] or [1]
        for size in sizes:
            as_scalar("what the size function returns", size, most=_INT32_MAX // len(sizes))
        return start.holding(fitted, int(sum(sizes)))


def as_student(given: Any) -> Student:
    """A `Student` as it is, or a bare estimator in a `Sklearn`."""
    bare = _is_estimator(given) and not isinstance(given, Student)
    return as_settings(Sklearn(given) if bare else given, Student, "ObliqueTree")


def _is_estimator(given: Any) -> bool:
    return hasattr(given, "__sklearn_tags__") and not isinstance(given, type)


def _trained(
    template: Any,
    x: Float[np.ndarray, "N F"],
    y: Float[np.ndarray, "N A"],
    weight: Float[np.ndarray, "N"],
    rng: np.random.Generator,
) -> tuple[Any, list[Any]]:
    """What predicts, and the clones of the template in it."""
    from sklearn import clone, config_context, dummy, multioutput

    estimator, tags = clone(template), template.__sklearn_tags__()
    for name, value in estimator.get_params().items():
        if name.split("__")[-1] == "random_state" and value is None:
            estimator.set_params(**{name: int(rng.integers(_INT32_MAX))})
    options, weight_name = {}, _weight_name(estimator)
    if np.ptp(weight) > 0 and weight_name:
        options[weight_name] = weight / weight.mean()
    elif np.ptp(weight) > 0:  # evenly spaced draws, so that nearly equal weights lose few rows
        order, draws = rng.permutation(len(x)), (np.arange(len(x)) + rng.random()) * weight.mean()
        rows = np.sort(order[np.searchsorted(weight[order].cumsum()[:-1], draws)])
        x, y = x[rows], y[rows]
    if tags.estimator_type == "classifier":
        y = y.argmax(axis=1)
        if np.ptp(y) == 0:  # most classifiers refuse a single class
            return dummy.DummyClassifier().fit(x, y), []
    elif y.shape[1] == 1 and tags.target_tags.single_output:
        y = y[:, 0]
    elif not tags.target_tags.multi_output:
        estimator = multioutput.MultiOutputRegressor(estimator)
    with config_context(enable_metadata_routing=False):  # with it, weights must be asked for
        estimator.fit(x, y, **options)
    return estimator, [estimator] if type(estimator) is type(template) else estimator.estimators_


def _weight_name(estimator: Any) -> str | None:
    """The argument of `fit` that takes the rows' weights."""
    from sklearn.utils.validation import has_fit_parameter

    if hasattr(estimator, "steps"):
        step, last = estimator.steps[-1]
        return (name := _weight_name(last)) and f"{step}__{name}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
