"""What each ONNX node reads, and the order in which nodes can run."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx

from latpred.errors import ModelError
from latpred.graph.operators import OPERATORS
from latpred.graph.traits import Category

_GRAPH = onnx.AttributeProto.GRAPH
_RENAMED = {"Upsample": "Resize"}
# These have no subgraphs, and looking for one is slow. Each with its name in the table.
_PLAIN_OPS = {
    op: _RENAMED.get(op, op)
    for op, row in OPERATORS.items()
    if row.category is not Category.OTHER or op == "Constant"
}
_NO_BODIES: Mapping[str, onnx.GraphProto] = {}


class OnnxNode:
    """A node's fields, fetched once: Protobuf makes new objects each time that it is asked."""

    __slots__ = ("attributes", "bodies", "is_plain", "name", "op", "outputs", "proto", "reads")

    def __init__(self, proto: onnx.NodeProto) -> None:
        """Its `op` is its name in the table of operators."""
        self.proto, self.name = proto, proto.name
        self.attributes, self.outputs = proto.attribute[:], proto.output[:]
        self.reads = proto.input[:]  # then the outer tensors that its subgraphs use
        if (op := _PLAIN_OPS.get(proto.op_type)) and not proto.domain:
            self.op, self.is_plain, self.bodies = op, True, _NO_BODIES
            return
        self.op, self.is_plain, self.bodies = _operator_of(proto), False, bodies_of(proto)
        captured = (name for body in self.bodies.values() for name in captured_by(body))
        self.reads += dict.fromkeys(captured)

    @property
    def op_type(self) -> str:
        """As the file has it."""
        return self.proto.op_type


def _operator_of(node: onnx.NodeProto) -> str:
    if node.domain in ("", "ai.onnx"):
        return str(_RENAMED.get(node.op_type, node.op_type))
    return f"{node.domain}:{node.op_type}"


def bodies_of(node: onnx.NodeProto) -> dict[str, onnx.GraphProto]:
    """A node's subgraphs, by attribute name."""
    return {a.name: a.g for a in node.attribute if a.type == _GRAPH}


def captured_by(body: onnx.GraphProto) -> list[str]:
    """The outer tensors that a subgraph uses."""
    own = {"", *(v.name for v in body.input), *(t.name for t in body.initializer)}
    own.update(sparse.values.name for sparse in body.sparse_initializer)
    own.update(output for node in body.node for output in node.output)
    used = [name for node in body.node for name in OnnxNode(node).reads]
    used += [value.name for value in body.output]
    return [name for name in dict.fromkeys(used) if name not in own]


def in_running_order(nodes: list[OnnxNode], known: Iterable[str]) -> list[OnnxNode]:
    """The nodes in topological order, which is the file's where that is valid."""
    given = {"", *known}
    ready = given.copy()
    for node in nodes:
        if not ready.issuperset(node.reads):
            return list(_sorted(nodes, given))
        ready.update(node.outputs)
    return nodes


def _sorted(nodes: Sequence[OnnxNode], given: set[str]) -> Iterator[OnnxNode]:
    missing = [{name for name in node.reads if name not in given} for node in nodes]
    waiting = defaultdict(list)
    for index, names in enumerate(missing):
        for name in names:
            waiting[name].append(index)
    ready = [index for index, names in enumerate(missing) if not names]
    while ready:
        index = heapq.heappop(ready)
        yield nodes[index]
        for output in nodes[index].outputs:
            for reader in waiting.pop(output, ()):
                missing[reader].remove(output)
                if not missing[reader]:
                    heapq.heappush(ready, reader)
    if waiting:
        made = {output for node in nodes for output in node.outputs}
        tensor = next((name for name in waiting if name not in made), next(iter(waiting)))
        node = nodes[waiting[tensor][0]]
        cause = "which depends on a cycle of layers" if tensor in made else "which nothing makes"
        raise ModelError(
            f"Layer '{node.name or next(iter(node.outputs), '')}' ({node.op_type}) reads "
            f"'{tensor}', {cause}. Export the model again."
        )
