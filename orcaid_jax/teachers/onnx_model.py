"""ONNX files, run on the host by ONNX Runtime."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from orcaid_jax.core.errors import OrcaidError, refusing
from orcaid_jax.core.files import optional_import
from orcaid_jax.teachers.onnx_graph import Graph
from orcaid_jax.teachers.onnx_inputs import Inputs, classify_inputs
from orcaid_jax.teachers.teacher import Teacher, warn_of_guess

_VALUE = "^(state_?)?values?$|^v$|^vf|critic"
_BESIDE = "val|prob|std|sigma|scale$|entropy"  # what is often exported beside an action
# The first output to match the earliest of these is the action.
_ACTION_NAMES = (
    "^deterministic_(continuous_|discrete_)?actions?$",
    "^(continuous_|discrete_)?actions?$",
    "^(?!.*(val|prob|std|shape)).*(act|mean|logit|^(mu|loc|pi|policy)$)",
)
_OTHER_NAMES = f"^(?!.*({_BESIDE}|{_VALUE}))", f"^(?!.*({_VALUE}))", ""
_CHOOSE = "name it with --onnx-output (output= in Python)"
_LAYERS = {"Gemm", "MatMul", "Conv", "Einsum"}
_LIMITS = "Tanh", "Clip", "Min", "Max", "Sigmoid", "HardSigmoid", "Softsign", "Softmax", "Sign"
_CHOICES = "ArgMax", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "IsNaN", "IsInf"
_DRAWS = "Random|Multinomial|Bernoulli|Dropout"
_TRIES_IF_IT_DRAWS = 4096  # it may seldom act on a draw, as epsilon-greedy does


@dataclass(frozen=True)
class _Network:
    session: Any
    inputs: Inputs
    output: str
    flags_illegal: bool = False  # its mask has 1 for the actions to avoid
    runtime: ClassVar[str] = "ONNX Runtime"

    def __call__(
        self, obs: Float[ArrayLike, "*N F"], legal: Bool[ArrayLike, "*N A"] | None = None
    ) -> Float[np.ndarray, "*N A"]:
        obs, (parts, mask, unread) = np.asarray(obs), self.inputs
        if obs.ndim > 1:
            flags = [None] * len(obs) if legal is None else np.asarray(legal)
            return np.array([self(*each) for each in zip(obs, flags, strict=True)])
        pieces = np.split(obs, np.cumsum([part.width or 0 for part in parts[:-1]], dtype=int))
        feed = {part.name: part.filled(piece) for part, piece in zip(parts, pieces, strict=True)}
        feed |= {each.name: each.blank() for each in unread}
        if mask is not None:
            allowed = np.ones(mask.width or 1, bool) if legal is None else np.asarray(legal) > 0
            if mask.width not in (None, len(allowed)):
                raise OrcaidError(
                    f"the teacher takes a mask of {mask.width} actions, not {len(allowed)}; "
                    "use the task that it was trained on"
                )
            feed[mask.name] = mask.filled(allowed != self.flags_illegal)
        (actions,) = self.session.run([self.output], feed)
        action = actions.reshape(parts[0].batch, -1)[0]
        return action if action.dtype.kind == "f" else action.squeeze()


def read(path: Path, output: str | None) -> Teacher:
    graph, session = _opened(path)
    action = _action(graph, session, output)
    sources = graph.sources(action.name)
    inputs = classify_inputs(session.get_inputs(), action, sources)
    network = _Network(session, inputs, action.name)
    teacher = Teacher(
        network,
        sum(part.width or 0 for part in inputs.observation) or None,
        discrete=None,
        raw_actions=session.get_modelmeta().producer_name == "orcaid_jax",  # exported rules
        masked=inputs.mask is not None or None,
        maybe_mean=_may_be_mean(graph, action.name, inputs),
    )
    if teacher.width is None:
        return teacher
    draws = any(re.match(_DRAWS, operator) for operator in sources.operators)
    first = _tried(network, teacher.width, _TRIES_IF_IT_DRAWS if draws else 2)
    if output is None:
        _check_is_action(action.name, first)
    network = replace(network, flags_illegal=_avoids_flagged(network, teacher.width))
    return replace(teacher, network=network, discrete=first.dtype.kind != "f" or None)


def _opened(path: Path) -> tuple[Graph, Any]:
    """Its graph, and a session that runs it."""
    onnx, runtime = (optional_import(name, "onnx") for name in ("onnx", "onnxruntime"))
    options = runtime.SessionOptions()
    # One observation is too little work for two threads. Failures are raised, so need no log.
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with refusing(
        "it is not a whole ONNX model that ONNX Runtime can run ({cause}); download it again "
        "with any data file beside it, or export it with standard operators of a recent opset"
    ):
        if not (graph := onnx.load(path, "protobuf", load_external_data=False).graph).output:
            raise ValueError("it has no output")
        return Graph(graph), runtime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _action(graph: Graph, session: Any, chosen: str | None) -> Any:
    outputs = {each.name: each for each in session.get_outputs()}
    if chosen is not None:
        if chosen not in outputs:
            raise OrcaidError(f"it has no output {chosen!r}, only {list(outputs)}")
        return outputs[chosen]
    inputs = {each.name for each in session.get_inputs()}
    # Neither a constant, such as a version number, nor an input that is only handed back.
    computed = [
        name
        for name in outputs
        if inputs & (found := graph.sources(name)).tensors and found.operators - {"Identity"}
    ]
    names = computed or list(outputs)
    if telling := _best_matches(names, _ACTION_NAMES):
        return outputs[telling[0]]
    return outputs[_by_layers(graph, _best_matches(names, _OTHER_NAMES))]


def _best_matches(names: list[str], patterns: tuple[str, ...]) -> list[str]:
    matches = ([name for name in names if re.search(like, name, re.I)] for like in patterns)
    return next(filter(None, matches), [])


def _by_layers(graph: Graph, outputs: list[str]) -> str:
    """Where the outputs' own names say nothing, those of the layers behind them may."""
    layers = {name: " ".join(graph.sources(name).tensors).lower() for name in outputs}
    likely = [name for name in outputs if not re.search("value_|critic", layers[name])] or outputs
    if len(likely) > 1 and not re.search("actor|action|policy", layers[likely[0]]):
        warn_of_guess(f"which of {likely} is the action", "the first", _CHOOSE)
    return likely[0]


def _may_be_mean(graph: Graph, output: str, inputs: Inputs) -> bool:
    """Whether a layer or the observation reaches the output with nothing to limit it."""
    free = graph.sources(output, stop_at=(*_LIMITS, *_CHOICES))
    # That is the last layer of Stable-Baselines3's PPO and A2C, whose player only clips.
    if any(re.search(r"(^|\.)action_net\.", name) for name in free.tensors):
        return False
    return bool(free.operators & _LAYERS) or any(x.name in free.tensors for x in inputs.observation)


def _tried(network: _Network, width: int, tries: int) -> np.ndarray:
    with refusing("it fails on one observation ({cause}); export it again"):
        first, *others = network(np.zeros((tries, width)))
    if not all(np.array_equal(first, other, equal_nan=True) for other in others):
        raise OrcaidError(
            "it samples its actions; export it again with deterministic=True or, if another "
            f"output is the mean, {_CHOOSE}"
        )
    return first


def _check_is_action(name: str, example: np.ndarray) -> None:
    if example.size == 1 and re.search(_VALUE, name, re.I):
        raise OrcaidError(
            f"its output is one {name!r}, as a critic's is; export the actor or, if this is the "
            f"action, {_CHOOSE}"
        )
    if example.size > 1 and example.dtype.kind != "f" and "discrete_actions" in name:
        raise OrcaidError(
            f"it makes {example.size} discrete choices at once, and rules make one; "
            "train it with a single branch"
        )


def _avoids_flagged(network: _Network, width: int) -> bool:
    """Whether flagging one action never makes it the choice, and flagging all others always."""
    if (mask := network.inputs.mask) is None or not mask.width:
        return False
    lone, obs = np.eye(mask.width, dtype=bool), np.zeros((mask.width, width))
    given = network(obs, lone), network(obs, ~lone)
    with_flag, without = (each.argmax(axis=1) if each.ndim > 1 else each for each in given)
    actions = np.arange(mask.width)
    return bool((with_flag != actions).all() and (without == actions).all())
