"""What the outputs of an ONNX graph are computed from."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

_SHAPE_ONLY = "Shape", "Size"  # these read no values


class Sources(NamedTuple):
    tensors: set[str]  # inputs and weights among them
    operators: set[str]


class Graph:
    def __init__(self, graph: Any) -> None:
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
