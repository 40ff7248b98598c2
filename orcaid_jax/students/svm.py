"""A linear support vector machine."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.devices import sharded
from orcaid_jax.core.heads import Choice, Continuous
from orcaid_jax.core.model import Model
from orcaid_jax.core.observations import as_observation
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.core.settings import as_scalar, check_count
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import FitRequest, Student
from orcaid_jax.kernels.moments import divide, matmul, mean_and_std

# Of the preconditioner's diagonal, so that float32 can factor it when features repeat.
_JITTER = 1e-4


class Contributions(NamedTuple):
    """A decision, and what each feature added to each action's score or value."""

    action: Float[Array, "A"] | Int[Array, ""]
    totals: Float[Array, "A"]
    at_centre: Float[Array, "A"]  # the totals in the mean training state
    by_feature: Float[Array, "A F"]  # each weight times its feature's distance from that state


@pytree
class Margins(Model):
    """One hyperplane for each action, in raw units about the mean training state."""

    weights: Float[Array, "A F"]
    offsets: Float[Array, "A"]
    centre: Float[Array, "F"]

    def outputs(self, obs: Float[Array, "F"]) -> Float[Array, "A"]:
        return matmul(self.weights, obs - self.centre) + self.offsets

    def explain(self, obs: ArrayLike, legal: Bool[ArrayLike, "A"] | None = None) -> Contributions:
        """The action in one state [F], with each feature's part in it."""
        obs = as_observation(self.spec, obs, legal)
        by_feature = self.weights * (obs - self.centre)
        return Contributions(self(obs), self.outputs(obs), self.offsets, by_feature)

    @property
    def size(self) -> Int[Array, ""]:
        return jnp.int32(jnp.count_nonzero(self.weights) + jnp.count_nonzero(self.offsets))

    def __str__(self) -> str:
        features = np.count_nonzero(np.any(self.weights, axis=0))
        return f"A linear support vector machine on {features} features decides."


@pytree
class Svm(Student):
    """Each action against the rest where it is legal, by the squared hinge loss, with L-BFGS.

    On standardised features this is scikit-learn's `LinearSVC`. For continuous actions, which are
    standardised too, it is `LinearSVR` with a squared loss and no tube.

    The model's `explain(obs)` gives the `action`, and its scores `totals` [A]. Those are
    `at_centre` [A], the scores in the mean state, plus the sums of `by_feature` [A, F].

    Attributes:
        cost: The usual C: the weight of the loss against that of the squared weights.
        steps: Steps of L-BFGS.

    Example:
        >>> x = np.linspace(-1, 1, 200)
        >>> model = ox.fit(jax.random.key(0), x, x > 0, ox.Svm(steps=5), discrete=True)
        >>> model([[-0.5], [0.5]]).tolist()
        [0, 1]
    """

    cost: Float[ArrayLike, ""] = 1.0
    steps: int = static(default=100)

    def checked(self, spec: Spec) -> Self:
        check_count("steps", self.steps, 1, 100_000)
        return replace(self, cost=as_scalar("cost", self.cost, 1e-9))

    def init(self, spec: Spec) -> Margins:
        zeros = jnp.zeros((len(spec.actions), len(spec.features)), jnp.float32)
        return Margins(zeros, zeros[:, 0], zeros[0], spec=spec)

    def fit(self, key: PRNGKeyArray, data: Dataset, start: Margins, request: FitRequest) -> Margins:
        data = sharded(data)
        centre, spread = mean_and_std(data.obs, data.weight)
        rows = jnp.column_stack([divide(data.obs - centre, spread), jnp.ones_like(data.weight)])
        misses, middle, unit = start.spec.head.pick(_LOSSES)(data)
        planes = _minimise(self, rows, data, misses) * unit
        weights, offsets = map(jnp.float32, (divide(planes[:-1].T, spread), planes[-1] + middle))
        return replace(start, weights=weights, offsets=offsets, centre=centre)


class _Loss(NamedTuple):
    misses: Callable[[Float[Array, "N A"]], Float[Array, "N A"]]  # their squares are summed
    middle: Float[ArrayLike, "*A"] = 0.0  # a raw output is `middle + unit * score`
    unit: Float[ArrayLike, "*A"] = 1.0


def _hinge(data: Dataset) -> _Loss:
    signs = 2 * data.target - 1
    return _Loss(lambda scores: jax.nn.relu(1 - signs * scores) * data.allowed)


def _squares(data: Dataset) -> _Loss:
    middle, unit = mean_and_std(data.target, data.weight)
    return _Loss(lambda scores: scores - divide(data.target - middle, unit), middle, unit)


_LOSSES = {Continuous: _squares, Choice: _hinge}


def _minimise(
    svm: Svm, rows: Float[Array, "N F+1"], data: Dataset, misses: Callable[[Array], Array]
) -> Float[Array, "F+1 A"]:
    """The least mean squared miss plus penalty. Whitening makes correlated features no harder."""
    share = divide(data.weight, data.weight.sum())
    penalty = 1 / (2 * svm.cost * jnp.maximum(data.count, 1))
    identity = jnp.eye(rows.shape[1], dtype=jnp.float32)
    gram = matmul(rows.T * share, rows) + (penalty + _JITTER) * identity
    whiten = solve_triangular(jnp.linalg.cholesky(gram), identity, lower=True).T

    def loss(white: Float[Array, "F+1 A"]) -> Float[Array, ""]:
        planes = matmul(whiten, white)
        return matmul(share, misses(matmul(rows, planes)) ** 2).sum() + penalty * jnp.sum(planes**2)

    solver = optax.lbfgs(linesearch=optax.scale_by_backtracking_linesearch(8, store_grad=True))

    def step(_: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        white, state = carry
        value, grad = optax.value_and_grad_from_state(loss)(white, state=state)
        updates, state = solver.update(grad, state, white, value=value, grad=grad, value_fn=loss)
        return white + updates, state

    zeros = jnp.zeros((len(gram), data.target.shape[1]))  # the line search needs the default type
    return matmul(whiten, jax.lax.fori_loop(0, svm.steps, step, (zeros, solver.init(zeros)))[0])
