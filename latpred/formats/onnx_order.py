"""What each ONNX node reads, and the order in which nodes can run."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

import onnx

from latpred.errors import ModelError


def bodies_of(node: onnx.NodeProto) -> dict[str, onnx.GraphProto]:
    return {a.name: a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH}


def captured_by(body: onnx.GraphProto) -> list[str]:
    """The outer tensors that a subgraph uses."""
    own = {"", *(v.name for v in body.input), *(t.name for t in body.initializer)}
    own.update(sparse.values.name for sparse in body.sparse_initializer)
    own.update(output for node in body.node for output in node.output)
    used = [name for node in body.node for name in reads_of(node)]
    used += [value.name for value in body.output]
    return [name for name in dict.fromkeys(used) if name not in own]


def reads_of(node: onnx.NodeProto) -> list[str]:
    captured = [name for body in bodies_of(node).values() for name in captured_by(body)]
    return [*node.input, *dict.fromkeys(captured)]


def in_running_order(
    nodes: Sequence[onnx.NodeProto], known: Container[str]
) -> Iterator[tuple[onnx.NodeProto, list[str]]]:
    """The file's order where it is valid. Each node comes with the names that it reads."""
    nodes = list(nodes)
    reads = [reads_of(node) for node in nodes]
    missing = [{name for name in names if name and name not in known} for names in reads]
    waiting = defaultdict(list)
    for index, names in enumerate(missing):
        for name in names:
            waiting[name].append(index)
    ready = [index for index, names in enumerate(missing) if not names]
    while ready:
        index = heapq.heappop(ready)
        yield nodes[index], reads[index]
        for output in nodes[index].output:
            for reader in waiting.pop(output, ()):
                missing[reader].remove(output)
                if not missing[reader]:
                    heapq.heappush(ready, reader)
    if waiting:
        made = {output for node in nodes for output in node.output}
        tensor = next((name for name in waiting if name not in made), next(iter(waiting)))
        node = nodes[waiting[tensor][0]]
        cause = "which depends on a cycle of layers" if tensor in made else "which nothing makes"
        raise ModelError(
            f"Layer '{node.name or next(iter(node.output), '')}' ({node.op_type}) reads "
            f"'{tensor}', {cause}. Export the model again."
        )
