"""Every combination of teachers, settings and seeds."""

import contextlib
import dataclasses
import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.policy import Actor, HostPolicy
from orcaid_jax.core.pytree import pytree, stack, static, take
from orcaid_jax.core.settings import as_key
from orcaid_jax.core.student import Student
from orcaid_jax.envs.rollout import runs_on_device
from orcaid_jax.imitation.loop import Problem
from orcaid_jax.imitation.method import Method
from orcaid_jax.teachers.adoption import adopt

MAX_CASES = 1_000_000


class Swept(NamedTuple):
    """A student or a method, with one of its values in place of each list."""

    first: Any
    lists: dict[str, Float[Array, "values"]]

    def at(self, places: dict[str, Any]) -> Any:
        values = {name: values[places[name]] for name, values in self.lists.items()}
        return dataclasses.replace(self.first, **values) if values else self.first


@pytree
class Grid:
    """Cases are numbered with the teacher changing slowest, and the seed fastest."""

    keys: UInt32[Array, "seeds words"]  # as plain numbers, which can be sent to other hosts
    env: Env
    teachers: Any  # stacked, or in a list if they run on the host
    student: Swept
    method: Swept
    axes: tuple[tuple[str, int], ...] = static()
    generator: Any = static()

    @classmethod
    def of(
        cls, keys: Any, env: Env, teachers: list[Actor], student: Student, method: Method
    ) -> "Grid":
        keys, swept = _as_keys(keys), (_swept(student, env), _swept(method, env))
        lengths = {name: len(values) for part in swept for name, values in part.lists.items()}
        axes = ("teacher", len(teachers)), *lengths.items(), ("seed", len(keys))
        if math.prod(length for _, length in axes) > MAX_CASES:
            raise OrcaidError(f"the sweep has more than the limit of {MAX_CASES:,} runs")
        together = _stacked(teachers) if runs_on_device(env, *teachers) else teachers
        words, generator = jax.random.key_data(keys), jax.random.key_impl(keys)
        return cls(words, env, together, *swept, axes, generator)

    def __len__(self) -> int:
        return math.prod(length for _, length in self.axes)

    @property
    def on_device(self) -> bool:
        return not isinstance(self.teachers, list)

    def problem(self, case: Int[Array, ""] | int) -> Problem:
        places = self._places(case)
        # One teacher is not indexed by case, so that a vmapped product shares its weights.
        place = places["teacher"] if dict(self.axes)["teacher"] > 1 else 0
        teacher = take(self.teachers, place) if self.on_device else self.teachers[place]
        key = jax.random.wrap_key_data(self.keys[places["seed"]], impl=self.generator)
        return Problem(key, self.env, teacher, self.student.at(places), self.method.at(places))

    def cases(self, count: int) -> dict[str, Array]:
        """What each of the first cases is: the places of its teacher and key, and its settings."""
        places, lists = self._places(np.arange(count)), self.student.lists | self.method.lists
        return {
            name: lists[name][place] if name in lists else jnp.int32(place)
            for name, place in places.items()
        }

    def _places(self, case: Any) -> dict[str, Any]:
        places = {}
        for name, length in reversed(self.axes):
            case, places[name] = divmod(case, length)
        return places


def adopted(teacher: Any, env: Env) -> list[Actor]:
    """A list, one teacher, or a pytree that is no teacher but for an axis that all arrays have."""
    if not isinstance(teacher, list | tuple):
        leaves = jax.tree.leaves(teacher)
        heads = {leaf.shape[:1] for leaf in leaves if isinstance(leaf, jax.Array | np.ndarray)}
        if len(heads) != 1 or heads == {()} or _works_alone(teacher, env):
            return [adopt(teacher, env, "teacher")]
        places = range(*heads.pop())
        teacher = [jax.tree.map(lambda x, i=i: x[i] if np.ndim(x) else x, teacher) for i in places]
    if not teacher:
        raise OrcaidError("the list of teachers is empty")
    return [adopt(each, env, "teacher") for each in teacher]


def _works_alone(teacher: Any, env: Env) -> bool:
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        if isinstance(actor := adopt(teacher, env, "teacher"), HostPolicy):
            actor.values(np.zeros(len(env.spec.features), np.float32))
        return True
    return False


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


def _swept(settings: Any, env: Env) -> Swept:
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
    if not lists:
        return Swept(settings.checked(env.spec), {})
    first = dataclasses.replace(settings, **{name: values[0] for name, values in lists.items()})

    def checked(name: str, value: Any) -> Array:
        return getattr(dataclasses.replace(first, **{name: value}).checked(env.spec), name)

    arrays = {name: jnp.stack([checked(name, v) for v in values]) for name, values in lists.items()}
    return Swept(first.checked(env.spec), arrays)


def _as_keys(keys: Any) -> PRNGKeyArray:
    if getattr(keys, "dtype", None) == jnp.uint32 and keys.shape[-1:] == (2,):
        keys = jax.random.wrap_key_data(keys)
    if not (isinstance(keys, jax.Array) and keys.size):
        raise OrcaidError("the first argument must be keys, such as jax.random.split(key, 8)")
    as_key(keys.ravel()[0])
    return keys.ravel()
