"""A user's own names for features and actions, and the features that rules may not use."""

import dataclasses
from collections.abc import Sequence

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.spec import Spec, variables


def renamed(
    spec: Spec,
    feature_names: Sequence[str] | None,
    action_names: Sequence[str] | None,
    binary: Sequence[str] | None = None,
) -> Spec:
    if spec.masked:  # the flags take their names from the actions
        return renamed(spec.without_mask(), feature_names, action_names, binary).with_mask()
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


def excluding(spec: Spec, names: Sequence[str]) -> Spec:
    """A name is a feature's, or that of an entry of a dict, which stands for all its features."""
    if isinstance(names, str):
        raise OrcaidError(f"exclude must be a list of names, not {names!r}")
    excluded = set(spec.excluded)
    for name in names:
        starts = tuple(f"{name}{mark}" for mark in "[.=") * (name not in spec.feature_names)
        excluded.update([f for f in spec.feature_names if f.startswith(starts)] or [name])
    return dataclasses.replace(spec, excluded=frozenset(excluded))
