"""Stable-Baselines3's zips, read without Stable-Baselines3."""

import base64
import io
import json
import re
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from orcaid_jax.core.errors import OrcaidError, refusing
from orcaid_jax.core.files import archive, optional_import
from orcaid_jax.teachers.mlp import ACTIVATIONS, mlp_teacher
from orcaid_jax.teachers.pickles import as_array, attributes, unpickle
from orcaid_jax.teachers.teacher import MAX_BYTES, Teacher

INSTEAD = "export its actor to ONNX, or load it yourself and pass an obs -> action function"
_ON_POLICY = ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"), "tanh"
_SOFT = ("actor.latent_pi", "actor.mu"), "relu"
_MASKABLE = "sb3_contrib.common.maskable.policies"
# By the module of the policy's class: the parts of the actor in order, and its default activation.
_FAMILIES = {
    "stable_baselines3.common.policies": _ON_POLICY,
    "stable_baselines3.ppo.policies": _ON_POLICY,
    _MASKABLE: _ON_POLICY,
    "stable_baselines3.sac.policies": _SOFT,
    "sb3_contrib.tqc.policies": _SOFT,
    "stable_baselines3.td3.policies": (("actor.mu",), "relu"),
    "stable_baselines3.dqn.policies": (("q_net.q_net",), "relu"),
}
_PLAIN_EXTRACTOR = r"stable_baselines3\.common\.\w+\.(Flatten|Combined)Extractor"
_DEFAULT_CLIP_MEAN = 2.0

Weights = dict[str, np.ndarray]


def read(file: Path | IO[bytes]) -> Teacher:
    with archive(file, ".zip", MAX_BYTES) as opened:
        members = opened.namelist()
        if "parameter_list" in members:
            raise OrcaidError(f"it is from Stable-Baselines 2, not 3; {INSTEAD}")
        if not {"data", "policy.pth"} <= set(members):
            raise OrcaidError(
                "it has no 'data' and 'policy.pth' at its top; give the zip that model.save wrote"
            )
        description, checkpoint = opened.read("data"), opened.read("policy.pth")
    with refusing("its 'data' is damaged ({cause}); save it again"):
        data = json.loads(description)
        data["policy_kwargs"] = data.get("policy_kwargs") or {}
        _check_supported(data)
        teacher, seen = _teacher(data, _weights(checkpoint)), data["observation_space"]
        entries = attributes(_unpickled(seen))["spaces"] if "Dict" in seen[":type:"] else ()
    return replace(
        teacher,
        entries=tuple(entries),
        training_returns=_training_returns(data),
        stacks=_stacks(data, teacher.width or 0),
        masked=data["policy_class"]["__module__"] == _MASKABLE,
    )


def _check_supported(data: dict[str, Any]) -> None:
    module, seen = data["policy_class"].get("__module__", ""), data["observation_space"]
    extractor = data["policy_kwargs"].get("features_extractor_class")
    if "recurrent" in module:
        raise OrcaidError(
            "its policy is recurrent, and rules have no memory; "
            "train an MlpPolicy, on stacked observations if it needs a history"
        )
    if seen.get("dtype") == "uint8" and len(seen.get("_shape", seen.get("shape"))) == 3:
        raise OrcaidError(
            "its policy sees images, as a CNN policy does, and rules need features; "
            "train an MlpPolicy on the task's state"
        )
    if module not in _FAMILIES:
        raise OrcaidError(
            f"its policy is from {module or 'an unknown module'}, and only those of PPO, A2C, "
            f"TRPO, SAC, TQC, TD3, DDPG and DQN are known; {INSTEAD}"
        )
    if extractor and not re.search(_PLAIN_EXTRACTOR, extractor):
        raise OrcaidError(f"its features pass through {extractor}, not an MLP alone; {INSTEAD}")


def _teacher(data: dict[str, Any], weights: Weights) -> Teacher:
    if any(re.search(r"(^|\.|^pi_)features_extractor\.", name) for name in weights):
        raise OrcaidError(f"it has a CNN or other feature extractor, not an MLP alone; {INSTEAD}")
    options, family = data["policy_kwargs"], _FAMILIES[data["policy_class"]["__module__"]]
    parts, activation = family
    if chosen := options.get("activation_fn"):
        named = re.fullmatch(r"<class 'torch\.nn\.modules\.\w+\.(\w+)'>", chosen)
        if not named or (activation := named[1].lower()) not in ACTIVATIONS:
            raise OrcaidError(f"its activation {chosen} is not a known one; {INSTEAD}")
    layers = [layer for part in parts for layer in _layers(weights, part)]
    if not _layers(weights, parts[-1]):
        raise OrcaidError(f"its weights have no {parts[-1]}; {INSTEAD}")

    space = _unpickled(data["action_space"])
    if (kind := type(space).__name__) == "Discrete":
        return mlp_teacher(layers, activation, "argmax_q")  # logits are played in the same way
    if kind != "Box":
        raise OrcaidError(f"its actions are {kind}, and only Box and Discrete ones are supported")
    low, high = (as_array(attributes(space)[end]) for end in ("low", "high"))
    squashed = family is not _ON_POLICY or options.get("squash_output")
    if squashed and family is _ON_POLICY and not data.get("use_sde"):
        raise OrcaidError(f"it has squash_output without gSDE, which squashes nothing; {INSTEAD}")
    # With gSDE, the mean is a layer and then a clip, which has no weights.
    clips_mean = family is _SOFT and "actor.mu.0.weight" in weights
    limit = float(options.get("clip_mean", _DEFAULT_CLIP_MEAN)) if clips_mean else np.inf
    return mlp_teacher(layers, activation, "tanh" if squashed else "clip", (low, high), limit)


def _layers(weights: Weights, part: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """A part is one linear layer, or a sequence with an activation after each."""
    names = {name for name in weights if name.startswith(f"{part}.")}
    places = (
        [part] if f"{part}.weight" in names else [f"{part}.{i}" for i in range(0, len(names), 2)]
    )
    if names != {f"{place}.{kind}" for place in places for kind in ("weight", "bias")}:
        raise OrcaidError(f"its {part} has other layers than linear ones; {INSTEAD}")
    return [(weights[f"{place}.weight"].T, weights[f"{place}.bias"]) for place in places]


def _weights(checkpoint: bytes) -> Weights:
    torch = optional_import("torch", "sb3")
    if zipfile.is_zipfile(io.BytesIO(checkpoint)):
        with archive(io.BytesIO(checkpoint), "policy.pth", MAX_BYTES):
            pass  # it may unpack to far more than the zip around it says
    # Without the cause: PyTorch's own message advises running the file's code.
    damaged = "its policy.pth is damaged, or holds more than weights; download or save it again"
    with refusing(damaged), warnings.catch_warnings(action="ignore"):
        tensors = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}


def _unpickled(field: dict[str, Any]) -> Any:
    return unpickle(base64.b64decode(field[":serialized:"]))


def _stacks(data: dict[str, Any], width: int) -> tuple[int, ...] | None:
    """The numbers of stacked frames that fit its record, so that a wrong normaliser is refused."""
    try:
        # After training, it keeps one observation as its VecNormalize got it.
        if data.get("_last_original_obs"):
            raw = _unpickled(data["_last_original_obs"])
            parts = raw.values() if isinstance(raw, dict) else [raw]
            return (width // sum(as_array(part)[0].size for part in parts),)
        seen = attributes(_unpickled(data["observation_space"]))
        boxes = [attributes(part) for part in seen.get("spaces", {}).values()] or [seen]
        bounds = [as_array(box[end]).ravel() for box in boxes for end in ("low", "high")]
    except (ValueError, LookupError, TypeError, ArithmeticError):
        return None

    def repeats(bound: np.ndarray, count: int) -> bool:
        # VecFrameStack repeats each bound in place, and other wrappers repeat the whole frame.
        in_place, whole = bound[::count].repeat(count), np.tile(bound[: len(bound) // count], count)
        return np.array_equal(bound, in_place) or np.array_equal(bound, whole)

    return tuple(n for n in range(1, width + 1) if all(repeats(bound, n) for bound in bounds))


def _training_returns(data: dict[str, Any]) -> np.ndarray | None:
    """The record only serves a check, so a zip without a readable one still loads."""
    try:
        returns = [as_array(episode["r"]).item() for episode in _unpickled(data["ep_info_buffer"])]
    except (ValueError, LookupError, TypeError):
        return None
    return np.array(returns, np.float32) if returns else None
