"""From a name or a simulator's own object to an `Env`."""

import contextlib
import dataclasses
import functools
import inspect
import operator
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import jax

from orcaid_jax.core.env import Adapter, Env
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import optional_import
from orcaid_jax.core.programs import make_room
from orcaid_jax.core.settings import check_count
from orcaid_jax.envs import gymnax_env, own_env
from orcaid_jax.envs.failures import OLD_API, users_code
from orcaid_jax.envs.naming import excluding, renamed
from orcaid_jax.envs.tasks import MAX_HORIZON, within_limit
from orcaid_jax.envs.wrappers import layers, refuse_batched

_LIBRARIES = "gymnax", "brax", "gymnasium", "smax"
_LIMITS = {"gymnasium": "max_episode_steps", "smax": "max_steps"}  # their words for the horizon
_SPACES = "observation_space", "action_space"
# By how many arguments `step` needs: whose API that is, and what else belongs to it.
_APIS = {1: ("gymnasium", _SPACES), 2: ("brax", ("action_size",)), 3: ("gymnax", _SPACES)}
_once = functools.cache(operator.call)  # one object for each name, since a new one would recompile
_NAMING = (
    "start it with its library, as in gymnax:Pendulum-v1, brax:hopper, gymnasium:Hopper-v4 or "
    "smax:3m, or give module:factory, as in tank:make for the function make in tank.py"
)
_CHECK = "check its code and its arguments"
_OWN = "for a task of your own, use ox.envs.from_functions or a subclass of ox.envs.Env"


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
) -> Adapter:
    """Make an environment: an `Env` with a `spec` and flat observations, which `jit` can take.

    Args:
        source: "gymnax:NAME", "brax:NAME", "gymnasium:NAME" or "smax:MAP"; an `Env`; any object
            with the methods of gymnax, brax or Gymnasium; a SMAX object; or "module:factory", a
            function or class that returns one of these. gymnax's may come as `(env, params)`.
        feature_names: One name for each entry of the observation, but for a mask's flags.
        action_names: One name for each entry of the action, or for each discrete action.
        binary: The names of the features that are always 0 or 1.
        exclude: The names of features that the rules may not use. The teacher still sees them.
        horizon: The most steps in an episode. By default, the task's own limit.
        arguments: More `options`, for those that share a name with an argument above.
        **options: With a name: arguments of the task or the factory, or gymnax parameters.

    Example:
        >>> env = ox.envs.make("gymnax:Pendulum-v1", horizon=100, g=9.81)
        >>> env.spec.feature_names, env.horizon
        (('cos_theta', 'sin_theta', 'theta_dot'), 100)
    """
    make_room()  # every call that plays episodes comes through here first
    if horizon is not None:
        check_count("horizon", horizon, 1, MAX_HORIZON)
    # Standard output is for results.
    with contextlib.redirect_stdout(sys.stderr), users_code("cannot make the environment", _CHECK):
        with jax.ensure_compile_time_eval():  # a simulator built under `jit` would hold tracers
            env = _from_source(source, horizon, {**options, **(arguments or {})})
        env = env.current() if isinstance(env, Adapter) else own_env.from_object(env, horizon)
    check_count("the environment's horizon", env.horizon, 1, MAX_HORIZON)
    spec = renamed(env.spec, feature_names, action_names, binary)
    return dataclasses.replace(env, spec=spec if exclude is None else excluding(spec, exclude))


def _from_source(source: Any, horizon: int | None, options: dict[str, Any]) -> Env:
    if isinstance(source, str):
        return _from_name(source, horizon, options)
    if options:
        raise OrcaidError(f"{next(iter(options))}= needs an environment name, not an object")
    if isinstance(source, Adapter):
        return dataclasses.replace(source, horizon=within_limit(horizon, source.horizon))
    if isinstance(source, Env):
        return source
    source = gymnax_env.unwrapped(source)
    return _adapter(_library_of(source)).from_object(source, horizon)


def _adapter(library: str) -> ModuleType:
    # Before the import, which would leave 64-bit constants behind.
    if library == "smax" and jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise OrcaidError("SMAX does not run in JAX's 64-bit mode; turn jax_enable_x64 off")
    return optional_import(f"orcaid_jax.envs.{library}_env", library)


def _from_name(source: str, horizon: int | None, options: dict[str, Any]) -> Env:
    library, _, name = source.partition(":")
    if not name:
        raise OrcaidError(f"cannot read the environment name {source!r}; {_NAMING}")
    if library in _LIBRARIES:
        if horizon is not None and library in _LIMITS:
            options = {_LIMITS[library]: horizon} | options
        factory: Any = functools.partial(_adapter(library).from_name, name)
        if not options and library != "gymnasium":
            factory = functools.partial(_once, factory.func, name)
    else:
        with users_code(f"cannot find {source}", _NAMING):
            factory = pkgutil.resolve_name(source)

    @users_code(f"cannot make {source}", "check its name and its arguments")
    def build() -> Any:
        return factory(**options)

    first = gymnax_env.unwrapped(build())
    if not isinstance(first, Env) and _library_of(first) == "gymnasium":
        return _adapter("gymnasium").from_factory(first, build, horizon)
    return _from_source(first, horizon, {})


def _library_of(source: Any) -> str:
    """Whose methods it has, wherever its class comes from."""
    paired = type(source) is tuple and len(source) == 2
    simulator = source[0] if paired else source
    if isinstance(simulator, type):
        raise OrcaidError(f"pass an object of the class, as in {simulator.__name__}()")
    refuse_batched(simulator)
    packages = {kind.__module__.partition(".")[0] for kind in type(simulator).__mro__}
    if "gym" in packages:
        raise OrcaidError(OLD_API)
    if "jaxmarl" in packages:
        return "smax"
    name, parts = type(simulator).__name__, layers(simulator)
    if not all(callable(getattr(simulator, method, None)) for method in ("reset", "step")):
        raise OrcaidError(f"expected an environment with reset and step, not {name}; {_OWN}")
    # A wrapper's step(*args) says nothing, so the next one decides.
    library, needed = _APIS[min(next(filter(None, map(_step_arguments, parts)), 1), 3)]
    if missing := [attribute for attribute in needed if not hasattr(simulator, attribute)]:
        raise OrcaidError(f"{name} has a step like {library}'s, but no {missing[0]}; {_OWN}")
    if paired and library != "gymnax":
        raise OrcaidError(f"only gymnax's methods take params, so pass the {name} alone")
    if library != "gymnasium":
        refuse_batched(*parts)
    return library


def _step_arguments(layer: Any) -> int:
    parameters = inspect.signature(layer.step).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
