"""From a name or a simulator's own object to an `Env`."""

import contextlib
import dataclasses
import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax

from orcaid_jax.core.env import Env
from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.settings import check_count
from orcaid_jax.core.spec import Spec, variables
from orcaid_jax.envs.tasks import within_limit

_LIBRARIES = ("gymnax", "brax", "gymnasium")
MAX_HORIZON = 100_000


@jax.ensure_compile_time_eval()  # a simulator built under `jit` would otherwise hold tracers
def make(
    source: Any,
    *,
    feature_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    binary: Sequence[str] | None = None,
    horizon: int | None = None,
    **options: Any,
) -> Env:
    """Make an environment.

    Args:
        source: "gymnax:NAME", "brax:NAME", "gymnasium:NAME", or an environment object of one of
            these libraries. A gymnax environment may come as the pair `(env, params)`.
        feature_names: One name for each entry of the observation.
        action_names: One name for each entry of the action.
        binary: The names of the features that are always 0 or 1.
        horizon: The most steps in an episode. By default, the task's own limit.
        **options: With a name: gymnax parameters, or arguments of the brax or Gymnasium task.
    """
    if horizon is not None:
        check_count("horizon", horizon, 1, MAX_HORIZON)
    if isinstance(source, str):
        library, _, name = source.partition(":")
        if library not in _LIBRARIES or not name:
            raise OrcaidError(
                f"cannot read the environment name {source!r}; start it with its library, as in "
                "gymnax:Pendulum-v1, brax:hopper or gymnasium:Hopper-v4"
            )
        env = _adapter(library).from_name(name, horizon, options)
    elif options:
        raise OrcaidError(f"{next(iter(options))}= needs an environment name, not an object")
    elif isinstance(source, Env):
        env = dataclasses.replace(source, horizon=within_limit(horizon, source.horizon))
    else:
        env = _adapter(_library_of(source)).from_object(source, horizon)
    check_count("the environment's horizon", env.horizon, 1, MAX_HORIZON)
    return dataclasses.replace(env, spec=_renamed(env.spec, feature_names, action_names, binary))


def _adapter(library: str) -> ModuleType:
    try:
        # Simulators print when imported, and standard output is for results.
        with contextlib.redirect_stdout(sys.stderr):
            return importlib.import_module(f"orcaid_jax.envs.{library}_env")
    except ModuleNotFoundError as error:
        raise OrcaidError(
            f"{error.name} is not installed; install orcaid_jax with its [{library}] extra"
        ) from error


def _library_of(source: Any) -> str:
    simulator = source[0] if isinstance(source, tuple) and len(source) == 2 else source
    for ancestor in type(simulator).__mro__:
        if (library := ancestor.__module__.partition(".")[0]) in _LIBRARIES:
            return library
    raise OrcaidError(
        f"expected a gymnax, brax or Gymnasium environment, not {type(simulator).__name__}"
    )


def _renamed(
    spec: Spec,
    feature_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
    binary: Sequence[str] | None,
) -> Spec:
    features = spec.feature_names if feature_names is None else feature_names
    actions = spec.action_names if action_names is None else action_names
    if binary is None:
        binary = [name for name, old in zip(features, spec.features, strict=False) if old.binary]
    return Spec(
        variables("feature", len(spec.features), features, tuple(spec.feature_bounds), binary),
        variables("action", len(spec.actions), actions, tuple(spec.action_bounds)),
    )
