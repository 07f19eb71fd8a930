"""The kernels of a training step. Eager PyTorch fuses nothing: each is one phase of one layer."""

from collections.abc import Iterator
from dataclasses import replace

from latpred.fusion.kernel import Kernel
from latpred.fusion.kernel_type import BACKWARD, FORWARD, OPTIMISER
from latpred.graph.learning import learned, with_gradients
from latpred.graph.operators import kind_of, operator_of
from latpred.graph.parameters import permutation
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.graph.traits import MemoryFormat

WEIGHTS_ONLY = "first"  # as a follower: no earlier layer waits for this one's gradient


def channels_last(graph: Graph) -> set[Tensor]:
    """A permutation moves no data, and most layers keep their first input's order in memory.

    So a network that normalises over its channels, as ConvNeXt does, goes on with them last.
    """
    turned: set[Tensor] = set()
    for layer in (x for x in graph.layers if x.activations and len(x.output.shape) == 4):
        was_turned = layer.activations[0] in turned
        if layer.op == "Transpose":
            is_turned = not was_turned and tuple(permutation(layer)) == (0, 3, 1, 2)
        else:
            is_turned = was_turned and _memory_format(layer) is not MemoryFormat.CONTIGUOUS
        turned.update(layer.outputs if is_turned else ())
    return turned


def _memory_format(layer: Layer) -> MemoryFormat:
    return operator_of(layer.op).memory_format


def step_kernels(graph: Graph) -> Iterator[Kernel]:
    """The forward, backward and optimiser kernels, in running order."""
    turned = channels_last(graph)
    forward = [
        Kernel(kind_of(x), (), (x,), x, x.activations, outputs, is_last, is_last, phase=FORWARD)
        for x in graph.layers
        for is_last in [x.output in turned and _memory_format(x) is MemoryFormat.OWN_KERNEL]
        for outputs in [x.outputs if x.op == "Split" else x.outputs[:1]]
    ]
    yield from forward
    flowing = with_gradients(graph)
    for kernel in reversed(forward):
        if kernel.outputs[0] in flowing:
            followers = (WEIGHTS_ONLY,) * flowing.isdisjoint(kernel.inputs)
            yield replace(kernel, phase=BACKWARD, followers=followers)
    yield from (replace(x, phase=OPTIMISER) for x in forward if learned(x.layers[0]))
