"""brax's PPO and SAC agents: checkpoint folders, and the pickles of `save_params`."""

import functools
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from orcaid_jax.core.errors import OrcaidError, refusing
from orcaid_jax.core.files import check_size, optional_import
from orcaid_jax.teachers.mlp import mlp_teacher
from orcaid_jax.teachers.pickles import as_array, attributes, unpickle
from orcaid_jax.teachers.teacher import MAX_BYTES, Normaliser, Teacher, warn_of_guess

_CONFIG = "*config.json"
_DEFAULT_ENTRY = "state"
_MLP_NAMES = {"swish": "silu"} | {name: name for name in ("silu", "relu", "tanh", "elu")}
_INSTEAD = "pass the agent's inference function"
_CUSTOM = f"its weights are not those of brax's own policy network; {_INSTEAD}"
_GIVE_ACTIVATION = (
    "give --activation (activation= in Python), by default swish for PPO and relu for SAC"
)


def find_configs(folder: Path) -> list[Path]:
    return sorted(folder.glob(_CONFIG)) or sorted(folder.glob(f"[0-9]*/{_CONFIG}"))


def read_checkpoint(folder: Path, activation: str | None) -> Teacher:
    """From one step's folder, or the latest step in a folder of them."""
    if not (configs := find_configs(folder)):
        raise OrcaidError(
            "it is a folder with no network config; give one that brax's trainer wrote to its "
            "save_checkpoint_path or checkpoint_logdir, or a file"
        )
    step = configs[-1].parent
    check_size(sum(file.stat().st_size for file in step.rglob("*")), MAX_BYTES)
    checkpoint = optional_import("brax.training.checkpoint", "brax")
    damaged = f"{step.name} is not a whole PPO or SAC checkpoint ({{cause}})"
    with refusing(f"{damaged}; save it again, or {_INSTEAD}"):
        config = json.loads(configs[-1].read_bytes())
        _read_through(step)
        statistics, weights, *_ = checkpoint.load(step.resolve())
        # These are the factory's keywords, so a plain function may have recorded none.
        options, normalises = config["network_factory_kwargs"], config["normalize_observations"]
        network, width = _actor(weights, config["action_size"], options, activation)
        normaliser, entries = _normaliser(vars(statistics), width, options.get("policy_obs_key"))
    return Teacher(network, width, normaliser if normalises else None, entries=entries)


def _read_through(step: Path) -> None:
    """Orbax reads all arrays at once, and on damage prints a traceback for each of them."""
    if (step / "manifest.ocdbt").exists():
        base = {"driver": "file", "path": f"{step.resolve()}/"}
        tensorstore = optional_import("tensorstore", "brax")
        store = tensorstore.KvStore.open({"driver": "ocdbt", "base": base}).result()
        for key in store.list().result():
            store.read(key).result()


def _actor(
    weights: Any, actions: int, options: dict[str, Any], activation: str | None
) -> tuple[Any, int]:
    """And its width. PPO and SAC share one kind of network, whose shape the weights show."""
    networks = optional_import("brax.training.networks", "brax")
    params = weights["params"]
    squashed = "MLP_0" not in params  # as with distribution_type="tanh_normal"
    body = params if squashed else params["MLP_0"]
    depth = sum(name.startswith("hidden_") for name in body)
    shapes = [body[f"hidden_{i}"]["kernel"].shape for i in range(depth)]
    if not shapes:
        raise OrcaidError(_CUSTOM)
    clip = options.get("mean_clip_scale")
    network = networks.make_policy_network(
        2 * actions if squashed else actions,
        shapes[0][0],
        hidden_layer_sizes=[outputs for _, outputs in (shapes[:-1] if squashed else shapes)],
        activation=_activation(networks.ACTIVATION, options.get("activation"), activation),
        layer_norm="LayerNorm_0" in body,
        distribution_type="tanh_normal" if squashed else "normal",
        noise_std_type="log" if "std_logparam" in params else "scalar",
        state_dependent_std="Dense_1" in params,
        **({} if clip is None else {"mean_clip_scale": clip}),
    )
    expected = jax.eval_shape(network.init, jax.random.key(0))
    if jax.tree.map(np.shape, expected) != jax.tree.map(np.shape, weights):
        raise OrcaidError(_CUSTOM)
    # brax's own factories record the second even where they lack the first.
    if not squashed and not {"mean_clip_scale", "state_dependent_std"} & options.keys():
        warn_of_guess("mean_clip_scale", "brax's default, None", _INSTEAD)
    return Partial(functools.partial(_mode, network, squashed), weights), shapes[0][0]


def _mode(network: Any, squashed: bool, weights: Any, obs: Any, legal: Any) -> Any:
    outputs = network.apply(None, weights, obs)
    return jnp.tanh(jnp.split(outputs, 2, axis=-1)[0]) if squashed else outputs[0]


def _activation(known: dict[str, Any], recorded: str | None, given: str | None) -> Any:
    if (name := given or recorded) is None:
        raise OrcaidError(
            "it records no activation, as happens when the network factory is a plain function; "
            + _GIVE_ACTIVATION
        )
    if name not in known:
        raise OrcaidError(f"the activation must be one of {', '.join(known)}, not {name!r}")
    if recorded is not None and known.get(recorded) is not known[name]:
        raise OrcaidError(f"it records its activation as {recorded}; leave out the other one")
    return known[name]


def read_pickle(path: Path, activation: str | None) -> Teacher:
    saved = unpickle(path.read_bytes())
    if "clip_obs" in attributes(saved):
        raise OrcaidError("it is a VecNormalize; give it as the normalizer, beside the agent")
    with refusing(
        "it is not the parameters of a default brax network; give a checkpoint folder, "
        "or load it yourself and pass an obs -> action function"
    ):
        statistics, dense = attributes(saved[0]), attributes(saved[1]).get("policy", saved[1])
        named = [dense["params"][f"hidden_{i}"] for i in range(len(dense["params"]))]
        *hidden, (weights, bias) = [(as_array(x["kernel"]), as_array(x["bias"])) for x in named]
        normaliser, entries = _normaliser(statistics, len(as_array(named[0]["kernel"])), None)
        actions = len(bias) // 2  # the other half is the spread of its noise
        layers = [*hidden, (weights[:, :actions], bias[:actions])]
    if activation is None:
        raise OrcaidError(
            f"brax's pickles record no activation; {_GIVE_ACTIVATION}, and --normalizer none "
            "(normalizer=False) if it was trained without normalize_observations"
        )
    teacher = mlp_teacher(layers, _activation(_MLP_NAMES, None, activation), "tanh")
    return replace(teacher, normaliser=normaliser, entries=entries)


def _normaliser(
    statistics: dict[str, Any], width: int, entry: str | None
) -> tuple[Normaliser, tuple[str, ...]]:
    """And the entry of a dict observation that the policy sees, if it was trained on dicts."""
    mean, std = statistics["mean"], statistics["std"]
    if not isinstance(mean, Mapping):
        return Normaliser.of(as_array(mean), as_array(std)), ()
    fitting = [entry] if entry else [name for name in mean if as_array(mean[name]).size == width]
    if len(fitting) != 1:
        if _DEFAULT_ENTRY not in fitting:
            raise OrcaidError(
                f"it does not record which entry of the observation its policy sees; {_INSTEAD}"
            )
        warn_of_guess("policy_obs_key", f"brax's default, {_DEFAULT_ENTRY!r}", _INSTEAD)
    entry = fitting[0] if len(fitting) == 1 else _DEFAULT_ENTRY
    return Normaliser.of(as_array(mean[entry]), as_array(std[entry])), (entry,)
