"""What the outputs of an ONNX graph are computed from."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from orcaid_jax.core.errors import OrcaidError
from orcaid_jax.core.files import optional_import

_SHAPE_ONLY = "Shape", "Size"  # these read no values


class Sources(NamedTuple):
    tensors: set[str]  # inputs and weights among them
    operators: set[str]


class Graph:
    def __init__(self, path: Path) -> None:
        onnx = optional_import("onnx", "onnx")
        try:
            graph = onnx.load(path, "protobuf", load_external_data=False).graph
        except Exception as error:  # protobuf's own
            raise _not_whole(f" ({error})") from error
        if not graph.output:
            raise _not_whole("")
        self._makers = {name: node for node in graph.node for name in node.output if name}

    def sources(self, output: str, stop_at: Collection[str] = ()) -> Sources:
        """All whose values reach `output`, other than through the operators `stop_at`."""
        found, pending = Sources({output}, set()), [output]
        while pending:
            node = self._makers.get(pending.pop())
            if node is None or node.op_type in (*_SHAPE_ONLY, *stop_at):
                continue
            for each in _with_inner(node):
                found.operators.add(each.op_type)
                pending += set(each.input) - found.tensors
                found.tensors.update(each.input)
        return found


def _with_inner(node: Any) -> Iterator[Any]:
    """The bodies of If, Loop and Scan read outer tensors without listing them."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _with_inner(inner)


def _not_whole(reason: str) -> OrcaidError:
    return OrcaidError(f"it is not a whole ONNX model{reason}; download or export it again")
