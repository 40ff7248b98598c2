"""Every combination of teachers, settings and seeds."""

import dataclasses
import math
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from orcaid_jax.core.env import Adapter
from orcaid_jax.core.errors import OrcaidError, first_failure
from orcaid_jax.core.method import Method
from orcaid_jax.core.model import Model
from orcaid_jax.core.policy import Actor
from orcaid_jax.core.pytree import pytree, stack, static, take
from orcaid_jax.core.settings import as_key
from orcaid_jax.core.student import Student
from orcaid_jax.envs.rollout import runs_on_device
from orcaid_jax.evaluation.episodes import compared, failed_report
from orcaid_jax.loop.distiller import Distiller
from orcaid_jax.loop.running import run_loop, run_shapes
from orcaid_jax.teachers.wrapping import wrap

MAX_CASES = 1_000_000


class Case(NamedTuple):
    """What sets one run apart. A grid's have a leading axis."""

    key: UInt32[Array, "*B words"]  # as plain numbers, which can be sent to other hosts
    seed: Int[Array, "*B"]
    teacher: Int[Array, "*B"]
    student: dict[str, Float[Array, "*B"]]
    method: dict[str, Float[Array, "*B"]]
    model: Model | None = None  # once it has been distilled

    @property
    def labels(self) -> dict[str, Array]:
        return {"teacher": self.teacher, **self.student, **self.method, "seed": self.seed}


@pytree
class SharedInputs:
    """What all runs share. Nothing here depends on how many there are."""

    env: Adapter
    teachers: Any  # stacked, or in a list if they run on the host
    student: Any
    method: Any
    generator: Any = static()

    @property
    def on_device(self) -> bool:
        return not isinstance(self.teachers, list)

    def problem(self, case: Case) -> tuple[Distiller, PRNGKeyArray]:
        if self.on_device:
            # One teacher is not indexed by case, so that a vmapped product shares its weights.
            several = any(len(leaf) > 1 for leaf in jax.tree.leaves(self.teachers))
            teacher = take(self.teachers, case.teacher if several else 0)
        else:
            teacher = self.teachers[case.teacher]
        key = jax.random.wrap_key_data(case.key, impl=self.generator)
        student, method = _with(self.student, case.student), _with(self.method, case.method)
        return Distiller(self.env, teacher, student, method), key

    def run(self, case: Case) -> Any:
        return run_loop(*self.problem(case))

    def failed(self, case: Case, status: Array) -> Any:
        """A result of the same shapes, for a case that could not run."""
        blank = jax.tree.map(jnp.zeros_like, run_shapes(*self.problem(case)))
        return replace(blank, policy=replace(blank.policy, status=status))


@pytree
class Evaluation(SharedInputs):
    """The same grid, whose cases give a `Report` on their model."""

    episodes: int = static()

    def run(self, case: Case) -> Any:
        assert case.model is not None
        (loop, key), status = self.problem(case), case.model.status
        if not self.on_device and status:
            return self.failed(case, status)
        (report,) = compared(key, self.env, [case.model], loop.teacher, self.episodes)
        return replace(report, status=first_failure(status, report.status))

    def failed(self, case: Case, status: Array) -> Any:
        return failed_report(self.env, self.episodes, status)


def grid(
    keys: Any, env: Adapter, teachers: list[Actor], student: Student, method: Method
) -> tuple[SharedInputs, Case]:
    """The teacher changes slowest, and the seed fastest."""
    keys = _as_keys(keys)
    (student, its_lists), (method, other_lists) = _swept(student, env), _swept(method, env)
    name, uses = Counter(["teacher", *its_lists, *other_lists, "seed"]).most_common(1)[0]
    if uses > 1:
        raise OrcaidError(f"two columns of the sweep would be named {name!r}; rename that setting")
    places, seeds = {"teacher": jnp.arange(len(teachers))}, {"seed": jnp.arange(len(keys))}
    lists = places | its_lists | other_lists | seeds
    if math.prod(map(len, lists.values())) > MAX_CASES:
        raise OrcaidError(f"the sweep has more than the limit of {MAX_CASES:,} runs")
    crossed = jnp.meshgrid(*lists.values(), indexing="ij")
    column = {name: values.ravel() for name, values in zip(lists, crossed, strict=True)}
    cases = Case(
        jax.random.key_data(keys)[column["seed"]],
        column["seed"],
        column["teacher"],
        {name: column[name] for name in its_lists},
        {name: column[name] for name in other_lists},
    )
    on_device = runs_on_device(env, *teachers) and not student.on_host
    together = _stacked(teachers) if on_device else teachers
    return SharedInputs(env, together, student, method, jax.random.key_impl(keys)), cases


def teachers_of(teacher: Any, env: Adapter, stacked: bool) -> list[Actor]:
    """A stack must be declared, since broadcasting can let it pass for one teacher."""
    leaves = jax.tree.leaves(teacher)
    heads = {leaf.shape[:1] for leaf in leaves if isinstance(leaf, jax.Array | np.ndarray)}
    if stacked:
        if len(heads) != 1 or heads == {()}:
            raise OrcaidError(
                "a stacked teacher is a pytree whose arrays all have one leading axis, such as "
                "jax.tree_util.Partial(apply, params)"
            )
        places = range(*heads.pop())
        teacher = [jax.tree.map(lambda x, i=i: x[i] if np.ndim(x) else x, teacher) for i in places]
    if isinstance(teacher, list | tuple):
        if not teacher:
            raise OrcaidError("the list of teachers is empty")
        return [wrap(env, each)[1] for each in teacher]
    try:
        return [wrap(env, teacher)[1]]
    except (ValueError, TypeError) as error:
        if not heads:  # it has no arrays to stack
            raise
        raise OrcaidError(f"{error}; if this is a stack of teachers, pass stacked=True") from error


def _stacked(teachers: list[Actor]) -> Actor:
    # The program's fingerprint, which is part of the structure, covers the shapes of the weights.
    structures: list[Any] = [jax.tree.structure(teacher) for teacher in teachers]
    for place, structure in enumerate(structures):
        if structure != structures[0]:
            raise OrcaidError(
                f"teachers 0 and {place} differ in more than the values of their arrays, so no one "
                "program runs both; sweep them apart"
            )
    return stack(teachers)


def _swept(settings: Any, env: Adapter) -> tuple[Any, dict[str, Float[Array, "values"]]]:
    """A student or a method with the first value in place of each list, and the lists."""
    lists = {}
    for field in dataclasses.fields(settings) if dataclasses.is_dataclass(settings) else ():
        value = getattr(settings, field.name)
        if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0:
            if field.metadata.get("static"):
                raise OrcaidError(
                    f"{field.name} sets a shape, so each value needs a sweep of its own"
                )
            if not len(value) or any(each is None for each in value):
                raise OrcaidError(f"to sweep {field.name}, give one or more numbers, not {value!r}")
            lists[field.name] = value
    first = _with(settings, {name: values[0] for name, values in lists.items()})

    def checked(name: str, value: Any) -> Array:
        return getattr(_with(first, {name: value}).checked(env.spec), name)

    arrays = {name: jnp.stack([checked(name, v) for v in values]) for name, values in lists.items()}
    return first.checked(env.spec), arrays


def _with(settings: Any, values: dict[str, Any]) -> Any:
    return replace(settings, **values) if values else settings


def _as_keys(keys: Any) -> PRNGKeyArray:
    if getattr(keys, "dtype", None) == jnp.uint32 and keys.shape[-1:] == (2,):
        keys = jax.random.wrap_key_data(keys)
    if not (isinstance(keys, jax.Array) and keys.size):
        raise OrcaidError("the first argument must be keys, such as jax.random.split(key, 8)")
    as_key(keys.ravel()[0])
    return keys.ravel()
