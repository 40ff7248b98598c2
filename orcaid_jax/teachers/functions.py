"""Python functions as teachers, given as objects or named as module:function."""

import contextlib
import hashlib
import importlib
import inspect
import operator
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.tree_util import Partial

from orcaid_jax.core.errors import OrcaidError, cause_of, refusing
from orcaid_jax.core.pytree import pytree, static
from orcaid_jax.teachers.side_effects import own_files

# The whole name of a second argument that is filled in. brax's inference functions take the key.
_KEYS = "key_sample", "key", "rng", "rng_key"
_BESIDE = "(is|valid|act(ion)?s?|moves?|masks?|flags?)"
_MASK = f"(?i)({_BESIDE}_?)*(legals?|masks?|avail(able|ability)?)(_?{_BESIDE})*"
_FILE_SUFFIXES = ".zip", ".npz", ".onnx", ".pkl", ".pt", ".pth"
_NAMING = "policy:act is the function act in policy.py, in the current folder or on Python's path"


@pytree
class Function:
    """A user's function, with the second argument that it asks for."""

    function: Callable[..., Any]
    key_name: str | None = static()
    mask_name: str | None = static()
    by_name: bool = static()  # or else it takes that argument only by position
    seed: int = static(default=0)

    def __call__(self, obs: Any, legal: Any = None) -> Any:
        name = self.key_name or self.mask_name
        second = jax.random.PRNGKey(self.seed) if self.key_name else legal
        more = {name: second} if name and second is not None else {}
        result = self.function(obs, **more) if self.by_name else self.function(obs, *more.values())
        result = result[0] if self.key_name and isinstance(result, tuple) else result
        # NumPy cannot read a PyTorch tensor that tracks gradients.
        return result.detach() if hasattr(result, "detach") else result


def of(function: Callable[..., Any]) -> Function:
    """Refuse what cannot be called on an observation, such as the factory of a policy."""
    name = getattr(function, "__name__", type(function).__name__)
    # A decorator may fill arguments in, so only the outer signature says what a call needs.
    outer, inner = (_parameters(function, follow_wrapped) for follow_wrapped in (False, True))
    if inspect.isclass(function) or outer == []:
        fault = "is a class" if inspect.isclass(function) else "takes no observation"
        raise OrcaidError(
            f"{name} {fault}; if it builds the policy, give what it returns, as in act = {name}()"
        )
    names, required = [each.name for each in inner or ()], _required(inner)
    key = required[1] if len(required) == 2 and required[1] in _KEYS else None
    mask = names[1] if len(names) > 1 and re.fullmatch(_MASK, names[1]) else None
    if unknown := [each for each in _required(outer)[1:] if each not in (key, mask)]:
        raise OrcaidError(
            f"{name} needs the argument {unknown[0]!r}, but a policy gets the observation alone, "
            "or the legal actions too if its second argument is named legal or mask; bind the "
            "others, as with functools.partial"
        )
    takers = (p for p in outer or () if p.name in (key, mask) or p.kind is p.VAR_KEYWORD)
    by_name = any(p.kind is not p.POSITIONAL_ONLY for p in takers)
    function = Partial(function) if inspect.isfunction(function) else function  # a pytree
    return Function(function, key, mask, by_name)


def is_name(source: Any) -> bool:
    """Whether it reads as module:function, and not as a path."""
    if not (isinstance(source, str) and re.fullmatch(r"[\w.]+:[\w.]+", source)):
        return False
    return not (Path(source).drive or source.lower().endswith(_FILE_SUFFIXES))


def imported(name: str) -> tuple[Any, bytes]:
    """What module:attribute names, and a digest of the user's files that it runs."""
    module_name, attribute = name.split(":")
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for results
            module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name
        if missing and f"{module_name}.".startswith(f"{missing}."):
            raise OrcaidError(f"no file {name!r} and no module {module_name}; {_NAMING}") from error
        raise OrcaidError(
            f"cannot import {module_name} for the teacher ({cause_of(error)}); fix that, or move "
            "what is not part of the teacher under `if __name__ == '__main__'`"
        ) from error
    file = getattr(module, "__file__", None)
    with refusing(f"there is no {attribute} in {file or module_name} ({{cause}}); {_NAMING}"):
        found = operator.attrgetter(attribute)(module)
    files = [Path(each) for each in sorted({file or "", *own_files(found)})]
    code = b"".join(each.read_bytes() for each in files if each.is_file())
    return found, hashlib.sha256(attribute.encode() + code).digest()


def _parameters(function: Any, follow_wrapped: bool) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function, follow_wrapped=follow_wrapped).parameters.values())
    except (TypeError, ValueError):  # as for some that are written in C
        return None


def _required(parameters: list[inspect.Parameter] | None) -> list[str]:
    named = (p for p in parameters or () if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return [each.name for each in named if each.default is each.empty]
