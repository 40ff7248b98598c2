"""Stable-Baselines3's VecNormalize, saved or live."""

import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import check_size, reading
from orcaid_jax.teachers.pickles import as_array, attributes, unpickle
from orcaid_jax.teachers.teacher import MAX_BYTES, Normaliser


def read(source: Any) -> Normaliser | None:
    """None if it normalises only rewards."""
    if not isinstance(source, str | os.PathLike):
        return _normaliser(attributes(source))
    with reading("normaliser", source):
        check_size(Path(source).stat().st_size, MAX_BYTES)
        content = Path(source).read_bytes()
        return _normaliser(attributes(unpickle(content)) if content[:1] == pickle.PROTO else {})


def _normaliser(saved: dict[str, Any]) -> Normaliser | None:
    if not {"norm_obs", "epsilon", "clip_obs"} <= saved.keys():
        raise OrcaidError("it is not a VecNormalize; give the file that VecNormalize.save wrote")
    if not saved["norm_obs"]:
        return None

    def of(running: Any) -> Normaliser:
        mean, variance = (as_array(attributes(running).get(name)) for name in ("mean", "var"))
        std = np.sqrt(np.maximum(variance + as_array(saved["epsilon"]), 0))
        return Normaliser.of(mean, std, as_array(saved["clip_obs"]))

    running = saved.get("obs_rms")
    if not isinstance(running, dict):
        return of(running)
    spaces = attributes(saved.get("observation_space")).get("spaces", running)
    parts = [of(running[key]) if key in running else _unchanged(spaces[key]) for key in spaces]
    return Normaliser(*map(np.concatenate, zip(*parts, strict=True)))


def _unchanged(space: Any) -> Normaliser:
    """For an entry of a dict observation, as wide as it is once flattened."""
    known = attributes(space)
    if "low" in known:
        width = as_array(known["low"]).size
    else:
        width = int(
            as_array(known["nvec"]).sum() if "nvec" in known else as_array(known["n"]).prod()
        )
    return Normaliser.of(np.zeros(width), np.ones(width))
