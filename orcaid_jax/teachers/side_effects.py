"""What a call changes in the objects, closures and globals that a function can reach."""

import contextlib
import gc
import itertools
import pickle
import random
import sys
from collections import deque
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, Self

import jax
import numpy as np

from orcaid_jax.core.errors import is_users

_MOST_OBJECTS = 20_000  # the nearest, since an agent may hold a replay buffer
_SMALL = 64
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_ATOMS = int, float, str, bytes, type(None), np.ndarray, np.generic, jax.Array, jax.core.Tracer

Slots = dict[Any, Any]


class Snapshot:
    """All that `root` reaches, as it is now. As a context, it removes tracers at the end."""

    def __init__(self, root: Any) -> None:
        self._holders = list(_reachable(root))
        self._contents = self._inner_states()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove_tracers()  # a function may keep what it sees, as one with a log does

    def changed(self) -> bool:
        """Whether anything was stored since, or a random number drawn."""
        return any(self._stores()) or self._contents != self._inner_states()

    def remove_tracers(self) -> bool:
        """Undo each store of something that holds a tracer, and say if there was one."""
        found = False
        for holder, before, stored in list(self._stores()):
            for key, value in reversed(stored.items()):
                if any(issubclass(type(x), jax.core.Tracer) for x, _ in _reachable(value)):
                    _put_back(holder, key, before)
                    found = True
        return found

    def _stores(self) -> Iterator[tuple[Any, Slots, Slots]]:
        for holder, before in self._holders:
            now = _slots(holder)
            stored = {k: v for k, v in now.items() if k not in before or before[k] is not v}
            if stored or len(now) != len(before):
                yield holder, before, stored

    def _inner_states(self) -> bytes:
        """Of generators, counters and small arrays, which change in place."""
        states: list[Any] = [random.getstate(), np.random.get_state(legacy=False)]
        own = [x for x, _ in self._holders]
        states += [x for x in own if type(x) in _GENERATORS]
        states += [repr(x) for x in own if type(x) is itertools.count]
        states += [x.tobytes() for x in own if type(x) is np.ndarray and x.size <= _SMALL]
        if torch := sys.modules.get("torch"):
            own.append(torch.default_generator)
            states += [x.get_state().numpy() for x in own if type(x) is torch.Generator]
        return pickle.dumps(states)


def own_files(root: Any) -> Iterator[str]:
    """The source files of the user's own functions and modules that `root` reaches."""
    for holder, _ in _reachable(root):
        if type(holder) in (FunctionType, ModuleType):
            namespace = holder.__globals__ if type(holder) is FunctionType else vars(holder)
            if namespace.get("__file__") and _is_own(namespace):
                yield namespace["__file__"]


def _reachable(root: Any) -> Iterator[tuple[Any, Slots]]:
    """Breadth first. Of globals, only those that the user's own code names."""
    queue, seen = deque([root]), {id(root): root}
    while queue:
        yield (holder := queue.popleft()), (slots := _slots(holder))
        for each in itertools.islice(_neighbours(holder, slots), _MOST_OBJECTS):
            if id(each) not in seen and len(seen) < _MOST_OBJECTS:
                seen[id(each)] = each
                queue.append(each)


def _neighbours(holder: Any, slots: Slots) -> Iterator[Any]:
    kind = type(holder)
    if issubclass(kind, _ATOMS):
        return
    yield from slots.values()
    if kind is FunctionType:
        yield from (holder.__closure__, holder.__defaults__, holder.__kwdefaults__, vars(holder))
    elif issubclass(kind, type):
        yield from holder.__bases__
    elif not issubclass(kind, ModuleType):
        yield from (kind, *gc.get_referents(holder))


def _slots(holder: Any) -> Slots:
    """Where it can store a value. No property or other code of the user's runs."""
    kind = type(holder)
    if issubclass(kind, _ATOMS):
        return {}
    if issubclass(kind, dict):
        return dict(dict.items(holder))
    if kind in (list, deque):
        return dict(enumerate(holder.copy()))
    if kind is FunctionType:
        names = _names(holder.__code__) if _is_own(holder.__globals__) else ()
        return {name: holder.__globals__[name] for name in names if name in holder.__globals__}
    if issubclass(kind, type | ModuleType):
        module = sys.modules.get(holder.__module__) if issubclass(kind, type) else holder
        entries = dict(vars(holder)) if module is None or _is_own(vars(module)) else {}
        return {k: v for k, v in entries.items() if k == "__call__" or not k.startswith("__")}
    return _attributes(holder)


def _attributes(holder: Any) -> Slots:
    kinds = [vars(kind) for kind in type(holder).__mro__]
    members = [kind for kind in kinds if "__slots__" in kind]
    names = [k for kind in members for k, v in kind.items() if type(v) is MemberDescriptorType]
    found: Slots = {}
    for name in ["cell_contents"] if type(holder) is CellType else names:
        with contextlib.suppress(AttributeError, ValueError):  # it is not set yet
            found[name] = object.__getattribute__(holder, name)
    with contextlib.suppress(AttributeError, TypeError):
        found |= object.__getattribute__(holder, "__dict__")
    return found


def _put_back(holder: Any, key: Any, before: Slots) -> None:
    if isinstance(holder, list | deque):  # its entries may have moved
        holder.clear()
        holder.extend(before.values())
    elif isinstance(holder, dict | FunctionType):
        entries = holder if isinstance(holder, dict) else holder.__globals__
        if key in before:
            entries[key] = before[key]
        else:
            entries.pop(key, None)
    else:
        base: Any = type if isinstance(holder, type) else object  # a frozen class forbids setattr
        base.__setattr__(holder, key, before.get(key))
        if key not in before:
            base.__delattr__(holder, key)


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _is_own(namespace: dict[str, Any]) -> bool:
    """Whether a module is the user's, and no library's."""
    file, name = namespace.get("__file__"), namespace.get("__name__")
    return is_users(file) if file else name not in sys.builtin_module_names
