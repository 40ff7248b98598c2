"""Observation statistics: a mean and a std, an .npz file of them, or a VecNormalize."""

import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import check_size, npz_arrays, reading
from orcaid_jax.teachers.pickles import as_array, attributes, unpickle
from orcaid_jax.teachers.teacher import MAX_BYTES, Normaliser, Teacher, warn_of_guess


class _Part(NamedTuple):
    mean: np.ndarray  # in the observation's own shape
    std: np.ndarray
    clip: np.ndarray


def read(source: Any, teacher: Teacher) -> Normaliser | None:
    """For the teacher's whole input. None if it normalises only rewards."""
    if isinstance(source, tuple | list):
        if len(source) != 2:
            raise OrcaidError(f"normalizer takes the pair (mean, std), not {len(source)} entries")
        return _fitting(Normaliser.of(*source), teacher)
    if not isinstance(source, str | os.PathLike):
        return _stacked(_parts(attributes(source)), teacher)
    with reading("normaliser", source):
        check_size(Path(source).stat().st_size, MAX_BYTES)
        content = Path(source).read_bytes()
        if content.startswith(b"PK"):
            return _fitting(_from_npz(Path(source)), teacher)
        parts = _parts(attributes(unpickle(content)) if content[:1] == pickle.PROTO else {})
    return _stacked(parts, teacher)


def _from_npz(path: Path) -> Normaliser:
    with npz_arrays(path, MAX_BYTES) as arrays:
        prefix = "obs_" * ("obs_mean" in arrays)  # as in a teacher's own .npz file
        mean, std, clip = (prefix + name for name in ("mean", "std", "clip"))
        if mean not in arrays or std not in arrays:
            raise OrcaidError(
                f"it has the arrays {list(arrays)}; write it with np.savez(file, mean=mean, "
                "std=std), where std is the root of a variance plus training's epsilon"
            )
        return Normaliser.of(arrays[mean], arrays[std], arrays.get(clip, np.inf))


def _fitting(normaliser: Normaliser, teacher: Teacher) -> Normaliser:
    if teacher.width not in (None, len(normaliser.mean)):
        raise _other_width(len(normaliser.mean), teacher)
    return normaliser


def _other_width(width: int, teacher: Teacher) -> OrcaidError:
    return OrcaidError(
        f"the normaliser is for {width} features, but the teacher takes {teacher.width}; "
        "give the one that was saved with it"
    )


def _stacked(parts: list[_Part], teacher: Teacher) -> Normaliser | None:
    if not parts:
        return None
    frames = _frames(parts, teacher)
    whole = Normaliser.of(
        *(np.concatenate([np.tile(part[i].ravel(), frames) for part in parts]) for i in range(3))
    )
    ages = [np.arange(frames).repeat(part.mean.size) for part in parts]
    return whole._replace(frame=np.concatenate(ages)) if frames > 1 else whole


def _frames(parts: list[_Part], teacher: Teacher) -> int:
    """More than 1 for a VecFrameStack around it, which stacks each entry of a dict apart."""
    width = sum(part.mean.size for part in parts)
    if teacher.width in (None, width):
        return 1
    frames, rest = divmod(teacher.width or 0, width)
    vectors = all(part.mean.shape[-1:] == (part.mean.size,) for part in parts)
    if rest or not vectors or frames not in (teacher.stacks or [frames]):
        raise _other_width(width, teacher)
    if teacher.stacks is None:
        guess = f"{frames}, since its normaliser is for {width} of its {teacher.width} features"
        warn_of_guess("how many frames it stacks", guess, "give the normaliser saved with it")
    return frames


def _parts(saved: dict[str, Any]) -> list[_Part]:
    """One for each entry of a dict observation."""
    if not {"norm_obs", "epsilon", "clip_obs"} <= saved.keys():
        raise OrcaidError(
            "it is not a VecNormalize; give one or the file that VecNormalize.save wrote, an .npz "
            "file with the arrays mean and std, or in Python the pair (mean, std)"
        )
    if not saved["norm_obs"]:
        return []

    def of(running: Any) -> _Part:
        mean, variance = (as_array(attributes(running).get(name)) for name in ("mean", "var"))
        std = np.sqrt(np.maximum(variance + as_array(saved["epsilon"]), 0))
        checked = Normaliser.of(mean, std, as_array(saved["clip_obs"]))
        return _Part(mean, checked.std, checked.clip)

    running = saved.get("obs_rms")
    if not isinstance(running, dict):
        return [of(running)]
    spaces = attributes(saved.get("observation_space")).get("spaces", running)
    return [of(running[key]) if key in running else _unchanged(spaces[key]) for key in spaces]


def _unchanged(space: Any) -> _Part:
    """For an entry of a dict observation, as wide as it is once flattened."""
    known = attributes(space)
    if "low" in known:
        width = as_array(known["low"]).size
    else:
        width = int(
            as_array(known["nvec"]).sum() if "nvec" in known else as_array(known["n"]).prod()
        )
    return _Part(np.zeros(width), np.ones(width), np.full(width, np.inf))
