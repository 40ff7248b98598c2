"""From a name or a simulator's own object to an `Env`."""

import contextlib
import dataclasses
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import jax

from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import optional_import
from orcaid_jax.core.programs import make_room
from orcaid_jax.core.settings import check_count
from orcaid_jax.core.spec import Spec, variables
from orcaid_jax.envs.failures import OLD_API, batched, users_code
from orcaid_jax.envs.tasks import within_limit

# Each adapter, by the package that its simulators come from.
_LIBRARIES = {"gymnax": "gymnax", "brax": "brax", "gymnasium": "gymnasium", "jaxmarl": "smax"}
MAX_HORIZON = 100_000
_NAMING = (
    "start it with its library, as in gymnax:Pendulum-v1, brax:hopper, gymnasium:Hopper-v4 or "
    "smax:3m, or give module:factory, as in tank:make for the function make in tank.py"
)
_CHECK = "check its code and its arguments"
_UNBATCH = (
    "one of its copies, such as envs[0], or the factory that makes them as module:factory. "
    "The statistics of a VecNormalize go to the teacher, as its normalizer"
)


def make(
    source: Any,
    *,
    feature_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    binary: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    horizon: int | None = None,
    arguments: Mapping[str, Any] | None = None,
    **options: Any,
) -> Env:
    """Make an environment.

    Args:
        source: "gymnax:NAME", "brax:NAME", "gymnasium:NAME" or "smax:MAP"; an environment object
            of one of these libraries; or "module:factory", a function or class that returns one. A
            gymnax environment may come as the pair `(env, params)`.
        feature_names: One name for each entry of the observation, but for a mask's flags.
        action_names: One name for each entry of the action, or for each discrete action.
        binary: The names of the features that are always 0 or 1.
        exclude: The names of features that the rules may not use. The teacher still sees them.
        horizon: The most steps in an episode. By default, the task's own limit.
        arguments: More `options`, for those that share a name with an argument above.
        **options: With a name: arguments of the task or the factory, or gymnax parameters.
    """
    make_room()  # every call that plays episodes comes through here first
    if horizon is not None:
        check_count("horizon", horizon, 1, MAX_HORIZON)
    # Standard output is for results.
    with contextlib.redirect_stdout(sys.stderr), users_code("cannot make the environment", _CHECK):
        env = _from_source(source, horizon, {**options, **(arguments or {})})
    check_count("the environment's horizon", env.horizon, 1, MAX_HORIZON)
    spec = _renamed(env.spec, feature_names, action_names, binary)
    env = dataclasses.replace(env, spec=spec if exclude is None else _excluding(spec, exclude))
    env.check()
    return env


@jax.ensure_compile_time_eval()  # a simulator built under `jit` would otherwise hold tracers
def _from_source(source: Any, horizon: int | None, options: dict[str, Any]) -> Env:
    if isinstance(source, str):
        library, _, name = source.partition(":")
        if not name:
            raise OrcaidError(f"cannot read the environment name {source!r}; {_NAMING}")
        if library in _LIBRARIES.values():
            return _adapter(library).from_name(name, horizon, options)
        return _from_factory(source, horizon, options)
    if options:
        raise OrcaidError(f"{next(iter(options))}= needs an environment name, not an object")
    if isinstance(source, Env):
        return dataclasses.replace(source, horizon=within_limit(horizon, source.horizon))
    source = _as_gymnax(source)
    return _adapter(_library_of(source)).from_object(source, horizon)


def _adapter(library: str) -> ModuleType:
    # Before the import, which would leave 64-bit constants behind.
    if library == "smax" and jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise OrcaidError("SMAX does not run in JAX's 64-bit mode; turn jax_enable_x64 off")
    return optional_import(f"orcaid_jax.envs.{library}_env", library)


def _from_factory(name: str, horizon: int | None, options: dict[str, Any]) -> Env:
    with users_code(f"cannot find {name}", _NAMING):
        factory = pkgutil.resolve_name(name)

    @users_code(f"cannot make {name}", _CHECK)
    def build() -> Any:
        return factory(**options)

    first = _as_gymnax(build())
    if not isinstance(first, Env) and _library_of(first) == "gymnasium":
        return _adapter("gymnasium").from_factory(first, build, horizon)
    return _from_source(first, horizon, {})


def _as_gymnax(source: Any) -> Any:
    """Undo gymnax's own wrappers for other APIs, so that the task runs on the device."""
    ours = type(source).__module__.startswith("gymnax.")
    return _adapter("gymnax").unwrapped(source) if ours else source


def _library_of(source: Any) -> str:
    simulator = source[0] if isinstance(source, tuple) and len(source) == 2 else source
    name, ancestors = type(simulator).__name__, type(simulator).__mro__
    if {"VecEnv", "VectorEnv"} & {ancestor.__name__ for ancestor in ancestors}:
        raise batched(f"a {name}", _UNBATCH)
    # From the base class, since one library's wrapper may have another's API.
    for package in (ancestor.__module__.partition(".")[0] for ancestor in reversed(ancestors)):
        if package == "gym":
            raise OrcaidError(OLD_API)
        if package in _LIBRARIES:
            return _LIBRARIES[package]
    raise OrcaidError(
        f"expected a gymnax, brax, Gymnasium or SMAX environment, not {name}; derive your own task "
        "from gymnasium.Env, with its API and not the old gym's"
    )


def _renamed(
    spec: Spec,
    feature_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
    binary: Sequence[str] | None,
) -> Spec:
    if spec.masked:  # the flags take their names from the actions
        return _renamed(spec.without_mask(), feature_names, action_names, binary).with_mask()
    features = spec.feature_names if feature_names is None else feature_names
    actions = spec.action_names if action_names is None else action_names
    if binary is None:
        binary = [name for name, old in zip(features, spec.features, strict=False) if old.binary]
    pairs = zip(features, spec.feature_names, strict=False)
    return Spec(
        variables("feature", len(spec.features), features, tuple(spec.feature_bounds), binary),
        variables("action", len(spec.actions), actions, tuple(spec.action_bounds)),
        frozenset(name for name, old in pairs if old in spec.excluded),
        spec.discrete,
    )


def _excluding(spec: Spec, names: Sequence[str]) -> Spec:
    """A name is a feature's, or that of an entry of a dict, which stands for all its features."""
    if isinstance(names, str):
        raise OrcaidError(f"exclude must be a list of names, not {names!r}")
    excluded = set(spec.excluded)
    for name in names:
        starts = tuple(f"{name}{mark}" for mark in "[.=") * (name not in spec.feature_names)
        excluded.update([f for f in spec.feature_names if f.startswith(starts)] or [name])
    return dataclasses.replace(spec, excluded=frozenset(excluded))
