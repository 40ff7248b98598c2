"""Asking the teacher about states."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.errors import Status, failure, first_failure
from orcaid_jax.core.policy import Actor, act_on_rows
from orcaid_jax.core.spec import Spec
from orcaid_jax.envs.rollout import Episodes
from orcaid_jax.kernels.sampling import sample_rows

_SAMPLED_STATES = 8192


class Labelled(NamedTuple):
    data: Dataset
    outputs: Float[Array, "N A"]  # the teacher's actions, or its scores of discrete ones
    status: Int[Array, ""]


def label(teacher: Actor, rows: Dataset, spec: Spec, status: Int[ArrayLike, ""] = 0) -> Labelled:
    """Fill in the teacher's actions. An earlier failure's `status` comes before its own."""
    wanted = _wanted(rows, spec)
    return _labelled(rows, wanted, act_on_rows(teacher, rows.obs, wanted), spec, status)


@jax.jit(static_argnames="spec")
def _wanted(rows: Dataset, spec: Spec) -> Bool[Array, "N"]:
    # A made-up state may allow no action.
    return (rows.weight > 0) & spec.head.legal(rows.obs).any(axis=-1)


@jax.jit(static_argnames="spec")
def _labelled(
    rows: Dataset, wanted: Bool[Array, "N"], outputs: Float[Array, "N A"], spec: Spec, status: Array
) -> Labelled:
    finite = jnp.isfinite(outputs)
    outputs = jnp.where(finite, outputs, 0)
    data = Dataset.of(spec, rows.obs, outputs, rows.weight * wanted)
    return Labelled(data, outputs, first_failure(status, failure(~finite.all(), Status.TEACHER)))


@jax.jit(static_argnames="spec")
def sample_states(key: PRNGKeyArray, episodes: Episodes, spec: Spec) -> Dataset:
    """An even sample of the visited states, without labels."""
    alive = episodes.alive.ravel()
    rows, counts = sample_rows(key, alive, min(_SAMPLED_STATES, len(alive)))
    obs = episodes.obs.reshape(len(alive), -1)[rows]
    return replace(Dataset.empty(len(rows), spec), obs=obs, weight=jnp.float32(counts > 0))
