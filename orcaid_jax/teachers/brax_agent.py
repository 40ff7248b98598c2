"""brax's PPO and SAC agents: checkpoint folders, and the pickles of `save_params`."""

import functools
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import check_size, optional_import
from orcaid_jax.teachers.mlp import mlp_teacher
from orcaid_jax.teachers.pickles import as_array, attributes, unpickle
from orcaid_jax.teachers.teacher import MAX_BYTES, Normaliser, Teacher

_CONFIG = "*config.json"
_DEFAULT_ENTRY = "state"


def find_configs(folder: Path) -> list[Path]:
    return sorted(folder.glob(_CONFIG)) or sorted(folder.glob(f"[0-9]*/{_CONFIG}"))


def read_checkpoint(folder: Path) -> Teacher:
    """From one step's folder, or the latest step in a folder of them."""
    if not (configs := find_configs(folder)):
        raise OrcaidError(
            "it is a folder with no network config; give one that brax's trainer wrote to its "
            "save_checkpoint_path or checkpoint_logdir, or a file"
        )
    step = configs[-1].parent
    check_size(sum(file.stat().st_size for file in step.rglob("*")), MAX_BYTES)
    checkpoint = optional_import("brax.training.checkpoint", "brax")
    try:
        config = json.loads(configs[-1].read_bytes())
        _read_through(step)
        statistics, weights, *_ = checkpoint.load(step.resolve())
        options = config["network_factory_kwargs"]
        normaliser, entries = _normaliser(vars(statistics), options.get("policy_obs_key"))
        width = len(normaliser.mean)
        network = jax.tree_util.Partial(_actor(width, config["action_size"], options), weights)
        jax.eval_shape(network, normaliser.mean)
    except OrcaidError:
        raise
    except Exception as error:  # from Orbax, TensorStore, Flax or brax
        raise OrcaidError(
            f"{step.name} is not a whole PPO or SAC checkpoint ({type(error).__name__}: "
            f"{str(error)[:200]}); save it again, or pass the agent's inference function"
        ) from error
    return Teacher(
        network, width, normaliser if config["normalize_observations"] else None, entries=entries
    )


def _read_through(step: Path) -> None:
    """Orbax reads all arrays at once, and on damage prints a traceback for each of them."""
    if (step / "manifest.ocdbt").exists():
        base = {"driver": "file", "path": f"{step.resolve()}/"}
        tensorstore = optional_import("tensorstore", "brax")
        store = tensorstore.KvStore.open({"driver": "ocdbt", "base": base}).result()
        for key in store.list().result():
            store.read(key).result()


def _actor(width: int, actions: int, options: dict[str, Any]) -> Any:
    """Built here, since brax's `load_policy` fails on the config of a default network."""
    agent = "ppo" if "policy_hidden_layer_sizes" in options else "sac"
    module = optional_import(f"brax.training.agents.{agent}.networks", "brax")
    options = {name: value for name, value in options.items() if "kernel_init" not in name}
    if "activation" in options:
        options["activation"] = module.networks.ACTIVATION[options["activation"]]
    networks = getattr(module, f"make_{agent}_networks")(width, actions, **options)
    return functools.partial(_mode, networks)


def _mode(networks: Any, weights: Any, obs: Any) -> Any:
    outputs = networks.policy_network.apply(None, weights, obs)
    return networks.parametric_action_distribution.mode(outputs)


def read_pickle(path: Path, activation: str | None) -> Teacher:
    saved = unpickle(path.read_bytes())
    if "clip_obs" in attributes(saved):
        raise OrcaidError("it is a VecNormalize; give it as the normalizer, beside the agent")
    try:
        statistics, dense = attributes(saved[0]), attributes(saved[1]).get("policy", saved[1])
        named = [dense["params"][f"hidden_{i}"] for i in range(len(dense["params"]))]
        *hidden, (weights, bias) = [(as_array(x["kernel"]), as_array(x["bias"])) for x in named]
        normaliser, entries = _normaliser(statistics, None)
        actions = len(bias) // 2  # the other half is the spread of its noise
        layers = [*hidden, (weights[:, :actions], bias[:actions])]
    except (LookupError, TypeError, ValueError) as error:
        raise OrcaidError(
            "it is not the parameters of a default brax network; give a checkpoint folder, "
            "or load it yourself and pass an obs -> action function"
        ) from error
    if activation is None:
        raise OrcaidError(
            "brax's pickles record no activation; give --activation (activation= in Python), by "
            "default swish for PPO and relu for SAC, and --normalizer none (normalizer=False) if "
            "it was trained without normalize_observations"
        )
    if activation not in (
        known := {"swish": "silu"} | {n: n for n in ("silu", "relu", "tanh", "elu")}
    ):
        raise OrcaidError(f"the activation must be one of {', '.join(known)}, not {activation!r}")
    teacher = mlp_teacher(layers, known[activation], "tanh")
    return replace(teacher, normaliser=normaliser, entries=entries)


def _normaliser(
    statistics: dict[str, Any], entry: str | None
) -> tuple[Normaliser, tuple[str, ...]]:
    """And the entry of a dict observation that the policy sees, if it was trained on dicts."""
    parts: list[Any] = [statistics["mean"], statistics["std"]]
    entry = (entry or _DEFAULT_ENTRY) if isinstance(parts[0], Mapping) else None
    mean, std = (as_array(part[entry] if entry else part) for part in parts)
    return Normaliser.of(mean, std), (entry,) if entry else ()
