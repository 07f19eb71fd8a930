"""The networks of NAS-Bench-201 (Dong and Yang, ICLR 2020), by the names of their cells."""

from functools import reduce

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Graph, Tensor

_EDGES = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))
_CELLS_PER_STAGE = 5


def _convolved(b: GraphBuilder, x: Tensor, channels: int, kernel: int, stride: int = 1) -> Tensor:
    return b.batch_norm(b.conv(x, channels, kernel, stride))


def _edge(b: GraphBuilder, x: Tensor, kind: str) -> Tensor:
    if kind == "p":
        return b.layer("AveragePool", x, kernel_shape=[3, 3], strides=[1, 1], pads=[1] * 4)
    return x if kind == "s" else _convolved(b, b.activation(x, "relu"), x.channels, int(kind))


def _cell(b: GraphBuilder, x: Tensor, name: str, unread: list[Tensor]) -> Tensor:
    """Every edge runs. A node that no edge reaches holds zeros, which cost as much as the input."""
    edges = {ends: kind for ends, kind in zip(_EDGES, name[1:], strict=True) if kind != "n"}
    nodes = [x]
    for node in (1, 2, 3):
        terms = [_edge(b, nodes[i], kind) for (i, j), kind in edges.items() if j == node]
        nodes.append(reduce(b.add, terms) if terms else x)
    read = {start for start, _ in edges}
    unread += [nodes[node] for node in (1, 2) if node not in read and nodes[node] is not x]
    return nodes[3]


def cell_network(name: str, reductions_start_with_relu: bool = True) -> Graph:
    b, unread = GraphBuilder(name), list[Tensor]()
    x = _convolved(b, b.input((1, 3, 32, 32)), 16, 3)
    for stage in range(3):
        if stage:
            y = b.activation(x, "relu") if reductions_start_with_relu else x
            y = b.activation(_convolved(b, y, 2 * x.channels, 3, 2), "relu")
            x = b.add(_convolved(b, y, y.channels, 3), b.conv(b.average_pool(x, 2, 2), y.channels))
        for _ in range(_CELLS_PER_STAGE):
            x = _cell(b, x, name, unread)
    x = b.global_average_pool(b.activation(b.batch_norm(x), "relu"))
    return b.build(b.dense(x, 10), *dict.fromkeys(unread))
