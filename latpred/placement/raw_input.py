"""Which tensors count as the raw input, which `keep_input` holds on the source."""

from latpred.graph.operators import OPERATORS, macs_of, operator_of
from latpred.graph.structure import Graph, Layer
from latpred.placement.problem import Problem

_MANY_HELD = 4  # convolutions and matrix products; an ordinary network holds its first one
_CONTROL_FLOW_WARNING = (
    "A branch or a loop may read the input on a path that latpred does not see, so keeping the "
    "input keeps the whole model on the source."
)
NO_OPERATORS_WARNING = (
    "A problem names no operators, so only the input tensors themselves are kept on the source. "
    "Pin any unit that reads a copy of them."
)


def raw_tensors(graph: Graph) -> frozenset[str]:
    """The inputs, and every tensor from which their values might be copied back.

    One raw operand makes a result raw, since the other operands may cross a link too.
    """
    if graph.blocks:  # the file's operator also reads what its other branches or rounds need
        return frozenset(tensor.name for tensor in graph.consumers)
    raw = set(graph.inputs)
    for layer in graph.layers:
        if not raw.isdisjoint(layer.activations) and not _mixes(layer):
            raw.update(layer.outputs)
    return frozenset(tensor.name for tensor in raw)


def raw_warnings(graph: Graph, raw: frozenset[str]) -> list[str]:
    """Why keeping the input leaves little to split, if it does."""
    if raw and graph.blocks:
        return [_CONTROL_FLOW_WARNING]
    held = [x for x in graph.layers if any(tensor.name in raw for tensor in x.activations)]
    if sum(operator_of(x.op).mixes_values for x in held) < _MANY_HELD:
        return []
    return [
        f"Keeping the input holds layers as late as '{held[-1].name}' on the source. The input "
        "could be copied back from what they read, as from a text transformer's residual stream "
        "or after dynamic quantisation. To choose what stays yourself, use --pin instead."
    ]


def _mixes(layer: Layer) -> bool:
    """Whether each output sums several values of the first operand, with constant weights."""
    operator = OPERATORS.get(layer.op)
    return (
        operator is not None
        and operator.mixes_values
        and bool(operator.weight_inputs)  # an Einsum has none, and may only scale or transpose
        and layer.activations == layer.inputs[:1]
        and macs_of(layer) >= 2 * layer.output.elements
    )


def input_tensors(problem: Problem) -> frozenset[str]:
    """The tensors that no unit makes."""
    return frozenset(problem.tensors) - {name for unit in problem.units for name in unit.outputs}
