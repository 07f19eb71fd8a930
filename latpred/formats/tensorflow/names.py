"""Finds the TensorFlow node that each of OpenVINO's operations came from.

OpenVINO loses most names while it cancels transpositions, so they are matched by their place.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from latpred.formats.openvino.xml import Operation
from latpred.formats.tensorflow.nodes import TensorFlowNode

# OpenVINO neither adds nor removes these, so they serve as landmarks.
_LANDMARKS = {
    "Conv2D": "Convolution",
    "Conv3D": "Convolution",
    "DepthwiseConv2dNative": "GroupConvolution",
    "Conv2DBackpropInput": "ConvolutionBackpropData",
    "MaxPool": "MaxPool",
    "AvgPool": "AvgPool",
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2"), "MatMul"),
}
_COUNTERPARTS = _LANDMARKS | {
    "Relu": "ReLU",
    "Relu6": "Clamp",
    "LeakyRelu": "PReLU",
    "AddV2": "Add",
    "Mul": "Multiply",
    "Sub": "Subtract",
    "Mean": "ReduceMean",
    "ConcatV2": "Concat",
    "Softmax": "SoftMax",
    "ResizeBilinear": "Interpolate",
    "ResizeNearestNeighbor": "Interpolate",
    "Placeholder": "Parameter",
}

# A type, how many activations it reads, and the most landmarks on a path before it and after it.
_Place = tuple[str, int, int, int]


def node_names(
    operations: Sequence[Operation], nodes: Mapping[str, TensorFlowNode]
) -> dict[str, str]:
    """Each operation's TensorFlow name. One whose place is ambiguous is named for its type."""
    ours = _by_place(
        {x.name: TensorFlowNode(x.type, tuple(n for n, _ in x.sources)) for x in operations}
    )
    theirs = _by_place(
        {n: TensorFlowNode(_COUNTERPARTS.get(x.op, x.op), x.sources) for n, x in nodes.items()}
    )
    kept = {x.name for x in operations if x.name in nodes}
    numbered = {x.name: f"{x.type}~{i}" for i, x in enumerate(operations) if x.name not in kept}
    inputs = {x.name: x.name.removesuffix(":0") for x in operations if x.type == "Parameter"}
    return (
        numbered
        | inputs
        | {
            found[0]: theirs[place][0]
            for place, found in ours.items()
            if len(found) == len(theirs[place]) == 1 and kept.isdisjoint((*found, *theirs[place]))
        }
    )


def _by_place(nodes: Mapping[str, TensorFlowNode]) -> dict[_Place, list[str]]:
    found: dict[_Place, list[str]] = defaultdict(list)
    try:
        order = list(TopologicalSorter({n: x.sources for n, x in nodes.items()}).static_order())
    except CycleError:  # a loop of TensorFlow 1
        return found
    counts = {name: node.op in _LANDMARKS.values() for name, node in nodes.items()}
    before: dict[str, int] = {}
    for name in order:
        reached = [before[x] + counts[x] for x in nodes[name].sources if x in before]
        if reached or nodes[name].op == "Parameter":
            before[name] = max(reached, default=0)
    after = dict.fromkeys(nodes, 0)
    for name in reversed(before):
        read = [source for source in nodes[name].sources if source in before]
        for source in read:
            after[source] = max(after[source], after[name] + counts[name])
        found[nodes[name].op, len(read), before[name], after[name]].append(name)
    return found
