"""Observation statistics: a mean and a std, an .npz file of them, or a VecNormalize."""

import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import check_size, npz_arrays, reading
from orcaid_jax.teachers.pickles import Record, as_array, attributes, unpickle
from orcaid_jax.teachers.teacher import MAX_BYTES, Normaliser, Teacher, warn_of_guess

# The mean in the observation's own shape, the std and the clip, for one entry of a dict.
Part = tuple[np.ndarray, np.ndarray, np.ndarray]


def read(source: Any, teacher: Teacher) -> Normaliser | None:
    """For the teacher's whole input. None if it normalises only rewards."""
    if isinstance(source, str | os.PathLike):
        with reading("normaliser", source):
            return read(_from_file(Path(source)), teacher)
    if isinstance(source, tuple | list) and len(source) == 2:
        source = Normaliser.of(*source)
    whole = source if isinstance(source, Normaliser) else _stacked(_parts(source), teacher)
    if whole and teacher.width not in (None, len(whole.mean)):
        raise OrcaidError(
            f"the normaliser is for {len(whole.mean)} features, but the teacher takes "
            f"{teacher.width}; give the one that was saved with it"
        )
    return whole


def _from_file(path: Path) -> Any:
    check_size(path.stat().st_size, MAX_BYTES)
    if not (content := path.read_bytes()).startswith(b"PK"):
        saved = unpickle(content) if content[:1] == pickle.PROTO else None
        return saved if isinstance(saved, Record) else None  # never text, which reads as a path
    with npz_arrays(path, MAX_BYTES) as arrays:
        prefix = "obs_" * ("obs_mean" in arrays)  # as in a teacher's own .npz file
        mean, std, clip = (prefix + name for name in ("mean", "std", "clip"))
        if mean not in arrays or std not in arrays:
            raise OrcaidError(
                f"it has the arrays {list(arrays)}; write it with np.savez(file, mean=mean, "
                "std=std), where std is the root of a variance plus training's epsilon"
            )
        return Normaliser.of(arrays[mean], arrays[std], arrays.get(clip, np.inf))


def _stacked(parts: list[Part], teacher: Teacher) -> Normaliser | None:
    """Repeated for a VecFrameStack around it, which stacks each entry of a dict apart."""
    if not parts:
        return None
    frames = _frames([mean for mean, _, _ in parts], teacher)
    tiled = ([np.tile(each.ravel(), frames) for each in kind] for kind in zip(*parts, strict=True))
    whole = Normaliser.of(*map(np.concatenate, tiled))
    ages = [np.arange(frames).repeat(mean.size) for mean, _, _ in parts]
    return whole._replace(frame=np.concatenate(ages)) if frames > 1 else whole


def _frames(means: list[np.ndarray], teacher: Teacher) -> int:
    """1 unless the teacher can be taking more."""
    width = sum(mean.size for mean in means)
    frames, rest = divmod(teacher.width or width, width)
    vectors = all(mean.shape[-1:] == (mean.size,) for mean in means)
    if rest or not vectors or frames not in (teacher.stacks or [frames]):
        return 1
    if frames > 1 and teacher.stacks is None:
        guess = f"{frames}, since its normaliser is for {width} of its {teacher.width} features"
        warn_of_guess("how many frames it stacks", guess, "give the normaliser saved with it")
    return frames


def _parts(vec_normalize: Any) -> list[Part]:
    saved = attributes(vec_normalize)
    if not {"norm_obs", "epsilon", "clip_obs"} <= saved.keys():
        raise OrcaidError(
            "the normaliser is not a VecNormalize; give one or the file that its save wrote, an "
            ".npz file with the arrays mean and std, or in Python the pair (mean, std)"
        )
    if not saved["norm_obs"]:
        return []

    def of(running: Any) -> Part:
        mean, variance = (as_array(attributes(running).get(name)) for name in ("mean", "var"))
        std = np.sqrt(np.maximum(variance + as_array(saved["epsilon"]), 0))
        checked = Normaliser.of(mean, std, as_array(saved["clip_obs"]))
        return mean, checked.std, checked.clip

    running = saved.get("obs_rms")
    if not isinstance(running, dict):
        return [of(running)]
    spaces = attributes(saved.get("observation_space")).get("spaces", running)
    return [of(running[key]) if key in running else _unchanged(spaces[key]) for key in spaces]


def _unchanged(space: Any) -> Part:
    """For an entry of a dict observation, as wide as it is once flattened."""
    known = attributes(space)
    if "low" in known:
        width = as_array(known["low"]).size
    else:
        width = as_array(known["nvec"]).sum() if "nvec" in known else as_array(known["n"]).prod()
    ones = np.ones(int(width))
    return 0 * ones, ones, np.inf * ones
