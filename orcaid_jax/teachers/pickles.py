"""Pickles read as data. Nothing that a file names is imported or called."""

import collections
import io
import pickle
from typing import Any, Self

import numpy as np

from orcaid_jax.core.errors import OrcaidError, refusing

_CONTAINERS = {
    "builtins.frozenset": frozenset,  # before protocol 4, sets are pickled by name
    "builtins.set": set,
    "collections.OrderedDict": dict,
    "collections.deque": collections.deque,
    "flax.core.frozen_dict.FrozenDict": dict,
}
# These become records. Any other name is refused.
_ALLOWED = (
    *("numpy.", "jax._src.array.", "brax.training."),
    *("gym.spaces.", "gym.utils.seeding.", "gymnasium.spaces.", "stable_baselines3.common."),
)


class Record:
    """Stands in for an object: what it would have been built from, and its attributes."""

    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> Self:
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (whole := f"{module}.{name}") in _CONTAINERS:
            return _CONTAINERS[whole]
        if not whole.startswith(_ALLOWED):
            raise OrcaidError(f"its pickle asks for {whole}, which is not on the allow-list")
        return type(name, (Record,), {})


def unpickle(content: bytes) -> Any:
    with refusing("it is not a whole pickle ({cause}); download or save it again"):
        return _Reader(io.BytesIO(content)).load()


def attributes(value: Any) -> dict[str, Any]:
    """Of a record, or of a live object."""
    found = value.state if isinstance(value, Record) else getattr(value, "__dict__", None)
    return found if isinstance(found, dict) else {}


def as_array(value: Any) -> np.ndarray:
    """The numbers in a pickled NumPy or JAX array or scalar."""
    with refusing("it holds something else where an array of numbers belongs"):
        return _from_record(value) if isinstance(value, Record) else np.asarray(value, float)


def _from_record(record: Record) -> np.ndarray:
    maker = type(record).__name__
    if maker == "scalar":
        (dtype, content), shape, order = record.arguments, (), "C"
    elif maker == "_frombuffer":
        content, dtype, shape, order = record.arguments
    else:
        state = record.arguments[2] if maker == "_reconstruct_array" else record.state
        _, shape, dtype, by_column, content = state
        order = "F" if by_column else "C"
    numbers = np.frombuffer(content, dtype.state[1] + dtype.arguments[0])
    return numbers.reshape(shape, order="F" if order == "F" else "C").astype(float)
