"""The contract of a student."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from orcaid_jax.checks.clauses import Fatal, Faults, clause, enforce
from orcaid_jax.checks.tasks import sample
from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.model import Model
from orcaid_jax.core.pytree import stack
from orcaid_jax.core.spec import Spec
from orcaid_jax.core.student import FitRequest, Student, checked_fit
from orcaid_jax.students import as_student

_REMEDIES = {
    "init": "Return an ox.Model under @ox.pytree, with spec=spec and arrays in its other fields.",
    "fit": "Unless the class sets on_host = True, write it in jax.numpy for jit and vmap, and "
    "declare settings that set shapes with ox.static(). A request's fields may be None.",
    "structure": "Size the arrays for the largest model, and return replace(start, ...).",
    "outputs": "Write outputs in JAX, from one observation [F] to finite numbers [A].",
    "size": "Make size a property that gives one whole number, 0 or more, in JAX.",
    "key": "Draw all random numbers from the key, and keep no state between fits.",
    "padding": "Weigh each row by data.weight in every sum, mean, range and sample.",
    "max_size": "Prune to request.max_size, or leave the student's own max_size as None.",
    "learning": "Fit data.target, which is the action, or one-hot where actions are discrete.",
}
_ROWS, _FITS = 512, 3
_LEARNT = 0.9  # of the best constant's error

Fit = Callable[[PRNGKeyArray, Dataset, Model, FitRequest], Model]


def check_student(student: Student, *, kinds: Sequence[str] | None = None) -> None:
    """Try a student on small made-up tasks, and raise if it breaks its contract with the loop.

    Args:
        student: A student, with settings that can learn from 384 rows of 4 features in 3 fits.
        kinds: Which of "continuous", "discrete" and "masked" actions to try. By default all that
            its `checked` accepts.

    Raises:
        OrcaidError: It names each broken clause, and how to mend it.

    Example:
        >>> ox.check_student(ox.Svm(steps=5), kinds=["continuous"])
    """
    enforce(as_student(student), kinds, _faults, _REMEDIES)


def _faults(student: Student, spec: Spec) -> Faults:
    data_key, test_key, *keys = jax.random.split(jax.random.key(0), 2 + _FITS)
    data, test = sample(data_key, spec, _ROWS), sample(test_key, spec, _ROWS)
    with clause("init"):
        start = student.init(spec)
        if not isinstance(start, Model) or start.spec != spec:
            raise TypeError(f"it returned {type(start).__name__}, and no model of this task")
        start = _as_arrays(start)
    first = keys[0], data, start, _request(0, student.max_size)
    with clause("fit"):
        fit, fit_anew = _two_fits(student, first)
        models = [fit(*first)]
        for round, key in enumerate(keys[1:], 1):
            models.append(fit(key, data, models[-1], _request(round, student.max_size)))
        again, repadded = fit_anew(*first), fit(keys[0], _repadded(data), *first[2:])
        _try_other_requests(student, first)
    with clause("outputs"):
        compared = models[0], again, repadded, models[-1]
        own, same, padded, last = (_outputs(model, test.obs) for model in compared)
    if own.shape != test.target.shape:
        raise Fatal("outputs", f"their shape is {own.shape[1:]}, for {len(spec.actions)} actions")
    if not np.isfinite([own, last]).all():
        raise Fatal("outputs", "a fitted model gave a NaN or an infinity")
    if not np.allclose(own, same, rtol=1e-4, atol=1e-4):
        yield "key", "two fits with one key gave different models"
    elif not np.allclose(own, padded, rtol=1e-3, atol=1e-3):
        yield "padding", "other values in the rows of weight 0 changed the model"
    constant = jnp.average(data.target, axis=0, weights=data.weight)
    error, baseline = (
        spec.head.error(spec.clip(values), test.target, test.obs).mean()
        for values in (last, constant)
    )
    if not error < _LEARNT * baseline:
        yield "learning", f"its error is {error:.3g}, and a constant's is {baseline:.3g}"
    yield from _size_faults(student, models, lambda size: fit(*first[:3], _request(0, size)))


def _size_faults(student: Student, models: list[Model], within: Callable[[Any], Model]) -> Faults:
    with clause("size"):
        sizes = np.array([_size(model) for model in models])
    if sizes.ndim != 1 or not np.all((sizes >= 0) & (sizes % 1 == 0)):
        raise Fatal("size", f"it is {sizes[0]}")
    if student.max_size is None:
        return
    spec = models[0].spec
    smaller = np.clip(sizes[0] - 1, spec.head.simplest_size(len(spec.features)), student.max_size)
    with clause("fit"):
        asked = (sizes.max(), student.max_size), (_size(within(smaller)), smaller)
    for size, most in asked:
        if size > most:
            yield "max_size", f"asked for a size of {most:g} at most, it gave {size:g}"


def _request(round: int, max_size: Any) -> FitRequest:
    """With the types that the loop gives."""
    size = None if max_size is None else jnp.float32(max_size)
    return FitRequest(jnp.int32(round), size, jnp.int32(round > 0), jnp.bool(False))


def _try_other_requests(student: Student, arguments: tuple[Any, ...]) -> None:
    """Some methods fill every field. A sweep also vmaps the fit."""
    size = np.inf if student.max_size is None else student.max_size
    arguments = *arguments[:3], _request(0, size)._replace(stage=jnp.int32(1))
    if student.on_host:
        _fit(student, *arguments)
    else:
        jax.eval_shape(jax.vmap(_fit), *stack([(student, *arguments)] * 2))


def _two_fits(student: Student, arguments: tuple[Any, ...]) -> tuple[Fit, Fit]:
    """NumPy's random numbers are drawn while tracing, and so only a second trace shows them."""
    if student.on_host:
        return partial(_fit, student), partial(_fit, student)
    one, other = (jax.jit(partial(_fit)) for _ in range(2))
    texts = {each.lower(student, *arguments).as_text() for each in (one, other)}
    return partial(one, student), partial(one if len(texts) == 1 else other, student)


def _fit(*arguments: Any) -> Model:
    return _as_arrays(checked_fit(*arguments))


def _as_arrays(model: Model) -> Model:
    """As the loop's history holds it."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), model)


def _repadded(data: Dataset) -> Dataset:
    padding = (data.weight == 0)[:, None]
    obs, target = 5 + 10 * data.obs, jnp.roll(data.target, 1, axis=0)
    obs = obs if data.legal is None else obs.at[:, -len(target.T) :].set(data.legal)
    return replace(
        data, obs=jnp.where(padding, obs, data.obs), target=jnp.where(padding, target, data.target)
    )


@jax.jit
def _outputs(model: Model, obs: Float[Array, "N F"]) -> Float[Array, "N A"]:
    return jax.vmap(model.outputs)(obs)


@jax.jit
def _size(model: Model) -> Array:
    return jnp.asarray(model.size)
